"""Tools that reach a server's resources and prompts, for clients that can only call tools."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..._catalog.names import Rank
from ..._catalog.source import OfferedTool
from ..._config.models import ToolFilter
from ..._errors import ValidationError
from ..._protocol.codec import Json, as_object, as_text
from ..._protocol.pages import read_pages

Perform = Callable[[str, Json], Awaitable[Json]]


def utility_tools(source: str, capabilities: Json, wanted: ToolFilter) -> list[OfferedTool]:
    tools = []
    if wanted.resources and capabilities.get("resources") is not None:
        uri = {"type": "string", "description": "The URI of the resource"}
        tools += [
            _tool("list_resources", f"List the resources of the server {source}."),
            _tool("read_resource", f"Read a resource of the server {source}.", uri=uri),
        ]
    if wanted.prompts and capabilities.get("prompts") is not None:
        name = {"type": "string", "description": "The name of the prompt"}
        arguments = {"type": "object", "description": "Its arguments, by name"}
        tools += [
            _tool("list_prompts", f"List the prompts of the server {source}."),
            _tool(
                "get_prompt",
                f"Get a prompt of the server {source}.",
                name=name,
                arguments=arguments,
            ),
        ]
    return tools


def _tool(tool_name: str, description: str, /, **properties: Json) -> OfferedTool:
    schema: Json = {"type": "object", "properties": properties}
    if properties:
        schema["required"] = list(properties)[:1]
    definition = {
        "name": tool_name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": True},
    }
    return OfferedTool(definition, Rank.UTILITY)


async def call_utility(name: str, arguments: Json, perform: Perform, *, source: str) -> Json:
    if name == "read_resource":
        result = await perform("resources/read", {"uri": _required(arguments, "uri")})
        return {"content": [_resource_block(part) for part in _objects(result.get("contents"))]}
    if name == "get_prompt":
        # Prompt arguments are strings, but a model will write 3 for "3".
        values = {key: as_text(v) for key, v in as_object(arguments.get("arguments")).items()}
        result = await perform(
            "prompts/get", {"name": _required(arguments, "name"), "arguments": values}
        )
        prompt = {"description": result["description"]} if "description" in result else {}
        messages = [_plain_message(message) for message in _objects(result.get("messages"))]
        return _json_result({"messages": messages, **prompt})
    kind = name.removeprefix("list_")
    return _json_result(
        {kind: await read_pages(partial(perform, f"{kind}/list"), kind, source=source)}
    )


def _required(arguments: Json, key: str) -> str:
    if not isinstance(value := arguments.get(key), str):
        raise ValidationError(f"The argument {key!r} is required, and must be a string.")
    return value


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _resource_block(part: Json) -> Json:
    if isinstance(part.get("text"), str):
        return {"type": "text", "text": part["text"]}
    return {"type": "resource", "resource": part}


def _plain_message(message: Json) -> Json:
    content = message.get("content")
    return {
        "role": message.get("role"),
        "content": as_text(as_object(content).get("text", content)),
    }


def _json_result(value: Json) -> Json:
    return {"content": [{"type": "text", "text": as_text(value)}], "structuredContent": value}
