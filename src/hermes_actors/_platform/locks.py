"""File locks. The kernel drops one when its holder ends, however that happens, and never before.

So a lock also tells whether a process is alive: one that is suspended or busy still holds it.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from glob import glob
from pathlib import Path

from .._home import make_private_folder


@contextmanager
def open_lock(path: Path, flags: int = os.O_RDWR) -> Iterator[int]:
    """Yield a descriptor for `try_lock`. The file and its folder are made if they are missing."""
    make_private_folder(path.parent)
    descriptor = os.open(path, flags | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def locking_folder(folder: Path) -> Iterator[None]:
    """Block until the folder's lock is ours. The folder is made if it is missing."""
    descriptor = os.open(make_private_folder(folder), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def holding_file(path: Path, content: bytes) -> Iterator[int]:
    """Make a file that stays locked, as a sign of life, and remove it after the block."""
    import tempfile  # Importing it takes 1 MB, which a `connect` link does without.

    descriptor, draft = tempfile.mkstemp(dir=make_private_folder(path.parent))
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.write(descriptor, content)
        os.rename(draft, path)  # It gets its name last, or its holder would look dead for a moment.
        yield descriptor
    finally:
        for name in (draft, path):
            with suppress(OSError):
                os.unlink(name)
        os.close(descriptor)


def is_held(path: Path) -> bool:
    """Whether a process is in `holding_file` for this path. When in doubt, the answer is yes.

    Raises:
        FileNotFoundError: if there is no such file.
    """
    try:
        with path.open("rb") as file:
            # The lock is shared, so that two who ask at once do not take each other for the holder.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        raise
    except OSError:
        return True
    return False


def holders_of_deleted(folder: Path, suffix: str) -> list[int]:
    """Return the processes that hold such a file open though it is deleted. Only Linux tells."""
    pattern = rf"{re.escape(str(folder))}/\w+{re.escape(suffix)} \(deleted\)"
    pids = []
    for link in glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):  # It may have been closed since it was listed.
            if re.fullmatch(pattern, os.readlink(link)):
                pids.append(int(link.split("/")[2]))
    return list(dict.fromkeys(pids))
