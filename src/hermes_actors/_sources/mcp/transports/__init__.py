"""The transports that an entry can name. Each attaches a channel to a session, and feeds it."""

import importlib
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import trio
from attrs import evolve

from ...._config.models import Server
from ....actors import Outage
from ..session import Session, Transport
from .stdio import open_stdio


@asynccontextmanager
async def _open_remote(name: str, session: Session) -> AsyncIterator[None]:
    # The HTTP libraries are slow to import, and many gateways never need them.
    module = await trio.to_thread.run_sync(importlib.import_module, name, __name__)
    tls = await trio.to_thread.run_sync(_tls_context, session.server)
    async with module.open_channel(session, tls):
        yield


_HTTP = Transport(open=partial(_open_remote, ".streamable"), is_remote=True, has_own_streams=True)
_SSE = Transport(open=partial(_open_remote, ".sse"), is_remote=True, is_legacy_only=True)

# By an entry's `transport`.
TRANSPORTS = {
    "stdio": Transport(open=open_stdio),
    "http": _HTTP,
    "sse": _SSE,
    "websocket": Transport(open=partial(_open_remote, ".websocket"), is_remote=True),
    None: evolve(_HTTP, fallback=_SSE),
}


def _tls_context(server: Server) -> ssl.SSLContext:
    from ...._http.client import client_context

    try:
        return client_context(server.network, server.ssl_verify, server.client_cert)
    except OSError as error:
        raise Outage(f"cannot be reached: {error}") from None
