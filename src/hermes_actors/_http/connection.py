"""The server's side of one TCP connection: its bytes, and the HTTP/1.1 requests in them.

llhttp, through httptools, does the parsing. When the client is gone or stops reading, all the work
for it is cancelled.

The end of a client's bytes does not show that it is gone, since it may have closed only its own
half and still wait for the answer. Nothing tells the two apart but a write, which a client that is
gone answers with a reset. So something harmless is written: more padding if the answer has begun,
and otherwise its first byte, which is the same for every answer.

A reset also shows that an answer was not read: a client that closes on unread bytes sends one.
So does one whose close has crossed the answer, but only after the end of its bytes.
"""

import os
import socket
import ssl
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import unquote

import httptools
import trio
from attrs import define, field

from .._in_flight import InFlight
from .._platform.sockets import account_at, has_unacknowledged_bytes
from .._protocol.receipts import Receipt
from .._shares import Holding
from .timer import Timer
from .wire import Wire

# How long a client may take over a chunk of an answer, or send none of a request that it has begun.
STALL_SECONDS = 30
LINGER_SECONDS = 2

_CHUNK_BYTES = 256 * 1024
_MAX_HEAD_BYTES = 64 * 1024
# Only this much of a body is read until the app, which checks the token first, asks for it.
_UNASKED_BYTES = 256 * 1024
# An answer that comes this soon after the end of a client's bytes is written in one piece.
_PROMPT_SECONDS = 0.1
# The socket stays readable from then on, so a reset must be looked for, less and less often.
_LOOK_SECONDS = (0.005, 1)
# By the time that the looks are this far apart, a reset has had 0.3 s to come.
_SURE_PAUSE_SECONDS = 0.3


