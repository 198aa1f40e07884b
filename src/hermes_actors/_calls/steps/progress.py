"""Progress: the server's own, and ours for a call that would otherwise wait in silence."""

import math
from collections.abc import Awaitable, Callable
from typing import Never

import trio
from msgspec.structs import replace

from ..._protocol.codec import Json
from ...actors import Context
from ..call import Call, Proceed
from ..outcome import Outcome

_QUIET_SECONDS = 10
_TICK_SECONDS = 2
# Progress must rise. Ours does by so little that it does not move a bar.
_STEP = 0.001


class Progress:
    """The step that passes a call's progress on, and the actor that speaks for the quiet ones."""

    def __init__(self) -> None:
        self._reports: dict[_Report, None] = {}
        self._idle = trio.lowlevel.ParkingLot()

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        send = call.caller.on_progress
        return proceed(call) if send is None else self._report(call, proceed, send)

    async def run(self, ctx: Context[Never]) -> None:
        ctx.ready()
        while True:
            while not self._reports:
                await self._idle.park()
            await trio.sleep(_TICK_SECONDS)
            for report in list(self._reports):
                report.speak_if_quiet()

    async def _report(self, call: Call, proceed: Proceed, send: Callable[[Json], None]) -> Outcome:
        self._reports[report := _Report(call, send)] = None
        self._idle.unpark_all()
        try:
            return await proceed(
                replace(call, caller=replace(call.caller, on_progress=report.take))
            )
        finally:
            del self._reports[report]


class _Report:
    """One call's progress. What comes with no number is ours, and is given one."""

    def __init__(self, call: Call, send: Callable[[Json], None]) -> None:
        self._call, self._send = call, send
        self._spoke_at = trio.current_time()
        self._theirs = self._ours = -math.inf
        self._total: Json = {}

    def take(self, params: Json) -> None:
        self._spoke_at, progress = trio.current_time(), params.get("progress")
        if isinstance(progress, int | float):
            self._call.note_alive()
            if self._call.record.attempts > 1 and progress <= self._theirs:
                return  # A retry starts its count again.
            self._theirs = progress
            self._total = {"total": params["total"]} if "total" in params else {}
            if progress > self._ours:
                self._ours = -math.inf
                self._send(params)
                return
        last = max(self._theirs, self._ours)
        self._ours = 0 if last == -math.inf else max(last + _STEP, math.nextafter(last, math.inf))
        self._send(self._total | params | {"progress": self._ours})

    def speak_if_quiet(self) -> None:
        if (now := trio.current_time()) - self._spoke_at >= _QUIET_SECONDS:
            source = self._call.record.source
            what = (
                self._call.clock.waits_for
                or f"{source} to answer. See `hermes-actors logs {source}`"
            )
            self.take(
                {"message": f"Waiting for {what} ({now - self._call.record.began:.0f} s so far)"}
            )
