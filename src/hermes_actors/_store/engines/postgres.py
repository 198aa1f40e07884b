"""A PostgreSQL database. Our tables are in its schema `hermes_actors`."""

import itertools
import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row

from ..._errors import ConfigError
from ..._platform.sockets import is_readable
from . import migrations as schema
from .connection import Connection, NewerSchema, Row, Standing, StoreError, storable

# After a failure, those who queued behind it are refused at once.
_REST_SECONDS = 0.25
_MIGRATION_SECONDS = 600
# The URL may set each of these otherwise.
_DEFAULTS = {"connect_timeout": 3, "application_name": "hermes-actors"}
_SESSION = """
    SET search_path = hermes_actors;
    SET default_transaction_isolation = 'read committed';
    -- So that a replica which is frozen, or whose machine is gone, does not keep its locks.
    SET idle_in_transaction_session_timeout = '10s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 25000
"""
_GLOB_PART = re.compile(r"\[(\^?+)(.[^\]]*)\]|.", re.S)


class Server:
    """Where connections come from. No message shows the URL, which may hold a password."""

    def __init__(self, url: str, patience: float) -> None:
        try:
            parts = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError) as error:
            if unknown := re.search(r'invalid URI query parameter: "(\w+)"', str(error)):
                raise ConfigError(
                    f"the store's URL has an unknown parameter, {unknown[1]}"
                ) from None
            parts = {"port": "unknown"}
        host, port, name = (str(parts.get(key, "")) for key in ("host", "port", "dbname"))
        if "@" in host + name or not re.fullmatch(r"[\d,]*", port):
            raise ConfigError(
                "the store's URL is not valid. Write postgresql://USER:PASSWORD@HOST:PORT/NAME, "
                "with any @, / or % in the password as %40, %2F or %25"
            )
        self.place = f"the store at {host or 'localhost'}:{port or 5432}/{name}".removesuffix("/")
        self.patience = patience
        self._options: dict[str, Any] = {**_DEFAULTS, **parts, "client_encoding": "UTF8"}
        self._last_failure = "", -_REST_SECONDS

    def connect(self) -> Connection:
        message, failed_at = self._last_failure
        if time.monotonic() < failed_at + _REST_SECONDS:
            raise StoreError(message)
        try:
            session = _Session.connect(
                autocommit=True,
                row_factory=dict_row,
                cursor_factory=psycopg.RawCursor,
                **self._options,
            )
        except (psycopg.Error, UnicodeError) as error:
            raise self.failure(error) from None
        return _Connection(self, session)

    def failure(self, error: object) -> StoreError:
        cause = str(error).partition("\n")[0].rpartition("failed: ")[2]
        message = f"{self.place} cannot be used: {' '.join(cause.split())}"
        self._last_failure = message, time.monotonic()
        return StoreError(message)


class _Session(psycopg.Connection[Row]):
    """A psycopg connection whose waits end after `patience` seconds."""

    patience: float | None = None

    def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
        """No setting of libpq's or the server's would end a wait for a server that is frozen."""
        return super().wait(gen, *args, **{"timeout": self.patience, **options})


