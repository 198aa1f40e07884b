"""Whether and when to restart. Nothing here waits or reads a clock."""

from collections import deque
from typing import Literal, TypedDict, get_args

from attrs import define, field, frozen
from attrs.validators import ge, gt, in_, instance_of, le

Strategy = Literal["one_for_one", "rest_for_one", "one_for_all"]
Restart = Literal["permanent", "transient", "temporary"]


@frozen(kw_only=True)
class Backoff:
    """The waits between the restarts of an actor that keeps failing, in seconds.

    The first restart is immediate. Later ones wait `initial`, doubling up to `maximum`. Each wait
    is shortened at random by up to the fraction `jitter`. An outage that makes `park_after`
    failures in a row parks the actor, which is then tried every `probe_interval`. The count is
    cleared by `Context.healthy`, or by `reset_after` seconds of being ready. Under a supervisor
    with no intensity, a bug parks the actor as an outage does.
    """

    initial: float = field(default=0.25, validator=ge(0))
    maximum: float = field(default=30, validator=ge(0))
    jitter: float = field(default=0.25, validator=[ge(0), le(1)])
    park_after: int = field(default=8, validator=ge(1))
    probe_interval: float = field(default=30, validator=gt(0))
    reset_after: float = field(default=30, validator=ge(0))


def restart_delay(backoff: Backoff, failures: int, *, parked: bool, chance: float) -> float:
    """Return the wait after `failures` failures in a row. `chance` is uniform in [0, 1)."""
    if parked:
        delay = backoff.probe_interval
    elif failures <= 1:
        delay = 0
    else:
        doublings = min(failures - 2, 64)  # Weeks of failures must not overflow a float.
        delay = min(backoff.initial * 2.0**doublings, backoff.maximum)
    return delay * (1 - backoff.jitter * chance)


@frozen
class Intensity:
    """A supervisor gives up when it would restart more than `restarts` times in `period`."""

    restarts: int = field(default=5, validator=ge(0))
    period: float = field(default=10, validator=gt(0))


@define
class RestartWindow:
    intensity: Intensity | None
    _times: deque[float] = field(factory=deque, init=False)

    def admit(self, now: float) -> bool:
        """Record a restart, and say whether it is within the limit."""
        if self.intensity is None:
            return True
        while self._times and self._times[0] <= now - self.intensity.period:
            self._times.popleft()
        self._times.append(now)
        return len(self._times) <= self.intensity.restarts


class ChildOptions(TypedDict, total=False):
    restart: Restart
    backoff: Backoff
    mailbox_size: int
    stop_timeout: float


@frozen(kw_only=True)
class ChildSpec:
    restart: Restart = field(default="permanent", validator=in_(get_args(Restart)))
    backoff: Backoff = field(default=Backoff(), validator=instance_of(Backoff))
    mailbox_size: int = field(default=64, validator=ge(1))
    stop_timeout: float = field(default=5, validator=ge(0))

    def restarts_after(self, error: BaseException | None) -> bool:
        return self.restart == "permanent" or (self.restart == "transient" and error is not None)


class SupervisorOptions(TypedDict, total=False):
    strategy: Strategy
    intensity: Intensity | None
    ordered: bool


@frozen(kw_only=True)
class SupervisorSpec:
    strategy: Strategy = field(default="one_for_one", validator=in_(get_args(Strategy)))
    intensity: Intensity | None = field(
        default=Intensity(), validator=instance_of((Intensity, type(None)))
    )
    ordered: bool = True

    def __attrs_post_init__(self) -> None:
        if not self.ordered and self.strategy != "one_for_one":
            raise ValueError(f"{self.strategy} depends on order, so it needs ordered=True")
