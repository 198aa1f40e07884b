"""The SQLite file in the home."""

import os
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import trio

from .._errors import GatewayError
from .._home import make_private_folder
from .schema import MIGRATIONS

P = ParamSpec("P")
T = TypeVar("T")

Connection = sqlite3.Connection

_BUSY_SECONDS = 2


class StoreError(GatewayError):
    """The store cannot be read or written now."""


class Database:
    """One connection, opened at first use. Whoever must not wait for another has their own."""

    def __init__(self, home: Path) -> None:
        self.path = home / "state.db"
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        self._thread = trio.CapacityLimiter(1)

    async def run(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query` in a thread. If this is cancelled, the query may yet take effect."""
        return await trio.to_thread.run_sync(
            lambda: self.run_blocking(query, *args, **kwargs),
            limiter=self._thread,
            abandon_on_cancel=True,
        )

    def run_blocking(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        try:
            with self._lock:
                self._connection = self._connection or self._open()
                return query(self._connection, *args, **kwargs)
        except (sqlite3.Error, OSError, UnicodeError) as error:
            raise StoreError(f"{self.path} cannot be used: {error}") from None

    def close(self) -> None:
        """A query that is stuck keeps the connection, which is then closed when it is collected."""
        if self._lock.acquire(timeout=0.1):
            if self._connection is not None:
                self._connection.close()
            self._connection = None
            self._lock.release()

    def _open(self) -> Connection:
        make_private_folder(self.path.parent)
        if not self.path.exists():  # Closing a file that is open would drop SQLite's locks on it.
            with (
                suppress(FileExistsError),
                tempfile.NamedTemporaryFile(dir=self.path.parent) as new,
            ):
                with closing(sqlite3.connect(new.name)) as draft:
                    # Done apart, since two processes that switch one file at once can deadlock.
                    draft.execute("PRAGMA journal_mode = WAL")
                new.file.close()
                os.link(new.name, self.path)
        connection = sqlite3.connect(
            self.path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.row_factory = sqlite3.Row
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA journal_size_limit = 16777216")
            _migrate(connection)
        except BaseException:
            connection.close()
            raise
        return connection


@contextmanager
def transaction(db: Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def _migrate(db: Connection) -> None:
    if _version(db) < len(MIGRATIONS):
        with transaction(db):
            for migration in MIGRATIONS[_version(db) :]:
                for statement in migration:
                    db.execute(statement)
            db.execute(f"PRAGMA user_version = {max(_version(db), len(MIGRATIONS))}")
    if _version(db) > len(MIGRATIONS):
        raise sqlite3.DatabaseError("it was written by a newer hermes-actors; upgrade this one")


def _version(db: Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])
