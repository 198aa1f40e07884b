"""One HTTP request, and its answer."""

import time
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import TYPE_CHECKING

import trio

from ..._errors import RpcError
from ..._protocol.codec import encode
from ..._protocol.events import message_event
from ..._protocol.jsonrpc import INVALID_REQUEST, error_response, internal_error
from ..._protocol.outbox import Outbox
from .connection import LINGER_SECONDS, STALL_SECONDS, Connection
from .requests import HttpRefusal, Request, Requests

if TYPE_CHECKING:
    from .websocket import WebSocket

# Keeps proxies from closing a quiet stream, and finds out that a client has vanished.
_COMMENT_SECONDS = 15
_BATCH_BYTES = 65536
_STATUS_LINES = {it.value: f"HTTP/1.1 {it.value} {it.phrase}\r\n" for it in HTTPStatus}


class Exchange:
    def __init__(self, request: Request, requests: Requests, connection: Connection) -> None:
        self.method, self.path, self.headers = request.method, request.path, request.headers
        self.is_websocket = request.is_websocket
        self.response_headers: dict[str, str] = {}
        self.has_begun_answer = False
        self._request = request
        self._requests = requests
        self._connection = connection
        self._is_answered = False
        # Such a client sends no body until it is asked to.
        self._holds_back = self.headers.get("expect", "").lower() == "100-continue"

    def accepts(self, media_type: str) -> bool:
        accept = self.headers.get("accept", "*/*").lower()
        return media_type in accept or "*/*" in accept

    async def read(self, limit: int) -> bytes:
        request, declared = self._request, self.headers.get("content-length", "")
        if declared.isdecimal() and int(declared[-30:]) > limit:
            raise _too_large(limit)
        if self._holds_back and not request.is_complete:
            await self._connection.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._holds_back, body = False, bytearray()
        while len(body) <= limit and not request.is_complete:
            with trio.move_on_after(STALL_SECONDS) as waiting:
                body += await self._requests.take_body(request)
            if waiting.cancelled_caught:
                raise HttpRefusal(408, f"The body stalled for {STALL_SECONDS} s")
        if len(body) + len(request.body) > limit:
            raise _too_large(limit)
        return b"".join([body, await self._requests.take_body(request)])

    async def accept_websocket(self) -> "WebSocket":
        from .websocket import WebSocket  # Most gateways never need its library.

        socket = WebSocket(self._connection, self.path, self.headers, self._requests.rest)
        self.has_begun_answer = True
        await socket.accept()
        return socket

    async def respond(self, status: int, body: bytes = b"", media_type: str | None = None) -> None:
        fields = f"content-length: {len(body)}\r\n"
        fields += f"content-type: {media_type}\r\n" if media_type else ""
        head = self._head(status, fields)
        await self._connection.send(head if self.method == "HEAD" else head + body)
        self._is_answered = True

    async def respond_json(self, status: int, value: object) -> None:
        await self.respond(status, encode(value), "application/json")

    async def refuse(self, refusal: HttpRefusal) -> None:
        self.response_headers |= refusal.headers
        error = RpcError(INVALID_REQUEST, str(refusal))
        await self.respond_json(refusal.status, error_response(None, error))

    async def fail(self) -> None:
        """Answer for a bug of ours, and leave the connection to be closed."""
        self.response_headers, self._request.keeps_alive = {}, False
        await self.respond_json(500, error_response(None, internal_error()))

    async def stream(self, outbox: Outbox) -> None:
        """Send each message as an event, until `outbox` is closed."""
        is_chunked, send = self._request.is_http11, self._connection.send
        fields = (
            "content-type: text/event-stream\r\ncache-control: no-cache, no-transform\r\n"
            "x-accel-buffering: no\r\n" + "transfer-encoding: chunked\r\n" * is_chunked
        )
        await send(self._head(200, fields))
        while outbox or not outbox.closed:
            with trio.move_on_after(_COMMENT_SECONDS):
                await outbox.wait_for_messages()
            events = b"".join(map(message_event, outbox.take(_BATCH_BYTES)[0])) or b": \n\n"
            await send(b"%x\r\n%s\r\n" % (len(events), events) if is_chunked else events)
        await send(b"0\r\n\r\n" * is_chunked)
        self._is_answered = True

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
        self.has_begun_answer = True
        date = _date(int(time.time()))
        return f"{_STATUS_LINES[status]}{fields}date: {date}\r\n\r\n".encode("latin-1")


def _too_large(limit: int) -> HttpRefusal:
    reason = f"too_large: The body is over the limit of {limit:,} bytes (max_message_bytes)"
    return HttpRefusal(413, reason)


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)
