"""A replica's actor that keeps it known to the others, and learns of new configurations."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Never, cast

import trio

from .._errors import ConfigError
from .._protocol.codec import Json
from .._store.engines.connection import NewerSchema, StoreError
from .._store.engines.database import Database
from .._store.store import Store
from .._store.tables import links, replicas
from ..actors import Context

if TYPE_CHECKING:
    from .._store.shared_logins import SharedLogins

logger = logging.getLogger(__name__)
audit = logging.getLogger("hermes_actors.audit")

_REPORT_SECONDS = 0.5
_LEAVE_SECONDS = 1
_MEMORY_STEP = 32 * 1024 * 1024
_PRUNE_SECONDS = 600
# How long a stop waits for the store, if it has yet to be given a refresh token.
_LAST_LOGIN_SECONDS = 20
STOP_SECONDS = _LAST_LOGIN_SECONDS + 2 * _LEAVE_SECONDS


class Presence:
    """Reports to the shared store twice a second, and takes up what it finds there."""

    def __init__(self, store: Store, database: Database) -> None:
        """`database` is ours alone, since its session holds the lock that says we are alive."""
        self._describe: Callable[[], Json] | None = None
        self.newest_version = 0
        self.failure: str | None = None
        # It restarts a source, when the console at another replica has asked for that.
        self.restart: Callable[[str], None] = lambda source: None
        self._store = store
        self._logins = cast("SharedLogins", store.logins)
        self._has_resealed = False
        self._database = database
        self._described: object = None
        self._reports = trio.lowlevel.ParkingLot()

    async def join(self) -> None:
        """A store that is away is no reason not to start, but one of a newer program's is."""
        await self._report(fatal=(NewerSchema,))

    async def run(self, ctx: Context[Never]) -> None:
        prune_at = trio.current_time() + _PRUNE_SECONDS
        try:
            ctx.ready()
            while True:
                await trio.sleep(_REPORT_SECONDS)
                await self._report()
                if trio.current_time() > prune_at:
                    prune_at = trio.current_time() + _PRUNE_SECONDS
                    with suppress(StoreError):
                        await self._database.run(links.prune)
        finally:
            await self._store_last_logins()
            with trio.move_on_after(_LEAVE_SECONDS, shield=True), suppress(StoreError):
                await self._logins.settle()
                await self._database.run(replicas.leave, self._store.lease.id)

    async def introduce(self, describe: Callable[[], Json]) -> None:
        """The first description goes at once, or a push just after the start would miss us."""
        self._describe = describe
        with suppress(StoreError):
            await self._database.run(replicas.describe, self._store.lease.id, describe())

    async def next_report(self) -> None:
        await self._reports.park()

    async def _store_last_logins(self) -> None:
        with trio.move_on_after(_LAST_LOGIN_SECONDS, shield=True):
            if self._logins.unwritten:
                logger.warning("Waiting for the store, which lacks a new refresh token")
            while self._logins.unwritten:
                await trio.sleep(_REPORT_SECONDS)
                await self._report()
        for key in self._logins.unwritten:
            logger.error("The login to %s is lost, since the store is away", key.partition("-")[0])

    async def _report(self, *, fatal: tuple[type[StoreError], ...] = ()) -> None:
        gateway, store = self._store.lease.id, self._store
        try:
            marks = " ".join(self._logins.seal.marks)
            news = await self._database.run(replicas.report, gateway, marks)
            self.newest_version = news.newest_version
            for source in news.restarts:
                with suppress(ConfigError):  # A reload may have removed it since.
                    self.restart(source)
            self._reports.unpark_all()
            await self._logins.settle()
            if not self._has_resealed:
                await self._logins.reseal()
                self._has_resealed = True
            tree = self._describe and self._describe()
            if tree and not (news.is_described and _timeless(tree) == self._described):
                await self._database.run(replicas.describe, gateway, tree)
                self._described = _timeless(tree)
        except fatal:
            raise
        except StoreError as error:
            if isinstance(error, NewerSchema):  # Each checks the schema when it connects.
                for database in store.databases:
                    database.reconnect_soon()
            if self.failure is None:
                logger.warning("%s. Calls go on, but those that need the store are refused", error)
            self.failure = str(error)
        else:
            if self.failure is not None:
                audit.info("The store is back.")
            self.failure = None


def _timeless(actor: Json) -> Json:
    """Return a tree for comparison: without its uptimes, and with its memory in large steps."""
    rough = {"uptime": None, "memory_bytes": (actor.get("memory_bytes") or 0) // _MEMORY_STEP}
    return actor | rough | {"children": list(map(_timeless, actor["children"]))}
