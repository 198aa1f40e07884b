"""The globs by which a configuration picks tools and conversations."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache

from attrs import frozen

_DASH_OUTSIDE_BRACKETS = re.compile(r"(\[[^\]]+\])|-")


def covers(patterns: Iterable[str], *spellings: str) -> bool:
    """A name covers itself, even if it has brackets that a glob would read otherwise."""
    return any(map(_compile(tuple(patterns)).match, spellings))


def covers_loosely(patterns: Iterable[str], *spellings: str) -> bool:
    """Like `covers`, but also in any case, and with `-` and `_` alike."""
    patterns = tuple(patterns)
    # Folding can narrow a pattern such as `[!a-z]*`, so it is tried as written too.
    return covers(patterns, *spellings) or covers(_folded(patterns), *map(fold, spellings))


def fold(name: str) -> str:
    return name.casefold().replace("-", "_")


@lru_cache(1024)
def _compile(patterns: tuple[str, ...]) -> re.Pattern[str]:
    choices = (rf"{re.escape(each)}\Z|{fnmatch.translate(each)}" for each in patterns)
    return re.compile("|".join(choices) or "(?!)")


@lru_cache(1024)
def _folded(patterns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(
        _DASH_OUTSIDE_BRACKETS.sub(lambda part: part[1] or "_", each.casefold())
        for each in patterns
    )


@frozen
class IdlePattern:
    """A pattern that covers no tool."""

    place: str
    pattern: str
    # It was meant to deny, hold or leave out something, and that something is not guarded.
    is_a_gap: bool
    kind: str = "tool"

    def __str__(self) -> str:
        return f"{self.place}: the pattern {self.pattern!r} covers no {self.kind}"