class _Connection(Connection):
    """One session with the server, whose schema it migrates if need be. Any failure closes it."""

    def __init__(self, server: Server, session: _Session) -> None:
        self._server = server
        self._session = session
        try:
            self._allow(self._server.patience)
            self.execute(_SESSION)
            encoding = self._session.info.parameter_status("server_encoding")
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise self._server.failure(f"its encoding is {encoding}; create it as UTF8")
            if self._version() < len(schema.POSTGRES):
                self._migrate()
            if self._version() > len(schema.POSTGRES):
                raise NewerSchema(self._server.place)
        except BaseException:
            self.close()
            raise

    def rows(self, sql: str, *values: object) -> list[Row]:
        return self._run(sql, values).fetchall()

    def execute(self, sql: str, *values: object) -> int:
        return self._run(sql, values).rowcount

    def insert(self, table: str, rows: Sequence[Row], on_conflict: str = "DO NOTHING") -> int:
        return self.execute(
            f"""INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, ?::json)
            ON CONFLICT {on_conflict}""",
            msgspec.json.encode(rows).decode(),
        )

    @contextmanager
    def transaction(self, subject: str) -> Iterator[None]:
        self.execute("BEGIN")
        try:
            self.rows("SELECT pg_advisory_xact_lock(?, hashtext(?))", schema.LOCKS, subject)
            yield
        except BaseException:
            if not self._session.closed:
                self.execute("ROLLBACK")
            raise
        self.execute("COMMIT")

    def among(self, column: str, values: Collection[str]) -> tuple[str, str]:
        return f"{column} IN (SELECT json_array_elements_text(?::json))", json.dumps(list(values))

    def matching(self, column: str, glob: str) -> tuple[str, str]:
        return f"{column} ~ ?", f"^{_GLOB_PART.sub(_as_regex, storable(glob))}$"

    def before_dot(self, column: str) -> str:
        return f"left({column}, strpos({column}, '.'))"

    def floor(self, number: str) -> str:
        return f"floor({number})::INTEGER"

    def standing(self, gateway: str) -> Standing:
        rows = self.rows("SELECT is_present FROM living WHERE id = ?", gateway)
        return "gone" if not rows else "present" if rows[0]["is_present"] else "missing"

    def is_open(self) -> bool:
        """An idle connection with something to read is closing: a server says nothing else."""
        return not self._session.closed and not is_readable(self._session.fileno())

    def close(self) -> None:
        self._session.close()

    def _run(self, sql: str, values: Sequence[object]) -> psycopg.Cursor[Row]:
        places = itertools.count(1)
        numbered = re.sub(r"\?", lambda _: f"${next(places)}", sql)
        try:
            return self._session.execute(numbered.encode(), [storable(each) for each in values])
        except psycopg.Error as error:
            self.close()  # It may be in the middle of anything.
            raise self._server.failure(error) from None

    def _allow(self, seconds: float) -> None:
        self._session.patience = seconds
        self.execute(f"SET statement_timeout = {seconds * 1000:.0f}")

    def _version(self) -> int:
        # From the catalog's own rows: a cached lookup can miss what was made while we waited.
        query = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = ?"
        if not self.rows(query, "hermes_actors", "migrations"):
            return 0
        return int(self.rows("SELECT max(version) FROM hermes_actors.migrations")[0]["max"])

    def _migrate(self) -> None:
        self._allow(_MIGRATION_SECONDS)
        with self.transaction("schema"):
            # Asked first, so that a role which was given the schema need not be able to create one.
            if not self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'hermes_actors'"):
                self._create_schema()
            for number in range(self._version(), len(schema.POSTGRES)):
                for statement in schema.POSTGRES[number]:
                    self.execute(statement)
                self.execute("INSERT INTO migrations (version) VALUES (?)", number + 1)
        self._allow(self._server.patience)

    def _create_schema(self) -> None:
        if not self.rows("SELECT 1 WHERE has_database_privilege(current_database(), 'CREATE')"):
            raise self._server.failure(
                "this role may not create a schema there. Have the database's owner run "
                "`CREATE SCHEMA hermes_actors AUTHORIZATION <role>`"
            )
        self.execute("CREATE SCHEMA hermes_actors")


def _as_regex(part: re.Match[str]) -> str:
    if part[2] is None:
        return {"*": ".*", "?": "."}.get(part[0]) or _escaped(part[0])
    members = re.findall(r"(.)(?:-(.))?", part[2], re.S)
    ranges = (f"{_escaped(low)}-{_escaped(max(low, high))}" for low, high in members)
    return f"[{part[1]}{''.join(ranges)}]"


def _escaped(char: str) -> str:
    return char if char.isalnum() or not char.isascii() else f"\\{char}"
