"""Dividing a bound so that whoever takes the most is the one who loses."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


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
