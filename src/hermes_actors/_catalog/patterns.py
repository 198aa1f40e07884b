"""The globs by which a configuration picks tools and conversations."""

from collections.abc import Iterable
from fnmatch import fnmatchcase


def covers(patterns: Iterable[str], *spellings: str) -> bool:
    """A name covers itself, even if it has brackets that a glob would read otherwise."""
    return any(
        spelling == pattern or fnmatchcase(spelling, pattern)
        for pattern in patterns
        for spelling in spellings
    )
