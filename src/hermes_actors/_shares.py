"""Dividing a bound so that whoever takes the most is the one who loses."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Self, TypeVar

from ._errors import Overloaded

T = TypeVar("T")


def has_room(limit: int, total: int, held: int, more: int = 1, *, is_owner: bool) -> bool:
    """Whether one who has `held` of the `total` may take `more`.

    Three quarters are there for whoever comes first. Beyond that, each may have a fifth of what the
    others have left, or one thing. The owner may have all, and a sixteenth even if it is all taken.
    """
    total, held = total + more, held + more
    if is_owner:
        return total <= limit or held <= max(more, limit // 16)
    return 4 * total <= 3 * limit or (
        total <= limit and (held == more or 4 * held <= limit - total)
    )


class Share:
    """How much of one limit each agent holds. `refuse` takes an agent, and returns its error."""

    def __init__(
        self, limit: Callable[[], int], refuse: Callable[[str], Overloaded], owner: str
    ) -> None:
        self.limit, self.refuse = limit, refuse
        self.total = 0
        self.held: dict[str, int] = {}
        self._owner = owner

    def has_room(self, agent: str, more: int = 1) -> bool:
        held, is_owner = self.held.get(agent, 0), agent == self._owner
        return has_room(self.limit(), self.total, held, more, is_owner=is_owner)

    def hold(self, agent: str, amount: int = 1) -> "Holding":
        """Take some of the agent's share, for a `with` block. Raises `Overloaded`."""
        (holding := Holding(self, agent)).grow(amount)
        return holding


class Holding:
    """What one call, connection or queue has of its agent's share, until its `with` block ends."""

    __slots__ = ("agent", "amount", "share")

    def __init__(self, share: Share, agent: str) -> None:
        self.share, self.agent, self.amount = share, agent, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.amount:
            self.add(-self.amount)

    def grow(self, more: int) -> None:
        if more and not self.share.has_room(self.agent, more):
            raise self.share.refuse(self.agent)
        self.add(more)

    def add(self, more: int) -> None:
        """Count an amount with no check of the limit, since it is in use already."""
        share = self.share
        self.amount += more
        share.total += more
        if held := share.held.pop(self.agent, 0) + more:
            share.held[self.agent] = held


def fair_share(wants: Iterable[float], budget: float) -> float:
    """Return the most that each may have. What one does not want goes to the others."""
    rising = sorted(wants)
    for place, want in enumerate(rising):
        if want > (share := budget / (len(rising) - place)):
            return share
        budget -= want
    return math.inf


def latest_within(
    budget: float,
    read: Callable[[], Iterable[T]],
    owner: Callable[[T], Hashable],
    size: Callable[[T], int] = lambda item: 1,
) -> Iterator[T]:
    """Yield each owner's latest items, as far as its fair share goes. They are read twice."""
    held = Counter[Hashable]()
    for item in read():
        held[owner(item)] += size(item)
    share = fair_share(held.values(), budget)
    for item in read():
        if held[party := owner(item)] > share:
            held[party] -= size(item)
        else:
            yield item
