"""What outlives a gateway that is killed together with its reaper, until the next start ends it.

Each gateway keeps a *roll* of its families in the home, and holds a lock on that file. The kernel
drops the lock when the gateway dies, and never before. A pid alone is never trusted, since it may
have been reused: a process is ended only if it has the dead gateway's random mark, or is in the
session of a process with both the pid and the start time on the roll.
"""

import fcntl
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from .._home import make_private_folder, try_lock
from . import sweep


class Roll:
    def __init__(self, home: Path, mark: str) -> None:
        self.path = home / "run" / f"{mark.removesuffix(':')}.roll"
        self._head = {"mark": mark, "gateway": [os.getpid(), started_at(os.getpid())]}
        self._descriptor: int | None = None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """A home that cannot be written costs the roll, and not the gateway."""
        with ExitStack() as stack:
            with suppress(OSError):
                descriptor, draft = tempfile.mkstemp(dir=make_private_folder(self.path.parent))
                stack.callback(os.close, descriptor)
                stack.callback(_remove, self.path, Path(draft))
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                self._descriptor = descriptor
                self.write({}, ())
                os.rename(draft, self.path)  # Only now, or it would look dead for a moment.
            try:
                yield
            finally:
                self._descriptor = None

    def write(
        self, leaders: Mapping[int, float | None], farewells: Collection[Sequence[str]]
    ) -> None:
        """Only the first line counts, so that one write replaces it and the lock stays."""
        if self._descriptor is not None:
            content = self._head | {"leaders": [*leaders.items()], "farewells": [*farewells]}
            with suppress(OSError):
                os.pwrite(self._descriptor, json.dumps(content).encode() + b"\n", 0)


def end_leftovers(home: Path) -> None:
    """End the families of each dead gateway of this home. Blocks until they are gone."""
    for path in (home / "run").glob("*.roll"):
        with suppress(OSError), path.open("rb") as file:
            if try_lock(file.fileno()):
                with suppress(ValueError, KeyError, TypeError):  # A power cut can leave it empty.
                    _end(**json.loads(file.readline()))
                path.unlink()


def started_at(pid: int) -> float | None:
    """`None` if it has ended."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return float(process.create_time())
    return None


def _end(
    mark: str,
    gateway: tuple[int, float],
    leaders: list[tuple[int, float]],
    farewells: list[list[str]],
) -> None:
    def lives(pid: int, since: float | None) -> bool:
        return since is not None and started_at(pid) == since

    if not lives(*gateway):  # A copy of a running gateway's home has its roll, with no lock.
        sweep.end_families({pid for pid, since in leaders if lives(pid, since)}, mark, grace=1)
        sweep.run_all(farewells)


def _remove(*paths: Path) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()
