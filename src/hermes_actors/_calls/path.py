"""The way from a tool's name to its result. Every front enters at `CallPath.call`."""

from collections.abc import Sequence

import trio

from .._catalog.calls import Call, Caller
from .._catalog.catalog import Catalog
from .._catalog.names import could_own
from .._catalog.source import Tool, source_name
from .._config.models import Agent, Config
from .._errors import CallTimeout, RpcError, Unavailable, UnknownTool
from .._observe.redaction import Redactor
from .._wire.codec import Json
from .access import may_use, spellings_of
from .relay import DEFAULT_TIMEOUT, Relay
from .results import redact_error, tidy_result

# How long a call waits for a source that has yet to list its tools.
_FIRST_START_PATIENCE = 10


class CallPath:
    def __init__(self, config: Config, catalog: Catalog, relay: Relay, redactor: Redactor) -> None:
        self._relay = relay
        self._config = config
        self._catalog = catalog
        self._redactor = redactor

    def tools(self, agent: Agent) -> Sequence[Tool]:
        return [tool for tool in self._catalog.tools() if may_use(agent, *spellings_of(tool))]

    async def call(self, name: str, params: Json, caller: Caller) -> Json:
        """Call the tool with this listed name or address. `params` are those of `tools/call`.

        Raises:
            CallError: for a failure of ours.
            RpcError: for an unknown tool, or a server's own error.
        """
        try:
            tool = self._catalog.find(name) or await self._wait_for_tool(name, caller.agent)
            if tool is None or not may_use(caller.agent, *spellings_of(tool)):
                raise UnknownTool(f"Unknown tool: {name[:200]}")
            result = await self._perform(tool, {**params, "name": tool.name}, caller)
        except UnknownTool:
            raise
        except RpcError as error:
            raise redact_error(error, self._redactor) from None
        self._relay.resources.note_links(tool.source, result.get("content"), caller.agent)
        return tidy_result(result, self._redactor)

    async def _wait_for_tool(self, name: str, agent: Agent) -> Tool | None:
        catalog = self._catalog

        def is_decided() -> bool:
            owners = (s for s in catalog.expected if could_own(s, name, catalog.naming))
            return not any(owners) or catalog.find(name) is not None

        with trio.move_on_after(_FIRST_START_PATIENCE):
            await catalog.wait_until(is_decided)
        if (tool := catalog.find(name)) is not None:
            return tool

        absent = {
            source_name(entry): f"is not started: {why}" for entry, why in catalog.refused.items()
        }
        for source in catalog.sources.values():
            if not catalog.has_listed(source.name):
                absent[source.name] = source.status().last_error or "is still starting"
        for source_id, why in absent.items():
            # A bare name could be anyone's, so only a name that points at the source counts.
            is_its_name = could_own(source_id, name, "hermes")
            original = name.removeprefix(f"{source_id}.").split("__", 2)[-1]
            if is_its_name and may_use(agent, f"{source_id}.{original}", source_id, name):
                raise Unavailable(
                    f"The call was not sent, because the server {source_id} has never been up. "
                    f"It {why}"
                )
        return None

    async def _perform(self, tool: Tool, params: Json, caller: Caller) -> Json:
        attempt_ms = tool.source.policy.timeout_ms or self._config.settings.default_timeout_ms
        whole = tool.source.timeout or max(DEFAULT_TIMEOUT, (attempt_ms or 0) / 1000)
        limit = min(whole, attempt_ms / 1000) if attempt_ms else whole
        call = Call("tools/call", params, caller, trio.current_time() + whole, tool)
        with call.limited_to(limit):
            return await tool.source.perform(call)
        advice = (
            "It was cancelled but may have run, so check its effect before you repeat it."
            if call.may_have_run
            else "It was not sent, so it is safe to repeat."
        )
        raise CallTimeout(
            f"{tool.address} gave no answer within {limit:g} s. {advice}",
            may_have_run=call.may_have_run,
        )
