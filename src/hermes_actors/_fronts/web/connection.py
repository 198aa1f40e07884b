"""One client's bytes. When it is gone or stops reading, all the work for it is cancelled."""

import math
import os
import socket
import ssl
from contextlib import suppress

import trio

from ..._in_flight import InFlight
from ..._platform.pipes import read_some

# How long a client may take over a chunk of an answer, or send none of a request that it has begun.
STALL_SECONDS = 30
LINGER_SECONDS = 2

_CHUNK_BYTES = 256 * 1024


class Connection:
    def __init__(
        self, plain: trio.SocketStream, tls: ssl.SSLContext | None, long_writes: InFlight
    ) -> None:
        self._long_writes = long_writes
        self.scope = trio.CancelScope()
        self._socket, self._descriptor = plain.socket, plain.socket.fileno()
        self._is_plain = tls is None
        self._stream: trio.abc.Stream = plain
        if tls is not None:
            self._stream = trio.SSLStream(plain, tls, server_side=True, https_compatible=True)

    def allow(self, seconds: float = math.inf) -> None:
        """End the connection after so long, unless this is called again."""
        self.scope.deadline = trio.current_time() + seconds

    async def receive(self) -> bytes:
        """It never returns at the end of the stream, but is cancelled."""
        data = b""
        if self._is_plain:
            data = await read_some(self._descriptor)
        else:
            with suppress(trio.BrokenResourceError):
                data = bytes(await self._stream.receive_some())
        if not data:
            await self._end()
        return data

    async def send(self, data: bytes) -> None:
        rest = memoryview(data)
        # Nearly every answer fits in the socket's buffer, and needs no deadline.
        if self._is_plain:
            with suppress(OSError):
                rest = rest[os.write(self._descriptor, data) :]
        if rest:
            with self._long_writes:
                await self._send_slowly(rest)

    async def linger(self) -> None:
        """To close on unread bytes would reset the connection, and lose the last answer."""
        self.allow(LINGER_SECONDS)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        while await read_some(self._descriptor):
            pass

    async def _send_slowly(self, data: memoryview) -> None:
        for start in range(0, len(data), _CHUNK_BYTES):
            self.allow(STALL_SECONDS)
            try:
                await self._stream.send_all(data[start : start + _CHUNK_BYTES])
            except trio.BrokenResourceError:
                await self._end()
            finally:
                self.allow()

    async def _end(self) -> None:
        self.scope.cancel()
        await trio.sleep_forever()
