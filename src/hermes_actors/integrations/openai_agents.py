"""`Agent(name="coder", mcp_servers=[GatewayServer(gateway, agent="coder")])`"""

from typing import Any

from agents.mcp import MCPServer
from mcp import types

from ..aio import Gateway
from ._results import blocks_of, result_of, tools_of

__all__ = ["GatewayServer"]


class GatewayServer(MCPServer):
    """What `agent` may use, as one server. Other keywords are those of `MCPServer`.

    It needs no `connect` or `cleanup`, since the gateway owns every transport. A failure is a
    result whose text the model reads.
    """

    def __init__(self, gateway: Gateway, *, agent: str | None = None, **options: Any) -> None:
        super().__init__(**options)
        self._gateway, self._agent = gateway, agent

    @property
    def name(self) -> str:
        return "hermes-actors"

    async def connect(self) -> None:
        pass

    async def cleanup(self) -> None:
        pass

    async def list_tools(
        self, run_context: object = None, agent: object = None
    ) -> list[types.Tool]:
        return [
            types.Tool(
                name=it["name"], description=it["description"], input_schema=it["parameters"]
            )
            for it in tools_of(self._gateway, self._agent)
        ]

    async def call_tool(
        self, tool_name: str, arguments: dict[str, Any] | None, meta: object = None
    ) -> types.CallToolResult:
        result = await result_of(self._gateway, self._agent, tool_name, arguments)
        return types.CallToolResult.model_validate(result | {"content": blocks_of(result)})

    async def list_prompts(self) -> types.ListPromptsResult:
        prompts = await self._gateway.list_prompts(agent=self._agent)
        return types.ListPromptsResult.model_validate({"prompts": prompts})

    async def get_prompt(
        self, name: str, arguments: dict[str, Any] | None = None
    ) -> types.GetPromptResult:
        prompt = await self._gateway.get_prompt(name, arguments, agent=self._agent)
        return types.GetPromptResult.model_validate(prompt)

    async def list_resources(self, cursor: str | None = None) -> types.ListResourcesResult:
        resources = await self._gateway.list_resources(agent=self._agent)
        return types.ListResourcesResult.model_validate({"resources": resources})

    async def read_resource(self, uri: str) -> types.ReadResourceResult:
        resource = await self._gateway.read_resource(uri, agent=self._agent)
        return types.ReadResourceResult.model_validate(resource)