class Connection:
    """A client's byte stream. `scope` is cancelled when it is gone or a deadline passes."""

    def __init__(
        self,
        plain: trio.SocketStream,
        tls: ssl.SSLContext | None,
        long_writes: InFlight,
        timer: Timer,
    ) -> None:
        self._long_writes, self.timer = long_writes, timer
        self.scope = trio.CancelScope()
        self._time_out = self.scope.cancel
        # Whether a request is being served, of whose answer nothing has been sent.
        self.owes_a_head = False
        # Its place in the share of the agent that has last used it.
        self.holding: Holding | None = None
        self._bytes_ahead = 0
        self._has_lately_ended = False
        # Those of the latest answer, until the client has shown whether it has read that.
        self._receipts: list[Receipt] = []
        self._quiet = trio.CancelScope()
        self._socket, self._descriptor = plain.socket, plain.socket.fileno()
        self._is_plain = tls is None
        self._stream: trio.abc.Stream = Wire(self._descriptor)
        if tls is not None:
            self._stream = trio.SSLStream(
                self._stream, tls, server_side=True, https_compatible=True
            )

    def peer_address(self) -> str:
        with suppress(OSError):
            return str(self._socket.getpeername()[0])
        return "an unknown address"

    def peer_account(self) -> int | None:
        with suppress(OSError):
            return account_at(self._socket.getpeername()[:2], self._socket.getsockname()[:2])
        return None

    def allow(self, seconds: float | None = None) -> None:
        """End the connection after so long, unless this is called again."""
        if seconds is None:
            self.timer.clear(self._time_out)
        else:
            self.timer.set(self._time_out, seconds)

    def keeping_quiet(self, seconds: float) -> trio.CancelScope:
        """Return a scope for a wait within an answer. When that is over, something must be sent."""
        self._quiet = trio.move_on_after(seconds)
        return self._quiet

    async def receive(self, *, may_half_close: bool = False) -> bytes:
        """Return some bytes. At the end of the stream, the caller is cancelled instead.

        With `may_half_close` it gets none, unless the stream is TLS, whose halves end together.
        """
        data = await self._read()
        if not data and not (may_half_close and self._is_plain):
            await self.end()
        return data

    async def end_when_gone(self) -> None:
        """Watch a client whose bytes have ended."""
        self._has_lately_ended = True
        self._quiet.cancel()
        await trio.sleep(_PROMPT_SECONDS)
        pause, longest = _LOOK_SECONDS
        with suppress(OSError):
            while not self._was_reset():
                self._has_lately_ended = pause < _SURE_PAUSE_SECONDS
                if self.owes_a_head and not self._bytes_ahead:
                    with suppress(BlockingIOError):
                        self._bytes_ahead = os.write(self._descriptor, b"H")
                await trio.sleep(pause)
                pause = min(2 * pause, longest)
        await self.end()

    def is_in_doubt(self) -> bool:
        """Whether the client has gone, or has shown a sign of it that is still being checked."""
        return self._has_lately_ended or self.scope.cancel_called

    async def make_sure(self) -> None:
        """Return if what has been sent so far was not met with a reset."""
        while self.is_in_doubt():  # noqa: ASYNC110 (No event tells of a reset.)
            await trio.sleep(_LOOK_SECONDS[0])
        if self._was_reset():
            await self.end()

    def lose_on_reset(self, receipts: list[Receipt]) -> None:
        """Take over those of an answer that has just been written."""
        while receipts:
            self._receipts.append(receipt := receipts.pop())
            receipt.note_written()
            receipt.is_in_doubt = lambda: self._has_lately_ended

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        if self._bytes_ahead:
            rest, self._bytes_ahead = rest[self._bytes_ahead :], 0
        # Nearly every answer fits in the socket's buffer, and needs no deadline.
        if self._is_plain:
            with suppress(OSError):
                rest = rest[os.write(self._descriptor, rest) :]
        if rest:
            with self._long_writes:
                await self._send_slowly(rest)

    async def end(self) -> None:
        """Cancel all the work for this client, the caller's too."""
        self.scope.cancel()
        await trio.sleep_forever()

    async def linger(self) -> None:
        """Drain the socket, since closing on unread bytes resets it and loses the last answer."""
        self.allow(LINGER_SECONDS)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        while await self._read():
            pass

    def _was_reset(self) -> bool:
        return bool(self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))

    async def _read(self) -> bytes:
        """Settle the receipts by what comes. TLS's `close_notify` is the end of the bytes."""
        data = b""
        try:
            data = bytes(await self._stream.receive_some())
        except trio.BrokenResourceError:
            await self._end_unread()
        if self._receipts and not data and await self._is_reset_after_end():
            await self._end_unread()
        while self._receipts:
            self._receipts.pop().arrive()
        return data

    async def _end_unread(self) -> None:
        while self._receipts:
            self._receipts.pop().lose()
        await self.end()

    async def _is_reset_after_end(self) -> bool:
        """Look for a reset until the client's machine has the whole answer, and a moment more."""
        self._has_lately_ended = is_on_its_way = True
        sure_at = trio.current_time() + _SURE_PAUSE_SECONDS
        while is_on_its_way and not self._receipts[-1].is_beyond_doubt:
            told = has_unacknowledged_bytes(self._descriptor)
            is_on_its_way = trio.current_time() < sure_at if told is None else told
            await trio.sleep(_LOOK_SECONDS[0])
            if self._was_reset():
                return True
        self._has_lately_ended = False
        return False

    async def _send_slowly(self, data: memoryview) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            self.allow(STALL_SECONDS)
            try:
                await self._stream.send_all(data[start : start + _CHUNK_BYTES])
            except trio.BrokenResourceError:
                await self.end()
            finally:
                self.allow()


