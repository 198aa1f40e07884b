"""What an agent may use."""

from attrs import asdict

from .._config.models import Agent
from .._protocol.codec import Json
from .catalog import Catalog
from .names import Identity
from .source import EXPOSURE_REASONS, Source, Tool

READERS = {"resources": "read_resource", "prompts": "get_prompt"}


def may_use(agent: Agent, identity: Identity) -> bool:
    return _why_not(agent, identity) is None


def why_withheld(agent: Agent, tool: Tool, catalog: Catalog) -> str | None:
    return _why_not(agent, tool.identity) or (
        EXPOSURE_REASONS.get(catalog.exposure_of(tool)) if agent.profile == "harness" else None
    )


def subject_of(identity: Identity, exposure: str) -> Json:
    """What a held call is stored with, so that any process can tell who may judge it."""
    return {"identity": asdict(identity), "exposure": exposure}


def may_judge(agent: Agent, subject: Json) -> bool:
    """An agent sees and decides only the held calls that it could have made itself."""
    if agent.allow is None and not agent.deny and agent.profile is None:
        return True
    if not subject or (agent.profile == "harness" and subject["exposure"] in EXPOSURE_REASONS):
        return False
    return may_use(agent, Identity(**subject["identity"]))


def may_use_source(agent: Agent, source: str, catalog: Catalog) -> bool:
    """Whether `agent` may use anything of a source, and so may know that it is there."""
    if agent.allow is None and not agent.deny and agent.profile is None:
        return True
    if not catalog.count(source):
        return may_use(agent, catalog.identity(source))
    tools = (tool for tool in catalog.tools() if tool.source.name == source)
    return any(not why_withheld(agent, tool, catalog) for tool in tools)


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


def _why_not(agent: Agent, identity: Identity) -> str | None:
    if agent.deny and identity.is_restricted_by(agent.deny):
        return "its `deny` covers it"
    if agent.allow is not None and not identity.is_granted_by(agent.allow):
        return "its `allow` does not cover it"
    return None


def _may_use_name(agent: Agent, source: str, name: str, catalog: Catalog) -> bool:
    if (tool := catalog.find(f"{source}.{name}")) is not None:
        return not why_withheld(agent, tool, catalog)
    return may_use(agent, catalog.identity(source, name))
