"""Either end of a WebSocket, on wsproto. Each message is one JSON-RPC message."""

import math
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext

import trio
from wsproto import ConnectionType, events
from wsproto.connection import ConnectionState
from wsproto.handshake import H11Handshake
from wsproto.utilities import RemoteProtocolError

from .._errors import Overloaded
from .._protocol.framing import Fragment, bounded
from .._protocol.outbox import Outbox
from .._shares import Holding

SUBPROTOCOL = "mcp"
MESSAGE_TOO_BIG = 1009

_TRY_AGAIN_LATER = 1013
_PING_SECONDS = 30
_CLOSING_SECONDS = 2
_BATCH_BYTES = 65536


class BadHandshake(Exception):
    """A client's request does not open a WebSocket. The message says why."""


def answer_handshake(path: str, headers: Mapping[str, str]) -> tuple[H11Handshake, bytes]:
    """Return the finished handshake, and the response that accepts the client."""
    handshake = H11Handshake(ConnectionType.SERVER)
    fields = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
    try:
        handshake.initiate_upgrade_connection(fields, path)
        request = next(handshake.events())
    except RemoteProtocolError as error:
        raise BadHandshake(str(error)) from None
    except Exception:  # h11, beneath wsproto, has errors of its own.
        raise BadHandshake("a header is invalid") from None
    is_mcp = isinstance(request, events.Request) and SUBPROTOCOL in request.subprotocols
    return handshake, handshake.send(events.AcceptConnection(SUBPROTOCOL if is_mcp else None))


class WebSocket:
    """An open WebSocket, which one task reads and another writes.

    `send` and `receive` carry its bytes, and `early` is what has come since the handshake.
    """

    def __init__(
        self,
        handshake: H11Handshake,
        send: Callable[[bytes], Awaitable[None]],
        receive: Callable[[], Awaitable[bytes]],
        early: bytes = b"",
    ) -> None:
        assert handshake.connection is not None
        # This is the code with which the other end, or our limit, closed the socket.
        self.close_code: int | None = None
        self._protocol = handshake.connection
        self._send_bytes, self._receive_bytes = send, receive
        self._sending = trio.Lock()
        self._protocol.receive_data(early)
        self._events = deque(self._protocol.events())

    async def receive_frame(
        self, limit: int, holding: Holding | None = None
    ) -> bytes | Fragment | None:
        """Return the next message, or `None` when the socket is closed.

        A message over the limit fails only its own call. One of twice the limit closes the socket,
        and so does one for which `holding` has no room.
        """
        message = bytearray()
        while self.close_code is None:
            match event := await self._next_event():
                case events.Message(data=piece):
                    message += piece.encode() if isinstance(piece, str) else piece
                    if len(message) > 2 * limit:
                        self.close_code = MESSAGE_TOO_BIG
                    elif event.message_finished:
                        return bounded(bytes(message), limit)
                    elif holding is not None and len(message) > _BATCH_BYTES:
                        try:
                            holding.grow(len(message) - holding.amount)
                        except Overloaded:
                            self.close_code = _TRY_AGAIN_LATER
                case events.Ping():
                    await self._send(event.response())
                case events.CloseConnection():
                    self.close_code = event.code
        with trio.move_on_after(_CLOSING_SECONDS):  # The other end may have stopped reading.
            await self.close(self.close_code)
        return None

    async def receive_frames(
        self,
        outbox: Outbox,
        receive: Callable[[bytes | Fragment], Awaitable[None] | None],
        limit: int,
        holding: Holding | None = None,
    ) -> None:
        """Hand on each message until the socket is closed. Reading waits while `outbox` is full."""
        while True:
            with holding or nullcontext():
                if (frame := await self.receive_frame(limit, holding)) is None:
                    break
                if (receiving := receive(frame)) is not None:
                    await receiving
                del frame
            if self._is_open:  # Otherwise nothing empties the outbox.
                await outbox.wait_for_room()
        outbox.lose_receipts()

    async def send_frames(self, outbox: Outbox) -> None:
        """Send until `outbox` or the socket is closed. A server also pings a quiet client."""
        patience = math.inf if self._protocol.client else _PING_SECONDS
        with outbox.being_written():
            while outbox or not outbox.closed:
                with trio.move_on_after(patience) as quiet:
                    await outbox.wait_for_messages()
                if quiet.cancelled_caught:
                    await self._send(events.Ping())
                if not self._is_open:
                    return  # A request that stays in the outbox is known not to have been sent.
                messages, _ = outbox.take(0 if self._protocol.client else _BATCH_BYTES)
                await self._send(*(events.TextMessage(data.decode()) for data in messages))
                del messages
                if self._is_open:
                    outbox.note_written()

    async def close(self, code: int) -> None:
        async with self._sending:
            if self._protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
                await self._send_bytes(self._protocol.send(events.CloseConnection(code)))

    @property
    def _is_open(self) -> bool:
        return self._protocol.state is ConnectionState.OPEN

    async def _next_event(self) -> events.Event:
        while not self._events:
            self._protocol.receive_data(await self._receive_bytes() or None)
            self._events += self._protocol.events()
        return self._events.popleft()

    async def _send(self, *frames: events.Event) -> None:
        async with self._sending:
            if self._is_open:
                await self._send_bytes(b"".join(map(self._protocol.send, frames)))
