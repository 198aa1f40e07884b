"""A source's own output: kept briefly in memory for error messages, and written to its log file."""

import logging
import re
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import trio

from .logfile import RotatingFile
from .redaction import Redactor
from .terminal import printable

logger = logging.getLogger(__name__)

_TAIL_WINDOW_BYTES = 8192
_TAIL_LINES = 12
_TAIL_CHARACTERS = 1500
# Node prints dozens of these after the line that says why it died.
_NATIVE_FRAME = re.compile(r"^ ?\d{1,3}: 0x[0-9a-f]+ .*\n?", re.MULTILINE)
# Together these cap what a flood can cost in redaction and disk: about 5 MB a second.
_BACKLOG_BYTES = 512 * 1024
_FLUSH_INTERVAL = 0.1
_WRITE_SECONDS = 0.5
# A disk that is stuck for longer than these take loses the oldest.
_MAX_BATCHES = 16


class SourceLog:
    """One source's log. Writing never waits: a flood drops the oldest lines, and counts them."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self._path = path
        self._file = RotatingFile(path)
        self._redactor = redactor
        self._recent = b""
        self._unfinished = bytearray()
        self._backlog = bytearray()
        self._dropped = 0
        self._written = trio.Event()
        self._batches: deque[bytes] = deque(maxlen=_MAX_BATCHES)
        # One writes, and one waits for the batch that the first may just have missed.
        self._threads, self._writing = trio.CapacityLimiter(2), threading.Lock()
        self._failing = False

    def write(self, data: bytes) -> None:
        self._recent = (self._recent + data[-_TAIL_WINDOW_BYTES:])[-_TAIL_WINDOW_BYTES:]
        # Whole lines only, so that no secret is split between two redactions.
        self._unfinished += data
        if b"\n" in data or len(self._unfinished) > _BACKLOG_BYTES:
            end = self._unfinished.rfind(b"\n") + 1 or len(self._unfinished)
            self._queue(self._unfinished[:end])
            del self._unfinished[:end]

    def write_line(self, line: bytes) -> None:
        """Add a whole line from another stream, without breaking into an unfinished one."""
        unfinished, self._unfinished = self._unfinished, bytearray()
        self._recent = self._recent.removesuffix(unfinished[-_TAIL_WINDOW_BYTES:])
        self.write(line + b"\n")
        self.write(bytes(unfinished))

    def note(self, text: str) -> None:
        """Add a dated line of our own to the file."""
        line = f"--- {time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n"
        self._queue(line.encode(errors="replace"))

    def begin_run(self, text: str) -> None:
        """Keep the last process's output out of this one's error messages."""
        self._recent = b""
        self.note(text)

    def tail(self) -> str:
        """Return the last lines of the present run, redacted, for an error message."""
        # Redacting comes before cutting, because half a secret would not be recognised.
        lines = _NATIVE_FRAME.sub("", self._clean(self._recent)).strip().splitlines()
        return "\n".join(lines[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]

    @asynccontextmanager
    async def writing(self) -> AsyncIterator[None]:
        """Write the backlog to the file during the block, and once more at its end."""
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._flush_for_ever)
                yield
                nursery.cancel_scope.cancel()
        finally:
            if self._unfinished:
                self.write(b"\n")
            await self.flush()

    def _queue(self, data: bytes | bytearray) -> None:
        self._backlog += data
        if (excess := len(self._backlog) - _BACKLOG_BYTES) > 0:
            end = self._backlog.find(b"\n", excess) + 1 or len(self._backlog)
            del self._backlog[:end]
            self._dropped += end
        self._written.set()

    async def _flush_for_ever(self) -> None:
        while True:
            await self._written.wait()
            self._written = trio.Event()
            await self.flush()
            await trio.sleep(_FLUSH_INTERVAL)

    async def flush(self) -> None:
        if not self._backlog and not self._dropped:
            return
        data = bytes(self._backlog)
        self._backlog.clear()
        if self._dropped:
            data = f"--- {self._dropped:,} bytes were dropped in a flood\n".encode() + data
            self._dropped = 0
        self._batches.append(data)
        # Protects a dead server's last words, without letting a stuck disk hold up its restart.
        with trio.move_on_after(_WRITE_SECONDS, shield=True):
            await trio.to_thread.run_sync(
                self._write_batches, limiter=self._threads, abandon_on_cancel=True
            )

    def _write_batches(self) -> None:
        """A thread that is late also writes what has come since, for which nobody may wait."""
        with self._writing:
            while self._batches:
                self._append(self._batches.popleft())

    def _append(self, data: bytes) -> None:
        try:
            self._file.write(self._clean(data).removesuffix("\n").encode() + b"\n")
        except OSError as error:
            if not self._failing:
                logger.warning("Cannot write %s: %s", self._path, error)
            self._failing = True
        else:
            self._failing = False

    def _clean(self, data: bytes) -> str:
        text = data.decode(errors="replace").replace("\r\n", "\n")
        return self._redactor.text(printable(text))
