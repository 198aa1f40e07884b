"""Resource limits of our own process. Small helper processes import this, so it needs no Trio."""

import resource
import sys
from contextlib import suppress


def limit_memory(max_bytes: int) -> None:
    """Have an allocation beyond `max_bytes` fail, where the system allows such a limit."""
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_AS, (max_bytes, max_bytes))


def file_limit() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return soft if soft >= 0 else sys.maxsize


def raise_file_limit(wanted: int) -> None:
    """Allow this many open files, or as many as the hard limit does."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(wanted, hard) if hard > 0 else wanted, hard)
            )
