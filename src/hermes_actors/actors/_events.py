"""What can be seen of a tree from outside: snapshots and lifecycle events."""

import math
from contextlib import suppress
from typing import Literal

import trio
from attrs import frozen

State = Literal["starting", "running", "restarting", "parked", "stopping", "stopped"]


@frozen
class ActorStatistics:
    """A snapshot of one actor or supervisor, and of everything beneath it."""

    name: str
    path: str
    state: State
    uptime: float | None
    restarts: int
    failures: int
    queued: int
    last_error: str | None
    children: tuple["ActorStatistics", ...]


@frozen
class Event:
    """Something happened to the actor or supervisor at `path`."""

    path: str


@frozen
class Started(Event):
    """An incarnation became ready."""


@frozen
class Crashed(Event):
    """An incarnation ended with a bug or an `Outage`."""

    error: Exception


@frozen
class CleanupFailed(Event):
    """An incarnation raised after it was told to stop. That is not counted as a crash."""

    error: Exception


@frozen
class RestartScheduled(Event):
    """The actor starts again after `delay`."""

    delay: float


@frozen
class Parked(Event):
    """The actor refuses messages until a probe finds it ready."""


@frozen
class Escalated(Event):
    """The supervisor gave up, because `child` passed its intensity."""

    child: str


@frozen
class Straggled(Event):
    """The actor missed its deadline to stop. Its supervisor has moved on to the next one."""


@frozen
class Stopped(Event):
    """The actor is gone for good."""


@frozen
class EventsLost(Event):
    """This reader fell behind, and missed `count` events at this point of the stream."""

    count: int


class Subscription:
    """One reader's buffer. A slow reader loses events; it never holds up the tree."""

    def __init__(self, path: str, max_buffer_size: int) -> None:
        if max_buffer_size < 1:
            raise ValueError("max_buffer_size must be 1 or more")
        # The bound is kept by hand, so that there is always room to report a loss.
        self._sender, self.receiver = trio.open_memory_channel[Event](math.inf)
        self._size = max_buffer_size
        self._path = path
        self._lost = 0

    def offer(self, event: Event) -> None:
        if self._sender.statistics().current_buffer_used >= self._size:
            self._lost += 1
        else:
            self._report_loss()
            self._send(event)

    def close(self) -> None:
        self._report_loss()
        self._sender.close()

    def _report_loss(self) -> None:
        if self._lost:
            self._send(EventsLost(self._path, self._lost))
            self._lost = 0

    def _send(self, event: Event) -> None:
        with suppress(trio.BrokenResourceError):  # The reader closed its end.
            self._sender.send_nowait(event)
