"""What an agent may use."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from .._catalog.source import Tool
from .._config.models import Agent


def covers(patterns: Iterable[str], *spellings: str) -> bool:
    return any(
        spelling == pattern or fnmatchcase(spelling, pattern)
        for pattern in patterns
        for spelling in spellings
    )


def spellings_of(tool: Tool) -> tuple[str, ...]:
    return tool.address, tool.source.name, tool.listed_name


def may_use(agent: Agent, *spellings: str) -> bool:
    if agent.deny and covers(agent.deny, *spellings):
        return False
    return agent.allow is None or covers(agent.allow, *spellings)
