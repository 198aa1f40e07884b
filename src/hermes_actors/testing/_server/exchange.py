"""HTTP/1.1 on a socket that one thread reads while others write.

Any thread may write a response. Meanwhile the connection's own thread waits for the next request,
which is how it notices a client that leaves before the response has ended.
"""

import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import TypeVar

from .protocol import Json, encode, parse

T = TypeVar("T")

JSON = "application/json"
EVENT_STREAM = "text/event-stream"

_BLOCK = 1 << 16
_RETRY_MILLISECONDS = 50
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Connection:
    """A client's socket. Once the client is gone, reads raise `EOFError` and writes do nothing."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self._socket = sock
        self._buffer = bytearray()
        # TLS allows one operation at a time, so nobody waits for the socket under this lock.
        self._operation_lock = threading.Lock()
        self._write_lock = threading.Lock()

    def read(self, size: int) -> bytes:
        while len(self._buffer) < size:
            self._fill()
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data

    def read_line(self) -> str:
        while (end := self._buffer.find(b"\n")) < 0:
            self._fill()
        return self.read(end + 1).decode("latin-1").rstrip("\r\n")

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._write_lock, suppress(OSError):
            while rest:
                sent = self._when_ready(select.POLLOUT, lambda: self._socket.send(rest[:_BLOCK]))  # noqa: B023
                rest = rest[sent:]

    def hang_up(self) -> None:
        """End the connection from any thread. Its reader then closes it."""
        with self._operation_lock, suppress(OSError):
            # A TLS socket's own method would let later writes out in the clear.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()  # This wakes a blocked writer.
        with self._write_lock, self._operation_lock:
            self._socket.close()

    def _fill(self) -> None:
        try:
            data = self._when_ready(select.POLLIN, lambda: self._socket.recv(_BLOCK))
        except OSError as error:
            raise EOFError from error
        if not data:
            raise EOFError
        self._buffer += data

    def _when_ready(self, event: int, operation: Callable[[], T]) -> T:
        while True:
            with (
                self._operation_lock,
                suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError),
            ):
                return operation()
            poll = select.poll()
            poll.register(self._socket, event)
            poll.poll()


class Exchange:
    """A request and its response. Making one reads the request, or raises `ValueError`."""

    def __init__(self, connection: Connection) -> None:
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

    def switch_protocols(self, headers: Json) -> None:
        self.connection.write(self._head(HTTPStatus.SWITCHING_PROTOCOLS, headers))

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


class EventStream:
    """An event stream, which may outlast the responses that carry it.

    Events sent with no response attached are lost, but for two cases. A stream with a name numbers
    its events and keeps them all, so that it can be resumed. And a request of the server's waits
    for the next response, since a client opens one in its own time.
    """

    def __init__(self, name: str | None = None) -> None:
        self._name = name
        self._exchange: Exchange | None = None
        self._history: list[str] = []
        self._waiting: list[Json] = []
        self._complete = False
        self._lock = threading.RLock()

    def attach(self, exchange: Exchange, *, after: int | None = None) -> None:
        """Carry on in this response, from now or from the event after a given one."""
        with self._lock:
            self.end()
            self._exchange = exchange
            if after is not None:
                exchange.stream("".join(self._history[after + 1 :]), last=self._complete)
            elif self._name is not None:
                exchange.stream(self._number(f"retry: {_RETRY_MILLISECONDS}\ndata:\n\n"))
            else:
                exchange.stream()
            while self._waiting:
                self.send(self._waiting.pop(0))

    def detach(self, exchange: Exchange) -> None:
        with self._lock:
            if self._exchange is exchange:
                self._exchange = None

    def send(self, message: Json, *, last: bool = False) -> None:
        with self._lock:
            if self._exchange is None and "id" in message and "method" in message:
                self._waiting.append(message)
                return
            self._complete |= last
            text = self._number(event(message))
            if self._exchange is not None:
                self._exchange.stream(text, last=last)

    def cut(self, response: Json) -> None:
        with self._lock:
            self._complete = True
            text = self._number(event(response))
            if self._exchange is not None:
                self._exchange.cut_stream(text)

    def end(self) -> None:
        """End the attached response in good order."""
        with self._lock:
            if self._exchange is not None:
                self._exchange.stream(last=True)
                self._exchange = None

    def _number(self, text: str) -> str:
        if self._name is not None:
            # The id comes last, so that half an event never has one.
            text = f"{text[:-1]}id: {self._name}-{len(self._history)}\n\n"
            self._history.append(text)
        return text


def event(message: Json) -> str:
    return f"event: message\ndata: {encode(message)}\n\n"
