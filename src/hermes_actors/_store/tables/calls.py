"""The history of calls. Each record is a JSON object, with the fields that are searched beside it.

A record can be stored more than once: while its call runs, when that ends, and when a late answer
comes. The highest `revision` stands, in whatever order they arrive.
"""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

from attrs import field, frozen

from ..engines.connection import Connection, Row, storable

RUNNING = "running"
CUT_OFF = "Its gateway ended, some time after this, and left it unfinished."
# The outcomes that are no failure.
SOUND = ("ok", "replayed", "input_required", RUNNING)
_CHANGING = ("ended_at", "size", "tool", "outcome", "revision", "record", "count", "tokens")
_REVISE = (
    f"(request_id) DO UPDATE SET {', '.join(f'{it} = excluded.{it}' for it in _CHANGING)} "
    "WHERE excluded.revision > calls.revision"
)
# What a record of version 1 lacks.
_LACKING = {
    **dict.fromkeys(("client", "project", "is_write", "result_bytes", "script", "tokens")),
    "method": "tools/call",
    "count": 1,
}
_READ_AT_ONCE = 1000


@frozen(kw_only=True)
class Wanted:
    """Which records to list. Times are those at which the calls began."""

    # For each column, the globs of which one must match.
    globs: Mapping[str, Sequence[str]] = field(factory=dict)
    # For each column, the values of which it must have one.
    among: Mapping[str, Collection[str]] = field(factory=dict)
    id_prefix: str = ""
    since: float = -math.inf
    until: float = math.inf
    has_failed: bool = False

    def conditions(self, db: Connection) -> tuple[str, list[object]]:
        """Return what follows WHERE, and the values for its marks."""
        conditions, values = db.where(self.globs)
        for column, choices in self.among.items():
            condition, value = db.among(column, choices)
            conditions.append(condition)
            values.append(value)
        if self.id_prefix:
            conditions.append("request_id >= ? AND request_id < ?")
            values += [self.id_prefix, f"{self.id_prefix}z"]  # An id is hexadecimal.
        if self.since > -math.inf:  # The first of these lets the index be used.
            conditions.append("ended_at >= ? AND started_at >= ?")
            values += [self.since] * 2
        if self.until < math.inf:
            conditions.append("started_at < ?")
            values.append(self.until)
        if self.has_failed:
            conditions.append(f"outcome NOT IN {SOUND}")
        return " AND ".join(conditions) or "TRUE", values


def as_row(record: Mapping[str, Any], line: bytes, span: tuple[float, float], revision: int) -> Row:
    """The columns are cut short, since PostgreSQL bounds an index's rows."""
    return {
        "request_id": record["request_id"],
        "ended_at": max(span),  # The clock may have been set back meanwhile.
        "size": len(line),
        "gateway": record["gateway"],
        "session_id": storable(record["session_id"])[:100],
        "agent": storable(record["agent"])[:100],
        "tool": storable(record["tool"])[:200],
        "outcome": record["outcome"],
        "record": line.decode(),
        "started_at": span[0],
        "client": storable(record["client"])[:120],
        "project": record["project"] or "",
        "revision": revision,
        "script": record["script"],
        "count": record["count"],
        "tokens": record["tokens"] * record["count"],
    }


def save(db: Connection, rows: Sequence[Row]) -> None:
    """A batch that may have been written can be given again."""
    # Two batches in one order cannot deadlock, and no statement may change a row twice.
    rising = sorted(rows, key=itemgetter("request_id", "revision"))
    db.insert("calls", list({row["request_id"]: row for row in rising}.values()), _REVISE)


def latest(db: Connection, limit: int, wanted: Wanted) -> list[dict[str, Any]]:
    """Oldest first."""
    where, values = wanted.conditions(db)
    query = f"SELECT record FROM calls WHERE {where} ORDER BY ended_at DESC LIMIT ?"
    return [record_in(row) for row in reversed(db.rows(query, *values, limit))]


