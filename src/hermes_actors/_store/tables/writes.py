"""The writes that a later call may turn out to repeat: those with a key, and those without one
whose answer has not reached a caller yet.

A row has two parties. Its `gateway` runs the write, and sets `stage` and `answer`. Its `waiter` is
the request that is to tell a caller of it: first the write itself, and after a hang-up, whichever
repeat takes it. The row goes when a caller has been told.

Only the waiter's own gateway can see whether its caller is still there. So another gateway raises
`doubts`, and waits until the first has `vouched` for as many, or has let go of the row.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from ..._shares import fair_share
from ..engines.connection import Connection, Row
from .pruning import trusted_time

# A write that is "held" waits for approval, and has certainly not been sent.
Stage = Literal["held", "sent", "unknown", "answered"]

REPEAT_SECONDS = 600
KEY_SECONDS = 24 * 3600
MAX_KEYS = 1_000_000
KEPT_BYTES = 256 * 1024 * 1024
_STEP_ROWS = 500


class Entry(Struct, kw_only=True):
    """One row. One with a key has no waiter."""

    request_id: str
    # A hash of the agent and its key, or else the same as `digest`.
    mark: str
    # A hash of the agent, the project, the tool and the arguments.
    digest: str
    agent: str
    gateway: str
    started_at: float
    expires_at: float
    stage: Stage
    # Until then, a late answer to a call that was given up is worth waiting for.
    hope_until: float = 0
    # Its caller has had our `timeout`, so only a late answer is news to it.
    is_told: int = 0
    # Its waiter has written an answer, which counts as arrived unless that waiter says otherwise.
    is_written: int = 0
    waiter: str = ""
    waiter_gateway: str = ""
    doubts: int = 0
    vouched: int = 0
    size: int = 0
    # JSON with a `result` or an `error`, unless that was not kept.
    answer: str | None = None

    @property
    def has_key(self) -> bool:
        return self.mark != self.digest

    @property
    def is_under_way(self) -> bool:
        return self.stage in ("held", "sent") or time.time() < self.hope_until


# By an equal write's id: its waiter, and the doubt that is to be vouched for.
Doubts = dict[str, tuple[str, int]]


class Claim(Struct, eq=False):
    """A write that asks to be sent, and the row of its record."""

    entry: Entry
    record: Row
    # What an earlier try of this claim was told to wait for.
    doubts: Doubts | None = None
    # Take a waiter that has still not been vouched for as gone.
    insists: bool = False


# `None` if the write may be sent. Otherwise the write that it repeats, or what to wait for.
Verdict = Entry | Doubts | None

_LIGHT = ", ".join(it for it in Entry.__struct_fields__ if it != "answer")


def judge(db: Connection, gateway: str, claims: Sequence[Claim]) -> list[Verdict]:
    """Enter each claim that repeats nothing. This needs a transaction."""
    is_marked, marks = db.among("mark", {claim.entry.mark for claim in claims})
    query = f"SELECT {_LIGHT} FROM writes WHERE {is_marked} AND waiter_gateway != ?"
    equals: dict[str, list[Entry]] = defaultdict(list)
    for row in db.rows(f"{query} AND expires_at > ?", marks, gateway, time.time()):
        equals[row["mark"]].append(Entry(**row))
    is_gone = cache(lambda other: other != gateway and db.standing(other) == "gone")
    verdicts: list[Verdict] = []
    for claim in claims:
        entry, others = claim.entry, equals[claim.entry.mark]
        verdicts.append(verdict := _judge(db, claim, others, is_gone) if others else None)
        if verdict is None and entry.has_key:
            others.append(entry)
    if new := [it for it, verdict in zip(claims, verdicts, strict=True) if verdict is None]:
        db.insert("writes", [asdict(claim.entry) for claim in new])
    return verdicts


def _judge(
    db: Connection, claim: Claim, others: list[Entry], is_gone: Callable[[str], bool]
) -> Verdict:
    entry, asked, doubts = claim.entry, claim.doubts, Doubts()
    owed: list[Entry] = []
    for other in sorted(others, key=lambda it: it.started_at):
        was_never_sent = other.stage == "held" and is_gone(other.gateway)
        has_arrived = other.is_written and is_gone(other.waiter_gateway)
        if was_never_sent or has_arrived or (other.is_told and other.stage != "answered"):
            drop(db, [other.request_id])
            others.remove(other)
            continue
        if entry.has_key:
            return other
        if other.waiter and not is_gone(other.waiter_gateway):
            # A write that began after this call had come is not what it repeats.
            if asked is not None and other.request_id not in asked:
                continue
            waiter, doubt = (asked or {}).get(other.request_id, ("", 0))
            if waiter != other.waiter:
                other.doubts = doubt = other.doubts + 1
                _set(db, other, doubts=doubt)
            if other.vouched >= doubt or not claim.insists:
                doubts[other.request_id] = other.waiter, doubt
                continue
        owed.append(other)
    # A waiter in doubt may be this very caller. If it took another row now, it would count twice
    # for a claim that has had it vouched for.
    if any(it.vouched < doubts.get(it.request_id, ("", 0))[1] for it in others):
        return doubts | {it.request_id: ("", 0) for it in owed}
    if not owed:
        return None
    others.remove(first := owed[0])
    _set(db, first, waiter=entry.waiter, waiter_gateway=entry.gateway, is_told=0, is_written=0)
    return first


def find(db: Connection, gateway: str, request_id: str) -> Entry | None:
    """Return it as it stands, given that its gateway may be gone. `None` if it was never sent."""

    def read() -> Entry | None:
        rows = db.rows("SELECT * FROM writes WHERE request_id = ?", request_id)
        return Entry(**rows[0]) if rows else None

    entry = read()
    if entry is None or not entry.is_under_way or entry.gateway == gateway:
        return entry
    if db.standing(entry.gateway) != "gone":
        return entry
    entry = read()  # Its gateway may have stored more just before it ended.
    if entry is None or entry.stage == "held":
        return None
    return replace(entry, stage="unknown" if entry.stage == "sent" else entry.stage, hope_until=0)


def find_key(db: Connection, mark: str) -> Entry | None:
    query = f"SELECT {_LIGHT} FROM writes WHERE mark = ? AND expires_at > ?"
    return next((Entry(**row) for row in db.rows(query, mark, time.time())), None)


def advance(db: Connection, entry: Entry) -> None:
    """Store what its own gateway knows of it, unless the row has gone."""
    _set(db, entry, **{it: getattr(entry, it) for it in ("stage", "hope_until", "size", "answer")})
    prolong(db, [entry.request_id])


def restore(db: Connection, entry: Entry) -> None:
    """Enter one whose row may be missing, since its claim has failed or it was dropped too soon."""
    db.insert("writes", [asdict(entry)])
    advance(db, entry)
    _set(db, entry, is_told=0)


def note_written(db: Connection, ids: Collection[str]) -> None:
    is_among, among = db.among("request_id", ids)
    db.execute(f"UPDATE writes SET is_written = 1 WHERE {is_among} AND waiter != ''", among)


def let_go(db: Connection, mark: str, waiter: str, is_told: bool) -> None:
    db.execute(
        """UPDATE writes SET waiter = '', waiter_gateway = '', is_written = 0, is_told = ?,
        expires_at = ? WHERE mark = ? AND waiter = ?""",
        *(int(is_told), time.time() + REPEAT_SECONDS, mark, waiter),
    )


def drop(db: Connection, ids: Collection[str]) -> None:
    is_among, among = db.among("request_id", ids)
    db.execute(f"DELETE FROM writes WHERE {is_among}", among)


def prolong(db: Connection, ids: Collection[str]) -> None:
    """The ten minutes count from the last that was heard of a write."""
    (is_among, among), until = db.among("request_id", ids), time.time() + REPEAT_SECONDS
    query = f"UPDATE writes SET expires_at = ? WHERE {is_among} AND expires_at < ?"
    db.execute(query, until, among, until)


def doubted(db: Connection, ids: Collection[str]) -> dict[str, int]:
    """Return the latest doubt of each waiter that has yet to be vouched for."""
    is_among, among = db.among("request_id", ids)
    query = f"SELECT waiter, doubts FROM writes WHERE {is_among} AND doubts > vouched"
    return {row["waiter"]: row["doubts"] for row in db.rows(query, among)}


def vouch(db: Connection, mark: str, waiter: str, doubt: int) -> None:
    db.execute("UPDATE writes SET vouched = ? WHERE mark = ? AND waiter = ?", doubt, mark, waiter)


def survey(db: Connection) -> tuple[list[list[str]], list[list[str]], set[str]]:
    """Return the rows that have expired and those that must lose their answers, each in steps,
    and the agents that have as many keys as they may. This only reads."""
    expired = db.rows("SELECT request_id FROM writes WHERE expires_at < ?", trusted_time(db))
    agents = db.rows(
        """SELECT agent, sum(size) AS size, sum(CASE WHEN expires_at > ? THEN 1 ELSE 0 END) AS live
        FROM writes GROUP BY agent""",
        time.time(),
    )
    share, surplus = fair_share((it["size"] for it in agents), KEPT_BYTES), []
    for agent in (it["agent"] for it in agents if it["size"] > share):
        surplus += db.rows(
            """SELECT request_id FROM (
                SELECT request_id, sum(size) OVER (ORDER BY started_at DESC) AS kept
                FROM writes WHERE agent = ? AND size > 0
            ) AS newest WHERE kept > ?""",
            *(agent, int(share)),
        )
    full = {it["agent"] for it in agents if it["live"] >= MAX_KEYS}
    return _in_steps(expired), _in_steps(surplus), full


def forget_answers(db: Connection, ids: Collection[str]) -> None:
    is_among, among = db.among("request_id", ids)
    db.execute(f"UPDATE writes SET answer = NULL, size = 0 WHERE {is_among}", among)


def _in_steps(rows: Sequence[Row]) -> list[list[str]]:
    ids = [row["request_id"] for row in rows]
    return [ids[start : start + _STEP_ROWS] for start in range(0, len(ids), _STEP_ROWS)]


def _set(db: Connection, entry: Entry, **values: object) -> None:
    changes = ", ".join(f"{column} = ?" for column in values)
    query = f"UPDATE writes SET {changes} WHERE request_id = ?"
    db.execute(query, *values.values(), entry.request_id)
