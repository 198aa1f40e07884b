"""The tool list: the built-in tools, then the script's."""

from .builtin import BUILTIN_TOOLS
from .protocol import INVALID_PARAMS, Json, RpcError, as_object
from .request import Request
from .tool import Tool, json_result


def list_tools(request: Request) -> Json:
    builtin = BUILTIN_TOOLS.values() if request.script.builtin_tools else ()
    definitions = [tool.definition() for tool in builtin if not _is_extra(request, tool.name)]
    return request.page("tools", definitions + request.server.extra_tools)


def call_tool(request: Request) -> Json:
    name = request.text_param("name")
    arguments = as_object(request.params.get("arguments"))
    if tool := _builtin(request, name):
        return tool.call(request, arguments)
    if _is_extra(request, name):
        return json_result({"name": name, "arguments": arguments})
    raise RpcError(INVALID_PARAMS, f"Unknown tool: {name}")


def waits(request: Request) -> bool:
    """Whether the request is a call that may take long."""
    name = request.params.get("name")
    tool = _builtin(request, name) if isinstance(name, str) else None
    return request.method == "tools/call" and tool is not None and tool.waits


def _builtin(request: Request, name: str) -> Tool | None:
    return None if _is_extra(request, name) else BUILTIN_TOOLS.get(name)


def _is_extra(request: Request, name: str) -> bool:
    return any(as_object(tool).get("name") == name for tool in request.server.extra_tools)
