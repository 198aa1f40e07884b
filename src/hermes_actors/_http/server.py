"""The HTTP server, for the gateway's listener, the console and a login's callback.

`HttpServer` accepts connections, and calls an app with one `Exchange` for each request.
"""

import errno
import logging
import re
import socket
import ssl
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING

import trio

from .._config.models import Tls
from .._errors import ConfigError, Overloaded, RpcError, TooLarge
from .._in_flight import InFlight
from .._protocol.codec import encode
from .._protocol.events import message_event
from .._protocol.jsonrpc import INVALID_REQUEST, error_response, internal_error
from .._protocol.outbox import Outbox
from .._shares import Holding, Share
from .connection import LINGER_SECONDS, STALL_SECONDS, Connection, HttpRefusal, Request, Requests
from .timer import Timer

if TYPE_CHECKING:
    from .websocket import WebSocket

logger = logging.getLogger(__name__)

# An app answers the exchange, or raises `HttpRefusal`.
App = Callable[["Exchange"], Awaitable[None]]
# The connections that no agent has claimed, oldest first.
Strangers = dict[Connection, None]

_IDLE_SECONDS = 75
# A few bytes this often keep proxies from closing an answer, and show that a client has vanished.
QUIET_SECONDS = 10
_COMMENT = b": \n\n"
# The second is for nginx.
_UNBUFFERED = "cache-control: no-cache, no-transform\r\nx-accel-buffering: no\r\n"
_BATCH_BYTES = 65536
# What proxies and tunnels add to a request, besides the family of `X-Forwarded-*`.
_FORWARDING_HEADERS = frozenset(
    {
        *("forwarded", "via", "cdn-loop", "x-forwarded", "x-original-forwarded-for"),
        *("x-real-ip", "x-client-ip", "client-ip", "x-cluster-client-ip", "true-client-ip"),
        *("cf-connecting-ip", "fastly-client-ip", "x-envoy-external-address"),
    }
)
_STATUS_LINES = {it.value: f"HTTP/1.1 {it.value} {it.phrase}\r\n" for it in HTTPStatus}


