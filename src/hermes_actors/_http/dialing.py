"""One WebSocket to a server: one message to a frame, under the subprotocol `mcp`."""

import base64
import ssl
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from urllib.parse import SplitResult, quote, unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import trio
import trio_websocket
from attrs import frozen

from .._observe.terminal import printable
from .._protocol.codec import as_object, decode
from .._protocol.outbox import Outbox
from .client import NETWORK_ERRORS, explain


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


_MAX_REPLY_BYTES = 65536


async def open_stream(url: SplitResult, tls: ssl.SSLContext | None) -> trio.abc.Stream:
    host, port = url.hostname or "", url.port or (443 if tls else 80)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    proxy = _proxy_for(authority, "https" if tls else "http")
    stream = await _tunnel(proxy, authority) if proxy else await trio.open_tcp_stream(host, port)
    if tls is None:
        return stream
    return trio.SSLStream(stream, tls, server_hostname=host, https_compatible=True)


def basic_credentials(url: SplitResult) -> str:
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


def _proxy_for(authority: str, scheme: str) -> SplitResult | None:
    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(authority):
        return None
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}")


async def _tunnel(proxy: SplitResult, authority: str) -> trio.abc.Stream:
    stream: trio.abc.Stream
    if proxy.scheme == "http":
        stream = await trio.open_tcp_stream(proxy.hostname or "", proxy.port or 80)
    elif proxy.scheme == "https":
        stream = await trio.open_ssl_over_tcp_stream(proxy.hostname or "", proxy.port or 443)
    else:
        raise OSError(f"a WebSocket cannot go through a {proxy.scheme} proxy")
    login = f"Proxy-Authorization: {basic_credentials(proxy)}\r\n" if proxy.username else ""
    try:
        request = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{login}\r\n"
        await stream.send_all(request.encode())
        reply = b""
        while b"\r\n\r\n" not in reply and len(reply) < _MAX_REPLY_BYTES:
            if not (chunk := await stream.receive_some()):
                break
            reply += chunk
        status = reply.partition(b"\r\n")[0].partition(b" ")[2].decode("latin-1")
        if not status.startswith("2"):
            raise OSError(f"the proxy refused ({status[:100] or 'it hung up'})")
    except BaseException:
        await trio.aclose_forcefully(stream)
        raise
    return stream
