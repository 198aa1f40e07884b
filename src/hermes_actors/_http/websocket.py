"""Our end of a client's WebSocket, on wsproto."""

from collections import deque
from collections.abc import Mapping

import trio
from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.utilities import RemoteProtocolError

from .._protocol.framing import Fragment, bounded
from .._protocol.outbox import Outbox
from .connection import Connection, HttpRefusal

_PING_SECONDS = 30
_BATCH_BYTES = 65536
_TOO_BIG = 1009


class WebSocket:
    def __init__(
        self, connection: Connection, path: str, headers: Mapping[str, str], early: bytes
    ) -> None:
        """Raises `HttpRefusal` if the handshake is wrong."""
        self._connection = connection
        self._protocol = WSConnection(ConnectionType.SERVER)
        self._early = early
        self._events: deque[events.Event] = deque()
        self._sending = trio.Lock()
        fields = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        try:
            self._protocol.initiate_upgrade_connection(fields, path)
            request = next(self._protocol.events())
        except Exception as error:  # h11, beneath it, has errors of its own.
            reason = str(error) if isinstance(error, RemoteProtocolError) else "a header is invalid"
            hint = {"sec-websocket-version": "13"}
            raise HttpRefusal(400, f"This is not a WebSocket handshake: {reason}", hint) from None
        self._is_mcp = isinstance(request, events.Request) and "mcp" in request.subprotocols

    async def accept(self) -> None:
        answer = events.AcceptConnection(subprotocol="mcp" if self._is_mcp else None)
        await self._connection.send(self._protocol.send(answer))
        self._take(self._early)

    async def receive_frame(self, limit: int) -> bytes | Fragment | None:
        """Return `None` when it is closed. A message of twice the limit closes it."""
        message = bytearray()
        while True:
            while not self._events:
                self._take(await self._connection.receive())
            match event := self._events.popleft():
                case events.Message(data=piece):
                    message += piece.encode() if isinstance(piece, str) else piece
                    if len(message) > 2 * limit:
                        await self.close(_TOO_BIG)
                        return None
                    if event.message_finished:
                        return bounded(bytes(message), limit)
                case events.Ping():
                    await self._send(event.response())
                case events.CloseConnection():
                    await self.close(event.code)
                    return None

    async def send_frames(self, outbox: Outbox) -> None:
        while outbox or not outbox.closed:
            with trio.move_on_after(_PING_SECONDS) as waiting:
                await outbox.wait_for_messages()
            if waiting.cancelled_caught:
                await self._send(events.Ping())
            messages, _ = outbox.take(_BATCH_BYTES)
            await self._send(*(events.TextMessage(data.decode()) for data in messages))

    async def close(self, code: int) -> None:
        async with self._sending:
            if self._protocol.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
                await self._connection.send(self._protocol.send(events.CloseConnection(code)))

    def _take(self, data: bytes) -> None:
        self._protocol.receive_data(data)
        self._events += self._protocol.events()

    async def _send(self, *frames: events.Event) -> None:
        async with self._sending:
            if self._protocol.state is ConnectionState.OPEN:
                await self._connection.send(b"".join(map(self._protocol.send, frames)))
