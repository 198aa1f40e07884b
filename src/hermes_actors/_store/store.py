"""One gateway's hold on the home."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from attrs import frozen

from .database import Database
from .leases import Lease, Leases

logger = logging.getLogger(__name__)


@frozen
class Store:
    lease: Lease
    leases: Leases
    # Apart, so that no read waits behind a write that is waiting for another process's lock.
    reader: Database
    writer: Database
    history: Database


@contextmanager
def open_store(home: Path, config: Path | None) -> Iterator[Store]:
    """A home that cannot be written costs the state, and not the gateway."""
    lease, leases = Lease(config=str(config) if config else None), Leases(home)
    with ExitStack() as stack:
        try:
            stack.enter_context(leases.holding(lease))
        except OSError as error:
            logger.warning("Cannot write in %s, so nothing is kept: %s", home, error.strerror)
        yield Store(
            lease, leases, *(stack.enter_context(closing(Database(home))) for _ in range(3))
        )
