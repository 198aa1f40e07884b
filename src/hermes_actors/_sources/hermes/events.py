"""The bridge's log of events, and the actor that turns new rows in Hermes's database into them.

The poller goes by row id, since timestamps can tie or run backwards. The source keeps both the log
and the poller's place, so they outlive the actor. The place moves in the same step in which the
events are added, so a restart loses none and repeats none.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, Never

import trio
from attrs import evolve, frozen

from ..._protocol.codec import Json
from ...actors import Context
from .conversations import Conversation, Scope, conversation_of, from_file, has_conversations
from .database import (
    IS_SPOKEN,
    TICK_SECONDS,
    Changes,
    Missing,
    Snapshot,
    Unreadable,
    open_snapshot,
    text_of,
)

logger = logging.getLogger(__name__)

_KEPT = 1000
_BATCH = 500
_MAX_CHARACTERS = 500
_MAX_WAITING = 1000


@frozen
class Event:
    """One event, with what decides which agents may see it."""

    fields: Json
    conversation: Conversation | None = None
    # For an approval event: the tool of the held call, as `may_judge` takes it.
    subject: Json | None = None


class EventLog:
    """The latest events, each numbered with a cursor, and the calls that wait for the next."""

    def __init__(self) -> None:
        self._events: deque[Event] = deque(maxlen=_KEPT)
        self._cursor = 0
        self._waiters = trio.lowlevel.ParkingLot()
        self.is_closed = False

    def add(self, event: Event) -> None:
        self._cursor += 1
        self._events.append(evolve(event, fields={"cursor": self._cursor, **event.fields}))
        self._waiters.unpark_all()

    def close(self) -> None:
        """End every wait, now and from now on."""
        self.is_closed = True
        self._waiters.unpark_all()

    def missed(self, after: int) -> int:
        """How many events after this cursor are no longer kept."""
        return max(0, self._cursor - len(self._events) - after)

    def hides_events(self, after: int) -> bool:
        """Whether a cursor lies beyond every event, as one from an earlier process may."""
        return 0 < self._cursor < after

    def after(self, cursor: int, wanted: Callable[[Event], bool]) -> Iterator[Json]:
        newer = islice(reversed(self._events), max(0, self._cursor - cursor))
        return (event.fields for event in reversed(list(newer)) if wanted(event))

    async def wait(
        self, cursor: int, wanted: Callable[[Event], bool], seconds: float
    ) -> tuple[Json | None, int]:
        """Return the first such event, if one comes, and how many went by unseen."""
        missed = 0
        with trio.move_on_after(seconds):
            while True:
                missed += self.missed(cursor)
                if (found := next(self.after(cursor, wanted), None)) or self.is_closed:
                    return found, missed
                cursor = max(cursor, self._cursor)
                await self._waiters.park()
        return None, missed


@frozen
class Place:
    """The last row that was seen, and what tells whether a file is still the same one."""

    row: tuple[Any, ...]
    inode: int
    # The latest timestamp in each session.
    latest: dict[str, float]
    # While a backlog is read in batches: the place before it.
    before: "Place | None" = None
    # Messages whose sessions are no conversation's yet, each with its session. After a compaction,
    # Hermes gives the new session its key only when the turn has ended.
    waiting: tuple[tuple[str, Json], ...] = ()


class Poller:
    """The actor, with the state that outlives its restarts."""

    def __init__(self, events: EventLog, scope: Callable[[], Scope]) -> None:
        # Why the database could not be read at the last look.
        self.trouble: str | None = None
        self.has_looked = trio.Event()
        self._events = events
        self._scope = scope
        self._place: Place | None = None
        # When it last read the database, or first tried to.
        self._looked_at: float | None = None
        # While this is set we look at every tick, since a lock can go with no change to any file.
        self._is_failing = False

    async def run(self, ctx: Context[Never]) -> None:
        home = self._scope().entry.home
        changes = Changes(home / "state.db")
        while True:
            now = trio.current_time()
            if changes.is_worth_a_look() or self._is_failing:
                await self._catch_up(home)
            ctx.ready()
            self.has_looked.set()
            await trio.sleep_until(now + TICK_SECONDS)

    async def _catch_up(self, home: Path) -> None:
        has_more = True
        while has_more:
            began = time.time()
            try:
                self._place, events, has_more = await trio.to_thread.run_sync(
                    _look, home, self._place, self._looked_at, abandon_on_cancel=True
                )
            except Unreadable as error:
                if str(error) != self.trouble:
                    logger.warning("%s", error)
                self.trouble, self._looked_at = str(error), self._looked_at or began
                self._is_failing = not isinstance(error, Missing)
                return
            self.trouble, self._is_failing = None, False
            for event in events:
                if event.conversation is not None and self._scope().has(event.conversation):
                    self._events.add(event)
        self._looked_at = began


def _look(home: Path, place: Place | None, since: float | None) -> tuple[Place, list[Event], bool]:
    with open_snapshot(home) as db:
        if place is None or not _is_same_history(db, place):
            place = _find_place(db, math.inf if since is None else since)
        query = f"""SELECT id, session_id, timestamp, role,
            CASE WHEN {db.is_active} AND {IS_SPOKEN} THEN content END
            FROM messages WHERE id > ? ORDER BY id LIMIT {_BATCH}"""
        rows = db.execute(query, place.row[:1]).fetchall()
        if not rows and not place.waiting:
            return Place(place.row, db.inode, place.latest), [], False

        before = place.before or place
        deleted_until = {it: _deleted_until(db, it, before) for it in {row[1] for row in rows}}
        news, latest = list(place.waiting), dict(place.latest)
        for number, session, timestamp, role, content in rows:
            moment = timestamp if isinstance(timestamp, int | float) else time.time()
            latest[session] = max(moment, latest.get(session, moment))
            is_news = moment > deleted_until[session]
            if is_news and (text := text_of(content)) and not _is_copy(db, number, before):
                fields = {"role": role, "content": text[:_MAX_CHARACTERS]}
                fields |= {"timestamp": str(timestamp), "message_id": str(number)}
                news.append((session, fields))
        sessions = {session for session, _ in news}
        conversations = _conversations(db, home, sessions, (since or time.time()) - 1)
    events = [
        Event({"type": "message", "session_key": conversation.key, **fields}, conversation)
        for session, fields in news
        if (conversation := conversations.get(session))
    ]
    waiting = tuple(each for each in news if each[0] not in conversations)[-_MAX_WAITING:]
    has_more, last = len(rows) == _BATCH, rows[-1][:3] if rows else place.row
    return Place(last, db.inode, latest, before if has_more else None, waiting), events, has_more


def _is_same_history(db: Snapshot, place: Place) -> bool:
    """Whether the place holds in this file: it has the last row, or has since deleted it.

    A copy of the file therefore counts as the same. A deleted row's id is never reused.
    """
    query = "SELECT id, session_id, timestamp FROM messages WHERE id = ?"
    if (row := db.execute(query, place.row[:1]).fetchone()) is not None:
        return bool(row == place.row)
    return db.inode == place.inode and bool(db.last_id_given() >= place.row[0])


def _find_place(db: Snapshot, since: float) -> Place:
    """In a file that is new to us, only what was written `since` then is news."""
    query = "SELECT id, session_id, timestamp FROM messages ORDER BY id DESC"
    last: tuple[Any, ...] = (0,)
    for row in db.execute(query):
        last = (row[0] - 1,)
        if not isinstance(row[2], int | float) or row[2] < since:
            last = row
            break
    query = (
        "SELECT id, (SELECT max(timestamp) FROM messages WHERE session_id = s.id) FROM sessions s"
    )
    latest = {
        name: at for name, at in db.execute(query) if isinstance(at, int | float) and at < since
    }
    return Place(last, db.inode, latest)


def _conversations(
    db: Snapshot, home: Path, sessions: set[str], since: float
) -> dict[str, Conversation]:
    found = {each: known for each in sessions if (known := conversation_of(db, each, since))}
    if not found and not has_conversations(db):
        return {each.session_id: each for each in from_file(home) if each.session_id in sessions}
    return found


def _is_copy(db: Snapshot, number: int, before: Place) -> bool:
    """To compact a session, Hermes retires its rows and writes some again, maybe in a child."""
    query = f"""SELECT 1 FROM messages new JOIN sessions s ON s.id = new.session_id
        JOIN messages old ON old.session_id IN (s.id, {db.session_columns("parent_session_id")})
        AND old.timestamp = new.timestamp AND old.role = new.role AND old.content = new.content
        WHERE new.id = ? AND +old.id <= ?
        AND (old.session_id != s.id OR NOT {db.is_active_as("old")})"""
    return db.execute(query, (number, before.row[0])).fetchone() is not None


def _deleted_until(db: Snapshot, session: str, before: Place) -> float:
    """To retry a turn, Hermes deletes a session's rows and writes them again, with their times."""
    latest = before.latest.get(session, -math.inf)
    query = f"""SELECT 1 FROM messages WHERE session_id = ? AND +id <= ?
        AND ({db.is_active} OR timestamp = ?) LIMIT 1"""
    return -math.inf if db.execute(query, (session, before.row[0], latest)).fetchone() else latest
