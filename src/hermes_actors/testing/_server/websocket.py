"""WebSocket (RFC 6455) with the subprotocol `mcp`: a connection is a session."""

import base64
import hashlib
import struct
from http import HTTPStatus

from .exchange import Exchange
from .protocol import Json, encode, parse
from .server import Link, Server
from .session import Session

_ACCEPT_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
_TEXT, _CLOSE, _PING, _PONG = 0x1, 0x8, 0x9, 0xA
_FINAL = _MASKED = 0x80
_GOING_AWAY = struct.pack("!H", 1001)


def serve_websocket(server: Server, exchange: Exchange) -> None:
    headers = exchange.headers
    key = headers.get("sec-websocket-key")
    if headers.get("upgrade", "").lower() != "websocket" or key is None:
        exchange.refuse(HTTPStatus.UPGRADE_REQUIRED, {"Upgrade": "websocket"})
    elif "mcp" not in map(str.strip, headers.get("sec-websocket-protocol", "").split(",")):
        exchange.respond(HTTPStatus.BAD_REQUEST, "The subprotocol must be mcp")
    else:
        digest = hashlib.sha1((key + _ACCEPT_SALT).encode(), usedforsecurity=False).digest()
        exchange.switch_protocols(
            {
                "Upgrade": "websocket",
                "Connection": "Upgrade",
                "Sec-WebSocket-Accept": base64.b64encode(digest).decode(),
                "Sec-WebSocket-Protocol": "mcp",
            }
        )
        _WebSocket(server, exchange).serve()


class _WebSocket(Link):
    """The server's end of an open WebSocket."""

    def __init__(self, server: Server, exchange: Exchange) -> None:
        self.headers = exchange.headers
        self.end_stream = self._end
        self._server = server
        self._connection = exchange.connection

    def serve(self) -> None:
        """Take messages until the connection raises `EOFError`."""
        session = Session(self._server, self.send)
        self._server.streams.add(self._end)
        try:
            while True:
                message = parse(self._read_message())
                self._server.process.record("message", message=message, headers=self.headers)
                session.take(message, self)
        finally:
            self._server.streams.discard(self._end)
            session.close()

    def send(self, message: Json) -> None:
        self._server.process.stall_if_hung()
        self._connection.write(_frame(_TEXT, encode(message).encode()))

    def cut(self, response: Json) -> None:
        frame = _frame(_TEXT, encode(response).encode())
        self._connection.write(frame[: len(frame) // 2])
        self._connection.hang_up()

    def _end(self, reason: bytes = _GOING_AWAY) -> None:
        self._connection.write(_frame(_CLOSE, reason))
        self._connection.hang_up()

    def _read_message(self) -> bytes:
        fragments = []
        while True:
            final, opcode, payload = self._read_frame()
            self._server.process.stall_if_hung()
            if opcode == _CLOSE:
                self._end(payload)
                raise EOFError
            if opcode == _PING:
                self._connection.write(_frame(_PONG, payload))
            elif opcode != _PONG:
                fragments.append(payload)
                if final:
                    return b"".join(fragments)

    def _read_frame(self) -> tuple[bool, int, bytes]:
        read = self._connection.read
        first, second = read(2)
        size = second & ~_MASKED
        if size >= 126:
            size = int.from_bytes(read(2 if size == 126 else 8))
        mask = read(4) if second & _MASKED else bytes(4)
        payload = int.from_bytes(read(size)) ^ int.from_bytes((mask * (size // 4 + 1))[:size])
        return bool(first & _FINAL), first & 0x0F, payload.to_bytes(size)


def _frame(opcode: int, payload: bytes) -> bytes:
    first, size = _FINAL | opcode, len(payload)
    if size < 126:
        return struct.pack("!BB", first, size) + payload
    if size < 1 << 16:
        return struct.pack("!BBH", first, 126, size) + payload
    return struct.pack("!BBQ", first, 127, size) + payload
