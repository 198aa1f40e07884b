"""The history of calls. Each record is a JSON object."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .database import Connection


def append(db: Connection, records: Sequence[str]) -> None:
    # One statement, so that the thread takes the interpreter's lock once and not once for each.
    db.execute(
        """INSERT INTO calls (request_id, ended_at, size, record)
        SELECT json_extract(value, '$.request_id'), ?, length(CAST(value AS BLOB)), value
        FROM json_each(?)""",
        (time.time(), f"[{','.join(records)}]"),
    )


def prune(db: Connection, max_age: float, max_bytes: int) -> None:
    db.execute(
        """DELETE FROM calls WHERE number <= (
            SELECT max(number) FROM (
                SELECT number, ended_at, sum(size) OVER (ORDER BY number DESC) AS kept FROM calls
            ) WHERE kept > ? OR ended_at < ?
        )""",
        (max_bytes, time.time() - max_age),
    )


def latest(db: Connection, limit: int, wanted: Mapping[str, str]) -> list[dict[str, Any]]:
    """Oldest first. `wanted` maps fields of the record to globs."""
    conditions = "".join(" AND json_extract(record, ?) GLOB ?" for _ in wanted)
    values = [each for field, glob in wanted.items() for each in (f"$.{field}", glob)]
    rows = db.execute(
        f"SELECT record FROM calls WHERE 1{conditions} ORDER BY number DESC LIMIT ?",
        (*values, limit),
    )
    return [json.loads(record) for (record,) in reversed(rows.fetchall())]


def starting_with(db: Connection, prefix: str) -> list[dict[str, Any]]:
    rows = db.execute(
        "SELECT record FROM calls WHERE request_id >= ? AND request_id < ? LIMIT 10",
        (prefix, f"{prefix}~"),
    )
    return [json.loads(record) for (record,) in rows]
