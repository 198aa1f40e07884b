"""The history of calls in order of start, and in sums over time.

The index is in order of end, and has every column that is searched. A call never ends before it
starts, so a bound on the starts that a page can have is a bound on the index too.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..engines.connection import Connection, Row
from .calls import RUNNING, SOUND, Wanted, record_in


class Position(NamedTuple):
    """A call's place in the order of start."""

    started_at: float
    request_id: str


END = Position(math.inf, "")
START = Position(-math.inf, "")


def before(db: Connection, wanted: Wanted, place: Position, count: int) -> list[Position]:
    """Return so many calls that began before this place, nearest first."""
    where, values = wanted.conditions(db)
    query = f"SELECT started_at FROM calls WHERE {where} AND started_at < ? ORDER BY ended_at DESC"
    some = db.rows(f"{query} LIMIT ?", *values, place.started_at, count)
    first = min(row["started_at"] for row in some) if len(some) == count > 0 else -math.inf
    return _between(db, wanted, Position(first, ""), place, f"DESC, request_id DESC LIMIT {count}")


def after(db: Connection, wanted: Wanted, place: Position, count: int) -> list[Position]:
    """Return so many calls that began after this place, nearest first."""
    where, values = wanted.conditions(db)
    query = f"SELECT started_at FROM calls WHERE {where} AND ended_at > ? AND started_at > ?"
    some = db.rows(f"{query} ORDER BY ended_at LIMIT ?", *values, *[place.started_at] * 2, count)
    last = max(row["started_at"] for row in some) if len(some) == count > 0 else math.inf
    return _between(db, wanted, place, Position(last, "z"), f"ASC, request_id LIMIT {count}")


def count(db: Connection, wanted: Wanted, until: Position = END) -> int:
    where, values = wanted.conditions(db)
    query = f"SELECT count(*) AS calls FROM calls WHERE {where} AND started_at < ?"
    earlier = db.rows(query, *values, until.started_at)[0]["calls"]
    tied = _between(db, wanted, Position(until.started_at, ""), until, "ASC")
    return int(earlier) + len(tied)


def position_of(db: Connection, request_id: str) -> Position | None:
    rows = db.rows("SELECT started_at FROM calls WHERE request_id = ?", request_id)
    return Position(rows[0]["started_at"], request_id) if rows else None


def records(db: Connection, places: Sequence[Position]) -> list[dict[str, Any]]:
    """In the same order, but for any that has been pruned meanwhile."""
    is_wanted, ids = db.among("request_id", [place.request_id for place in places])
    rows = db.rows(f"SELECT request_id, record FROM calls WHERE {is_wanted}", ids)
    found = {row["request_id"]: record_in(row) for row in rows}
    return [found[place.request_id] for place in places if place.request_id in found]


def distinct(db: Connection, *columns: str) -> list[Row]:
    return db.rows(f"SELECT DISTINCT {', '.join(columns)} FROM calls")


def sums(db: Connection, wanted: Wanted, step: int, bounds: Sequence[float]) -> list[Row]:
    """Sum the calls that have ended by source, by `step` seconds of their start, and by duration.

    `source` ends in its dot. It is empty for the gateway's own tools, and null for unknown ones.
    `bucket` counts the steps from `wanted.since`, and `bin` the `bounds` that a duration is over.
    """
    where, values = wanted.conditions(db)
    return db.rows(
        f"""SELECT CASE WHEN outcome != 'unknown_tool' THEN {db.before_dot("tool")} END AS source,
        {db.floor(f"(started_at - {wanted.since!r}) / {step}")} AS bucket,
        {_bin(bounds, 0, len(bounds))} AS bin, sum(count) AS calls, sum(tokens) AS tokens,
        sum(CASE WHEN outcome IN {SOUND} THEN 0 ELSE count END) AS failures
        FROM calls WHERE {where} AND outcome != '{RUNNING}' GROUP BY 2, 3, 1""",
        *values,
    )


def _between(
    db: Connection, wanted: Wanted, first: Position, last: Position, order: str
) -> list[Position]:
    """Neither end is included."""
    where, values = wanted.conditions(db)
    rows = db.rows(
        f"""SELECT started_at, request_id FROM calls WHERE {where} AND ended_at >= ?
        AND started_at BETWEEN ? AND ? AND (started_at > ? OR request_id > ?)
        AND (started_at < ? OR request_id < ?) ORDER BY started_at {order}""",
        *(*values, first.started_at, first.started_at, last.started_at, *first, *last),
    )
    return [Position(**row) for row in rows]


def _bin(bounds: Sequence[float], low: int, high: int) -> str:
    """Return a binary search of the bounds, as an expression."""
    if low == high:
        return str(low)
    middle = (low + high) // 2
    quicker, slower = _bin(bounds, low, middle), _bin(bounds, middle + 1, high)
    return f"CASE WHEN ended_at - started_at <= {bounds[middle]!r} THEN {quicker} ELSE {slower} END"
