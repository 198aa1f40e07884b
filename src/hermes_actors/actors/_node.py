"""One place in the tree: everything about an actor or supervisor that outlives a restart.

    starting ──ready──> running ──told to end──> stopping ──for good──> stopped
       ^  └──────┬────────┘                         │
       │       ended                                │
       │         v                                  │
       └──── restarting <───────────────────────────┘
                 │ too many failures, its own or those of a sibling that it depends on
                 v
               parked ──a probe gets ready──> running

The methods here change state and tell those who wait. The supervisor decides when to call them.
"""

from collections.abc import Callable
from typing import Any

import trio

from ._errors import describe
from ._events import (
    ActorStatistics,
    Event,
    Parked,
    Started,
    State,
    Stopped,
    Straggled,
    Subscription,
)
from ._mailbox import Mailbox
from ._policy import ChildSpec


class Node:
    def __init__(self, name: str, spec: ChildSpec, parent: "Node | None") -> None:
        self.name = name
        self.path: str = name if parent is None else f"{parent.path}/{name}"
        self.spec = spec
        self.parent = parent
        self.children: dict[str, Node] = {}
        self.mailbox = Mailbox[Any](spec.mailbox_size)
        self.subscriptions: list[Subscription] = []
        self.changes = trio.lowlevel.ParkingLot()

        self.state: State = "starting"
        self.ready_at: float | None = None
        self.starts = 0
        self.failures = 0
        self.last_error: Exception | None = None
        # Rises each time that a start has an outcome, so that no waiter misses a brief one.
        self.outcomes = 0

        # Cancelling this ends the incarnation, or the wait before the next one.
        self.scope: trio.CancelScope | None = None
        # The task that runs the actor, while an incarnation is alive.
        self.task: trio.lowlevel.Task | None = None
        self.has_keeper = False
        self.wanted = False
        self.resting = False
        self.restart_requested = False
        self.spawner_waits = False
        self.retired = False

    def emit(self, event: Event) -> None:
        for subscription in self.subscriptions:
            subscription.offer(event)
        if self.parent is not None:
            self.parent.emit(event)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        await trio.lowlevel.checkpoint()
        while not condition():
            await self.changes.park()

    async def wait_for_outcome(self, seen: int) -> None:
        await self.wait_until(lambda: self.outcomes > seen)

    def begin_incarnation(self) -> None:
        self.task = trio.lowlevel.current_task()
        self.starts += 1
        self.restart_requested = False
        if self.state != "parked":
            self._enter("starting")

    def become_ready(self) -> None:
        if self.task is None or self.state not in ("starting", "parked"):
            return
        self.ready_at = trio.current_time()
        self.outcomes += 1
        self.spawner_waits = False
        self.mailbox.accept()
        self._enter("running")
        self.emit(Started(self.path))

    def end_incarnation(self, error: Exception | None) -> None:
        if self.task is None:
            return
        uptime = self._uptime()
        if uptime is not None and uptime >= self.spec.backoff.reset_after:
            self.failures = 0
        self.task = self.ready_at = None
        ending = "ended" if error is None else f"crashed ({describe(error)})"
        self.mailbox.fail_taken(f"{self.path} {ending} before it answered", error)
        if self.retired:
            self._enter("stopping")
        else:
            self._enter("restarting" if self.mailbox.accepting else "parked")

    def park(self, reason: str) -> None:
        if self.retired:
            return
        self.mailbox.refuse(f"{self.path} is parked: {reason}")
        self.outcomes += 1
        if self.state != "parked":
            self.emit(Parked(self.path))
        self._enter("parked")
        for child in self.children.values():
            child.park(reason)

    def interrupt(self) -> None:
        """Cancel the incarnation, or else the wait for the next one."""
        if self.task is not None:
            self._enter("stopping")
        if self.scope is not None:
            self.scope.cancel()

    async def wait_interrupted(self) -> None:
        """Wait for the interrupted incarnation to unwind, but only until its deadline."""
        starts = self.starts

        def has_unwound() -> bool:
            return self.task is None or self.starts != starts

        with trio.move_on_after(self._stop_timeout()):
            await self.wait_until(has_unwound)
        if not has_unwound():
            self.emit(Straggled(self.path))
            self.mailbox.fail_taken(f"{self.path} did not stop in time", None)

    def halt(self) -> None:
        """End the keeper too. The node can be given a new one."""
        self.wanted = False
        self.interrupt()

    def retire(self) -> None:
        """Halt for good."""
        self.retired = True
        self.mailbox.refuse(f"{self.path} is stopped")
        self.halt()
        if not self.has_keeper:
            self.remove()

    def remove(self) -> None:
        if self.state == "stopped":
            return
        for child in reversed(list(self.children.values())):
            child.retire()
        self.mailbox.clear()
        self.outcomes += 1
        self._enter("stopped")
        self.emit(Stopped(self.path))
        for subscription in self.subscriptions:
            subscription.close()
        self.subscriptions.clear()
        if self.parent is not None:
            del self.parent.children[self.name]

    def statistics(self) -> ActorStatistics:
        return ActorStatistics(
            name=self.name,
            path=self.path,
            state=self.state,
            uptime=self._uptime(),
            restarts=max(self.starts - 1, 0),
            failures=self.failures,
            queued=len(self.mailbox),
            last_error=None if self.last_error is None else describe(self.last_error),
            children=tuple(child.statistics() for child in self.children.values()),
        )

    def _enter(self, state: State) -> None:
        self.state = state
        self.changes.unpark_all()

    def _uptime(self) -> float | None:
        return None if self.ready_at is None else trio.current_time() - self.ready_at

    def _stop_timeout(self) -> float:
        # A supervisor must be given the time that it gives its children.
        return self.spec.stop_timeout + sum(c._stop_timeout() for c in self.children.values())
