"""From a name to a tool, as one agent sees them."""

import trio
from attrs import evolve

from .._addresses import source_name
from .._catalog.catalog import Catalog
from .._catalog.names import could_own
from .._catalog.rights import may_use, why_withheld
from .._catalog.source import NEEDS_LOGIN, Tool
from .._config.models import Agent
from .._errors import NeedsLogin, Unavailable, UnknownTool
from .._protocol.codec import Json
from .pins import Pins
from .policies import Policies
from .task_tools import as_async

# How long a call waits for a source that has yet to list its tools.
_FIRST_START_PATIENCE = 10


class Lookup:
    def __init__(self, catalog: Catalog, policies: Policies, pins: Pins) -> None:
        self._pins = pins
        self.catalog = catalog
        self._policies = policies

    def tools(self, agent: Agent) -> list[tuple[Tool, Json]]:
        """Each with its definition as it is listed."""
        listed, built_in = [], []
        for tool in self.catalog.tools():
            if tool.offered.is_built_in:
                built_in.append((tool, tool.definition))
            elif self.shows(agent, tool):
                is_async = self._policies.plan(tool).is_async
                listed.append((tool, as_async(tool.definition) if is_async else tool.definition))
        has_async = any(definition is not tool.definition for tool, definition in listed)
        return listed + built_in if has_async else listed

    def shows(self, agent: Agent, tool: Tool) -> bool:
        """Whether the tool's definition may reach this agent's model."""
        return self.permits(agent, tool) and not self._pins.holds_back(tool)

    def permits(self, agent: Agent, tool: Tool) -> bool:
        # The built-in tools show an agent only what is its own, so they need no right.
        if tool.offered.is_built_in:
            return agent.allow != ()
        return why_withheld(agent, tool, self.catalog) is None

    def withheld(self, agent: Agent) -> dict[str, str]:
        """By address, why the agent does not get each other tool. For the owner's eyes."""
        catalog = self.catalog
        reasons: dict[str, str] = {}
        for source in catalog.sources.values():
            reasons |= {f"{source.name}.{name}": why for name, why in source.withheld.items()}
        for tool in catalog.tools():
            if not tool.offered.is_built_in and (why := why_withheld(agent, tool, catalog)):
                reasons[tool.address] = why
            elif self._pins.holds_back(tool):
                reasons[tool.address] = "it is new or has changed, and waits in `pins`"
        return dict(sorted(reasons.items()))

    async def find(self, name: str, agent: Agent) -> Tool:
        tool = self.catalog.find(name) or await self._wait_for(name, agent)
        if tool is None or not self.permits(agent, tool):
            raise UnknownTool(f"Unknown tool: {name[:200]}{self._suspect_plugins(agent)}")
        return tool

    async def find_afresh(self, tool: Tool, agent: Agent) -> Tool:
        """If its source has said that its tools have changed, wait to see how."""
        source = tool.source
        is_up = source.status().state in ("running", "unresponsive")
        if source.name in self.catalog.expected and is_up:
            with trio.move_on_after(_FIRST_START_PATIENCE) as waiting:
                await self.catalog.wait_until(lambda: source.name not in self.catalog.expected)
            if waiting.cancelled_caught:
                raise Unavailable(
                    f"The call was not sent: {source.name} is slow to list its tools."
                )
        return await self.find(tool.address, agent)

    def _has_no_tools(self) -> bool:
        return all(tool.offered.is_built_in for tool in self.catalog.tools())

    def _suspect_plugins(self, agent: Agent) -> str:
        """Nobody knows the names in a plugin that has never loaded."""
        for name in sorted(self.catalog.local):
            if not self.catalog.has_listed(name) and may_use(agent, self.catalog.identity(name)):
                why = self.catalog.sources[name].status().last_error or "is still starting"
                return f". It may be in the plugin {name}, which {why}"
        return ""

    async def _wait_for(self, name: str, agent: Agent) -> Tool | None:
        catalog = self.catalog

        def is_decided() -> bool:
            owners = (
                s
                for s in catalog.expected
                if s in catalog.local or could_own(s, name, catalog.naming)
            )
            return not any(owners) or catalog.find(name) is not None

        with trio.move_on_after(_FIRST_START_PATIENCE):
            await catalog.wait_until(is_decided)
        if (tool := catalog.find(name)) is not None:
            return tool

        absent = {
            source_name(entry): f"is not started: {why}" for entry, why in catalog.refused.items()
        }
        absent |= dict.fromkeys(catalog.providers, "is not attached")
        for source in catalog.sources.values():
            absent.pop(source.name, None)
            if not catalog.has_listed(source.name):
                absent[source.name] = source.status().last_error or "is still starting"
        is_alone = catalog.naming == "bare" and len(absent) == 1 and self._has_no_tools()
        for source_id, why in absent.items():
            # A bare name could be anyone's, so only a name that points at the source counts.
            is_its_name = is_alone or name == source_id or could_own(source_id, name, "hermes")
            original = name.removeprefix(f"{source_id}.").split("__", 2)[-1]
            identity = evolve(catalog.identity(source_id, original), natural=name, listed=name)
            if is_its_name and may_use(agent, identity):
                known = catalog.sources.get(source_id)
                if known is not None and known.status().state == NEEDS_LOGIN:
                    raise NeedsLogin(f"The call was not sent. The server {source_id} {why}")
                if source_id in catalog.providers:
                    raise Unavailable(f"The call was not sent, because the agent {source_id} {why}")
                raise Unavailable(
                    f"The call was not sent, because the server {source_id} has never been up. "
                    f"It {why}"
                )
        return None