class HttpRefusal(Exception):
    """Raised to answer a request with an error status."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or {}


@define
class Request:
    """A request as far as it has been parsed. `flaw` says why it cannot be served."""

    method: str = "GET"
    path: str = "/"
    query: str = ""
    # Names are in lower case. A repeated header is joined, so that it matches no single value.
    headers: dict[str, str] = field(factory=dict)
    is_http11: bool = True
    keeps_alive: bool = False
    is_websocket: bool = False
    # What has come of the body, and has not been taken.
    body: bytearray = field(factory=bytearray)
    is_complete: bool = False
    flaw: HttpRefusal | None = None


class Requests:
    """A connection's requests, in order. The `on_*` methods are the parser's callbacks.

    One task runs `read` while another answers, so that a client's hanging up is seen at once.
    """

    def __init__(self, connection: Connection) -> None:
        # What followed the head of a WebSocket handshake.
        self.rest = b""
        self._connection = connection
        self._parser = httptools.HttpRequestParser(self)
        self._waiting: deque[Request] = deque()
        self._latest = Request(is_complete=True)
        self._target = b""
        # Names and values, by turns.
        self._fields: list[bytes] = []
        self._bytes_since_news = 0
        self._has_ended = False
        self._news, self._room = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()

    async def read(self) -> None:
        while not (self._latest.is_websocket or self._latest.flaw):
            if not (data := await self._connection.receive(may_half_close=True)):
                self._has_ended = True
                self._news.unpark_all()
                await self._connection.end_when_gone()
            self._feed(data)
            self._news.unpark_all()
            while len(self._waiting) > 1 or len(self._latest.body) > _UNASKED_BYTES:
                await self._room.park()

    def close(self) -> None:
        """The parser refers back to us. A flood of such cycles would make the collector stall."""
        del self._parser

    async def next(self) -> Request:
        while not self._waiting:
            await (self._connection.end if self._has_ended else self._news.park)()
        if self._room:
            self._room.unpark()
        return self._waiting.popleft()

    async def take_body(self, request: Request) -> bytearray:
        """Return the next part of the body, and wait for one unless the body is complete."""
        while not (request.body or request.is_complete or request.flaw):
            await (self._connection.end if self._has_ended else self._news.park)()
        if request.flaw:
            raise request.flaw
        part, request.body = request.body, bytearray()
        if self._room:
            self._room.unpark()
        return part

    def on_url(self, piece: bytes) -> None:
        self._target += piece

    def on_header(self, name: bytes, value: bytes) -> None:
        self._fields += name, value

    def on_headers_complete(self) -> None:
        parser, lines = self._parser, b"\n".join(self._fields).decode("latin-1")
        headers, size = _headers_in(lines), len(self._target) + len(lines) + len(self._fields) + 1
        method, is_upgrade = parser.get_method().decode(), parser.should_upgrade()
        is_websocket = is_upgrade and headers.get("upgrade", "").lower() == "websocket"
        if is_upgrade and not is_websocket and method != "CONNECT":
            return  # `_feed` has it parsed again.
        self._latest = request = Request(method, *_split_target(self._target), headers)
        request.is_http11, request.is_websocket = parser.get_http_version() == "1.1", is_websocket
        request.keeps_alive = request.is_http11 and not is_upgrade and parser.should_keep_alive()
        if size > _MAX_HEAD_BYTES:
            request.flaw = _head_too_large()
        self._waiting.append(request)
        self._target, self._fields, self._bytes_since_news = b"", [], 0

    def on_body(self, piece: bytes) -> None:
        self._latest.body += piece
        self._bytes_since_news = 0

    def on_message_complete(self) -> None:
        self._latest.is_complete = True
        if not self._target:
            self._fields.clear()  # These were trailers.

    def _feed(self, data: bytes) -> None:
        while data:
            self._bytes_since_news += len(data)
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._after_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                self._fail(HttpRefusal(400, f"This is not valid HTTP/1.1: {error}"))
                return
        if self._bytes_since_news > _MAX_HEAD_BYTES:
            self._fail(_head_too_large())

    def _after_upgrade(self, rest: bytes) -> bytes:
        """Return what to parse next. Any upgrade but a WebSocket is parsed again without it.

        Java's client asks for h2c even with a body, which the parser would then skip.
        """
        if not self._target:
            self.rest = rest
            return b""
        start = (self._parser.get_method(), self._target, self._parser.get_http_version().encode())
        pairs = zip(self._fields[::2], self._fields[1::2], strict=True)
        kept = (b"%s: %s\r\n" % each for each in pairs if each[0].lower() != b"upgrade")
        head = b"%s %s HTTP/%s\r\n" % start + b"".join(kept) + b"\r\n"
        self._parser, self._target, self._fields = httptools.HttpRequestParser(self), b"", []
        self._bytes_since_news = 0
        return head + rest

    def _fail(self, flaw: HttpRefusal) -> None:
        if self._latest.is_complete:
            self._waiting.append(request := Request())
            self._latest = request
        self._latest.flaw = flaw


def _headers_in(lines: str) -> dict[str, str]:
    """`lines` has names and values by turns. The parser lets no line break into either."""
    fields = lines.split("\n") if lines else []
    pairs = list(zip(map(str.lower, fields[::2]), map(str.strip, fields[1::2]), strict=True))
    if len(headers := dict(pairs)) < len(pairs):
        headers = {}
        for name, value in pairs:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _head_too_large() -> HttpRefusal:
    return HttpRefusal(431, f"A request's headers may have {_MAX_HEAD_BYTES:,} bytes")


def _split_target(target: bytes) -> tuple[str, str]:
    path, _, query = target.decode("latin-1").partition("?")
    if not path.startswith("/"):  # A proxy may send the whole URL.
        path = "/" + path.partition("://")[2].partition("/")[2]
    return unquote(path), query
