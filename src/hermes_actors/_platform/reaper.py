"""Ending a gateway's children, however the gateway itself ends.

The *reaper* is a process (see `sweep`) that an actor keeps alive and informed. The kernel's
parent-death signal cannot do its job: that reaches no grandchild, and it fires when the spawning
*thread* ends, as Trio's idle workers do after ten seconds.

If the reaper is killed together with its gateway, the next start ends what is left. For that, each
gateway keeps a *roll* of its families in the home, and holds a lock on that file. A pid alone is
never trusted, since it may have been reused: a process is ended only if it has the dead gateway's
random mark, or is in the session of a process with both the pid and the start time on the roll.
"""

import itertools
import json
import math
import os
import secrets
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Never

import psutil
import trio

from .._text import for_the_system
from ..actors import Context, Outage
from . import sweep
from .locks import holding_file, try_lock

_STRAY_GRACE = 0.5

# The pid that leads each family, with the time at which it started.
_Leaders = dict[int, float | None]


class Families:
    """The children of one gateway, each known by the pid that leads its session."""

    def __init__(self, home: Path, *, owns_process: bool) -> None:
        self.mark = f"{secrets.token_hex(8)}:"
        self.roll = Roll(home, self.mark)
        self._leaders: _Leaders = {}
        self._owns_process = owns_process
        # The children that this process had before it adopted strays, or `None` until it does.
        self._spared: list[int] | None = None
        self._farewells: set[tuple[str, ...]] = set()
        # `chaos` looks here at what a child would leave behind. It is given the pid and the mark.
        self.before_end: Callable[[int, str], Awaitable[None]] | None = None
        self._serials = itertools.count()
        self._changed = trio.Event()
        # Sweeps must not queue behind each other, nor take the threads that spawning needs.
        self._threads = trio.CapacityLimiter(math.inf)

    def new_mark(self) -> str:
        return f"{self.mark}{next(self._serials)}:"

    def add(self, leader: int) -> None:
        self._leaders[leader] = started_at(leader)
        self._note_change()

    def adopt_strays(self) -> None:
        """From now on, whatever else this process starts is ended with it, as a plugin's child.

        In an embedding program this does nothing, since it would end the program's own children.
        """
        if self._owns_process and self._spared is None:
            # A shell that has become us by `exec` may have left us children, such as a `tee`.
            self._spared = [pid for pid, _ in sweep.children_of(os.getpid())]
            os.environ[sweep.MARK] = self.new_mark()
            self._changed.set()

    @contextmanager
    def leaving(self, farewell: Sequence[str]) -> Iterator[None]:
        """Have the reaper run this command, if there is one, should we die within the block."""
        command = tuple(map(for_the_system, farewell))
        self._farewells |= {command} - {()}
        self._note_change()
        try:
            yield
        finally:
            self._farewells.discard(command)
            self._note_change()

    async def end(self, leader: int, mark: str, grace: float) -> None:
        if self.before_end is not None:
            await self.before_end(leader, mark)
        strangers = self._leaders.keys() - {leader}
        await trio.to_thread.run_sync(
            sweep.end_families, [leader], mark, grace, strangers, limiter=self._threads
        )
        self._leaders.pop(leader, None)
        self._note_change()

    async def end_strays(self) -> None:
        if self._spared is not None:
            strays = sweep.children_of(os.getpid(), but=self._spared)
            await trio.to_thread.run_sync(
                sweep.end_families, (), self.mark, _STRAY_GRACE, (), strays, limiter=self._threads
            )

    async def report_to(self, stream: trio.abc.SendStream) -> None:
        """Tell the reaper process of each change, until cancelled."""
        told: set[int | tuple[str, ...]] = set()
        while True:
            self._changed = trio.Event()
            before, told = told, {*self._leaders, *self._farewells}
            lines = [f"+{json.dumps(each)}\n" for each in told - before]
            lines += [f"-{json.dumps(each)}\n" for each in before - told]
            if self._spared is not None:
                lines.append(f"?{' '.join(map(str, self._spared))}\n")
            await stream.send_all("".join(lines).encode())
            await self._changed.wait()

    def _note_change(self) -> None:
        self.roll.write(self._leaders, self._farewells)
        self._changed.set()


@asynccontextmanager
async def open_families(home: Path, *, owns_process: bool) -> AsyncIterator[Families]:
    """What dead gateways have left is ended first, since it may hold a server's lock or port."""
    await trio.to_thread.run_sync(end_leftovers, home)
    families = Families(home, owns_process=owns_process)
    with families.roll.holding():
        try:
            yield families
        finally:
            with trio.CancelScope(shield=True):  # Nothing is left behind. SIGKILL bounds this.
                await families.end_strays()


async def reaper(ctx: Context[Never], families: Families) -> None:
    """The actor that runs the reaper process."""
    orders = str(os.getpid()), families.mark, families.roll.path, Path(psutil.__file__).parents[1]
    try:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-I", "-S", sweep.__file__, *orders],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Out of our family, so that whatever ends us, a gateway above us too, spares it.
            env=sweep.unmarked(),
            start_new_session=True,
        )
    except OSError as error:
        raise Outage(f"cannot start the reaper process: {error}") from error
    assert process.stdin is not None
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(families.report_to, process.stdin)
            ctx.ready()
            await process.wait()
            nursery.cancel_scope.cancel()
    except* trio.BrokenResourceError:
        pass
    finally:
        # Kill it before its pipe closes, which it would take for our death. SIGKILL bounds this.
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stdin.aclose()
    raise Outage(f"the reaper process ended with status {process.returncode}")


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
