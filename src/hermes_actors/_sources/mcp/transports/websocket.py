"""The WebSocket transport."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ...._http.dialing import SocketClosed, SocketRejected, converse
from ...._http.websocket import MESSAGE_TOO_BIG
from ...._protocol.outbox import Outbox
from ..session import Session
from .posting import WEB_PAGE


@asynccontextmanager
async def open_channel(session: Session, tls: ssl.SSLContext) -> AsyncIterator[None]:
    async def run() -> None:
        ending = await converse(
            url, server.headers, tls, server.network, outbox, session.receive, limit
        )
        session.hang_up(session.clean(_describe(ending)))

    server, limit = session.server, session.max_message_bytes
    url, outbox = server.url or "", Outbox(limit)
    session.attach(outbox)
    async with session.log.writing(), trio.open_nursery() as nursery:
        nursery.start_soon(run)
        yield
        nursery.cancel_scope.cancel()


def _describe(ending: SocketClosed | SocketRejected) -> str:
    match ending:
        case SocketClosed(code=code) if code == MESSAGE_TOO_BIG:
            return "hung up over a message that was too large; see max_message_bytes"
        case SocketRejected(status=200):
            return WEB_PAGE
        case SocketRejected(status=401 | 403):
            return f"{ending}. Check the credentials in its `headers`"
    return str(ending)
