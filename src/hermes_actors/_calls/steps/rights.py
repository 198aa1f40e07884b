"""From a name to a tool, as one agent sees them."""

from collections.abc import Awaitable

import trio
from attrs import evolve

from ..._addresses import source_name
from ..._catalog.catalog import Catalog, Registration
from ..._catalog.names import Rank, could_own, name_within
from ..._catalog.rights import may_use, why_withheld
from ..._catalog.tools import Tool
from ..._config.models import Agent
from ..._errors import CallError, NeedsLogin, Unavailable, UnknownTool
from ..._protocol.apps import shows_apps
from ..._protocol.codec import Json
from ..call import TOOLS_CALL, Call, Caller, Proceed
from ..destination import NEEDS_LOGIN, UNRESPONSIVE, destination_of
from ..outcome import Outcome
from .apps import Apps
from .pins import Pins
from .tasks import as_async

# How long a call waits for a source that has yet to list its tools.
_LIST_PATIENCE = 10
_UP = ("running", UNRESPONSIVE)


class Rights:
    """The step that finds a call's tool. One that the agent may not use is unknown to it."""

    def __init__(self, pins: Pins, apps: Apps) -> None:
        self._pins, self._apps = pins, apps

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        agent = call.caller.principal.agent
        tool = None if call.found else call.caller.client.catalog.find(call.params["name"])
        if tool is None or tool.entry.pin or not self.permits(agent, tool):
            return self._check_first(call, proceed)
        call.record.tool, call.record.source = tool.address, tool.source
        return proceed(call.of_tool(tool, agent))

    async def _check_first(self, call: Call, proceed: Proceed) -> Outcome:
        return await proceed(await self.check(call))

    async def check(self, call: Call) -> Call:
        """Return the call with its tool as that is now."""
        caller, is_tool_call = call.caller, call.method == TOOLS_CALL
        name = call.found.address if call.found else call.params["name"]
        is_unknown = call.found is None and caller.catalog.find(name) is None
        if is_unknown and (meant := await self._meant_by_a_page(name, caller)):
            name = meant.address
        try:
            tool = await self.find(name, caller)
            if not is_tool_call:
                return call.of_tool(tool, caller.agent)
            call.record.tool, call.record.source = tool.address, tool.source
            if tool.entry.pin:
                tool = await self._find_afresh(tool, caller)
                await self._pins.check(tool)
        except UnknownTool:
            if call.found is None:
                raise
            raise Unavailable(
                "The tool was withdrawn while the call waited. It was not sent."
            ) from None
        return call.of_tool(tool, caller.agent)

    async def _meant_by_a_page(self, name: str, caller: Caller) -> Tool | None:
        """Any server that has yet to list may have the name too, so those are waited for."""
        catalog = caller.catalog
        is_bare = not any(could_own(source, name, catalog.naming) for source in catalog.sources)
        if (is_bare and shows_apps(caller.capabilities)) or self._apps.meant_by(name, caller):
            await catalog.wait_settled()
        return self._apps.meant_by(name, caller)

    async def find(self, name: str, caller: Caller) -> Tool:
        agent, catalog = caller.agent, caller.client.catalog
        tool = _find_now(name, agent, catalog) or await _wait_for(name, agent, catalog)
        if tool is None or not self.permits(agent, tool):
            raise UnknownTool(f"Unknown tool: {name[:200]}{_suspect_plugins(agent, catalog)}")
        return tool

    def permits(self, agent: Agent, tool: Tool) -> bool:
        # The built-in tools show an agent only what is its own, so they need no right.
        return agent.allow != () if tool.offered.is_built_in else not why_withheld(agent, tool)

    def shows(self, agent: Agent, tool: Tool) -> bool:
        """Whether the tool's definition may reach this agent."""
        return self.permits(agent, tool) and not self._pins.holds_back(tool)

    def tools(self, caller: Caller) -> list[tuple[Tool, Json]]:
        """Each with its definition as it is listed."""
        agent, listed, built_in = caller.agent, [], []
        # Such a client keeps an App's own tools from its model, or would be given them directly.
        is_direct = caller.catalog.only and caller.client.place
        sees_apps = is_direct or shows_apps(caller.capabilities)
        for tool in caller.catalog.tools():
            if caller.catalog.only and tool.offered.rank is Rank.UTILITY:
                continue  # The server itself has no such tool.
            if tool.offered.is_built_in:
                built_in.append((tool, tool.definition))
            elif self.shows(agent, tool) and (sees_apps or tool.is_for_models):
                is_async = tool.plan.is_async and not caller.takes_task
                listed.append((tool, as_async(tool.definition) if is_async else tool.definition))
        has_async = any(definition is not tool.definition for tool, definition in listed)
        shown = listed + built_in if has_async else listed
        if limit := agent.max_name_length:
            return [(tool, it | {"name": name_within(it["name"], limit)}) for tool, it in shown]
        return shown

    def withheld(self, caller: Caller) -> dict[str, str]:
        """By address, why the agent does not get each other tool. Only the owner is told this."""
        agent, catalog = caller.agent, caller.catalog
        reasons: dict[str, str] = {}
        for source in catalog.sources.values():
            reasons |= {f"{source.name}.{name}": why for name, why in source.offer.withheld.items()}
        for tool in catalog.tools():
            if not tool.offered.is_built_in and (why := why_withheld(agent, tool)):
                reasons[tool.address] = why
            elif self._pins.holds_back(tool):
                reasons[tool.address] = "it is new or has changed, and waits in `pins`"
        return dict(sorted(reasons.items()))

    async def _find_afresh(self, tool: Tool, caller: Caller) -> Tool:
        """If its source has said that its tools have changed, wait to see how."""
        source = caller.catalog.sources[tool.source]
        if source.is_expected and destination_of(source).status().state in _UP:
            with trio.move_on_after(_LIST_PATIENCE) as waiting:
                await caller.catalog.registry.wait_until(lambda: not source.is_expected)
            if waiting.cancelled_caught:
                raise Unavailable(
                    f"The call was not sent: {source.name} is slow to list its tools."
                )
        return await self.find(tool.address, caller)


