"""The built-in tools, most of which cause a fault on demand."""

import json
import os
import threading
import time
from signal import Signals
from types import MappingProxyType

from .process import append_line, raw_bytes
from .protocol import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    LOG_LEVELS,
    MISSING_CAPABILITY,
    MODERN_VERSION,
    Json,
    NoReply,
    RpcError,
    as_object,
)
from .request import Request
from .tool import Tool, error_result, json_result, text_result, tool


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
            "session_id": request.link.session_id,
        }
    )


@tool(read_only=True, waits=True)
def sleep(request: Request, *, seconds: float, block: bool = False) -> Json:
    """Report progress once, then wait. With block, answer even if cancelled."""
    request.report_progress(0, seconds)
    if block:
        time.sleep(seconds)
    else:
        request.wait(threading.Event(), seconds)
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
    code: int = INTERNAL_ERROR,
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
    return json_result({"notified": request.server.announce_tools()})


@tool(read_only=False)
def touch(request: Request, *, uri: str) -> Json:
    """Tell the subscribers of a resource that it has changed."""
    return json_result({"notified": request.server.announce_resource(uri)})


@tool(read_only=False)
def hang(request: Request) -> Json:
    """Stop reading and answering altogether."""
    request.process.hang()


@tool(read_only=False)
def close_stdout(request: Request) -> Json:
    """Close stdout without answering, and keep running."""
    request.process.close_stdout()
    raise NoReply


def _note_then_wait(request: Request, path: str, line: str, seconds: float) -> Json:
    append_line(path, line)
    request.report_progress(0, seconds)
    request.wait(threading.Event(), seconds)
    return text_result(line)


@tool(read_only=False, waits=True)
def write(request: Request, *, path: str, line: str, seconds: float = 0) -> Json:
    """Append a line to a ledger file, report progress once, then wait."""
    return _note_then_wait(request, path, line, seconds)


@tool(read_only=True, waits=True)
def read(request: Request, *, path: str, line: str, seconds: float = 0) -> Json:
    """The same as write, but marked as safe to repeat. The ledger counts its runs."""
    return _note_then_wait(request, path, line, seconds)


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
        code = MISSING_CAPABILITY if request.modern else INVALID_PARAMS
        needs: Json = {"requiredCapabilities": {capability: {}}}
        raise RpcError(code, f"The client did not declare {capability}", needs)
    question = {"method": method} if params is None else {"method": method, "params": params}
    if request.modern:
        return _ask_by_retry(request, question)
    return json_result(request.session.ask(request, question))


def _ask_by_retry(request: Request, question: Json) -> Json:
    # Derived from the question, so that a relay that swaps or alters states is caught.
    state = json.dumps([request.script.name, question], sort_keys=True)
    answers = as_object(request.params.get("inputResponses"))
    if answers and request.params.get("requestState") != state:
        raise RpcError(INVALID_PARAMS, "requestState is not the one that was handed out")
    if "answer" in answers:
        return json_result({"result": answers["answer"]})
    return {
        "resultType": "input_required",
        "inputRequests": {"answer": question},
        "requestState": state,
    }


BUILTIN_TOOLS = MappingProxyType(
    {value.name: value for value in globals().values() if isinstance(value, Tool)}
)
