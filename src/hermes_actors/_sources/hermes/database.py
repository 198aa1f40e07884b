"""Hermes's `state.db`, read-only. Everything here blocks.

A connection lasts for one job. One that was kept would stop Hermes from folding its write-ahead log
away when it ends, and would go on reading a file that has been replaced.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

_BUSY_SECONDS = 1


class Unreadable(Exception):
    def __init__(self, path: Path, why: str, what: str = "Session database") -> None:
        super().__init__(f"{what} unavailable: {path}: {why}")


class Missing(Unreadable):
    pass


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
        """To a message, which may have been deleted since."""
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
