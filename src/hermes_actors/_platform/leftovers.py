"""What outlives a gateway that is killed together with its reaper, until the next start ends it.

Each gateway keeps a *roll* of its families in the home, and holds a lock on that file. The kernel
drops the lock when the gateway dies, and never before. A pid alone is never trusted, since it may
have been reused: a process is ended only if it has the dead gateway's random mark, or is in the
session of a process with both the pid and the start time on the roll.
"""

import json
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from . import sweep
from .locks import holding_file, try_lock

# The pid that leads each family, with the time at which it started.
_Leaders = dict[int, float | None]


class Roll:
    """The file that lists a gateway's families, for the next gateway to end if nobody else has."""

    def __init__(self, home: Path, mark: str) -> None:
        self.path = home / "run" / f"{mark.removesuffix(':')}.roll"
        self._head = {"mark": mark, "gateway": [os.getpid(), started_at(os.getpid())]}
        self._descriptor: int | None = None

    @contextmanager
    def holding(self) -> Iterator[None]:
        """If the home cannot be written, the gateway runs without a roll."""
        with ExitStack() as stack:
            with suppress(OSError):
                self._descriptor = stack.enter_context(holding_file(self.path, self._line({}, ())))
            try:
                yield
            finally:
                self._descriptor = None

    def write(self, leaders: _Leaders, farewells: Collection[Sequence[str]]) -> None:
        """Only the first line counts, so one write in place replaces it, and the lock stays."""
        if self._descriptor is not None:
            with suppress(OSError):
                os.pwrite(self._descriptor, self._line(leaders, farewells), 0)

    def _line(self, leaders: _Leaders, farewells: Collection[Sequence[str]]) -> bytes:
        content = self._head | {"leaders": [*leaders.items()], "farewells": [*farewells]}
        return json.dumps(content).encode() + b"\n"


def end_leftovers(home: Path) -> None:
    """End the families of each dead gateway of this home. Blocks until they are gone."""
    for path in (home / "run").glob("*.roll"):
        with suppress(OSError), path.open("rb") as file:
            if try_lock(file.fileno()):
                with suppress(ValueError, KeyError, TypeError):  # A power cut can leave it empty.
                    _end(**json.loads(file.readline()))
                path.unlink()


def started_at(pid: int) -> float | None:
    """Return when a process started, or `None` if it has ended."""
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
