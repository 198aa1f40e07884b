"""Log files of bounded size, which several processes may share.

A writer locks the live file itself, and only the holder of that lock renames anything. A writer
that waited for the lock may find that its file has become a backup meanwhile, and starts again.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .._platform.locks import open_lock, try_lock
from .._shares import latest_within

_LOCK_TIMEOUT = 5  # seconds; the holder may be a suspended gateway
_LOCK_POLL_INTERVAL = 0.002
_PLAIN_NAME = re.compile(r"\w[\w.-]{0,63}", re.ASCII)


def log_path(home: Path, source: str) -> Path:
    return home / "logs" / "servers" / f"{file_stem(source)}.log"


def journal_path(home: Path) -> Path:
    return home / "logs" / "gateway.log"


def shared_log_path(home: Path) -> Path:
    """Stands in for the stderr of a gateway that `connect` has started."""
    return home / "logs" / "shared.log"


class RotatingFile:
    """Appends to `path`, and moves it to `path.1`, `path.2`... when it is full.

    With `owner_of`, the oldest backup is not dropped whole. It is merged with the next, and each
    owner keeps its fair share of their lines.
    """

    def __init__(
        self,
        path: Path,
        *,
        max_bytes: int = 2 * 1024 * 1024,
        backups: int = 2,
        owner_of: Callable[[bytes], Hashable] | None = None,
    ) -> None:
        if max_bytes < 1:
            raise ValueError(f"max_bytes must be at least 1, not {max_bytes}")
        if backups < 0:
            raise ValueError(f"backups must be at least 0, not {backups}")
        self.path = path
        self._max_bytes = max_bytes
        self._backups = backups
        self._owner_of = owner_of

    def write(self, data: bytes) -> None:
        """Append `data`, in one piece if a file can hold it. This blocks.

        Raises:
            OSError: if it cannot be written, or another process holds the file for 5 s.
                A later write starts afresh.
        """
        # Earlier pieces would be rotated away by this very call.
        for piece in list(_split(data, self._max_bytes))[-(self._backups + 1) :]:
            while not self._append_or_rotate(piece):
                pass

    def _append_or_rotate(self, piece: memoryview) -> bool:
        """Return whether the piece was written."""
        with _open_locked(self.path) as descriptor:
            status = os.fstat(descriptor)
            if not _is_at(self.path, status):
                return False
            if status.st_size + len(piece) > self._max_bytes:
                self._rotate()
                return False
            while piece:
                piece = piece[os.write(descriptor, piece) :]
            return True

    def _rotate(self) -> None:
        if not self._backups:
            self.path.unlink(missing_ok=True)
        oldest, heir = (_generation(self.path, self._backups - it) for it in (0, 1))
        if self._owner_of and self._backups > 1 and oldest.exists() and heir.exists():
            # They are read line by line, since the allocator would keep the room for whole files.
            kept = latest_within(self._max_bytes, lambda: _lines(oldest, heir), self._owner_of, len)
            merged = self.path.with_name(f".{self.path.name}")
            with open(os.open(merged, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                file.writelines(kept)
            merged.replace(heir)
        # The live file moves last, because that lets the next writer in.
        for age in reversed(range(self._backups)):
            with suppress(FileNotFoundError):
                _generation(self.path, age).replace(_generation(self.path, age + 1))


def read_tail(path: Path, lines: int) -> list[str]:
    """Return the last `lines` lines of a log and its newest backup, without their line ends.

    A missing log has no lines. Raises `OSError` if one exists and cannot be read.
    """
    if lines <= 0:
        return []
    data, status = _read(path)
    if data.count(b"\n") <= lines:
        older, older_status = _read(_generation(path, 1))
        just_rotated = status and older_status and os.path.samestat(status, older_status)
        data = older if just_rotated else older + data
    if not data:
        return []
    tail = data.removesuffix(b"\n").rsplit(b"\n", min(lines, len(data)))[-lines:]
    return [line.removesuffix(b"\r").decode(errors="replace") for line in tail]


def file_stem(name: str) -> str:
    """Turn any name into a file stem of its own, of at most 64 safe characters."""
    if _PLAIN_NAME.fullmatch(name):
        return name
    readable = re.sub(r"[^A-Za-z0-9]", "_", name[:40]) or "_"
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{readable}+{digest[:16]}"  # no plain name has a "+"


def _split(data: bytes, limit: int) -> Iterator[memoryview]:
    """Cut `data` into pieces of at most `limit` bytes, at line ends where there are any."""
    start = 0
    while start < len(data):
        end = start + limit
        if end < len(data):
            end = data.rfind(b"\n", start, end) + 1 or end
        yield memoryview(data)[start:end]
        start = end


@contextmanager
def _open_locked(path: Path) -> Iterator[int]:
    with open_lock(path, os.O_WRONLY | os.O_APPEND) as descriptor:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while not try_lock(descriptor):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {path} for {_LOCK_TIMEOUT} s")
            time.sleep(_LOCK_POLL_INTERVAL)
        yield descriptor


def _lines(*paths: Path) -> Iterator[bytes]:
    for path in paths:
        with path.open("rb") as file:
            yield from file


def _is_at(path: Path, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(path.stat(), status)
    except FileNotFoundError:
        return False


def _read(path: Path) -> tuple[bytes, os.stat_result | None]:
    try:
        with path.open("rb") as file:
            return file.read(), os.fstat(file.fileno())
    except FileNotFoundError:
        return b"", None


def _generation(path: Path, age: int) -> Path:
    return path.with_name(f"{path.name}.{age}") if age else path
