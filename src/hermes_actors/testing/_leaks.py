"""Finding the processes that a test has left behind."""

import os
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from ._processes import descendants, is_running, kill

_PATIENCE_SECONDS, _LOOK_SECONDS = 5, 0.02
_HELPERS = re.compile(r"from multiprocessing\.(resource_tracker|forkserver) import")


@contextmanager
def no_leaks() -> Iterator[None]:
    """Kills what the block has started and left, and then raises `AssertionError`."""
    names = []
    with _following_offspring() as find:
        try:
            yield
        finally:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while (left := find() - _pythons_own()) and time.monotonic() < deadline:
                time.sleep(_LOOK_SECONDS)
            for pid in sorted(left):
                with suppress(psutil.Error):
                    names.append(f"{pid}: {' '.join(psutil.Process(pid).cmdline())[:200]}")
                kill(pid)
    if names:
        raise AssertionError("\n".join(["These outlived the test, and have been killed:", *names]))


def _pythons_own() -> set[int]:
    """`multiprocessing` starts these helpers at its first use, and keeps them to our end."""
    found = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if _HELPERS.search(" ".join(child.cmdline())):
                found.add(child.pid)
    return found


@contextmanager
def _following_offspring() -> Iterator[Callable[[], set[int]]]:
    """An orphan is nobody's descendant, and a client clears its server's environment.

    So the mark is a value of the limit on file locks, which is inherited, and which Linux ignores.
    """
    if sys.platform != "linux":
        spared = set(descendants(os.getpid()))
        yield lambda: set(descendants(os.getpid())) - spared
        return

    def is_marked(pid: int) -> bool:
        with suppress(psutil.Error):
            return psutil.Process(pid).rlimit(psutil.RLIMIT_LOCKS) == mark and is_running(pid)
        return False

    own = psutil.Process()
    before = own.rlimit(psutil.RLIMIT_LOCKS)
    own.rlimit(psutil.RLIMIT_LOCKS, mark := (secrets.randbits(62), before[1]))
    try:
        yield lambda: set(filter(is_marked, psutil.pids())) - {own.pid}
    finally:
        own.rlimit(psutil.RLIMIT_LOCKS, before)
