"""The built-in tools, most of which cause a fault on demand, and the tool list."""

import json
import os
import threading
import time
from collections.abc import Callable
from functools import partial
from signal import Signals
from typing import Any, get_origin

from .process import append_line, raw_bytes
from .protocol import LOG_LEVELS, MODERN_VERSION, Code, Json, NoReply, RpcError, as_object
from .server import Request, Server

_LOOK_SECONDS = 0.01
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}


class Tool:
    """A function as a tool. Its keyword arguments are the schema, its docstring the description.

    A tool that `waits` runs beside other requests. One that `needs_network` is unknown on stdio.
    """

    def __init__(
        self, function: Callable[..., Json], read_only: bool, waits: bool, needs_network: bool
    ) -> None:
        self.name = function.__name__.removesuffix("_")
        self.waits = waits
        self.needs_network = needs_network
        self._function = function
        self._read_only = read_only
        self._types: dict[str, Any] = {
            name: get_origin(annotation) or annotation
            for name, annotation in function.__annotations__.items()
            if name not in ("request", "return")
        }
        self._required = [
            name for name in self._types if name not in (function.__kwdefaults__ or {})
        ]

    def definition(self) -> Json:
        properties = {
            name: {"type": _JSON_TYPES[kind]} if kind in _JSON_TYPES else {}
            for name, kind in self._types.items()
        }
        return {
            "name": self.name,
            "description": self._function.__doc__,
            "inputSchema": {"type": "object", "properties": properties, "required": self._required},
            "annotations": {"readOnlyHint": self._read_only, "idempotentHint": self._read_only},
        }

    def call(self, request: Request, arguments: Json) -> Json:
        known = {name: value for name, value in arguments.items() if name in self._types}
        for name in self._required:
            if name not in known:
                return error_result(f"{self.name} needs the argument {name!r}")
        for name, value in known.items():
            kind = self._types[name]
            if not isinstance(value, int | float if kind is float else kind):
                return error_result(f"{name!r} must be of type {_JSON_TYPES[kind]}")
        return self._function(request, **known)


def tool(
    *, read_only: bool, waits: bool = False, needs_network: bool = False
) -> Callable[[Callable[..., Json]], Tool]:
    return lambda function: Tool(function, read_only, waits, needs_network)


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def json_result(value: Json) -> Json:
    return text_result(json.dumps(value)) | {"structuredContent": value}


def error_result(text: str) -> Json:
    return text_result(text) | {"isError": True}


def _report_then_wait(request: Request, seconds: float, block: bool) -> None:
    request.report_progress(0, seconds)
    wait = time.sleep if block else partial(request.wait, threading.Event())
    wait(seconds)
    while (hold := request.script.hold_while) and os.path.exists(hold):
        wait(_LOOK_SECONDS)


@tool(read_only=True)
def echo(request: Request, *, text: str) -> Json:
    """Return the text."""
    return text_result(text)


@tool(read_only=True)
def whoami(request: Request) -> Json:
    """Describe this process, and what it knows of its client."""
    return json_result(
        {
            "name": request.script.name,
            "pid": os.getpid(),
            "grandchildren": request.process.grandchildren,
            "era": "modern" if request.modern else "legacy",
            "version": MODERN_VERSION if request.modern else request.session.version,
            "capabilities": request.capabilities,
            "cwd": os.getcwd(),
            "argv": request.process.argv,
            "env": request.process.environment(),
            "headers": request.link.headers,
            "session_id": request.session.id,
        }
    )


@tool(read_only=True, waits=True)
def sleep(request: Request, *, seconds: float, block: bool = False) -> Json:
    """Report progress once, then wait. With block, answer even if cancelled."""
    _report_then_wait(request, seconds, block)
    return text_result("slept")


@tool(read_only=True, waits=True)
def progress(request: Request, *, steps: int) -> Json:
    """Report progress 1 to steps, without a pause."""
    for step in range(1, steps + 1):
        request.stop_if_cancelled()
        request.report_progress(step, steps)
    return text_result("done")


