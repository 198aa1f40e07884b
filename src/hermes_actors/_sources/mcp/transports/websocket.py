"""The WebSocket transport: one message to a frame, under the subprotocol `mcp`."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from urllib.parse import quote, urlsplit

import trio
import trio_websocket
from attrs import frozen

from ...._net.failures import NETWORK_ERRORS, explain
from ...._net.tunnel import basic_credentials, open_stream
from ...._wire.framing import Fragment
from ...._wire.outbox import Outbox
from ..session import Session
from .posting import WEB_PAGE

_MESSAGE_TOO_BIG = 1009


@asynccontextmanager
async def open_channel(session: Session, tls: ssl.SSLContext) -> AsyncIterator[None]:
    outbox = Outbox(session.max_message_bytes)
    session.attach(outbox)
    async with session.log.writing(), trio.open_nursery() as nursery:
        nursery.start_soon(_converse, session, outbox, tls)
        yield
        nursery.cancel_scope.cancel()


async def _converse(session: Session, outbox: Outbox, tls: ssl.SSLContext) -> None:
    url = urlsplit(session.server.url or "")
    headers = {name.lower(): value for name, value in session.server.headers.items()}
    if url.username:
        headers.setdefault("authorization", basic_credentials(url))
    target = quote(f"{url.path or '/'}?{url.query}".removesuffix("?"), safe="%/?:@!$&'()*+,;=")
    try:
        stream = await open_stream(url, tls if url.scheme == "wss" else None)
        try:
            if isinstance(stream, trio.SSLStream):
                await stream.do_handshake()
            async with trio.open_nursery() as nursery:
                socket = await trio_websocket.wrap_client_stream(
                    _ReaderWatch(nursery, session),  # type: ignore[arg-type]
                    stream,  # type: ignore[arg-type]
                    url.netloc.rpartition("@")[2],
                    target,
                    subprotocols=["mcp"],
                    extra_headers=[(k.encode(), v.encode()) for k, v in headers.items()],
                    # Going over this ends the connection, so leave room to fail one call alone.
                    max_message_size=2 * session.max_message_bytes,
                    receive_buffer_size=65536,
                )
                nursery.start_soon(_write, socket, outbox)
                session.close(await _read(socket, session, outbox))
                nursery.cancel_scope.cancel()
        finally:
            await trio.aclose_forcefully(stream)
    except* trio_websocket.ConnectionRejected as rejections:
        session.close(_describe(rejections.exceptions[0]))
    except* (*NETWORK_ERRORS, trio_websocket.HandshakeError, UnicodeError) as errors:
        session.close(f"cannot be reached: {session.clean(explain(errors.exceptions[0]))}")


@frozen
class _ReaderWatch:
    """Stands in for the library's nursery, since it waits for ever on a server that hangs up."""

    nursery: trio.Nursery
    session: Session

    def start_soon(self, reader: Callable[[], Awaitable[None]]) -> None:
        async def watch() -> None:
            await reader()
            if self.session.version is None:
                self.session.close("hung up during the handshake")

        self.nursery.start_soon(watch)


async def _read(
    socket: trio_websocket.WebSocketConnection, session: Session, outbox: Outbox
) -> str:
    try:
        while True:
            message = await socket.get_message()
            data = message.encode() if isinstance(message, str) else message
            session.receive(data if len(data) <= session.max_message_bytes else Fragment.of(data))
            await outbox.wait_for_room()
    except trio_websocket.ConnectionClosed as closed:
        if closed.reason is not None and closed.reason.code == _MESSAGE_TOO_BIG:
            return "hung up over a message that was too large; see max_message_bytes"
        return "closed its WebSocket"


async def _write(socket: trio_websocket.WebSocketConnection, outbox: Outbox) -> None:
    with suppress(trio_websocket.ConnectionClosed):
        while await outbox.wait_for_messages() and socket.closed is None:
            for data in outbox.take()[0]:
                await socket.send_message(data.decode())


def _describe(rejection: BaseException) -> str:
    status = getattr(rejection, "status_code", None)
    advice = ". Check the credentials in its `headers`" if status in (401, 403) else ""
    return WEB_PAGE if status == 200 else f"refused the WebSocket with HTTP {status}{advice}"
