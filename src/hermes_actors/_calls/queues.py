"""A limit on concurrent calls, with a queue that is fair among agents."""

from collections import OrderedDict
from typing import Generic, TypeVar

T = TypeVar("T")


class QueueFull(Exception):
    pass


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
