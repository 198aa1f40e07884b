"""`create_agent(model, gateway_tools(gateway, agent="coder"))`"""

from typing import Any

from langchain_core.tools import BaseTool, ToolException

from .._protocol.codec import Json
from ..aio import Gateway
from ._results import blocks_of, result_of, text_of, tools_of

__all__ = ["gateway_tools"]


def gateway_tools(gateway: Gateway, *, agent: str | None = None) -> list[BaseTool]:
    """Return the tools that `agent` may use now. They are async, so use `ainvoke` or `astream`.

    A failure is a message with the status `error`. Structured content is the message's artifact.
    """

    # `StructuredTool` would take an argument named `config` for its own.
    class GatewayTool(BaseTool):
        def _run(self, /, **arguments: Any) -> Any:
            raise NotImplementedError("The gateway's tools are async. Use ainvoke or astream.")

        async def _arun(self, /, **arguments: Any) -> tuple[list[Json], Json | None]:
            result = await result_of(gateway, agent, self.name, arguments)
            if result.is_error:
                raise ToolException(text_of(result))
            artifact = (
                None if result.structured is None else {"structured_content": result.structured}
            )
            return list(map(_as_content, blocks_of(result))), artifact

    return [
        GatewayTool(
            name=it["name"],
            description=it["description"],
            args_schema=it["parameters"],
            response_format="content_and_artifact",
            handle_tool_error=True,
        )
        for it in tools_of(gateway, agent)
    ]


def _as_content(block: Json) -> Json:
    if block["type"] == "text":
        return block
    return {"type": "image", "base64": block["data"], "mime_type": block["mimeType"]}
