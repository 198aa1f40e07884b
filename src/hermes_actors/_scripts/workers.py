"""An actor for each sandbox's process. A script has one to itself, and a few wait for the next."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Never

import msgspec
import trio
from msgspec import Raw

from .._errors import first_leaf
from .._platform.helpers import Helper, Helpers
from .._protocol.codec import Json, encode
from ..actors import Context, Outage

_MAX_IDLE, _IDLE_SECONDS = 2, 300


class Message(msgspec.Struct):
    """A line from the sandbox: a call, a sleep, or the script's end."""

    id: int = 0
    name: str | None = None
    arguments: Raw = Raw(b"{}")
    sleep: float = 0
    answer: str | None = None
    failure: str | None = None

    @property
    def is_last(self) -> bool:
        return self.answer is not None or self.failure is not None


class Worker:
    """Its actor owns the process, so a script that is cancelled has nothing to clean up."""

    def __init__(self) -> None:
        self.life = trio.CancelScope()
        self.is_busy = False
        self._cause = "it was stopped"
        self._to_send, self._sending = trio.open_memory_channel[bytes](0)
        self._receiving, self._received = trio.open_memory_channel[Message](0)

    async def send(self, message: Json) -> None:
        with suppress(trio.BrokenResourceError):
            await self._to_send.send(encode(message))

    async def receive(self) -> Message:
        """The death of its process is a failure of the script's."""
        try:
            message = await self._received.receive()
        except trio.EndOfChannel:
            return Message(failure=f"Its worker has ended: {self._cause}.")
        self.is_busy = not message.is_last
        return message

    async def run(self, ctx: Context[Never], helpers: Helpers) -> None:
        ctx.ready()
        with self._sending, self._receiving, self.life:
            try:
                async with (
                    helpers.open("scripts", Path(__file__).with_name("sandbox.py")) as helper,
                    trio.open_nursery() as nursery,
                ):
                    nursery.start_soon(self._pass_on, helper)
                    while True:
                        line = await helper.receive()
                        await self._receiving.send(msgspec.json.decode(line, type=Message))
            except* Outage as errors:
                self._cause = str(first_leaf(errors))
                raise
            finally:
                self.life.cancel()

    async def _pass_on(self, helper: Helper) -> None:
        async for line in self._sending:
            await helper.send(line)


class Workers:
    def __init__(self, helpers: Helpers) -> None:
        self._helpers = helpers
        self._idle: list[Worker] = []
        self._numbers = itertools.count(1)

    @contextmanager
    def lend(self) -> Iterator[Worker]:
        """A worker whose script has not come to its end is killed."""
        self._idle = [it for it in self._idle if not it.life.cancel_called]
        worker = self._idle.pop() if self._idle else self._start()
        worker.life.deadline, worker.is_busy = math.inf, True
        try:
            yield worker
        finally:
            if worker.is_busy or len(self._idle) >= _MAX_IDLE:
                worker.life.cancel()
            else:
                worker.life.deadline = trio.current_time() + _IDLE_SECONDS
                self._idle.append(worker)

    def _start(self) -> Worker:
        worker, name = Worker(), f"script worker {next(self._numbers)}"
        self._helpers.supervisor.spawn_nowait(
            worker.run, self._helpers, name=name, restart="temporary"
        )
        return worker