def _find_now(name: str, agent: Agent, catalog: Catalog) -> Tool | None:
    if (tool := catalog.find(name)) is not None or not (limit := agent.max_name_length):
        return tool
    for tool in catalog.tools():
        names = tool.listed_name, tool.model_name, tool.identity.hashed_name
        if any(name == name_within(it, limit) for it in names):
            return tool
    return None


def _suspect_plugins(agent: Agent, catalog: Catalog) -> str:
    """Nobody knows the names in a plugin that has never loaded, so it may be the one meant."""
    for name, source in sorted(catalog.sources.items()):
        is_silent = source.is_local and not source.has_listed
        if is_silent and may_use(agent, catalog.identity(name)):
            return f". It may be in the plugin {name}, which {_why_absent(source)}"
    return ""


def _why_absent(source: Registration) -> str:
    return destination_of(source).status().last_error or "is still starting"


async def _wait_for(name: str, agent: Agent, catalog: Catalog) -> Tool | None:
    """Wait for the lists that could have this name. Raise if it points at an absent source."""

    def is_decided() -> bool:
        return _find_now(name, agent, catalog) is not None or not any(
            it.is_local or could_own(it.name, name, catalog.naming) or agent.max_name_length
            for it in catalog.sources.values()
            if it.is_expected or it.is_being_checked
        )

    catalog.refresh_stale()
    with trio.move_on_after(_LIST_PATIENCE):
        await catalog.look_for_logins()
        await catalog.registry.wait_until(is_decided)
    if (tool := _find_now(name, agent, catalog)) is not None:
        return tool
    if error := why_absent(name, agent, catalog):
        raise error
    return None


def why_absent(name: str, agent: Agent, catalog: Catalog) -> CallError | None:
    """If this is the name of a source that has never listed, or of its tool, say why that is."""
    providers = [it for it in catalog.registry.providers if catalog.only in (None, it)]
    absent = {source_name(it): f"is not started: {why}" for it, why in catalog.refused.items()}
    absent |= dict.fromkeys(providers, "is not attached")
    for source in catalog.sources.values():
        absent.pop(source.name, None)
        if not source.has_listed:
            absent[source.name] = _why_absent(source)
    has_no_tools = all(tool.offered.is_built_in for tool in catalog.tools())
    is_alone = catalog.naming == "bare" and len(absent) == 1 and has_no_tools
    for suspect, why in absent.items():
        # A bare name could be anyone's, so only a name that points at the source counts.
        is_its_name = is_alone or name == suspect or could_own(suspect, name, "hermes")
        original = name.removeprefix(f"{suspect}.").split("__", 2)[-1]
        identity = evolve(catalog.identity(suspect, original), natural=name, listed=name)
        if not is_its_name or not may_use(agent, identity):
            continue
        if (known := catalog.sources.get(suspect)) and destination_of(
            known
        ).status().state == NEEDS_LOGIN:
            return NeedsLogin(f"The call was not sent. The server {suspect} {why}")
        if suspect in providers:
            return Unavailable(f"The call was not sent, because the agent {suspect} {why}")
        return Unavailable(
            f"The call was not sent, because the server {suspect} has never been up. It {why}"
        )
    return None
