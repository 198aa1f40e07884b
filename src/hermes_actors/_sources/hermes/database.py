"""Hermes's `state.db`, read-only: snapshots of it, its messages, and whether it has changed.

Queries block. A connection lasts for one job. One that was kept would stop Hermes from folding its
write-ahead log away when it ends, and would go on reading a file that has been replaced.
"""

import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import trio

from ..._protocol.codec import Json, as_object, decode

TICK_SECONDS = 0.2
# A commit changes the log a little before it can be read, so one look at a change is not enough.
_ALERT_SECONDS = 2
_RECHECK_SECONDS = 5
_BUSY_SECONDS = 1

IS_SPOKEN = "role IN ('user', 'assistant')"

_STRUCTURED = "\0json:"
_MAX_CHARACTERS = 2000


class Unreadable(Exception):
    """The database cannot be read now. The message is for the caller."""

    def __init__(self, path: Path, why: str, what: str = "Session database") -> None:
        super().__init__(f"{what} unavailable: {path}: {why}")


class Missing(Unreadable):
    """Hermes has not made the database yet."""


class Snapshot:
    """One consistent view. An older file lacks some columns, which then read as null."""

    def __init__(self, connection: sqlite3.Connection, inode: int) -> None:
        self.inode = inode
        self.execute = connection.execute
        self._sessions, messages = (
            {row[1] for row in connection.execute(f"PRAGMA table_info({table})")}
            for table in ("sessions", "messages")
        )
        self.has_messages = bool(messages)
        self.has_keys = "session_key" in self._sessions
        self._can_retire = "active" in messages
        self.is_active = self.is_active_as("messages")

    def is_active_as(self, table: str) -> str:
        """An SQL condition on the messages that go by this name in a query."""
        return f"({table}.active IS NOT 0)" if self._can_retire else "1"

    def last_id_given(self) -> int:
        """Return the highest id that a message was ever given, even if it has been deleted."""
        has_counters = self.execute("PRAGMA table_info(sqlite_sequence)").fetchall()
        counter = "SELECT max(seq) FROM sqlite_sequence WHERE name = 'messages'"
        query = counter if has_counters else "SELECT max(id) FROM messages"
        return int(self.execute(query).fetchone()[0] or 0)

    def session_columns(self, *names: str) -> str:
        return ", ".join(f"s.{name}" if name in self._sessions else "NULL" for name in names)


@contextmanager
def open_snapshot(home: Path) -> Iterator[Snapshot]:
    """Raises `Unreadable`, for a query in the block too."""
    path = home / "state.db"
    try:
        inode = path.stat().st_ino
    except (FileNotFoundError, NotADirectoryError):
        raise Missing(path, "there is no such file") from None
    except OSError as error:
        raise Unreadable(path, str(error.strerror)) from None
    # A reader of a WAL database must make side files. Where it cannot, and no writer has, the file
    # is complete as it is.
    is_still = not os.access(home, os.W_OK) and not os.path.exists(f"{path}-wal")
    uri = f"{path.absolute().as_uri()}?mode=ro{'&immutable=1' * is_still}"
    try:
        db = sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)
        with closing(db):
            db.text_factory = lambda data: data.decode(errors="replace")
            db.execute("BEGIN")
            # Some of Hermes's tools make the file, with only a table of their own.
            if not (snapshot := Snapshot(db, inode)).has_messages:
                raise Missing(path, "it has no table of messages yet")
            yield snapshot
    except sqlite3.Error as error:
        raise Unreadable(path, str(error)) from None


class Changes:
    """Tells cheaply, by its files' sizes and times, whether a SQLite database may have changed.

    It runs on the loop, since a thread would cost more, and a WAL database is on a local disk.
    """

    def __init__(self, path: Path) -> None:
        self._files = [str(path), f"{path}-wal"]
        self._stamps: list[tuple[int, int, int]] = []
        self._alert_until = self._recheck_at = -float("inf")

    def is_worth_a_look(self) -> bool:
        now, stamps = trio.current_time(), []
        for file in self._files:
            with suppress(OSError):
                status = os.stat(file)
                stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
        if stamps != self._stamps:
            self._stamps, self._alert_until = stamps, now + _ALERT_SECONDS
        if now >= self._alert_until and now < self._recheck_at:
            return False
        self._recheck_at = now + _RECHECK_SECONDS
        return True


def read_messages(db: Snapshot, session_id: str, limit: int) -> tuple[list[Json], int]:
    """Return a session's last messages that have text, and how many such it has in all."""
    # Only content that starts with a NUL must be decoded to tell whether it has any.
    query = f"""SELECT id, CASE WHEN content < char(1) THEN content END FROM messages
        WHERE session_id = ? AND {db.is_active} AND {IS_SPOKEN} AND content > ''"""
    rows = db.execute(query, (session_id,))
    ids = sorted(number for number, coded in rows if coded is None or text_of(coded))
    messages = []
    for number in ids[-limit:]:
        query = "SELECT role, content, timestamp FROM messages WHERE id = ?"
        role, content, timestamp = db.execute(query, (number,)).fetchone()
        text = text_of(content)[:_MAX_CHARACTERS]
        messages.append({"id": str(number), "role": role, "content": text, "timestamp": timestamp})
    return messages, len(ids)


def read_attachments(db: Snapshot, session_id: str, message_id: str) -> list[Json] | None:
    if not re.fullmatch(r"[1-9][0-9]{0,17}", message_id):
        return None
    query = f"SELECT content FROM messages WHERE id = ? AND session_id = ? AND {db.is_active}"
    if (row := db.execute(query, (int(message_id), session_id)).fetchone()) is None:
        return None
    found = filter(None, map(_attachment, _parts(row[0])))
    tagged = re.findall(r"MEDIA:\s*(\S+)", text_of(row[0]))
    return [*found, *({"type": "media", "path": path} for path in tagged)]


def text_of(content: object) -> str:
    texts = (part.get("text") for part in _parts(content) if part.get("type") == "text")
    return "\n".join(text if isinstance(text, str) else "" for text in texts)


def _parts(content: object) -> list[Json]:
    text = content.decode(errors="replace") if isinstance(content, bytes) else str(content or "")
    if text.startswith(_STRUCTURED):
        with suppress(ValueError):
            value: Any = decode(text.removeprefix(_STRUCTURED))
            return [
                part for part in (value if isinstance(value, list) else [value]) if as_object(part)
            ]
    return [{"type": "text", "text": text}]


def _attachment(part: Json) -> Json | None:
    match part.get("type", ""):
        case "text":
            return None
        case "image_url":
            url = as_object(part.get("image_url")).get("url")
        case "image":
            url = part.get("url") or as_object(part.get("source")).get("url")
        case kind:
            return {"type": kind, "data": part}
    return {"type": "image", "url": url} if url else None
