"""The tasks that run a supervisor's children, and restart them.

There is no central loop. Each child has a *keeper*, one task that goes round:

    stop the siblings that depend on me, back off    (only after an end of my own)
    wait until the siblings that I depend on are ready
    run the actor
    judge how it ended

So a child that is slow to start or to stop holds up only those who depend on it. Keepers need no
lock, because each checks its turn afresh whenever a sibling changes state.

Each round has a shielded scope of its own. Outside cancellation therefore never reaches a child.
It ends the block of `Keepers.running`, which then stops the children one by one.
"""

import contextvars
import logging
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import trio

from ._context import Context
from ._errors import TooManyRestarts, describe, is_outage
from ._events import CleanupFailed, Crashed, Escalated, RestartScheduled
from ._node import Node
from ._policy import RestartWindow, SupervisorSpec, restart_delay

Body = Callable[[Context[Any]], Awaitable[object]]

logger = logging.getLogger("hermes_actors.actors")


class Keepers:
    """The keepers of one supervisor's children."""

    def __init__(self, node: Node, spec: SupervisorSpec, context: contextvars.Context) -> None:
        self.context = context
        self._node = node
        self._spec = spec
        self._bodies: dict[Node, Body] = {}
        self._window = RestartWindow(spec.intensity)
        self._nursery: trio.Nursery | None = None

    def add(self, child: Node, body: Body) -> None:
        self._node.children[child.name] = child
        self._bodies[child] = body
        if self._node.state == "parked":
            child.park(f"it waits for {self._node.path}")
        self._start(child)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keep the children running for the length of the block.

        A lone exception leaves as itself, so that depth in the tree adds no layers of groups.
        """
        self._window = RestartWindow(self._spec.intensity)
        self._bodies = {child: self._bodies[child] for child in self._node.children.values()}
        try:
            async with trio.open_nursery() as self._nursery:
                try:
                    await self._start_children()
                    yield
                finally:
                    self._nursery = None
                    await self._stop_children()
        except BaseExceptionGroup as group:
            if len(group.exceptions) > 1:
                raise
            lone = group.exceptions[0]
        else:
            return
        raise lone

    async def _start_children(self) -> None:
        for child in list(self._node.children.values()):
            outcomes = child.outcomes
            self._start(child)
            # A first start is waited for by the child's spawner, or else by nobody.
            if self._spec.ordered and child.has_keeper and child.starts:
                await child.wait_for_outcome(outcomes)

    def _start(self, child: Node) -> None:
        if self._nursery is not None and not child.retired:
            child.has_keeper = child.wanted = True
            self._nursery.start_soon(self._keep, child, name=child.path)

    @trio.lowlevel.enable_ki_protection
    async def _stop_children(self) -> None:
        children = list(reversed(self._node.children.values()))
        try:
            # Protects the order of the stop. Each child's stop_timeout bounds it.
            with trio.CancelScope(shield=True):
                if self._spec.ordered:
                    for child in children:
                        await self._stop(child)
                else:
                    async with trio.open_nursery() as nursery:
                        for child in children:
                            nursery.start_soon(self._stop, child)
        except BaseException:
            # Ctrl-C pierces the shield, and nothing else would ever cancel those who are left.
            for child in children:
                self._tell_to_stop(child)
            raise

    async def _stop(self, child: Node) -> None:
        self._tell_to_stop(child)
        await child.wait_interrupted()

    def _tell_to_stop(self, child: Node) -> None:
        if self._node.retired or child.spec.restart == "temporary":
            child.retire()
        else:
            child.halt()

    @trio.lowlevel.enable_ki_protection
    async def _keep(self, child: Node) -> None:
        delay: float | None = None
        try:
            while child.wanted:
                # Neither the spawner's context variables nor the last incarnation's carry over.
                # The swap takes effect at the first checkpoint of the round.
                trio.lowlevel.current_task().context = self.context.copy()
                error = None
                try:
                    with trio.CancelScope(shield=True) as child.scope:
                        if delay is not None:
                            await self._rest(child, delay)
                        await self._wait_for_turn(child)
                        child.begin_incarnation()
                        await _run_unprotected(self._bodies[child], Context(child))
                except Exception as crash:  # A group that holds a KeyboardInterrupt passes.
                    error = crash
                finally:
                    child.end_incarnation(error)
                assert child.scope is not None
                if child.scope.cancel_called:
                    delay = self._after_interruption(child, error)
                else:
                    delay = self._after_own_end(child, error)
        finally:
            child.has_keeper = False
            if child.retired:
                child.remove()
                del self._bodies[child]

    async def _rest(self, child: Node, delay: float) -> None:
        child.resting = True
        try:
            for sibling in reversed(self._dependents(child)):
                if sibling.task is None:
                    continue
                if sibling.spec.restart == "temporary":
                    sibling.retire()
                sibling.interrupt()
                await sibling.wait_interrupted()
            await trio.sleep(delay)
        finally:
            child.resting = False
            child.changes.unpark_all()

    def _dependents(self, child: Node) -> list[Node]:
        if self._spec.strategy == "one_for_one":
            return []
        siblings = list(self._node.children.values())
        place = siblings.index(child)
        elders = siblings[:place] if self._spec.strategy == "one_for_all" else []
        return elders + siblings[place + 1 :]

    async def _wait_for_turn(self, child: Node) -> None:
        await trio.lowlevel.checkpoint()
        while (blocker := self._blocker(child)) is not None:
            if blocker.state == "parked" and child.state != "parked":
                child.park(f"it waits for {blocker.path}")
            await blocker.changes.park()
            await trio.lowlevel.checkpoint_if_cancelled()

    def _blocker(self, child: Node) -> Node | None:
        """Return a sibling that `child` must wait for, a parked one before any other."""
        if self._spec.strategy == "one_for_one":
            return None
        siblings = list(self._node.children.values())
        blockers = [
            elder for elder in siblings[: siblings.index(child)] if elder.state != "running"
        ]
        if self._spec.strategy == "one_for_all":
            blockers += [sibling for sibling in siblings if sibling.resting]
        return min(blockers, key=lambda blocker: blocker.state != "parked", default=None)

    def _after_interruption(self, child: Node, error: Exception | None) -> float | None:
        if error is not None:
            child.emit(CleanupFailed(child.path, error))
            if not is_outage(error):
                logger.error("%s failed while it was stopping", child.path, exc_info=error)
        return 0 if child.restart_requested else None

    def _after_own_end(self, child: Node, error: Exception | None) -> float | None:
        """Return the wait before the next start, having retired the child if there is none."""
        outage = is_outage(error)
        child.outcomes += 1
        if error is not None:
            child.last_error = error
            child.emit(Crashed(child.path, error))
            if child.spawner_waits and not outage:
                child.retire()
                return None
            if not outage:
                logger.error("%s crashed", child.path, exc_info=error)
        child.spawner_waits = False
        if not child.spec.restarts_after(error):
            child.retire()
            return None

        child.failures += 1
        cause = "it returned" if error is None else describe(error)
        limit = self._spec.intensity
        if limit is not None and not outage and not self._window.admit(trio.current_time()):
            self._node.emit(Escalated(self._node.path, child.path))
            raise TooManyRestarts(
                f"{self._node.path} gave up after more than {limit.restarts} restarts "
                f"in {limit.period:g} s. The last was of {child.path}: {cause}"
            ) from error

        parked = (outage or limit is None) and child.failures >= child.spec.backoff.park_after
        if parked:
            child.park(cause)
        delay = restart_delay(
            child.spec.backoff, child.failures, parked=parked, chance=random.random()
        )
        child.emit(RestartScheduled(child.path, delay))
        return delay


@trio.lowlevel.disable_ki_protection
async def _run_unprotected(body: Body, ctx: Context[Any]) -> None:
    """Let Ctrl-C break into an actor, though never into its keeper's bookkeeping."""
    await body(ctx)
