"""The listing of a lazy server, kept so that it need not run to be listed."""

import hashlib
from contextlib import suppress

import trio

from ..._config.models import Server, Surface
from ..._protocol.codec import Json
from ..._store.engines.connection import StoreError
from ..._store.store import Store
from ..._store.tables import listings

# A first use of the store includes connecting to it, and perhaps making its tables.
_PATIENCE_SECONDS = 5


async def recall(store: Store, server: Server) -> Json | None:
    with trio.move_on_after(_PATIENCE_SECONDS), suppress(StoreError):
        return await store.reader.run(listings.load, server.name, _fingerprint(server))
    return None


async def remember(store: Store, server: Server, listing: Json) -> None:
    # Shielded for a command that lists and ends at once.
    with trio.move_on_after(_PATIENCE_SECONDS, shield=True), suppress(StoreError):
        await store.writer.run(listings.save, server.name, _fingerprint(server), listing)


def _fingerprint(server: Server) -> str:
    """A listing is good only for the very entry that gave it."""
    tables = sorted(server.env.items()), sorted(server.headers.items())
    parts = (server.command, server.args, str(server.cwd), server.url, server.protocol, tables)
    hermes = (str(server.home), server.python) if isinstance(server, Surface) else ()
    return hashlib.sha256(ascii((*parts, *hermes)).encode()).hexdigest()