class Exchange:
    """One request, and the ways to answer it."""

    def __init__(
        self,
        request: Request,
        requests: Requests,
        connection: Connection,
        strangers: Strangers,
        nursery: trio.Nursery,
    ) -> None:
        # Both are those of its connection. A task in the nursery must end before the app returns.
        self.nursery, self.timer = nursery, connection.timer
        self.method, self.path, self.headers = request.method, request.path, request.headers
        self.query, self.is_websocket = request.query, request.is_websocket
        self.response_headers: dict[str, str] = {}
        self.has_begun_answer = False
        self._request = request
        self._requests = requests
        self._connection, self._strangers = connection, strangers
        self._is_answered = False
        self.is_in_doubt, self.peer_address = connection.is_in_doubt, connection.peer_address
        connection.owes_a_head = True
        # Such a client sends no body until it is asked to.
        self._holds_back = self.headers.get("expect", "").lower() == "100-continue"

    @property
    def forwarding_header(self) -> str | None:
        """One by which the request shows that it has come through a proxy."""
        names = (it for it in self.headers if it in _FORWARDING_HEADERS or "x-forwarded-" in it)
        return next(names, None)

    def peer_account(self) -> int | None:
        """The uid of a client on loopback, where the system tells that."""
        return self._connection.peer_account()

    def accepts(self, media_type: str) -> bool:
        return _accepts(self.headers.get("accept", "*/*"), media_type)

    @property
    def declared_bytes(self) -> int:
        declared = self.headers.get("content-length", "")
        return int(declared[-30:]) if declared.isdecimal() else 0

    def claim(self, connections: Share, agent: str) -> None:
        """Count the connection as this agent's from now on. Raises `Overloaded`."""
        connection = self._connection
        if (before := connection.holding) is None or before.agent != agent:
            if before is not None:  # A proxy uses one connection for many.
                before.add(-1)
                connection.holding, self._strangers[connection] = None, None
            connection.holding = connections.hold(agent)
            self._strangers.pop(connection, None)

    async def read(self, limit: int, holding: Holding | None = None) -> bytes:
        """Raises `Overloaded` if there is no room in `holding` for a large body."""
        request, declared = self._request, self.declared_bytes
        if declared > limit:
            raise _too_large(limit)
        if self.headers.get("content-encoding", "").lower() not in ("", "identity"):
            reason = "The body must not be compressed. Send it with no Content-Encoding"
            raise HttpRefusal(415, reason, {"accept-encoding": "identity"})
        if self._holds_back and not request.is_complete:
            await self._connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._holds_back, body = False, bytearray()
        while len(body) <= limit and not request.is_complete:
            if holding is not None and (size := max(declared, len(body))) > _BATCH_BYTES:
                holding.grow(size - holding.amount)
            with trio.move_on_after(STALL_SECONDS) as waiting:
                body += await self._requests.take_body(request)
            if waiting.cancelled_caught:
                raise HttpRefusal(408, f"The body stalled for {STALL_SECONDS} s")
        if len(body) + len(request.body) > limit:
            raise _too_large(limit)
        return b"".join([body, await self._requests.take_body(request)])

    async def accept_websocket(self) -> "WebSocket":
        # Most gateways never need wsproto, so it is imported at first use.
        from .websocket import BadHandshake, WebSocket, answer_handshake

        try:
            handshake, response = answer_handshake(self.path, self.headers)
        except BadHandshake as error:
            hint = {"sec-websocket-version": "13"}
            raise HttpRefusal(400, f"This is not a WebSocket handshake: {error}", hint) from None
        connection, self.has_begun_answer = self._connection, True
        await connection.send(response)
        return WebSocket(handshake, connection.send, connection.receive, self._requests.rest)

    def close_afterwards(self) -> None:
        """Take no more requests on this connection."""
        self._request.keeps_alive = False

    async def respond(self, status: int, body: bytes = b"", media_type: str | None = None) -> None:
        fields = f"content-length: {len(body)}\r\n"
        fields += f"content-type: {media_type}\r\n" if media_type else ""
        head = self._head(status, fields)
        body = b"" if self.method == "HEAD" else body
        for part in (head + body,) if len(body) < _BATCH_BYTES else (head, body):
            await self._connection.send(part)
        self._is_answered = True

    async def respond_json(self, status: int, value: object) -> None:
        await self.respond(status, encode(value), "application/json")

    async def refuse(self, refusal: HttpRefusal) -> None:
        self.response_headers |= refusal.headers
        error = RpcError(INVALID_REQUEST, str(refusal))
        await self.respond_json(refusal.status, error_response(None, error))

    async def stream(self, outbox: Outbox, first: bytes = _COMMENT) -> None:
        """Send `first`, and then each message as an event, until `outbox` is closed."""
        outbox.is_in_doubt = self.is_in_doubt
        with outbox.being_written():
            await self._begin_body("text/event-stream", first)
            while not self._is_answered:
                with self._connection.keeping_quiet(QUIET_SECONDS):
                    await outbox.wait_for_messages()
                events = b"".join(map(message_event, outbox.take(_BATCH_BYTES)[0]))
                await self._go_on(events or _COMMENT, is_last=outbox.closed and not outbox)
                del events
                await self.confirm(outbox)

    async def confirm(self, outbox: Outbox) -> None:
        """Settle the receipts of the responses that have just been written."""
        if outbox.leaving:
            # A proxy may reset a connection as soon as it has read the answer.
            is_direct = self.forwarding_header is None
            if is_direct or self.is_in_doubt():
                await self._connection.make_sure()
            if is_direct and self._is_answered:
                self._connection.lose_on_reset(outbox.leaving)
        outbox.note_written()

    async def respond_when_ready(self, wait_for_json: Callable[[], Awaitable[bytes]]) -> None:
        """Answer 200 now, and send white space, which JSON allows, until the value has come.

        `wait_for_json` is cancelled and called again for each piece of white space.
        """
        await self._begin_body("application/json", b"\n")
        value = b""
        while not value:
            with self._connection.keeping_quiet(QUIET_SECONDS):
                value = await wait_for_json()
            await self._go_on(value or b"\n", is_last=bool(value))

    async def _begin_body(self, media_type: str, first: bytes) -> None:
        """Some proxies hold a head back until there is a body, so it comes with a first piece."""
        fields = f"content-type: {media_type}\r\n{_UNBUFFERED}"
        fields += "transfer-encoding: chunked\r\n" * self._request.is_http11
        await self._connection.send(self._head(200, fields) + self._chunk(first))

    def _chunk(self, data: bytes) -> bytes:
        return b"%x\r\n%s\r\n" % (len(data), data) if self._request.is_http11 else data

    async def _go_on(self, data: bytes, *, is_last: bool) -> None:
        """The end goes with the last piece, so a client that stops there leaves nothing unread."""
        end = b"0\r\n\r\n" * (is_last and self._request.is_http11)
        await self._connection.send(self._chunk(data) + end)
        self._is_answered = is_last

    async def finish(self) -> bool:
        """Skip what is left of the body. Return whether the connection can take another request."""
        request = self._request
        if not (self._is_answered and self._keeps_alive):
            return False
        if request.body or not request.is_complete:
            with trio.move_on_after(LINGER_SECONDS), suppress(HttpRefusal):
                while request.body or not request.is_complete:
                    await self._requests.take_body(request)
        return request.is_complete

    @property
    def _keeps_alive(self) -> bool:
        request = self._request
        is_in_step = request.is_complete or not self._holds_back
        return request.keeps_alive and is_in_step and request.flaw is None

    def _head(self, status: int, fields: str) -> bytes:
        for name, value in self.response_headers.items():
            assert "\n" not in value, "what is repeated from a request has been parsed"
            fields += f"{name}: {value}\r\n"
        fields += "" if self._keeps_alive else "connection: close\r\n"
        self.has_begun_answer, self._connection.owes_a_head = True, False
        date = _date(int(time.time()))
        return f"{_STATUS_LINES[status]}{fields}date: {date}\r\n\r\n".encode("latin-1")


