"""Keep hold of every process that a benchmark starts, and put a bound on every wait."""

import ctypes
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hermes_actors.testing import descendants, kill

_PR_SET_CHILD_SUBREAPER = 36


def unwind_on_sigterm() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Terminated."))


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder for the block. At its end, all that descends from this process is killed."""
    # Orphans then become our children, so none escapes the count or the clean-up.
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise SystemExit("This benchmark needs Linux, to adopt the processes that gateways leave.")
    unwind_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        try:
            yield Path(folder)
        finally:
            while left := survivors():
                for pid in left:
                    kill(pid)


def survivors() -> list[int]:
    """What still runs of all that this process started. The dead are reaped, as init would."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    return descendants(os.getpid())


class Late(Exception):
    """No `TimeoutError`, which is an `OSError` and so could be swallowed on its way out."""


@contextmanager
def within(seconds: float) -> Iterator[None]:
    """Raise `Late` in a block that takes longer, whatever it waits for. It does not nest."""

    def interrupt(*_: object) -> None:
        raise Late(f"nothing in {seconds:g} s")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def wait_for(condition: Callable, pause: float = 0.005):
    while not (outcome := condition()):
        time.sleep(pause)
    return outcome
