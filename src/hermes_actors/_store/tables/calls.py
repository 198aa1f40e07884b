"""The history of calls. Each record is a JSON object, with a few of its fields beside it."""

import json
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ..engines.connection import Connection, Row, storable


def as_row(record: Mapping[str, Any], line: bytes, ended_at: float) -> Row:
    return {
        "request_id": record["request_id"],
        "ended_at": ended_at,
        "size": len(line),
        "gateway": record["gateway"],
        "session_id": storable(record["session_id"]),
        "agent": storable(record["agent"]),
        "tool": storable(record["tool"]),
        "outcome": record["outcome"],
        "record": line.decode(),
    }


def append(db: Connection, rows: Sequence[Row]) -> None:
    """A batch that may have been written can be given again."""
    db.insert("calls", rows)


def prune(db: Connection, max_age: float, max_bytes: int) -> None:
    db.execute(
        """DELETE FROM calls WHERE ended_at <= (
            SELECT max(ended_at) FROM (
                SELECT ended_at, sum(size) OVER (ORDER BY ended_at DESC) AS kept FROM calls
            ) AS newest WHERE kept > ? OR ended_at < ?
        )""",
        max_bytes,
        time.time() - max_age,
    )


def latest(db: Connection, limit: int, wanted: Mapping[str, str]) -> list[dict[str, Any]]:
    """Oldest first. `wanted` maps columns to globs."""
    conditions = [db.matching(field, glob) for field, glob in wanted.items()]
    where = " AND ".join(condition for condition, _ in conditions) or "TRUE"
    rows = db.rows(
        f"SELECT record FROM calls WHERE {where} ORDER BY ended_at DESC LIMIT ?",
        *(value for _, value in conditions),
        limit,
    )
    return [json.loads(row["record"]) for row in reversed(rows)]


def starting_with(db: Connection, prefix: str) -> list[dict[str, Any]]:
    rows = db.rows(
        "SELECT record FROM calls WHERE request_id >= ? AND request_id < ? LIMIT 10",
        prefix,
        f"{prefix}z",  # An id is hexadecimal.
    )
    return [json.loads(row["record"]) for row in rows]