@tool(read_only=False)
def crash(request: Request, *, status: int = 1, stderr: str = "", signal: object = None) -> Json:
    """Write to stderr, then end with the status, or by a signal given as name or number."""
    request.process.write_stderr(raw_bytes(stderr))
    if isinstance(signal, str):
        signal = Signals["SIG" + signal.upper().removeprefix("SIG")]
    if isinstance(signal, int):
        os.kill(os.getpid(), signal)
    request.process.exit(status)


@tool(read_only=True)
def fail(request: Request, *, text: str = "failed as asked") -> Json:
    """Return a tool error."""
    return error_result(text)


@tool(read_only=True)
def rpc_error(
    request: Request,
    *,
    code: int = Code.INTERNAL_ERROR,
    message: str = "failed as asked",
    data: object = None,
) -> Json:
    """Answer with a JSON-RPC error."""
    raise RpcError(code, message, data)


@tool(read_only=True, waits=True)
def big(request: Request, *, size: int, id_last: bool = False) -> Json:
    """Return size bytes of text. With id_last, the response's id comes after them."""
    response = request.response(text_result("x" * size))
    if id_last:
        response["id"] = response.pop("id")
    request.send(response)
    raise NoReply


@tool(read_only=False, waits=True)
def flood_stderr(request: Request, *, size: int) -> Json:
    """Write size bytes to stderr."""
    request.process.flood_stderr(size)
    return text_result("flooded")


@tool(read_only=False)
def print_(request: Request, *, text: str, stream: str = "stdout", end: str = "\n") -> Json:
    """Write a line of noise to stdout or stderr."""
    writers = {"stdout": request.process.write_stdout, "stderr": request.process.write_stderr}
    if stream not in writers:
        return error_result("'stream' must be stdout or stderr")
    writers[stream](raw_bytes(text + end))
    return text_result("printed")


@tool(read_only=True)
def raw(request: Request, *, result: object) -> Json:
    """Answer with exactly this JSON as the result."""
    request.send({"jsonrpc": "2.0", "id": request.reply_id, "result": result})
    raise NoReply


@tool(read_only=False)
def set_tools(request: Request, *, tools: list[object]) -> Json:
    """Replace the extra tools, and announce the change before answering."""
    request.server.extra_tools = tools
    count = request.server.announce(lambda it: it.tools, "notifications/tools/list_changed")
    return json_result({"notified": count})


@tool(read_only=False)
def touch(request: Request, *, uri: str) -> Json:
    """Tell the subscribers of a resource that it has changed."""
    method = "notifications/resources/updated"
    count = request.server.announce(lambda it: uri in it.uris, method, uri=uri)
    return json_result({"notified": count})


@tool(read_only=False)
def hang(request: Request) -> Json:
    """Stop reading and answering altogether."""
    request.process.hang()


@tool(read_only=False)
def close_stdout(request: Request) -> Json:
    """Close stdout without answering, and keep running."""
    request.process.close_stdout()
    raise NoReply


def _note_then_wait(request: Request, path: str, line: str, seconds: float, block: bool) -> Json:
    append_line(path, line)
    _report_then_wait(request, seconds, block)
    return text_result(line)


@tool(read_only=False, waits=True)
def write(
    request: Request, *, path: str, line: str, seconds: float = 0, block: bool = False
) -> Json:
    """Append a line to a ledger file, report progress once, then wait as sleep does."""
    return _note_then_wait(request, path, line, seconds, block)


@tool(read_only=True, waits=True)
def read(request: Request, *, path: str, line: str, seconds: float = 0) -> Json:
    """The same as write, but marked as safe to repeat. The ledger counts its runs."""
    return _note_then_wait(request, path, line, seconds, block=False)


