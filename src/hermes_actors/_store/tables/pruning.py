"""Keeping a table of history within its bounds, in steps so short that nobody waits for one."""

import time

from attrs import frozen

from ..._shares import fair_share
from ..engines.connection import Connection

_STEP_ROWS = 500
_DAY = 24 * 3600


@frozen
class History:
    """A table, with its key and its column of time. Each `owner` has a fair share of it."""

    table: str
    key: str
    time: str
    owner: str


CALLS = History("calls", "request_id", "ended_at", "agent")
AUDIT = History("audit", "id", "at", "kind || ' ' || agent")


@frozen
class Cut:
    """The rows that are to go: all up to a time, or those of one owner."""

    history: History
    until: float
    owner: str | None = None


def trusted_time(db: Connection, grace: float = _DAY) -> float:
    """Return the time by which things are taken to be old. It is behind after a gap in the calls.

    A clock that is wrong looks like such a gap, so one is believed only after `grace` seconds.
    """
    now = time.time()
    query = "SELECT max(ended_at) AS at FROM calls WHERE ended_at <= ?"
    last = db.rows(query, now - grace)[0]["at"]
    return now if last is None else float(last + grace)


def plan(db: Connection, history: History, max_age: float, max_bytes: int) -> list[Cut]:
    """Return what must go for a table to be within its age and size. This only reads."""
    table, at, owner = history.table, history.time, history.owner
    oldest = trusted_time(db, min(_DAY, max_age / 2)) - max_age
    cuts, young = [Cut(history, oldest)], f"FROM {table} WHERE {at} > ?"
    if (db.rows(f"SELECT sum(size) AS size {young}", oldest)[0]["size"] or 0) <= max_bytes:
        return cuts
    owners = db.rows(f"SELECT {owner} AS name, sum(size) AS size {young} GROUP BY 1", oldest)
    share = fair_share((it["size"] for it in owners), max_bytes)
    for name in (it["name"] for it in owners if it["size"] > share):
        [found] = db.rows(
            f"""SELECT max({at}) AS until FROM (
                SELECT {at}, sum(size) OVER (ORDER BY {at} DESC) AS kept {young} AND {owner} = ?
            ) AS newest WHERE kept > ?""",
            *(oldest, name, int(share)),
        )
        cuts.append(Cut(history, found["until"] or oldest, name))
    return cuts


def step(db: Connection, cut: Cut) -> bool:
    """Delete some of its rows, and return whether there may be more. The search takes no lock."""
    history, owners = cut.history, [] if cut.owner is None else [cut.owner]
    conditions = [f"{history.time} <= ?", *(f"{history.owner} = ?" for _ in owners)]
    rows = db.rows(
        f"""SELECT {history.key} AS id FROM {history.table} WHERE {" AND ".join(conditions)}
        ORDER BY {history.time} LIMIT {_STEP_ROWS}""",
        *(cut.until, *owners),
    )
    if rows:
        is_found, found = db.among(history.key, [row["id"] for row in rows])
        db.execute(f"DELETE FROM {history.table} WHERE {is_found}", found)
    return len(rows) == _STEP_ROWS


def keep_newest(db: Connection, table: str, column: str, count: int) -> None:
    """Delete all but the `count` rows whose `column` of time is latest, and any that tie."""
    db.execute(
        f"""DELETE FROM {table} WHERE {column} <
        (SELECT {column} FROM {table} ORDER BY {column} DESC LIMIT 1 OFFSET ?)""",
        count - 1,
    )
