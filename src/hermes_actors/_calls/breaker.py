"""A circuit breaker, as a state machine that is handed the time."""

from typing import Literal

from attrs import define

State = Literal["closed", "open", "half_open"]


@define(eq=False)
class Pass:
    """Leave to make one call. Hand it back to `Breaker.settle`."""

    is_probe: bool
    opening: int
    crashes: int


@define
class Breaker:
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
