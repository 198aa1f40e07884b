"""The WebSocket transport."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from ...._http.dialing import SocketClosed, SocketRejected, converse
from ...._protocol.framing import bounded
from ...._protocol.outbox import Outbox
from ..session import Session
from .posting import WEB_PAGE

_MESSAGE_TOO_BIG = 1009


@asynccontextmanager
async def open_channel(session: Session, tls: ssl.SSLContext) -> AsyncIterator[None]:
    def receive(data: bytes) -> None:
        session.receive(bounded(data, limit))

    async def run() -> None:
        ending = await converse(server.url or "", server.headers, tls, outbox, receive, limit)
        session.close(session.clean(_describe(ending)))

    server, limit = session.server, session.max_message_bytes
    session.attach(outbox := Outbox(limit))
    async with session.log.writing(), trio.open_nursery() as nursery:
        nursery.start_soon(run)
        yield
        nursery.cancel_scope.cancel()


def _describe(ending: SocketClosed | SocketRejected) -> str:
    match ending:
        case SocketClosed(code=code) if code == _MESSAGE_TOO_BIG:
            return "hung up over a message that was too large; see max_message_bytes"
        case SocketRejected(status=200):
            return WEB_PAGE
        case SocketRejected(status=401 | 403):
            return f"{ending}. Check the credentials in its `headers`"
    return str(ending)
