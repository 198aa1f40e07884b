"""The SQLite file in the home. Its `user_version` counts the migrations that it has had."""

import json
import os
import sqlite3
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from ..._home import make_private_folder
from ..._platform.locks import locking_folder
from ..leases import Leases
from . import migrations as schema
from .connection import Connection, Damaged, NewerSchema, Row, Standing, StoreError, storable

_BUSY_SECONDS = 2
# The commit that makes the write-ahead log this long does what `checkpoint` has not done yet.
_LOG_PAGES = 4000
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
# The rows in one INSERT. Each count is a statement to compile.
_ROW_COUNTS = (128, 32, 16, 8, 4, 2, 1)


def state_path(home: Path) -> Path:
    return home / "state.db"


class SqliteConnection(Connection):
    """A connection to `state.db`, which it creates and migrates if need be."""

    def __init__(self, home: Path) -> None:
        self._path, self._leases = state_path(home), Leases(home)
        with self._explaining():
            _create(self._path)
            self._file = self._path.stat()
            self._db = sqlite3.connect(
                self._path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False
            )
        self._db.row_factory = sqlite3.Row
        try:
            self.execute("PRAGMA synchronous = NORMAL")
            self.rows("PRAGMA journal_size_limit = 16777216")
            self.rows(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
            self._migrate()
        except BaseException:
            self.close()
            raise

    def rows(self, sql: str, *values: object) -> list[Row]:
        with self._explaining():
            return list(map(dict, self._db.execute(sql, tuple(map(storable, values)))))

    def execute(self, sql: str, *values: object) -> int:
        with self._explaining():
            return self._db.execute(sql, tuple(map(storable, values))).rowcount

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "DO NOTHING") -> int:
        # Many rows to a statement, since the thread takes the interpreter's lock after each.
        columns, done, added = list(rows[0] if rows else ()), 0, 0
        start = f"INSERT INTO {table} ({', '.join(columns)}) VALUES "
        marks = f"({', '.join('?' * len(columns))})"
        most = self._db.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) // max(1, len(columns))
        while left := len(rows) - done:
            count = next(count for count in _ROW_COUNTS if count <= min(left, most))
            values = [row[column] for row in rows[done : done + count] for column in columns]
            sql = f"{start}{', '.join([marks] * count)} ON CONFLICT {on_conflict}"
            with self._explaining():
                added += self._db.execute(sql, values).rowcount
            done += count
        return added

    @contextmanager
    def transaction(self, subject: str) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        with self._explaining(), self._db:
            yield

    def among(self, column: str, values: Collection[str]) -> tuple[str, str]:
        return f"{column} IN (SELECT value FROM json_each(?))", json.dumps(list(values))

    def matching(self, column: str, glob: str) -> tuple[str, str]:
        return f"{column} GLOB ?", glob

    def before_dot(self, column: str) -> str:
        return f"substr({column}, 1, instr({column}, '.'))"

    def floor(self, number: str) -> str:
        return f"CAST({number} AS INTEGER)"

    def standing(self, gateway: str) -> Standing:
        return "present" if self._leases.is_alive(gateway) else "gone"

    def is_open(self) -> bool:
        """SQLite would go on writing to a file that has been deleted, where nobody can read it."""
        return self.loss() is None

    def close(self) -> None:
        self._db.close()

    def checkpoint(self) -> None:
        self.rows("PRAGMA wal_checkpoint(PASSIVE)")

    def probe(self) -> None:
        self.execute("PRAGMA shrink_memory")  # Or it would read its cache, and not the file.
        for table in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
            self.rows(f'SELECT 1 FROM "{table["name"]}" NOT INDEXED LIMIT 1')

    def verify(self) -> None:
        if (found := self.rows("PRAGMA quick_check(1)")[0]["quick_check"]) != "ok":
            raise Damaged(f"{self._path} is damaged: {found.splitlines()[-1]}")
        super().verify()

    def loss(self) -> str | None:
        with suppress(OSError):
            if os.path.samestat(self._file, self._path.stat()):
                return None
        return f"{self._path} was deleted or replaced while this gateway ran. Restart the gateway"

    def _migrate(self) -> None:
        if self._version() < len(schema.SQLITE):
            with self.transaction("schema"):
                for number in range(self._version(), len(schema.SQLITE)):
                    for statement in schema.SQLITE[number]:
                        self.execute(statement)
                    self.execute(f"PRAGMA user_version = {number + 1}")
        if self._version() > len(schema.SQLITE):
            raise NewerSchema(self._path)

    def _version(self) -> int:
        return int(self.rows("PRAGMA user_version")[0]["user_version"])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            # The low byte is the primary code.
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGE_CODES:
                raise Damaged(f"{self._path} is damaged: {error}") from None
            raise StoreError(f"{self._path} cannot be used: {error}") from None


def _create(path: Path) -> None:
    make_private_folder(path.parent)
    if path.exists():  # Closing a file that is open would drop SQLite's locks on it.
        return
    with locking_folder(path.parent):
        if not path.exists():
            # The write-ahead log of a file that was deleted would be played into the new one.
            for ending in ("-wal", "-shm"):
                path.with_name(path.name + ending).unlink(missing_ok=True)
            _link_empty_database(path)


def _link_empty_database(path: Path) -> None:
    with suppress(FileExistsError), tempfile.NamedTemporaryFile(dir=path.parent) as new:
        with closing(sqlite3.connect(new.name)) as draft:
            # This is done on a draft, since two processes that switch one file can deadlock.
            draft.execute("PRAGMA journal_mode = WAL")
        new.file.close()
        os.link(new.name, path)
