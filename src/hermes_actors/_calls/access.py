"""What an agent may use."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from .._catalog.catalog import Catalog
from .._catalog.source import Source, Tool
from .._config.models import Agent

READERS = {"resources": "read_resource", "prompts": "get_prompt"}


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


def may_use_source(agent: Agent, source: str, catalog: Catalog) -> bool:
    """Whether `agent` may use anything of a source, and so may know that it is there."""
    if agent.allow is None and not agent.deny:
        return True
    tools = (tool for tool in catalog.tools() if tool.source.name == source)
    return may_use(agent, source, f"{source}.") or any(
        may_use(agent, *spellings_of(tool)) for tool in tools
    )


def sources_with(
    capability: str, catalog: Catalog, agent: Agent, *, listing: bool = False
) -> list[Source]:
    """The sources whose resources, or prompts, `agent` may use.

    The right is that to the utility tools, so that neither way can get around the other.
    """
    names = [READERS[capability], *([f"list_{capability}"] if listing else [])]
    return [
        source
        for source in catalog.sources.values()
        if capability in source.capabilities
        and all(may_use(agent, *_spellings_of_name(source.name, name, catalog)) for name in names)
    ]


def _spellings_of_name(source: str, name: str, catalog: Catalog) -> tuple[str, ...]:
    tool = catalog.find(f"{source}.{name}")
    return spellings_of(tool) if tool else (f"{source}.{name}", source)