@lru_cache(maxsize=16)
def _accepts(accept: str, media_type: str) -> bool:
    """The most specific range that covers the type decides, and a weight of 0 refuses."""
    ranges = dict(it.partition(";")[::2] for it in "".join(accept.lower().split()).split(","))
    for name in (media_type, f"{media_type.partition('/')[0]}/*", "*/*"):
        if name in ranges:
            return not re.search(r"(^|;)q=0(\.0*)?(;|$)", ranges[name])
    return False


def _too_large(limit: int) -> HttpRefusal:
    reason = f"too_large: The body is over the limit of {limit:,} bytes (max_message_bytes)"
    return HttpRefusal(413, reason)


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


async def bind(host: str, port: int) -> list[trio.SocketListener]:
    try:
        if port == 0:  # Each of a name's addresses would get a port of its own.
            host = str((await trio.socket.getaddrinfo(host, 0, socket.AF_UNSPEC))[0][4][0])
        return await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise ConfigError(
                f"cannot listen on {host}:{port}: the port is already in use. Stop what uses it, "
                "or choose another with --listen HOST:PORT or gateway.port"
            ) from None
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot listen on {host}:{port}: {why}") from None


def server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise ConfigError(
            f"gateway.tls: {tls.cert} and its key cannot be loaded. They must be a matching pair "
            f"in PEM, with no passphrase ({error})"
        ) from None
    return context


class HttpServer:
    """Serves an app, with a task for each connection.

    Args:
        limit: Returns how many connections may be open. Beyond it, a new one takes the place of the
            oldest that no agent has claimed.
        long_writes: Counts the answers that a slow client is still reading.
        idle_seconds: How long a client may take to send a request's headers.
        queues: Leave connections over the limit waiting in the listener, and refuse none.
        give_way: Awaited after each connection that has cost another its place.
    """

    def __init__(
        self,
        app: App,
        limit: Callable[[], int],
        tls: ssl.SSLContext | None = None,
        long_writes: InFlight | None = None,
        *,
        idle_seconds: float = _IDLE_SECONDS,
        queues: bool = False,
        give_way: Callable[[], Awaitable[None]] = trio.lowlevel.checkpoint,
    ) -> None:
        self._app = app
        self._limit = limit
        self._tls = tls
        self._long_writes = long_writes or InFlight()
        self._idle_seconds = idle_seconds
        self._queues, self._give_way = queues, give_way
        self._count = 0
        self._strangers: Strangers = {}
        self._room = trio.lowlevel.ParkingLot()
        self._timer = Timer()

    async def serve(self, listeners: Sequence[trio.SocketListener]) -> None:
        """Serve until cancelled. The listeners stay open, so a restart refuses no connection."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._timer.run)
            for listener in listeners:
                nursery.start_soon(self._accept, listener, nursery)

    async def _accept(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        while True:
            while self._queues and self._count >= self._limit():
                await self._room.park()
            try:
                stream = await listener.accept()
            except OSError as error:
                logger.warning("Cannot accept a connection: %s", error.strerror)
                await trio.sleep(1)
            else:
                connection = Connection(stream, self._tls, self._long_writes, self._timer)
                self._count += 1
                self._strangers[connection] = None
                nursery.start_soon(self._converse, stream, connection)
                if self._count > self._limit() and not self._queues:
                    del self._strangers[oldest := next(iter(self._strangers))]
                    oldest.scope.cancel()
                    await self._give_way()

    async def _converse(self, stream: trio.SocketStream, connection: Connection) -> None:
        requests = Requests(connection)
        try:
            with stream.socket, connection.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(requests.read)
                    while await self._answer_next(requests, connection, nursery):
                        pass
                    nursery.cancel_scope.cancel()
                await connection.linger()
        except Exception:  # A bug that one connection runs into must cost only that connection.
            logger.exception("Dropped a connection")
        finally:
            requests.close()
            connection.allow()
            self._count -= 1
            self._strangers.pop(connection, None)
            if connection.holding is not None:
                connection.holding.add(-1)
            self._room.unpark_all()

    async def _answer_next(
        self, requests: Requests, connection: Connection, nursery: trio.Nursery
    ) -> bool:
        connection.allow(self._idle_seconds)
        request = await requests.next()
        connection.allow()
        exchange = Exchange(request, requests, connection, self._strangers, nursery)
        try:
            if request.flaw is not None:
                raise request.flaw
            await self._app(exchange)
        except HttpRefusal as refusal:
            await exchange.refuse(refusal)
        except Overloaded as error:
            await exchange.refuse(HttpRefusal(503, str(error), {"retry-after": "1"}))
        except TooLarge as error:
            await exchange.refuse(HttpRefusal(413, str(error)))
        except Exception:
            if exchange.has_begun_answer:
                raise
            logger.exception("Failed to serve %s %r", request.method, request.path)
            exchange.response_headers = {}
            exchange.close_afterwards()
            await exchange.respond_json(500, error_response(None, internal_error()))
        return await exchange.finish()
