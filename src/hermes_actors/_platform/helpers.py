"""The gateway's own worker processes, for work that could crash or stall its event loop."""

import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import frozen

from ..actors import Outage, Supervisor
from .child import Child, Log, describe_exit, kill_group, open_child
from .environment import helper_environment
from .pipes import read_some, write_all
from .reaper import Families


class Helper:
    """One such process. It reads lines, and writes lines."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._unread = bytearray()

    async def send(self, line: bytes) -> None:
        """If the process has ended, `receive` says so."""
        await write_all(self._child.stdin, line + b"\n")

    async def receive(self) -> bytes:
        """Raises `Outage` if the process has ended. If this is cancelled, nothing is lost."""
        end = self._unread.find(b"\n")
        while end < 0:
            if not (chunk := await read_some(self._child.stdout)):
                raise await self.wait_ended()
            self._unread += chunk
            end = self._unread.find(b"\n", -len(chunk))
        line = bytes(self._unread[:end])
        del self._unread[: end + 1]
        return line

    async def wait_ended(self) -> Outage:
        status = describe_exit(await self._child.process.wait())
        last_line = self._child.last_words().rpartition("\n")[2]
        return Outage(f"its process {status}" + f": {last_line}" * bool(last_line))


@frozen
class Helpers:
    """What the actor of such a process needs. `log_of` takes a name, and returns its log."""

    supervisor: Supervisor
    families: Families
    log_of: Callable[[str], Log]

    @asynccontextmanager
    async def open(
        self, name: str, script: Path, env: Mapping[str, str] = {}
    ) -> AsyncIterator[Helper]:
        """Run a script of ours. It keeps nothing, so it is killed at the end. Raises `Outage`."""
        argv, log = [sys.executable, "-P", str(script)], self.log_of(name)
        env = helper_environment(env)
        try:
            async with open_child(
                argv, env=env, cwd=None, log=log, families=self.families
            ) as child:
                try:
                    yield Helper(child)
                finally:
                    if child.process.returncode is None:
                        kill_group(child.process.pid)
        except OSError as error:
            raise Outage(f"its process could not be started: {error.strerror}") from None
