"""Moving lines through non-blocking file descriptors.

`trio.lowlevel.FdStream` does not tell how much of a failed write went out, which is what decides
whether a call may have run. Nor can it drain the pipe of a dead child without waiting.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import trio
from attrs import field, frozen

from .._protocol.outbox import Outbox

_CHUNK_BYTES = 65536
_LARGEST_PIPE_BYTES = 1024 * 1024


@frozen
class Stdio:
    input: int
    output: int
    ended: trio.Event = field(factory=trio.Event)


@contextmanager
def claim_stdio() -> Iterator[Stdio]:
    """Take stdin and stdout for the protocol. Meanwhile a stray `print` lands on stderr."""
    sys.stdout.flush()
    with ExitStack() as stack:
        ours = os.dup(0), os.dup(1)
        for standard, private in enumerate(ours):
            stack.callback(os.close, private)
            stack.callback(os.dup2, private, standard)
            stack.callback(os.set_blocking, private, os.get_blocking(private))
        stack.callback(sys.stdout.flush)
        for private in ours:
            os.set_blocking(private, False)
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        yield Stdio(*ours)


def _read_nowait(fd: int) -> bytes | None:
    """Return what is there: empty at the end of the stream, and `None` if there is nothing yet."""
    try:
        return os.read(fd, _CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # A terminal that hung up, or a socket that was reset.
        return b""


def drain_nowait(fd: int) -> Iterator[bytes]:
    """Yield what a pipe holds now. A grandchild that keeps writing cannot make this endless."""
    for _ in range(_LARGEST_PIPE_BYTES // _CHUNK_BYTES):
        if not (chunk := _read_nowait(fd)):
            return
        yield chunk


async def read_some(fd: int) -> bytes:
    while True:
        try:
            await trio.lowlevel.wait_readable(fd)
        except PermissionError:  # epoll refuses regular files, which are always ready.
            await trio.lowlevel.checkpoint()
        if (chunk := _read_nowait(fd)) is not None:
            return chunk


async def read_line(fd: int) -> bytes:
    """For a greeting, after which the other side waits for an answer."""
    line = b""
    while not line.endswith(b"\n") and len(line) < _CHUNK_BYTES and (chunk := await read_some(fd)):
        line += chunk
    return line


async def write_all(fd: int, data: bytes) -> int:
    """Return how many bytes were written, which is fewer than all only if the reader is gone."""
    view, written = memoryview(data), 0
    while written < len(view):
        try:
            written += os.write(fd, view[written:])
        except BlockingIOError:
            await trio.lowlevel.wait_writable(fd)
        except OSError:
            break
    return written


async def write_lines(outbox: Outbox, fd: int) -> None:
    """Empty `outbox` into `fd`, a batch to a write, until either is closed."""
    while await outbox.wait_for_messages():
        messages, requests = outbox.take(_CHUNK_BYTES)
        data = b"\n".join([*messages, b""])
        written = await write_all(fd, data)
        if written < len(data):
            for request in requests:
                request.sent = written > 0
            return
        if outbox:
            await trio.lowlevel.checkpoint()