@tool(read_only=True)
def log(request: Request, *, level: str = "info", data: object = "") -> Json:
    """Send a log message, if the client wants that level."""
    if level not in LOG_LEVELS:
        return error_result(f"'level' must be one of {', '.join(LOG_LEVELS)}")
    sent = request.log_level in LOG_LEVELS[: LOG_LEVELS.index(level) + 1]
    if sent:
        request.notify("notifications/message", level=level, logger=request.script.name, data=data)
    return json_result({"sent": sent})


@tool(read_only=False, waits=True)
def ask(request: Request, *, method: str, params: object = None, if_capable: bool = False) -> Json:
    """Ask the client for sampling, elicitation or roots, and return its result or error."""
    capability = method.partition("/")[0]
    if if_capable and capability not in request.capabilities:
        code = Code.MISSING_CAPABILITY if request.modern else Code.INVALID_PARAMS
        needs: Json = {"requiredCapabilities": {capability: {}}}
        raise RpcError(code, f"The client did not declare {capability}", needs)
    question = {"method": method} if params is None else {"method": method, "params": params}
    if request.modern:
        return _ask_by_retry(request, question)
    return json_result(request.session.ask(request, question))


def _ask_by_retry(request: Request, question: Json) -> Json:
    # The state is derived from the question, so a relay that swaps or alters states is caught.
    state = json.dumps([request.script.name, question], sort_keys=True)
    answers = as_object(request.params.get("inputResponses"))
    if answers and request.params.get("requestState") != state:
        raise RpcError(Code.INVALID_PARAMS, "requestState is not the one that was handed out")
    if "answer" in answers:
        return json_result({"result": answers["answer"]})
    return {
        "resultType": "input_required",
        "inputRequests": {"answer": question},
        "requestState": state,
    }


@tool(read_only=False, needs_network=True)
def forget_sessions(request: Request) -> Json:
    """Forget every session, this one included. Open streams and running calls stay."""
    return json_result({"forgotten": request.server.forget_sessions()})


@tool(read_only=False, needs_network=True)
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


@tool(read_only=False, needs_network=True)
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


@tool(read_only=False, needs_network=True)
def http_error(
    request: Request, *, status: int = 500, retry_after: object = None, times: int = -1
) -> Json:
    """Answer with an HTTP status: always, or so many times before each success."""
    return _refuse(request, status, retry_after, times)


@tool(read_only=True, needs_network=True)
def http_error_read(
    request: Request, *, status: int = 500, retry_after: object = None, times: int = -1
) -> Json:
    """The same as http_error, but marked as safe to repeat."""
    return _refuse(request, status, retry_after, times)


_BUILTIN = {value.name: value for value in globals().values() if isinstance(value, Tool)}
# These must run before their HTTP response begins, so a serial server does not queue them.
SETTING_HTTP_STATUS = (http_error, http_error_read)


def list_tools(request: Request) -> Json:
    server, builtin = request.server, _BUILTIN.values() if request.script.builtin_tools else ()
    definitions = [each.definition() for each in builtin if _is_offered(server, each)]
    return request.page("tools", definitions + server.extra_tools)


def call_tool(request: Request) -> Json:
    name = request.text_param("name")
    arguments = as_object(request.params.get("arguments"))
    if builtin := called_by(request):
        return builtin.call(request, arguments)
    if _is_extra(request.server, name):
        return json_result({"name": name, "arguments": arguments})
    raise RpcError(Code.INVALID_PARAMS, f"Unknown tool: {name}")


def called_by(request: Request) -> Tool | None:
    """Return the built-in tool that the request calls, if it calls one."""
    name = request.params.get("name")
    found = _BUILTIN.get(name) if request.method == "tools/call" and isinstance(name, str) else None
    return found if found and _is_offered(request.server, found) else None


def _is_offered(server: Server, builtin: Tool) -> bool:
    """An extra tool hides the built-in one of the same name."""
    return (server.on_network or not builtin.needs_network) and not _is_extra(server, builtin.name)


def _is_extra(server: Server, name: str) -> bool:
    return any(as_object(extra).get("name") == name for extra in server.extra_tools)
