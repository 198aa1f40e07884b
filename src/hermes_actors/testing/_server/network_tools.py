"""The built-in tools that only a server on the network has."""

from types import MappingProxyType

from .protocol import Json, NoReply
from .request import Request
from .tool import Tool, error_result, json_result, text_result, tool


@tool(read_only=False)
def forget_sessions(request: Request) -> Json:
    """Forget every session, this one included. Open streams and running calls stay."""
    return json_result({"forgotten": request.server.forget_sessions()})


@tool(read_only=False)
def drop_streams(request: Request) -> Json:
    """End every stream that carries notifications."""
    streams, own = request.server.streams.copy(), request.link.end_stream
    request.server.streams -= streams
    for end in streams - {own}:
        end()
    request.send(request.response(json_result({"dropped": len(streams)})))
    if own is not None:
        own()
    raise NoReply


@tool(read_only=False)
def cut(request: Request) -> Json:
    """Close the connection in the middle of this call's reply."""
    request.link.cut(request.response(text_result("resumed")))
    raise NoReply


def _refuse(request: Request, status: int, retry_after: object, times: int) -> Json:
    if not 200 <= status <= 599:
        return error_result("'status' must be from 200 to 599")
    if not str(retry_after).isprintable():
        return error_result("'retry_after' must fit in a header")
    key = repr((request.params["name"], status, retry_after, times))
    refusals = request.server.refusals.pop(key, 0)
    if refusals == times:
        return json_result({"refused": refusals})
    request.server.refusals[key] = refusals + 1
    request.link.refuse(status, {} if retry_after is None else {"Retry-After": str(retry_after)})
    raise NoReply


@tool(read_only=False)
def http_error(
    request: Request, *, status: int = 500, retry_after: object = None, times: int = -1
) -> Json:
    """Answer with an HTTP status: always, or so many times before each success."""
    return _refuse(request, status, retry_after, times)


@tool(read_only=True)
def http_error_read(
    request: Request, *, status: int = 500, retry_after: object = None, times: int = -1
) -> Json:
    """The same as http_error, but marked as safe to repeat."""
    return _refuse(request, status, retry_after, times)


NETWORK_TOOLS = MappingProxyType(
    {value.name: value for value in globals().values() if isinstance(value, Tool)}
)
