"""A limit on concurrent calls, with a queue that is fair among agents."""

import math
from collections import OrderedDict
from collections.abc import Awaitable
from contextlib import ExitStack
from typing import Generic, TypeVar

import trio

from ..._catalog.catalog import Registry
from ..._config.live import LiveConfig
from ..._errors import CallTimeout, Overloaded
from ..call import Call, Proceed
from ..outcome import Outcome

T = TypeVar("T")


class QueueFull(Exception):
    """The agent has as many calls waiting as it may."""


class FairQueue(Generic[T]):
    """Agents take turns, and each agent's tickets keep their order. Nothing here waits."""

    def __init__(self, limit: float) -> None:
        self.limit = limit
        self.running = 0
        self._waiting: OrderedDict[str, dict[T, None]] = OrderedDict()

    @property
    def depth(self) -> int:
        return sum(map(len, self._waiting.values()))

    def enter(self, ticket: T, agent: str, max_queued: int) -> bool:
        """Return true if it may run now. The bound is per agent, so none shuts out another."""
        if self.running < self.limit and not self._waiting:
            self.running += 1
            return True
        if len(self._waiting.get(agent, ())) >= max_queued:
            raise QueueFull
        self._waiting.setdefault(agent, {})[ticket] = None
        return False

    def leave(self, ticket: T, agent: str) -> list[T]:
        """Give up a place, in the queue or among the running. Return who may run now."""
        if ticket in self._waiting.get(agent, ()):
            del self._waiting[agent][ticket]
            if not self._waiting[agent]:
                del self._waiting[agent]
        else:
            self.running -= 1
        return self.admit()

    def admit(self) -> list[T]:
        admitted = []
        while self._waiting and self.running < self.limit:
            agent, tickets = self._waiting.popitem(last=False)
            admitted.append(next(iter(tickets)))
            del tickets[admitted[-1]]
            if tickets:
                self._waiting[agent] = tickets
            self.running += 1
        return admitted


class Concurrency:
    """The step that starts a call's timeout, and keeps the call until it has a place."""

    def __init__(self, live: LiveConfig, registry: Registry) -> None:
        # By a tool's address or a source's name, so they outlive a new list of tools and a reload.
        self.queues: dict[str, FairQueue[trio.Event]] = {}
        self._live = live
        self._registry = registry

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        plan = call.plan
        call.clock.start(plan.timeout)
        return (
            self._in_turn(call, proceed) if plan.tool_limit or plan.source_limit else proceed(call)
        )

    async def _in_turn(self, call: Call, proceed: Proceed) -> Outcome:
        tool, plan = call.tool, call.plan
        with ExitStack() as places:
            # The tool's comes first, so that a call waiting for it holds no place of its source's.
            for name, limit in (tool.key, plan.tool_limit), (tool.scope, plan.source_limit):
                if limit:
                    await self._take_place(call, name, limit, places)
            return await proceed(call)

    def refresh(self) -> None:
        """Take up a change in the tools or in the configuration."""
        limits: dict[str, int | None] = {}
        queueing = {name.partition(".")[0] for name in self.queues}
        for tool in self._registry.tools() if queueing else ():
            if tool.scope in queueing:
                limits |= {tool.key: tool.plan.tool_limit, tool.scope: tool.plan.source_limit}
        for name, queue in list(self.queues.items()):
            queue.limit = limits.get(name) or math.inf
            for ticket in queue.admit():
                ticket.set()
            if queue.limit == math.inf:
                del self.queues[name]

    async def _take_place(self, call: Call, name: str, limit: int, places: ExitStack) -> None:
        def leave() -> None:
            for admitted in queue.leave(ticket, agent):
                admitted.set()

        queue = self.queues.setdefault(name, FairQueue(limit))
        ticket, agent = trio.Event(), call.record.agent
        try:
            is_admitted = queue.enter(ticket, agent, self._live.config.settings.limits.max_queued)
        except QueueFull:
            raise Overloaded(
                f"{name} takes {queue.limit} at a time, and its queue is full. The call was not "
                "sent. Try again later."
            ) from None
        places.callback(leave)
        if not is_admitted:
            call.note("queued", f"for {name}, which takes {queue.limit} at a time")
            turn = f"its turn, since {name} takes {queue.limit} at a time"
            with call.waiting_for(turn), trio.move_on_at(call.clock.deadline) as waiting:
                await ticket.wait()
            if waiting.cancelled_caught:
                raise CallTimeout(
                    f"{call.tool.address} gave no answer within {call.plan.timeout:g} s. "
                    "It was not sent."
                )
