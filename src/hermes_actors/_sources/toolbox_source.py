"""A server that is told whose call it has, and whose tools can set their own limits."""

from typing import get_args

from attrs import evolve

from .._catalog.calls import Call
from .._catalog.names import Rank
from .._catalog.source import OfferedTool
from .._config.models import Exposure, Policy
from .._protocol import eras
from .._protocol.codec import Json, as_object
from .checking import check_output
from .mcp.source import McpSource


class ToolboxSource(McpSource):
    rank = Rank.SERVER

    async def perform(self, call: Call) -> Json:
        caller = {"request_id": call.record.request_id, "agent": call.caller.agent.name}
        call.params = eras.with_meta(call.params, {eras.CALL_KEY: caller})
        return check_output(call, await super().perform(call))

    def _adapt(self, tool: OfferedTool) -> OfferedTool:
        wishes = as_object(as_object(tool.definition.get("_meta")).get(eras.POLICY_KEY))
        timeout = wishes.get("timeout_ms")
        is_timeout = isinstance(timeout, int | float) and 0 < timeout < 1e12
        exposure = wishes.get("exposure")
        policy = Policy(
            # A class that is misspelt is surely not meant to be the default.
            exposure=exposure if exposure in (None, *get_args(Exposure)) else "host-owned",
            timeout_ms=timeout if is_timeout else None,
            retryable=False if wishes.get("retryable") is False else None,
        )
        definition = eras.without_meta(tool.definition, frozenset({eras.POLICY_KEY}))
        return evolve(tool, definition=definition, rank=self.rank, policy=policy)
