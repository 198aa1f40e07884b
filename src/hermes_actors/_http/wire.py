"""A client's TCP socket as a stream, which gives way to other tasks only before it acts.

Trio's own stream gives way after a write. The client could read its answer and leave in that
moment, and the answer would be taken for one that was cut off.
"""

import os

import trio

_READ_BYTES = 65536


class Wire(trio.abc.Stream):
    """Whoever has accepted the socket closes it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._descriptor)
            try:
                return os.read(self._descriptor, max_bytes or _READ_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            await self.wait_send_all_might_not_block()
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._descriptor)

    async def aclose(self) -> None:
        await trio.lowlevel.checkpoint()
