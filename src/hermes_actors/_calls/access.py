"""What an agent may use."""

from .._catalog.catalog import Catalog
from .._catalog.patterns import covers
from .._catalog.source import EXPOSURE_REASONS, Source, Tool
from .._config.models import Agent

READERS = {"resources": "read_resource", "prompts": "get_prompt"}


def spellings_of(tool: Tool) -> tuple[str, ...]:
    return tool.address, tool.source.name, tool.listed_name


def may_use(agent: Agent, *spellings: str) -> bool:
    if agent.deny and covers(agent.deny, *spellings):
        return False
    return agent.allow is None or covers(agent.allow, *spellings)


def why_withheld(agent: Agent, tool: Tool, catalog: Catalog) -> str | None:
    if agent.deny and covers(agent.deny, *spellings_of(tool)):
        return "its `deny` covers it"
    if agent.allow is not None and not covers(agent.allow, *spellings_of(tool)):
        return "its `allow` does not cover it"
    return EXPOSURE_REASONS.get(catalog.exposure_of(tool)) if agent.profile == "harness" else None


def may_use_source(agent: Agent, source: str, catalog: Catalog) -> bool:
    """Whether `agent` may use anything of a source, and so may know that it is there."""
    if agent.allow is None and not agent.deny:
        return True
    tools = (tool for tool in catalog.tools() if tool.source.name == source)
    return may_use(agent, source, f"{source}.") or any(
        not why_withheld(agent, tool, catalog) for tool in tools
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
        and all(_may_use_name(agent, source.name, name, catalog) for name in names)
    ]


def _may_use_name(agent: Agent, source: str, name: str, catalog: Catalog) -> bool:
    if (tool := catalog.find(f"{source}.{name}")) is not None:
        return not why_withheld(agent, tool, catalog)
    return may_use(agent, f"{source}.{name}", source)
