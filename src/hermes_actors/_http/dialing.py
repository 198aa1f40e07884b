"""Opening a WebSocket to a server, through whichever proxy the environment names for it."""

import base64
import ssl
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import SplitResult, quote, unquote, urlsplit

import trio
from wsproto import ConnectionType, events
from wsproto.connection import ConnectionState
from wsproto.handshake import H11Handshake
from wsproto.utilities import RemoteProtocolError

from .._config.models import Network
from .._observe.terminal import printable
from .._protocol.codec import as_object, decode
from .._protocol.framing import Fragment
from .._protocol.outbox import Outbox
from .client import NETWORK_ERRORS, explain
from .proxies import proxy_for
from .websocket import SUBPROTOCOL, WebSocket

# This bounds a proxy's reply, and the body of a server's refusal.
_MAX_REPLY_BYTES = 65536


class SocketClosed(Exception):
    """The WebSocket has ended, or never began. The message completes "The server ..."."""

    def __init__(self, reason: str, code: int | None = None) -> None:
        super().__init__(reason)
        self.code = code


class SocketRejected(Exception):
    """The server answered the handshake with an HTTP status. If `is_final`, a retry will too."""

    def __init__(self, status: int, body: bytes) -> None:
        words = ""
        with suppress(ValueError):
            words = str(as_object(as_object(decode(body)).get("error")).get("message", ""))
        reason = f"refused the WebSocket with HTTP {status}: {printable(words)[:300]}"
        super().__init__(reason.removesuffix(": "))
        self.status = status
        self.is_final = status < 500 and status not in (408, 429)


async def converse(
    address: str,
    headers: Mapping[str, str],
    tls: ssl.SSLContext | None,
    network: Network,
    outbox: Outbox,
    receive: Callable[[bytes | Fragment], None],
    limit: int,
) -> SocketClosed | SocketRejected:
    """Carry messages both ways, and return how that ended."""

    async def receive_bytes() -> bytes:
        with suppress(trio.BrokenResourceError):
            return bytes(await stream.receive_some())
        return b""

    async def write() -> None:
        with suppress(trio.BrokenResourceError):  # The reader may yet find the server's reason.
            await socket.send_frames(outbox)

    url = urlsplit(address)
    try:
        stream = await _open_stream(url, tls if url.scheme == "wss" else None, network)
        try:
            socket = WebSocket(
                await _shake_hands(stream, url, headers), stream.send_all, receive_bytes
            )
            async with trio.open_nursery() as nursery:
                nursery.start_soon(write)
                with suppress(trio.BrokenResourceError):
                    await socket.receive_frames(outbox, receive, limit)
                nursery.cancel_scope.cancel()
        finally:
            await trio.aclose_forcefully(stream)
    except (SocketClosed, SocketRejected) as ending:
        return ending
    except (*NETWORK_ERRORS, UnicodeError) as error:
        return SocketClosed(f"cannot be reached: {explain(error)}")
    return SocketClosed("closed its WebSocket", socket.close_code)


async def _shake_hands(
    stream: trio.abc.Stream, url: SplitResult, headers: Mapping[str, str]
) -> H11Handshake:
    fields = {name.lower(): value for name, value in headers.items()}
    if url.username:
        fields.setdefault("authorization", _basic_credentials(url))
    request = events.Request(
        host=url.netloc.rpartition("@")[2],
        target=quote(f"{url.path or '/'}?{url.query}".removesuffix("?"), safe="%/?:@!$&'()*+,;="),
        extra_headers=[(name.encode(), value.encode()) for name, value in fields.items()],
        subprotocols=[SUBPROTOCOL],
    )
    handshake, status, body = H11Handshake(ConnectionType.CLIENT), None, b""
    await stream.send_all(handshake.send(request))
    while len(body) < _MAX_REPLY_BYTES and (data := await stream.receive_some()):
        try:
            handshake.receive_data(bytes(data))
        except RemoteProtocolError as error:
            raise SocketClosed(f"sent a bad WebSocket handshake: {error}") from None
        for event in handshake.events():
            if isinstance(event, events.AcceptConnection):
                return handshake
            if isinstance(event, events.RejectConnection):
                status = event.status_code
            elif isinstance(event, events.RejectData):
                body += event.data
        if handshake.state is ConnectionState.CLOSED:
            break
    raise SocketRejected(status, body) if status else SocketClosed("hung up during the handshake")


async def _open_stream(
    url: SplitResult, tls: ssl.SSLContext | None, network: Network
) -> trio.abc.Stream:
    host, port = url.hostname or "", url.port or (443 if tls else 80)
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if proxy := proxy_for(network, "https" if tls else "http", host, port):
        stream = await _tunnel(urlsplit(proxy), authority)
    else:
        stream = await trio.open_tcp_stream(host, port)
    if tls is None:
        return stream
    return trio.SSLStream(stream, tls, server_hostname=host, https_compatible=True)


def _basic_credentials(url: SplitResult) -> str:
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


async def _tunnel(proxy: SplitResult, authority: str) -> trio.abc.Stream:
    stream: trio.abc.Stream
    if proxy.scheme == "http":
        stream = await trio.open_tcp_stream(proxy.hostname or "", proxy.port or 80)
    elif proxy.scheme == "https":
        stream = await trio.open_ssl_over_tcp_stream(proxy.hostname or "", proxy.port or 443)
    else:
        raise OSError(f"a WebSocket cannot go through a {proxy.scheme} proxy")
    login = f"Proxy-Authorization: {_basic_credentials(proxy)}\r\n" if proxy.username else ""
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
