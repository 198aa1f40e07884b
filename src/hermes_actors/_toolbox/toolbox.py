"""A set of functions: how it is loaded, how one of them is run, and how it is served over MCP."""

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trio

from .._errors import UnknownTool
from .._protocol import eras
from .._protocol.codec import Json, as_object
from .._protocol.content import tool_error
from .._protocol.jsonrpc import is_id, method_not_found, notification
from .._protocol.peer import Incoming
from .._protocol.requests import Request
from .function import Function, NotRun, to_result
from .loader import Loader
from .shared_resources import SharedResources
from .tool import ToolContext, declaration_of

# Sync calls beyond this many wait. One that was cancelled counts until it ends.
_MAX_THREADS = 64
_WRAPPERS = (staticmethod, classmethod)
_RIGHT_IMPORT = "Write `from hermes_actors import HermesTool`"
_HINTS = {
    "SQLite objects created in a thread": "Open it as a shared resource, and use it in a sync tool",
    "no running event loop": "Async tools run on Trio. Call asyncio.run in a sync tool",
    "No module named 'hermes'": _RIGHT_IMPORT,
    "'HermesTool' from 'hermes": _RIGHT_IMPORT,
    "module 'hermes' has no attribute 'HermesTool'": _RIGHT_IMPORT,
}


class LoadFailed(Exception):
    """A plugin could not be loaded. `details` has the traceback, for its log."""

    def __init__(self, reason: str, details: str = "") -> None:
        super().__init__(reason)
        self.details = details


class Toolbox:
    """Functions by their tool names. It runs each on the loop or in the right thread."""

    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        """Raises `TypeError` or `ValueError` for a function that cannot be a tool."""
        tools = [Function(function) for function in functions]
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise ValueError(f"{count} tools are named {name}")
        self.functions = {tool.name: tool for tool in tools}
        # The calls whose code is running. A sync function may run on after it is cancelled.
        self.running: set[ToolContext] = set()
        self._threads = trio.CapacityLimiter(_MAX_THREADS)

    async def run(
        self,
        function: Function,
        arguments: Json,
        context: ToolContext,
        resources: SharedResources,
        log: Callable[[str], None],
    ) -> Json:
        """Return the function's result. Whatever it raises becomes a tool error."""
        try:
            with resources.users:
                value = await self._run(function, arguments, context, resources)
        except NotRun as error:
            return tool_error(str(error))
        except trio.Cancelled:
            raise
        except BaseException as error:
            if isinstance(error, BaseExceptionGroup):
                if error.subgroup((trio.Cancelled, KeyboardInterrupt)):
                    raise
            elif isinstance(error, KeyboardInterrupt) and function.is_async:
                raise  # That is a real Ctrl-C, which only the main thread gets.
            log(f"{function.name} failed in call {context.request_id}:\n{_traceback(error)}")
            return tool_error(summary_of(error))
        finally:
            context.cancelled = trio.current_effective_deadline() == float("-inf")
        try:
            return to_result(value)
        except Exception as error:
            return tool_error(f"{function.name} ran, but its result cannot be sent: {error}")

    async def _run(
        self, function: Function, arguments: Json, context: ToolContext, resources: SharedResources
    ) -> Any:
        def begin() -> Any:
            self.running.add(context)
            try:
                return call()
            finally:
                self.running.discard(context)

        await trio.lowlevel.checkpoint_if_cancelled()
        call = function.bind(arguments, context)
        if function.is_async:
            value = call()
        elif resources.need_their_thread(function.resources):
            if resources.thread.is_stuck:
                raise NotRun(
                    "The tool did not run, because an earlier call that was given up still holds "
                    "the shared resources. If it never ends, the gateway must be restarted."
                )
            value = await resources.thread.run(begin)
        else:
            value = await trio.to_thread.run_sync(
                begin, limiter=self._threads, abandon_on_cancel=True
            )
        if not inspect.isawaitable(value):  # A sync decorator can hide an async function.
            return value
        self.running.add(context)
        try:
            return await value
        finally:
            self.running.discard(context)


