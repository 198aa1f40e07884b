"""A circuit breaker for each tool: a state machine that is handed the time, and its step."""

import math
from typing import Literal, get_args
from weakref import WeakKeyDictionary

import trio
from attrs import define

from ..._catalog.catalog import Registration
from ..._errors import BrokenCircuit
from ..call import Call, Proceed
from ..destination import destination_of
from ..outcome import Failed, Fault, Outcome, Refused

State = Literal["closed", "half_open", "open"]


@define(eq=False)
class Pass:
    """Leave to make one call. Hand it back to `Breaker.settle`."""

    is_probe: bool
    opening: int
    crashes: int


@define
class Breaker:
    """It opens after `threshold` calls in a row with no answer."""

    threshold: int
    cooldown: float
    failures: int = 0
    opened_at: float | None = None
    # Its last failure was only that the tool's source was down.
    source_was_down: bool = False
    _is_probing: bool = False
    _openings: int = 0
    _crashes: int = 0

    def state(self, now: float) -> State:
        if self.opened_at is None:
            return "closed"
        return "half_open" if self._is_probing or self.wait(now) == 0 else "open"

    def wait(self, now: float) -> float:
        return 0 if self.opened_at is None else max(0, self.opened_at + self.cooldown - now)

    def admit(self, now: float, *, skip_cooldown: bool = False) -> Pass | None:
        if self.opened_at is None:
            return Pass(False, self._openings, self._crashes)
        if self._is_probing or (self.wait(now) and not skip_cooldown):
            return None
        self._is_probing = True
        return Pass(True, self._openings, self._crashes)

    def settle(
        self, leave: Pass, now: float, *, answered: bool | None, by_crash: bool = False
    ) -> None:
        """`None` says nothing of the tool, as when the caller gave up.

        A crash ends every call in flight, so of the calls that overlap one only the first counts.
        """
        if leave.is_probe:
            self._is_probing = False
        elif leave.opening != self._openings:
            return  # It began before the breaker opened, so it is old news.
        elif by_crash and leave.crashes != self._crashes:
            return
        self._crashes += by_crash
        if answered:
            self.failures, self.opened_at = 0, None
        elif answered is not None:
            self.failures += 1
            if leave.is_probe or self.failures >= self.threshold:
                self.opened_at = now
                self._openings += 1


class Breakers:
    """Each instance has its own, so that one client's broken server shuts out no other client."""

    def __init__(self) -> None:
        self._by_source: WeakKeyDictionary[Registration, dict[str, Breaker]] = WeakKeyDictionary()

    async def __call__(self, call: Call, proceed: Proceed) -> Outcome:
        tool, plan, source = call.tool, call.plan, call.registration
        if plan.breaker_failures is None or source is None:
            return await proceed(call)
        breakers = self._by_source.get(source) or self._by_source.setdefault(source, {})
        if (breaker := breakers.get(tool.name)) is None:
            breaker = breakers[tool.name] = Breaker(0, 0)
        breaker.threshold, breaker.cooldown = plan.breaker_failures, plan.breaker_cooldown
        now = 0 if breaker.opened_at is None else trio.current_time()  # A closed one needs no time.
        was_down = breaker.opened_at is not None and breaker.source_was_down
        is_back = was_down and destination_of(source).status().state == "running"
        if (leave := breaker.admit(now, skip_cooldown=is_back)) is None:
            raise BrokenCircuit(
                f"{tool.address} gave no answer {breaker.failures} times in a row, so the call was "
                f"not sent. Try again in {max(1, math.ceil(breaker.wait(now)))} s."
            )
        if leave.is_probe:
            call.note("probe", "the breaker is half open, and lets this one call through")
        answered, fault = None, None
        try:
            outcome = await proceed(call)
            if not isinstance(outcome, Failed):
                answered = True
            elif (fault := outcome.fault) is not None:
                answered, breaker.source_was_down = False, fault is Fault.DOWN
            elif isinstance(outcome, Refused) and outcome.retry_after is None:
                answered = True  # Such as a 404, which shows that the tool is alive.
            return outcome
        finally:
            by_crash = fault not in (None, Fault.SILENT)
            now = 0 if answered else trio.current_time()
            breaker.settle(leave, now, answered=answered, by_crash=by_crash)

    def state_of(self, address: str) -> State | None:
        """The worst among the instances that have been called, if any has."""
        name, _, tool = address.partition(".")
        found = (it.get(tool) for source, it in self._by_source.items() if source.name == name)
        states = [breaker.state(trio.current_time()) for breaker in found if breaker]
        return max(states, key=get_args(State).index, default=None)

    def open_now(self) -> set[str]:
        """The addresses of the tools whose calls some instance's breaker refuses."""
        return {
            f"{source.name}.{name}"
            for source, breakers in self._by_source.items()
            for name, breaker in breakers.items()
            if breaker.state(trio.current_time()) == "open"
        }

    def forget_absent(self, source: Registration) -> None:
        if breakers := self._by_source.get(source):
            for name in breakers.keys() - {tool.definition["name"] for tool in source.offer.tools}:
                del breakers[name]
