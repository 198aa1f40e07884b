"""One gateway's access to its home, and to the database that it may share with replicas."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trio
from attrs import frozen

from .engines.connection import StoreError
from .engines.database import Database
from .leases import Lease, Leases
from .logins import LoginFiles, Logins

logger = logging.getLogger(__name__)

_HISTORY_SECONDS = 30
_PROBE_SECONDS = 3


@frozen
class Store:
    """A gateway's lease, its logins and its connections to the database."""

    home: Path
    lease: Lease
    leases: Leases
    logins: Logins
    # These are separate, so that no read waits behind a write that waits for another process.
    reader: Database
    writer: Database
    history: Database
    # Each call that writes waits for `ledger`, so the slow work of pruning has its own.
    ledger: Database
    sweeper: Database
    # For large results and for vectors, which no other query should wait behind.
    bulk: Database

    @property
    def databases(self) -> tuple[Database, ...]:
        return self.reader, self.writer, self.history, self.ledger, self.sweeper, self.bulk

    @property
    def is_shared(self) -> bool:
        return self.lease.store is not None

    def home_error(self) -> str | None:
        """Say so if our lease is gone, since commands then take this gateway for dead."""
        if self.leases.is_alive(self.lease.id):
            return None
        return (
            f"the home {self.home} was deleted or cannot be written, so no command can reach this "
            "gateway. Restart it"
        )

    async def probe(self) -> str | None:
        """Return what is wrong with the database, if anything."""
        if not self.is_shared and (error := self.home_error()):
            return error
        for database in self.databases:
            if damage := database.damage:
                return damage
        with trio.move_on_after(_PROBE_SECONDS):
            try:
                await self.reader.run(lambda db: db.probe())
            except StoreError as error:
                return str(error)
            return None
        return f"the store has not answered in {_PROBE_SECONDS} s"


@contextmanager
def open_store(home: Path, lease: Lease, keys: Sequence[str]) -> Iterator[Store]:
    """If the home cannot be written, the gateway still runs, and keeps no state."""
    leases, url = Leases(home), lease.store
    reader, writer, ledger = (Database(home, url) for _ in range(3))
    history, sweeper, bulk = (Database(home, url, patience=_HISTORY_SECONDS) for _ in range(3))
    with ExitStack() as stack:
        try:
            stack.enter_context(leases.holding(lease))
        except OSError as error:
            logger.warning("Cannot write in %s, so nothing is kept: %s", home, error.strerror)
        logins = logins_in(writer, lease.id, keys) if url else LoginFiles(home)
        store = Store(home, lease, leases, logins, reader, writer, history, ledger, sweeper, bulk)
        for database in store.databases:
            stack.callback(database.close)
        yield store


def logins_in(database: Database, gateway: str, keys: Sequence[str]) -> Logins:
    from .shared_logins import SharedLogins  # Its cipher is slow to import.

    return SharedLogins(database, gateway, keys)
