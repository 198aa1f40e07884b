"""The C library's allocator."""

import sys
from contextlib import suppress

_M_MMAP_THRESHOLD = -3
_LARGE_BYTES = 128 * 1024


def give_back_large_blocks() -> None:
    """Have the memory of a large message returned to the system as soon as it is freed.

    Once glibc has freed one large block, it keeps up to 64 MB of later ones for reuse. Setting its
    threshold, even to the value that it starts with, ends that.
    """
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # Not every build has both parts.
            import ctypes

            ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGE_BYTES)
