"""One HTTP request or WebSocket handshake, over plain ASGI."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import trio

from ..._errors import RpcError
from ..._wire.codec import encode
from ..._wire.events import message_event
from ..._wire.framing import Fragment, bounded
from ..._wire.jsonrpc import INVALID_REQUEST, error_response
from ..._wire.outbox import Outbox
from .listener import STALL_SECONDS

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]

# Keeps proxies from closing a quiet stream, and finds out that a client has vanished.
_COMMENT_SECONDS = 15
_DISCARD_SECONDS = 2
_BATCH_BYTES = 65536


class HttpRefusal(Exception):
    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.headers = headers or {}


class Exchange:
    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.is_websocket = scope["type"] == "websocket"
        self.method: str = scope.get("method", "GET")
        self.path: str = scope["path"]
        self.response_headers: dict[str, str] = {}
        # A repeated header is joined, so that it matches no single value.
        self.headers: dict[str, str] = {}
        for raw_name, raw_value in scope["headers"]:
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            self.headers[name] = f"{self.headers[name]}, {value}" if name in self.headers else value
        self._is_read = False

    def accepts(self, media_type: str) -> bool:
        accept = self.headers.get("accept", "*/*").lower()
        return media_type in accept or "*/*" in accept

    async def read(self, limit: int) -> bytes:
        too_large = f"The body is over the limit of {limit:,} bytes (max_message_bytes)"
        declared = self.headers.get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            raise HttpRefusal(413, f"too_large: {too_large}")
        parts, size = [], 0
        while not self._is_read:
            with trio.move_on_after(STALL_SECONDS) as waiting:
                parts.append(await self._read_part())
            if waiting.cancelled_caught:
                raise HttpRefusal(408, f"The body stalled for {STALL_SECONDS} s")
            if (size := size + len(parts[-1])) > limit:
                raise HttpRefusal(413, f"too_large: {too_large}")
        return b"".join(parts)

    async def accept_websocket(self) -> None:
        subprotocol = "mcp" if "mcp" in self.scope["subprotocols"] else None
        await self.send({"type": "websocket.accept", "subprotocol": subprotocol})

    async def receive_frame(self, limit: int) -> bytes | Fragment | None:
        """Return `None` when the client has gone."""
        if (message := await self.receive())["type"] == "websocket.disconnect":
            return None
        return bounded(message.get("bytes") or (message.get("text") or "").encode(), limit)

    async def send_frames(self, outbox: Outbox) -> None:
        while await outbox.wait_for_messages():
            for data in outbox.take()[0]:
                await self.send({"type": "websocket.send", "text": data.decode()})

    @asynccontextmanager
    async def until_gone(self) -> AsyncIterator[None]:
        """Cancel the block if the client gives up the request.

        On HTTP/1 that closes the connection, and the listener cancels us.
        """
        if self.scope["http_version"] != "2":
            yield
            return

        async def watch() -> None:
            await self._wait_gone()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            yield
            nursery.cancel_scope.cancel()

    async def _wait_gone(self) -> None:
        while not (await self.receive())["type"].endswith(".disconnect"):
            pass

    async def respond(self, status: int, body: bytes = b"", media_type: str | None = None) -> None:
        headers = {"content-length": str(len(body))}
        await self._begin(status, headers | ({"content-type": media_type} if media_type else {}))
        if self._is_read or self.is_websocket:
            await self._write(body, last=True)
            return
        await self._write(body)
        # Closing on an unread body would reset the connection, and the answer would be lost.
        with trio.move_on_after(_DISCARD_SECONDS):
            while not self._is_read:
                await self._read_part()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._wait_gone)  # Hypercorn cannot finish while its queue is full.
            await self._write(b"", last=True)
            nursery.cancel_scope.cancel()

    async def respond_json(self, status: int, value: object) -> None:
        await self.respond(status, encode(value), "application/json")

    async def refuse(self, refusal: HttpRefusal) -> None:
        self.response_headers |= refusal.headers
        error = RpcError(INVALID_REQUEST, str(refusal))
        await self.respond_json(refusal.status, error_response(None, error))

    async def stream(self, outbox: Outbox) -> None:
        """Send each message as an event, until `outbox` is closed."""
        headers = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}
        await self._begin(200, {"content-type": "text/event-stream", **headers})
        while outbox or not outbox.closed:
            with trio.move_on_after(_COMMENT_SECONDS):
                await outbox.wait_for_messages()
            events = b"".join(map(message_event, outbox.take(_BATCH_BYTES)[0]))
            await self._write(events or b": \n\n")
        await self._write(b"", last=True)

    async def _read_part(self) -> bytes:
        message = await self.receive()
        self._is_read = not message.get("more_body")
        return bytes(message.get("body", b""))

    async def _begin(self, status: int, headers: dict[str, str]) -> None:
        fields = [
            (k.encode(), v.encode("latin-1")) for k, v in (headers | self.response_headers).items()
        ]
        await self.send({"type": self._event("start"), "status": status, "headers": fields})

    async def _write(self, body: bytes, *, last: bool = False) -> None:
        await self.send({"type": self._event("body"), "body": body, "more_body": not last})

    def _event(self, part: str) -> str:
        return f"{'websocket.' * self.is_websocket}http.response.{part}"
