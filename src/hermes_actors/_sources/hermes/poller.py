"""The actor that turns new rows in Hermes's database into events.

It goes by row id, since timestamps can tie or run backwards. Its place is kept by the source, and
moves in the same step in which the events are added. So a restart loses none and repeats none.
"""

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Never

import trio
from attrs import define, field, frozen

from ..._protocol.codec import Json
from ...actors import Context
from .conversations import Conversation, conversation_of, from_file, has_conversations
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
from .events import Event, EventLog
from .scope import Scope

logger = logging.getLogger(__name__)

_BATCH = 500
_MAX_CHARACTERS = 500
_MAX_WAITING = 1000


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


@define
class Watch:
    """The poller's state, which its source keeps so that it outlives a restart."""

    events: EventLog
    scope: Callable[[], Scope]
    place: Place | None = None
    # When it last read the database, or first tried to.
    looked_at: float | None = None
    trouble: str | None = None
    # While this is set we look at every tick, since a lock can go with no change to any file.
    is_failing: bool = False
    has_looked: trio.Event = field(factory=trio.Event)


async def poller(ctx: Context[Never], watch: Watch) -> None:
    home = watch.scope().entry.home
    changes = Changes(home / "state.db")
    while True:
        now = trio.current_time()
        if changes.is_worth_a_look() or watch.is_failing:
            while await _catch_up(watch, home):
                pass
        ctx.ready()
        watch.has_looked.set()
        await trio.sleep_until(now + TICK_SECONDS)


async def _catch_up(watch: Watch, home: Path) -> bool:
    """Return whether there may be more."""
    began = time.time()
    try:
        place, events, has_more = await trio.to_thread.run_sync(
            _look, home, watch.place, watch.looked_at, abandon_on_cancel=True
        )
    except Unreadable as error:
        if str(error) != watch.trouble:
            logger.warning("%s", error)
        watch.trouble, watch.looked_at = str(error), watch.looked_at or began
        watch.is_failing = not isinstance(error, Missing)
        return False
    watch.place, watch.trouble, watch.is_failing = place, None, False
    watch.looked_at = watch.looked_at if has_more else began
    for event in events:
        if event.conversation is not None and watch.scope().has(event.conversation):
            watch.events.add(event)
    return has_more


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
    """A copy of the file counts. So does a file that lost the row, since ids are never reused."""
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
    """To retry a turn, it deletes all the rows and writes them again. Only their times remain."""
    latest = before.latest.get(session, -math.inf)
    query = f"""SELECT 1 FROM messages WHERE session_id = ? AND +id <= ?
        AND ({db.is_active} OR timestamp = ?) LIMIT 1"""
    return -math.inf if db.execute(query, (session, before.row[0], latest)).fetchone() else latest
