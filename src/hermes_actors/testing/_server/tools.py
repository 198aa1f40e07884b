"""The tool list: the built-in tools, then the script's."""

from collections.abc import Mapping

from .builtin import BUILTIN_TOOLS
from .network_tools import NETWORK_TOOLS, http_error, http_error_read
from .protocol import INVALID_PARAMS, Json, RpcError, as_object
from .request import Request
from .tool import Tool, json_result


def list_tools(request: Request) -> Json:
    builtin = _builtins(request).values() if request.script.builtin_tools else ()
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
    tool = _called(request)
    return tool is not None and tool.waits


def answers_in_http(request: Request) -> bool:
    """Whether the request is a call that must run before its HTTP response begins."""
    return _called(request) in (http_error, http_error_read)


def _called(request: Request) -> Tool | None:
    name = request.params.get("name")
    is_call = request.method == "tools/call" and isinstance(name, str)
    return _builtin(request, str(name)) if is_call else None


def _builtins(request: Request) -> Mapping[str, Tool]:
    return BUILTIN_TOOLS | NETWORK_TOOLS if request.server.on_network else BUILTIN_TOOLS


def _builtin(request: Request, name: str) -> Tool | None:
    return None if _is_extra(request, name) else _builtins(request).get(name)


def _is_extra(request: Request, name: str) -> bool:
    return any(as_object(tool).get("name") == name for tool in request.server.extra_tools)
