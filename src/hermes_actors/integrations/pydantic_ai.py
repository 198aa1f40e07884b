"""`Agent(model, toolsets=[GatewayToolset(gateway, agent="coder")])`"""

import base64
from typing import Any

from pydantic_ai import BinaryImage, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from .._errors import ValidationError
from .._protocol.codec import as_object
from .._protocol.results import ERROR_KEY
from ..aio import Gateway
from ._results import blocks_of, result_of, text_of, tools_of

__all__ = ["GatewayToolset"]

# The gateway validates the arguments, and forgives the slips that servers do.
_ANY_OBJECT = SchemaValidator(core_schema.dict_schema())


class GatewayToolset(AbstractToolset[Any]):
    """The tools that `agent` may use, as they are at each step of a run.

    Wrong arguments raise `ModelRetry`, up to `max_retries` times for a tool. Any other failure
    raises `ToolFailed`, which does not urge the model to repeat a write.
    """

    def __init__(self, gateway: Gateway, *, agent: str | None = None, max_retries: int = 3) -> None:
        self._gateway, self._agent, self._max_retries = gateway, agent, max_retries

    @property
    def id(self) -> str:
        return f"hermes-actors-{self._agent or 'owner'}"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            it["name"]: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=it["name"],
                    description=it["description"],
                    parameters_json_schema=it["parameters"],
                ),
                max_retries=self._max_retries,
                args_validator=_ANY_OBJECT,
            )
            for it in tools_of(self._gateway, self._agent)
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        result = await result_of(self._gateway, self._agent, name, tool_args)
        if result.is_error:
            code = as_object(as_object(result.get("_meta")).get(ERROR_KEY)).get("code")
            raise (ModelRetry if code == ValidationError.code else ToolFailed)(text_of(result))
        images = [
            BinaryImage(base64.b64decode(it["data"]), media_type=it["mimeType"])
            for it in blocks_of(result)
            if it["type"] == "image"
        ]
        if result.structured is not None and not images:
            return result.structured
        return [text_of(result), *images] if images else text_of(result)
