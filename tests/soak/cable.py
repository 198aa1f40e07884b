"""A TCP relay on loopback, which can be cut."""

import socket
import struct
from contextlib import asynccontextmanager, suppress

import trio

_HOST = "127.0.0.1"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Cable:
    def __init__(self, nursery, port, far_port):
        self.port, self.far_port = port, far_port
        self._nursery = nursery
        self._plugged = None

    async def plug(self):
        self._plugged = await self._nursery.start(self._listen)

    async def unplug(self):
        """Reset every connection, and refuse new ones."""
        scope, gone = self._plugged
        scope.cancel()
        await gone.wait()

    async def _listen(self, task_status):
        gone = trio.Event()
        with _shareable_socket() as sock:
            await sock.bind((_HOST, self.port))
            sock.listen()
            async with trio.open_nursery() as nursery:
                task_status.started((nursery.cancel_scope, gone))
                while True:
                    near, _ = await sock.accept()
                    nursery.start_soon(self._relay, near)
        gone.set()

    async def _relay(self, near):
        with near, trio.socket.socket() as far, suppress(OSError):
            near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            await far.connect((_HOST, self.far_port))
            ends = trio.SocketStream(near), trio.SocketStream(far)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_carry, *ends, nursery.cancel_scope)
                nursery.start_soon(_carry, *reversed(ends), nursery.cancel_scope)


async def _carry(source, sink, scope):
    try:
        async for data in source:
            await sink.send_all(data)
        await sink.send_eof()
    except trio.BrokenResourceError:
        scope.cancel()


def _shareable_socket():
    sock = trio.socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    return sock


@asynccontextmanager
async def open_cable(far_port=None):
    # Bound but not listening: it keeps the port ours, and refusing, while the cable is out.
    with _shareable_socket() as reservation:
        await reservation.bind((_HOST, 0))
        async with trio.open_nursery() as nursery:
            cable = Cable(nursery, reservation.getsockname()[1], far_port)
            await cable.plug()
            yield cable
            nursery.cancel_scope.cancel()
