"""Summing what comes in a flood, so that it takes a few lines of history and not all of it."""

import math
from collections import Counter
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

import trio

_WINDOW_SECONDS = 10


class Counted(Protocol):
    count: int


T = TypeVar("T", bound=Counted)


class Floods(Generic[T]):
    """Within a window, each party has an allowance. Beyond it, one item counts all of its kind."""

    def __init__(self, allowance: int) -> None:
        self._allowance = allowance
        self._window_ends = -math.inf
        self._seen = Counter[Hashable]()
        self._sums: dict[Hashable, T] = {}

    @property
    def due_at(self) -> float:
        """When the sums are to be taken."""
        return self._window_ends if self._sums else math.inf

    def absorbs(self, item: T, party: Hashable, kind: Hashable) -> bool:
        if not self._sums and (now := trio.current_time()) >= self._window_ends:
            self._window_ends, self._seen = now + _WINDOW_SECONDS, Counter()
        self._seen[party] += 1
        if self._seen[party] <= self._allowance:
            return False
        if (first := self._sums.setdefault((party, kind), item)) is not item:
            first.count += 1
        return True

    def take_sums(self) -> list[T]:
        sums, self._sums = self._sums, {}
        return list(sums.values())
