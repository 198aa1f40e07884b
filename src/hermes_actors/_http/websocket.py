"""One WebSocket to a server: one message to a frame, under the subprotocol `mcp`."""

import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from urllib.parse import quote, urlsplit

import trio
import trio_websocket
from attrs import frozen

from .._observe.terminal import printable
from .._protocol.codec import as_object, decode
from .._protocol.outbox import Outbox
from .failures import NETWORK_ERRORS, explain
from .tunnel import basic_credentials, open_stream


class SocketClosed(Exception):
    """Its message completes the sentence "The server ..."."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code


class SocketRejected(Exception):
    def __init__(self, status: int, body: bytes | None) -> None:
        words = ""
        with suppress(ValueError):
            words = str(as_object(as_object(decode(body or b"")).get("error")).get("message", ""))
        reason = f"refused the WebSocket with HTTP {status}: {printable(words)[:300]}"
        super().__init__(reason.removesuffix(": "))
        self.status = status
        self.is_final = status < 500 and status not in (408, 429)


async def converse(
    address: str,
    headers: Mapping[str, str],
    tls: ssl.SSLContext | None,
    outbox: Outbox,
    receive: Callable[[bytes], None],
    limit: int,
) -> SocketClosed | SocketRejected:
    """Carry messages both ways, and return how that ended."""
    url = urlsplit(address)
    fields = {name.lower(): value for name, value in headers.items()}
    if url.username:
        fields.setdefault("authorization", basic_credentials(url))
    target = quote(f"{url.path or '/'}?{url.query}".removesuffix("?"), safe="%/?:@!$&'()*+,;=")
    ending: SocketClosed | SocketRejected = SocketClosed("hung up during the handshake")
    try:
        stream = await open_stream(url, tls if url.scheme == "wss" else None)
        try:
            if isinstance(stream, trio.SSLStream):
                await stream.do_handshake()
            async with trio.open_nursery() as nursery:
                with trio.CancelScope() as greeting:
                    socket = await trio_websocket.wrap_client_stream(
                        _ReaderWatch(nursery, greeting),  # type: ignore[arg-type]
                        stream,  # type: ignore[arg-type]
                        url.netloc.rpartition("@")[2],
                        target,
                        subprotocols=["mcp"],
                        extra_headers=[(k.encode(), v.encode()) for k, v in fields.items()],
                        # Going over this ends the connection, so leave room to fail one call alone.
                        max_message_size=2 * limit,
                        receive_buffer_size=65536,
                    )
                if not greeting.cancelled_caught:
                    nursery.start_soon(_write, socket, outbox)
                    ending = await _read(socket, receive, outbox)
                nursery.cancel_scope.cancel()
        finally:
            await trio.aclose_forcefully(stream)
    except* trio_websocket.ConnectionRejected as rejections:
        rejection = rejections.exceptions[0]
        assert isinstance(rejection, trio_websocket.ConnectionRejected)
        ending = SocketRejected(rejection.status_code, rejection.body)
    except* (*NETWORK_ERRORS, trio_websocket.HandshakeError, UnicodeError) as errors:
        ending = SocketClosed(f"cannot be reached: {explain(errors.exceptions[0])}")
    return ending


@frozen
class _ReaderWatch:
    """Stands in for the library's nursery, since it waits for ever on a server that hangs up."""

    nursery: trio.Nursery
    greeting: trio.CancelScope

    def start_soon(self, reader: Callable[[], Awaitable[None]]) -> None:
        async def watch() -> None:
            await reader()
            self.greeting.cancel()

        self.nursery.start_soon(watch)


async def _read(
    socket: trio_websocket.WebSocketConnection, receive: Callable[[bytes], None], outbox: Outbox
) -> SocketClosed:
    try:
        while True:
            message = await socket.get_message()
            receive(message.encode() if isinstance(message, str) else message)
            await outbox.wait_for_room()
    except trio_websocket.ConnectionClosed as closed:
        return SocketClosed("closed its WebSocket", closed.reason.code if closed.reason else None)


async def _write(socket: trio_websocket.WebSocketConnection, outbox: Outbox) -> None:
    with suppress(trio_websocket.ConnectionClosed):
        while await outbox.wait_for_messages() and socket.closed is None:
            for data in outbox.take()[0]:
                await socket.send_message(data.decode())
