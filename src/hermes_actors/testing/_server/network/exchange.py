"""One HTTP/1.1 request and its response.

Any thread may write the response. Meanwhile the connection's own thread waits for the next
request, which is how it notices a client that leaves before the response has ended.
"""

import threading
from collections.abc import Callable
from http import HTTPStatus

from ..protocol import Json, encode, parse
from .connection import Connection

JSON = "application/json"
EVENT_STREAM = "text/event-stream"

_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Exchange:
    def __init__(self, connection: Connection) -> None:
        """Read a request. Raises `ValueError` if it is not HTTP."""
        self.connection = connection
        self.method, self.target, _version = connection.read_line().split(" ")
        self.path = self.target.partition("?")[0]
        self.headers = self._read_headers()
        body = self._read_body()
        self.message = parse(body) if self.method == "POST" else None
        self.response_headers: dict[str, str] = {}
        self.on_abandoned: Callable[[], None] = lambda: None
        """Called if the connection ends before the response does."""
        self.begun = False
        self.ended = False
        self._lock = threading.RLock()

    def accepts(self, media_type: str) -> bool:
        return media_type in self.headers.get("accept", "")

    def respond(self, status: int, text: str = "", media_type: str = "text/plain") -> None:
        """Send a whole response, unless one has begun."""
        body = text.encode()
        content = {"Content-Type": media_type} if body else {}
        with self._lock:
            if not self.begun:
                self._finish(self._head(status, content | {"Content-Length": len(body)}) + body)

    def respond_json(self, status: int, message: Json) -> None:
        self.respond(status, encode(message), JSON)

    def refuse(self, status: int, headers: dict[str, str] | None = None) -> None:
        self.response_headers |= headers or {}
        has_body = status not in (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED)
        self.respond(status, _PHRASES.get(status, "Refused") if has_body else "")

    def switch_protocols(self, headers: dict[str, str]) -> None:
        self.connection.write(self._head(HTTPStatus.SWITCHING_PROTOCOLS, {**headers}))

    def stream(self, text: str = "", *, last: bool = False) -> None:
        """Send part of an event stream, beginning the response if need be."""
        data = text.encode()
        with self._lock:
            if self.ended:
                return
            headers: Json = {"Content-Type": EVENT_STREAM, "Transfer-Encoding": "chunked"}
            head = b"" if self.begun else self._head(HTTPStatus.OK, headers)
            chunk = b"%x\r\n%b\r\n" % (len(data), data) if data else b""
            if last:
                self._finish(head + chunk + b"0\r\n\r\n")
            else:
                self.connection.write(head + chunk)

    def cut_stream(self, text: str) -> None:
        """Send half of an event, and hang up."""
        self.stream(text[: len(text) // 2])
        self.connection.hang_up()

    def cut_json(self, message: Json) -> None:
        """Send half of a JSON response, and hang up."""
        body = encode(message).encode()
        head = self._head(HTTPStatus.OK, {"Content-Type": JSON, "Content-Length": len(body)})
        self.connection.write(head + body[: len(body) // 2])
        self.connection.hang_up()

    def _head(self, status: int, headers: Json) -> bytes:
        self.begun = True
        fields = [f"{name}: {value}" for name, value in (self.response_headers | headers).items()]
        status_line = f"HTTP/1.1 {status:d} {_PHRASES.get(status, '')}"
        return "\r\n".join([status_line, *fields, "", ""]).encode()

    def _finish(self, data: bytes) -> None:
        self.ended = True
        self.connection.write(data)
        if self.headers.get("connection", "").lower() == "close":
            self.connection.hang_up()

    def _read_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        while line := self.connection.read_line():
            name, value = line.split(":", 1)
            name, value = name.lower(), value.strip(" \t")
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    def _read_body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.connection.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.connection.read_line().partition(";")[0], 16):
            chunks.append(self.connection.read(size))
            self.connection.read_line()
        self._read_headers()  # The trailers.
        return b"".join(chunks)


def event(message: Json) -> str:
    return f"event: message\ndata: {encode(message)}\n\n"
