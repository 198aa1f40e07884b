"""How much memory a server takes."""

from contextlib import suppress

import psutil

from .sweep import children_of


def memory_of(pid: int) -> int:
    """The resident bytes of a process and all that it has started. Shared pages count in each."""
    with suppress(psutil.Error, OSError):
        own = psutil.Process(pid).memory_info().rss
        return own + sum(memory_of(child) for child, _ in children_of(pid))
    return 0
