"""What an agent may use."""

from attrs import asdict

from .._addresses import source_name
from .._config.models import Agent
from .._protocol.codec import Json
from .catalog import Catalog
from .names import Identity, without_source
from .patterns import covers
from .tools import EXPOSURE_REASONS, Tool

_READERS = {"resources": "read_resource", "prompts": "get_prompt"}


def may_use(agent: Agent, identity: Identity) -> bool:
    return _why_not(agent, identity) is None


def why_withheld(agent: Agent, tool: Tool) -> str | None:
    return _why_not(agent, tool.identity) or (
        EXPOSURE_REASONS.get(tool.plan.exposure) if agent.profile == "harness" else None
    )


def subject_of(tool: Tool) -> Json:
    """What a held call is stored with, so that any process can tell who may judge it."""
    return {"identity": asdict(tool.identity), "exposure": tool.plan.exposure}


def may_judge(agent: Agent, subject: Json) -> bool:
    """An agent sees and decides only the held calls that it could have made itself."""
    if _is_unrestricted(agent):
        return True
    if not subject or (agent.profile == "harness" and subject["exposure"] in EXPOSURE_REASONS):
        return False
    return may_use(agent, Identity(**subject["identity"]))


def may_approve(agent: Agent, subject: Json) -> bool:
    if isinstance(agent.can_approve, bool):
        return agent.can_approve
    return "identity" in subject and Identity(**subject["identity"]).is_granted_by(
        agent.can_approve
    )


def may_use_source(agent: Agent, source: str, catalog: Catalog) -> bool:
    """Whether `agent` may use anything of a source, and so may know that it is there."""
    if _is_unrestricted(agent):
        return True
    if not (tools := [tool for tool in catalog.tools() if tool.source == source]):
        return may_use(agent, catalog.identity(source))
    return any(not why_withheld(agent, tool) for tool in tools)


def readers(
    capability: str, catalog: Catalog, agent: Agent, *, listing: bool = False
) -> list[Tool]:
    """For each source whose resources, or prompts, `agent` may use: the tool that reads them.

    MCP's own requests need the same right as that tool, so neither can get around the other.
    """

    def usable(source: str, name: str) -> Tool | None:
        tool = catalog.find(f"{source}.{name}")
        return None if tool is None or why_withheld(agent, tool) else tool

    return [
        tool
        for name, source in catalog.sources.items()
        if capability in source.offer.capabilities
        and (tool := usable(name, _READERS[capability]))
        and (not listing or usable(name, f"list_{capability}"))
    ]


def _is_unrestricted(agent: Agent) -> bool:
    return agent.allow is None and not agent.deny and agent.profile is None


def _why_not(agent: Agent, identity: Identity) -> str | None:
    if agent.deny and identity.is_restricted_by(agent.deny):
        return "its `deny` covers it"
    if agent.allow is not None and not identity.is_granted_by(agent.allow):
        if identity.is_login and any(_may_reach(it, identity.entry) for it in agent.allow):
            return None
        return "its `allow` does not cover it"
    return None


def _may_reach(pattern: str, entry: str) -> bool:
    """Whether it could cover a tool of this source, whose tools are not known yet."""
    names_it = len(without_source(entry, [pattern])) > 1
    return names_it or covers([pattern.partition(".")[0]], source_name(entry))