def newest_first(db: Connection, wanted: Wanted) -> Iterator[dict[str, Any]]:
    """Read on for as long as the caller does, who may want records by a key that has no column."""
    where, values = wanted.conditions(db)
    query = (
        f"SELECT ended_at, request_id, record FROM calls WHERE {where} "
        "AND (ended_at, request_id) < (?, ?) ORDER BY ended_at DESC, request_id DESC LIMIT ?"
    )
    rows = db.rows(query, *values, math.inf, "", _READ_AT_ONCE)
    yield from map(record_in, rows)
    while len(rows) == _READ_AT_ONCE:
        rows = db.rows(query, *values, rows[-1]["ended_at"], rows[-1]["request_id"], _READ_AT_ONCE)
        yield from map(record_in, rows)


def page(
    db: Connection, after: float, size: int, wanted: Wanted
) -> tuple[list[dict[str, Any]], float]:
    """Return about `size` records that ended next, and when the last of them did."""
    where, values = wanted.conditions(db)
    later = f"FROM calls WHERE {where} AND ended_at > ?"
    ends = db.rows(f"SELECT ended_at {later} ORDER BY ended_at LIMIT ?", *values, after, size)
    last = ends[-1]["ended_at"] if ends else after
    query = f"SELECT record {later} AND ended_at <= ? ORDER BY ended_at"
    return list(map(record_in, db.rows(query, *values, after, last))), last


def starting_with(db: Connection, prefix: str) -> list[dict[str, Any]]:
    where, values = Wanted(id_prefix=prefix).conditions(db)
    return list(
        map(record_in, db.rows(f"SELECT record FROM calls WHERE {where} LIMIT 10", *values))
    )


def of_script(db: Connection, script: str) -> list[dict[str, Any]]:
    """The calls that it has made, in the order in which they began."""
    query = "SELECT record FROM calls WHERE script = ? ORDER BY started_at"
    return list(map(record_in, db.rows(query, script)))


def totals(db: Connection, wanted: Wanted) -> list[Row]:
    """The sums of calls, failures and tokens for each agent, client and tool."""
    where, values = wanted.conditions(db)
    return db.rows(
        f"""SELECT agent, client, tool, outcome = 'unknown_tool' AS is_unknown, sum(count) AS calls,
        sum(CASE WHEN outcome IN {SOUND} THEN 0 ELSE count END) AS failures, sum(tokens) AS tokens
        FROM calls WHERE {where} GROUP BY 1, 2, 3, 4""",
        *values,
    )


def gateways_at_work(db: Connection) -> set[str]:
    rows = db.rows(f"SELECT DISTINCT gateway FROM calls WHERE outcome = '{RUNNING}'")
    return {row["gateway"] for row in rows}


def cut_off(db: Connection, gateway: str) -> int:
    """End the records of a gateway that is gone. Return how many were writes that may have run.

    They keep their revisions, so a replica that had only lost the store can still end them.
    """
    query = f"SELECT * FROM calls WHERE outcome = '{RUNNING}' AND gateway = ?"
    writes = 0
    for row in db.rows(query, gateway):
        record = json.loads(row["record"])
        record["outcome"] = "outcome_unknown" if record["may_have_run"] else "cancelled"
        record["error"] = CUT_OFF
        record["attempts"] = max(record["attempts"], int(record["may_have_run"]))
        writes += record["is_write"] and record["may_have_run"]
        db.execute(
            "UPDATE calls SET outcome = ?, record = ? WHERE request_id = ? AND revision = ?",
            *(record["outcome"], json.dumps(record), row["request_id"], row["revision"]),
        )
    return writes


def record_in(row: Row) -> dict[str, Any]:
    record: dict[str, Any] = json.loads(row["record"])
    if record["version"] > 1:
        return record
    is_cut = (record["arguments"] or "").endswith("…")
    return record | _LACKING | {"arguments_cut": is_cut}
