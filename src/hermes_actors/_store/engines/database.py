"""One connection, opened at first use and again after it breaks."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from ..._errors import ConfigError
from .connection import Connection, Damaged
from .sqlite import SqliteConnection

if TYPE_CHECKING:
    import trio

P = ParamSpec("P")
T = TypeVar("T")

_PATIENCE_SECONDS = 5


class Database:
    """Runs queries one at a time, so code that must not wait for other queries needs its own.

    It is the home's SQLite file, unless there is the `url` of a PostgreSQL database. That may take
    `patience` seconds over a statement.
    """

    def __init__(
        self, home: Path, url: str | None = None, *, patience: float = _PATIENCE_SECONDS
    ) -> None:
        self._connect = _connector(url, patience) if url else lambda: SqliteConnection(home)
        self._connection: Connection | None = None
        self._lock = threading.Lock()
        self._thread: trio.CapacityLimiter | None = None
        self._is_stale = self._is_closed = False
        self._damage: str | None = None

    @property
    def damage(self) -> str | None:
        """What has happened to its file, if anything. A later query that works does not undo it."""
        connection = self._connection
        return self._damage or (connection.loss() if connection else None)

    async def run(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `query` in a thread. If this is cancelled or fails, the query may yet take effect."""
        import trio  # A command that only runs blocking queries starts sooner without it.

        self._thread = self._thread or trio.CapacityLimiter(1)
        return await trio.to_thread.run_sync(
            lambda: self.run_blocking(query, *args, **kwargs),
            limiter=self._thread,
            abandon_on_cancel=True,
        )

    def run_blocking(
        self, query: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        with self._lock:
            if self._connection is None or self._is_stale or not self._connection.is_open():
                self._damage = self.damage
                self._drop()
                self._connection = self._connect()
            try:
                return query(self._connection, *args, **kwargs)
            except Damaged as error:
                self._damage = str(error)
                raise
            finally:
                if self._is_closed:
                    self._drop()

    def reconnect_soon(self) -> None:
        self._is_stale = True

    def close(self) -> None:
        """A query that is still running, or was abandoned before it began, closes it in the end."""
        self._is_closed = True
        if self._lock.acquire(timeout=0.1):
            self._drop()
            self._lock.release()

    def _drop(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._is_stale = None, False


def _connector(url: str, patience: float) -> Callable[[], Connection]:
    try:
        from .postgres import Server
    except ImportError as error:
        raise ConfigError(
            f"a PostgreSQL store needs `pip install 'hermes-actors[postgres]'`: {error}"
        ) from None
    return Server(url, patience).connect
