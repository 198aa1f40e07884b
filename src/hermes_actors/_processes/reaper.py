"""The actor that keeps the reaper process alive and informed.

The kernel's parent-death signal cannot do the reaper's job: it reaches no grandchild, and it
fires when the spawning *thread* ends, as Trio's idle workers do after ten seconds.
"""

import itertools
import json
import math
import os
import secrets
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Never

import trio

from ..actors import Context, Outage
from . import sweep


class Families:
    """The children of one gateway, each known by the pid that leads its session."""

    def __init__(self) -> None:
        self.mark = f"{secrets.token_hex(8)}:"
        self.leaders: set[int] = set()
        self._farewells: set[tuple[str, ...]] = set()
        self._serials = itertools.count()
        self._changed = trio.Event()
        # Sweeps must not queue behind each other, nor take the threads that spawning needs.
        self._threads = trio.CapacityLimiter(math.inf)

    def new_mark(self) -> str:
        return f"{self.mark}{next(self._serials)}:"

    def add(self, leader: int) -> None:
        self.leaders.add(leader)
        self._changed.set()

    @contextmanager
    def leaving(self, farewell: Sequence[str]) -> Iterator[None]:
        """Have the reaper run this command, if there is one, should we die within the block."""
        self._farewells |= {tuple(farewell)} - {()}
        self._changed.set()
        try:
            yield
        finally:
            self._farewells.discard(tuple(farewell))
            self._changed.set()

    async def end(self, leader: int, mark: str, grace: float) -> None:
        strangers = frozenset(self.leaders - {leader})
        await trio.to_thread.run_sync(
            sweep.end_families, [leader], mark, grace, strangers, limiter=self._threads
        )
        self.leaders.discard(leader)
        self._changed.set()

    async def report_to(self, stream: trio.abc.SendStream) -> None:
        told: set[int | tuple[str, ...]] = set()
        while True:
            self._changed = trio.Event()
            before, told = told, {*self.leaders, *self._farewells}
            lines = [f"+{json.dumps(each)}\n" for each in told - before]
            lines += [f"-{json.dumps(each)}\n" for each in before - told]
            await stream.send_all("".join(lines).encode())
            await self._changed.wait()


async def reaper(ctx: Context[Never], families: Families) -> None:
    try:
        process = await trio.lowlevel.open_process(
            [sys.executable, "-I", "-S", sweep.__file__, str(os.getpid()), families.mark],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            # Out of our family, so that whatever ends us, a gateway above us too, spares it.
            env={name: value for name, value in os.environ.items() if name != sweep.MARK},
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
