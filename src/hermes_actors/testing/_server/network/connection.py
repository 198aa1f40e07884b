"""A socket that one thread reads while others write."""

import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

T = TypeVar("T")

_BLOCK = 1 << 16


class Connection:
    """Reading raises `EOFError` once the client is gone. Writing then does nothing."""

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
        self.hang_up()  # Wakes a blocked writer.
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
