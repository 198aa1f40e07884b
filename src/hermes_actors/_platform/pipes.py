"""Moving lines through non-blocking file descriptors.

`trio.lowlevel.FdStream` does not tell how much of a failed write went out, which is what decides
whether a call may have run. Nor can it drain the pipe of a dead child without waiting.

`open_pump` carries every JSON-RPC conversation that runs over a pipe or a Unix socket.
"""

import os
import stat
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager

import trio
from attrs import field, frozen

from .._protocol.framing import Fragment, LineSplitter, with_newlines
from .._protocol.outbox import Outbox

_CHUNK_BYTES = 65536
_LARGEST_PIPE_BYTES = 1024 * 1024


@frozen
class Stdio:
    """The two descriptors of one client. `ended` is set when it has no more to say, or is gone."""

    input: int
    output: int
    ended: trio.Event = field(factory=trio.Event)


def take_stdio() -> Stdio:
    """Take stdin and stdout for the protocol, for good. A stray `print` then lands on stderr."""
    sys.stdout.flush()
    ours = os.dup(0), os.dup(1)
    for private in ours:
        os.set_blocking(private, False)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return Stdio(*ours)


@contextmanager
def claim_stdio() -> Iterator[Stdio]:
    """Like `take_stdio`, but give them back as they were at the end of the block."""
    was_blocking, stdio = [os.get_blocking(0), os.get_blocking(1)], take_stdio()
    with ExitStack() as stack:
        for standard, private in enumerate((stdio.input, stdio.output)):
            stack.callback(os.close, private)
            stack.callback(os.dup2, private, standard)
            stack.callback(os.set_blocking, private, was_blocking[standard])
        stack.callback(sys.stdout.flush)
        yield stdio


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
    """Read from a pipe, a socket or a terminal."""
    while True:
        await trio.lowlevel.wait_readable(fd)
        if (chunk := _read_nowait(fd)) is not None:
            return chunk


async def _read_file(fd: int) -> bytes:
    """A file is always ready, but epoll refuses one, and kqueue never reports the end of one."""
    await trio.lowlevel.checkpoint()
    return _read_nowait(fd) or b""


def _is_file(fd: int) -> bool:
    """/dev/null counts as one."""
    mode = os.fstat(fd).st_mode
    return not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode) or os.isatty(fd))


async def read_line(fd: int, limit: int = _CHUNK_BYTES) -> bytes:
    """Read one short line. The other side must wait for our answer before it sends more."""
    line = b""
    while not line.endswith(b"\n") and len(line) < limit and (chunk := await read_some(fd)):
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


async def read_lines(
    fd: int, splitter: LineSplitter, take: Callable[[list[bytes | Fragment]], Awaitable[None]]
) -> None:
    """Hand `take` the lines of each read, until the stream ends.

    A last line with no newline stays in `splitter`, since only the caller knows if it was cut off.
    """
    read = _read_file if _is_file(fd) else read_some
    while chunk := await read(fd):
        await take(splitter.feed(chunk))


async def write_lines(fd: int, lines: Sequence[bytes]) -> tuple[bool, bool]:
    """End each with a newline. Return whether any of it was written, and whether all of it was."""
    for number, part in enumerate(with_newlines(lines)):
        if (written := await write_all(fd, part)) < len(part):
            return number > 0 or written > 0, False
    return True, True


@frozen
class Pump:
    """The reading half of `open_pump`."""

    _input: int
    _output: int
    _splitter: LineSplitter
    _outbox: Outbox

    async def read(self, receive: Callable[[bytes | Fragment], None]) -> None:
        """Pass on each line until the input ends. It pauses while our answers are not read."""

        async def take(lines: list[bytes | Fragment]) -> None:
            # Several lines at once are a sign of load, under which messages are best sent together.
            self._outbox.shortcut = self._write_nowait if len(lines) == 1 else None
            for line in lines:
                receive(line)
            await self._outbox.wait_for_room()

        await read_lines(self._input, self._splitter, take)

    def drain_nowait(self) -> list[bytes | Fragment]:
        """Return the whole lines that the pipe holds now."""
        return [line for chunk in drain_nowait(self._input) for line in self._splitter.feed(chunk)]

    def unfinished(self) -> list[bytes | Fragment]:
        """Return the last line, if the input ended with no newline."""
        return self._splitter.flush()

    def _write_nowait(self, line: bytes) -> int:
        try:
            return os.write(self._output, line + b"\n")
        except OSError:  # The writer will meet it too, and knows what to do.
            return 0


@asynccontextmanager
async def open_pump(
    input: int,
    output: int,
    outbox: Outbox,
    limit: int,
    *,
    on_broken: Callable[[], None] = lambda: None,
    flush_seconds: float = 0,
) -> AsyncIterator[Pump]:
    """Write `outbox` to `output` for the length of the block, which reads `input` by the `Pump`.

    Reading is left to the block so that it can stop first: requests that are cancelled after it
    can still be answered. A request counts as sent unless no byte of its batch was written.

    Args:
        limit: A longer line is read as a `Fragment`.
        on_broken: Called if nobody reads `output` any more.
        flush_seconds: If given, `outbox` is closed after the block, and what it still holds has
            this long to be written, even if the block was cancelled.
    """
    writing = trio.CancelScope(shield=flush_seconds > 0)

    async def write() -> None:
        with writing, outbox.being_written():
            while await outbox.wait_for_messages():
                if not await _write_batch(outbox, output):
                    on_broken()
                    return
                outbox.note_written()
                if outbox:
                    await trio.lowlevel.checkpoint()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(write)
        try:
            yield Pump(input, output, LineSplitter(limit), outbox)
        finally:
            if flush_seconds:
                outbox.close()
            writing.deadline = trio.current_time() + flush_seconds


async def _write_batch(outbox: Outbox, fd: int) -> bool:
    """This is a function of its own so that a large message is freed as soon as it is written."""
    messages, requests = outbox.take(_CHUNK_BYTES)
    has_begun, is_whole = await write_lines(fd, messages)
    if not has_begun:
        for request in requests:
            request.sent = False
    return is_whole
