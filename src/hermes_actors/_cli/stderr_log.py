"""Log lines for the person, or the client, that reads our stderr."""

import logging
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._observe.logfile import RotatingFile
from .._observe.redaction import Redactor
from .._observe.terminal import printable

_BACKLOG_LINES = 1000
_LAST_FLUSH_SECONDS = 1


class _Handler(logging.Handler):
    """A client that never reads our stderr costs us log lines, and never the event loop."""

    def __init__(self, redactor: Redactor) -> None:
        super().__init__()
        self._redactor = redactor
        self.lines: queue.Queue[str | None] = queue.Queue(_BACKLOG_LINES)

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            text = self._redactor.text(printable(self.format(record)))
            self.lines.put_nowait("hermes-actors: " + text.replace("\n", "\n    ") + "\n")

    def write_for_ever(self, instead: RotatingFile | None) -> None:
        # Unbuffered, because a thread that is stuck holding sys.stderr's lock would hang our exit.
        with open(sys.stderr.fileno(), "wb", buffering=0, closefd=False) as stderr:
            while (line := self.lines.get()) is not None:
                with suppress(OSError):
                    (instead or stderr).write(line.encode())


@contextmanager
def logging_to_stderr(
    redactor: Redactor, level: int = logging.WARNING, *, instead: RotatingFile | None = None
) -> Iterator[None]:
    handler = _Handler(redactor)
    writer = threading.Thread(
        target=handler.write_for_ever, args=[instead], name="stderr", daemon=True
    )
    writer.start()
    logging.getLogger("hermes_actors").setLevel(level)
    logging.getLogger("hermes_actors.audit").setLevel(logging.INFO)
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        with suppress(queue.Full):
            handler.lines.put_nowait(None)
        writer.join(_LAST_FLUSH_SECONDS)
