"""Each transport is a context manager. It attaches a channel to a session and feeds it."""

import importlib
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ...._config.models import Server
from ....actors import Outage
from ..session import Session
from .stdio import open_stdio


@asynccontextmanager
async def open_transport(session: Session) -> AsyncIterator[None]:
    if session.transport == "stdio":
        opening = open_stdio(session)
    else:
        # The HTTP libraries are slow to import, and many gateways never need them.
        name = {"http": ".streamable", "sse": ".sse", "websocket": ".websocket"}[session.transport]
        module = await trio.to_thread.run_sync(importlib.import_module, name, __name__)
        tls = await trio.to_thread.run_sync(_tls_context, session.server)
        opening = module.open_channel(session, tls)
    async with opening:
        yield


def _tls_context(server: Server) -> ssl.SSLContext:
    from ...._http.client import client_context

    try:
        return client_context(server.ssl_verify, server.client_cert)
    except OSError as error:
        raise Outage(f"cannot be reached: {error}") from None