@contextmanager
def loading(path: Path, *, is_alone: bool = False) -> Iterator[Loader]:
    """Whatever the block raises becomes `LoadFailed`, with its place in the file."""
    loader = Loader(path, is_alone=is_alone)
    try:
        yield loader
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(path.parent)]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else path.name
        loader.unload_with(
            failure := LoadFailed(f"{place}: {summary_of(error)}", _traceback(error))
        )
        raise failure from None


def load_toolbox(path: Path, *, is_alone: bool = False) -> Toolbox:
    """Runs the plugin's code, and so may block for any time. Raises `LoadFailed`."""
    with loading(path, is_alone=is_alone) as loader:
        toolbox = Toolbox(_declared_in(list(vars(loader.load()).values())))
    loader.unload_with(toolbox)
    if not toolbox.functions:
        raise LoadFailed(f"{path.name} has no function with @HermesTool on it")
    return toolbox


def _declared_in(values: list[Any]) -> list[Any]:
    tools = list({id(each): each for each in values if declaration_of(each)}.values())
    for owner in filter(inspect.isclass, values):
        for name, member in vars(owner).items():
            declared = declaration_of(member.__func__ if type(member) in _WRAPPERS else member)
            if declared and not any(declared is declaration_of(tool) for tool in tools):
                raise TypeError(
                    f"{owner.__name__}.{name} is a method. Give it a name in the module, as in "
                    f"`{name} = {owner.__name__}().{name}`"
                )
    return tools


def summary_of(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(summary_of, error.exceptions))
    try:
        text = str(error)
    except Exception:
        text = ""
    hints = "".join(f" ({hint})" for words, hint in _HINTS.items() if words in text)
    return f"{type(error).__name__}: {text[:10_000]}{hints}".removesuffix(": ")


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))


class ToolServer:
    """The little of MCP that it takes to serve a toolbox to a gateway."""

    def __init__(
        self, toolbox: Toolbox, resources: SharedResources, log: Callable[[str], None]
    ) -> None:
        self.listed = trio.Event()
        self._toolbox = toolbox
        self._resources = resources
        self._log = log
        self._requests: dict[ToolContext, Incoming] = {}

    async def on_request(self, request: Incoming) -> Json:
        match request.method:
            case "tools/call":
                return await self._call(request)
            case "initialize":
                return {
                    "protocolVersion": eras.LEGACY_VERSIONS[-1],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "toolbox", "version": eras.identity()["version"]},
                }
            case "tools/list":
                self.listed.set()
                return {"tools": [each.definition for each in self._toolbox.functions.values()]}
            case "ping":
                return {}
            case eras.LINGERING:
                for context, served in self._requests.items():
                    context.cancelled |= served.scope.cancel_called  # It may be shielded.
                calls = [call for call in list(self._toolbox.running) if call.cancelled]
                return {"lingers": request.params["request_id"] in [c.request_id for c in calls]}
        raise method_not_found(request.method)

    def on_notification(self, method: str, params: Json, cause: Request | None) -> None:
        pass

    def on_invalid(self, message: object) -> bool:
        return True

    async def _call(self, request: Incoming) -> Json:
        def notify(method: str, params: Json) -> None:
            if method != "notifications/progress":
                request.send(notification(method, params))
            elif is_id(token := meta.get("progressToken")):
                request.send(notification(method, params | {"progressToken": token}))

        name, meta = str(request.params.get("name")), as_object(request.params.get("_meta"))
        if (function := self._toolbox.functions.get(name)) is None:
            raise UnknownTool(f"Unknown tool: {name[:200]}")
        call = as_object(meta.get(eras.CALL_KEY))
        context = ToolContext(
            str(call.get("request_id", "")), str(call.get("agent", "")), notify, self._resources.get
        )
        arguments = as_object(request.params.get("arguments"))
        self._requests[context] = request
        try:
            return await self._toolbox.run(function, arguments, context, self._resources, self._log)
        finally:
            del self._requests[context]
