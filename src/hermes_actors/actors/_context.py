"""An actor's view from inside.

Timers are not tasks. They are deadlines on the wait for the next message, which is why they die
with their incarnation, take no room in the mailbox, and can never pile up.
"""

import math
from typing import Generic, Self, TypeVar, final

import trio

from ._node import Node
from ._ref import Ref

M = TypeVar("M")


@final
class Timer:
    """A message that is due later. See `Context.send_after` and `Context.send_every`."""

    def __init__(self, due: float, interval: float | None) -> None:
        self._due = due
        self._interval = interval

    def cancel(self) -> None:
        """Deliver nothing more, not even a tick that is already due."""
        self._due = math.inf


@final
class Context(Generic[M]):
    """What one incarnation of an actor is given. Iterate over it to receive messages.

    The iteration never ends: an actor is stopped by cancellation. A cancelled receive takes no
    message. One task at a time may receive.
    """

    __slots__ = ("_node", "_starts", "_ticked_last", "_timers")

    def __init__(self, node: Node) -> None:
        self._node = node
        self._starts = node.starts
        self._timers: dict[Timer, M] = {}
        self._ticked_last = False

    @property
    def ref(self) -> Ref[M]:
        """This actor's own address."""
        return Ref(self._node)

    def ready(self) -> None:
        """Say that start-up is over. The first receive says so too."""
        if self._starts == self._node.starts:
            self._node.become_ready()

    def healthy(self) -> None:
        """Say that real work succeeded, so that the next failure counts as the first."""
        if self._starts == self._node.starts:
            self._node.failures = 0

    def send_after(self, seconds: float, message: M) -> Timer:
        """Receive `message` once, no sooner than `seconds` from now."""
        if not seconds >= 0:
            raise ValueError("seconds must be zero or more")
        return self._add_timer(Timer(trio.current_time() + seconds, None), message)

    def send_every(self, seconds: float, message: M) -> Timer:
        """Receive `message` every `seconds`. Ticks that were missed arrive as one."""
        if not seconds > 0:
            raise ValueError("seconds must be more than zero")
        return self._add_timer(Timer(trio.current_time() + seconds, seconds), message)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> M:
        node, mailbox = self._node, self._node.mailbox
        if node.state != "running":
            self.ready()
        # A wait is a checkpoint already, and a second one would double the cost of an ask.
        if mailbox or self._timers:
            await trio.lowlevel.checkpoint()
        while True:
            timer = min(self._timers, key=lambda timer: timer._due) if self._timers else None
            is_due = timer is not None and timer._due <= trio.current_time()
            # Ticks and messages take turns, so that neither can starve the other.
            if mailbox and (self._ticked_last or not is_due):
                self._ticked_last = False
                return mailbox.take_nowait()  # type: ignore[no-any-return]
            if timer is None:
                await mailbox.arrivals.park()
            elif is_due:
                return self._tick(timer)
            else:
                with trio.move_on_at(timer._due):
                    await mailbox.arrivals.park()
            # A stop that came between the wake-up and now outranks the message.
            await trio.lowlevel.checkpoint_if_cancelled()

    def _add_timer(self, timer: Timer, message: M) -> Timer:
        self._timers = {live: m for live, m in self._timers.items() if live._due != math.inf}
        self._timers[timer] = message
        self._node.mailbox.arrivals.unpark_all()  # A receiver must take up the new deadline.
        return timer

    def _tick(self, timer: Timer) -> M:
        self._ticked_last = True
        if timer._interval is None:
            return self._timers.pop(timer)
        missed = (trio.current_time() - timer._due) // timer._interval
        timer._due += (missed + 1) * timer._interval
        return self._timers[timer]
