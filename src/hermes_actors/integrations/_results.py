"""What every framework needs of a call: an outcome that its model can read, and that in parts."""

from collections.abc import Mapping
from typing import Any

from .._errors import CallError, RpcError
from .._protocol.codec import Json, as_object, encode
from .._protocol.content import (
    ToolResult,
    describe_block,
    error_result,
    for_a_model,
    text_block,
    tool_error,
)
from ..aio import Gateway


def tools_of(gateway: Gateway, agent: str | None) -> list[Json]:
    """Each has a `name`, a `description` and `parameters` that model APIs accept."""
    if not isinstance(gateway, Gateway):
        raise TypeError("this takes a gateway from hermes_actors.aio.open_gateway")
    return [tool["function"] for tool in gateway.tools("openai", agent=agent)]


async def result_of(
    gateway: Gateway, agent: str | None, name: str, arguments: Mapping[str, Any] | None
) -> ToolResult:
    """A failure becomes an error result, whose text says whether the tool may have run."""
    try:
        return await gateway.call(name, arguments, agent=agent)
    except CallError as error:
        return ToolResult(error_result(error))
    except RpcError as error:
        return ToolResult(tool_error(error.message))


def blocks_of(result: ToolResult) -> list[Json]:
    """Texts, and the images that models take. With no text, the structured content is one."""
    content = result["content"] if isinstance(result["content"], list) else []
    blocks = [for_a_model(as_object(it), images=True) for it in content]
    if result.structured is not None and not result.text:
        blocks.append(text_block(encode(result.structured).decode()))
    return blocks


def text_of(result: ToolResult) -> str:
    return "\n".join(map(describe_block, blocks_of(result)))
