"""Dividing a bound so that whoever takes the most is the one who loses."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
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
    items: Sequence[T],
    owner: Callable[[T], Hashable],
    size: Callable[[T], int] = lambda item: 1,
) -> list[T]:
    """Return each owner's latest items, as far as its fair share goes, in their order."""
    owners, held = list(map(owner, items)), Counter[Hashable]()
    for party, item in zip(owners, items, strict=True):
        held[party] += size(item)
    share, kept = fair_share(held.values(), budget), []
    for party, item in zip(owners, items, strict=True):
        if held[party] > share:
            held[party] -= size(item)
        else:
            kept.append(item)
    return kept
