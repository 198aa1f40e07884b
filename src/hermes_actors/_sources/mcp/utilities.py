"""Tools that reach a server's resources and prompts, for clients that can only call tools."""

from functools import partial
from typing import Any

from msgspec.structs import replace

from ..._calls.call import INPUT_KEYS, Call, Proceed
from ..._calls.outcome import Answered, Outcome
from ..._catalog.definitions import OfferedTool
from ..._catalog.names import LOG_IN, Rank
from ..._config.models import ToolFilter
from ..._protocol.codec import Json, as_object, as_text
from ..._protocol.content import json_result
from ..._protocol.pages import read_pages
from ..._protocol.payloads import all_opened


class _NoResult(Exception):
    """Carries the outcome of a request out of a walk through pages."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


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


def login_tool(source: str) -> OfferedTool:
    """Stand in for a server's tools until an agent logs in. A call ends in `needs_login`."""
    text = f"The tools of {source} need the user's own login. Call this for a link to give them."
    return _tool(LOG_IN, text)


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


async def call_utility(call: Call, send: Proceed) -> Outcome:
    """Make the requests that a utility tool stands for."""

    async def request(method: str, params: Json) -> Json:
        # A request for input must not go back to the caller, since it is about another request.
        inputs = {key: call.params[key] for key in INPUT_KEYS if key in call.params}
        outcome = await send(replace(call.in_one_piece(), method=method, params=params | inputs))
        if not isinstance(outcome, Answered) or not isinstance(outcome.reply, dict):
            raise _NoResult(outcome)
        return all_opened(outcome.reply)

    name, arguments = call.tool.name, call.arguments
    try:
        if name == "read_resource":
            result = await request("resources/read", {"uri": arguments.get("uri")})
            return Answered(
                {"content": list(map(_resource_block, _objects(result.get("contents"))))}
            )
        if name == "get_prompt":
            # Prompt arguments are strings, but a model will write 3 for "3".
            values = {key: as_text(v) for key, v in as_object(arguments.get("arguments")).items()}
            result = await request(
                "prompts/get", {"name": arguments.get("name"), "arguments": values}
            )
            prompt = {"description": result["description"]} if "description" in result else {}
            messages = [_plain_message(message) for message in _objects(result.get("messages"))]
            return Answered(json_result({"messages": messages, **prompt}))
        kind = name.removeprefix("list_")
        listed = await read_pages(partial(request, f"{kind}/list"), kind, source=call.tool.source)
        return Answered(json_result({kind: listed}))
    except _NoResult as ending:
        return ending.outcome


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
