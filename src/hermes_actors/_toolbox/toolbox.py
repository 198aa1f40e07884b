"""A set of functions, and how one of them is run."""

import inspect
import traceback
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import trio

from .._protocol.codec import Json
from .._protocol.content import tool_error
from .function import Function, NotRun
from .loader import Loader
from .resources import Resources
from .results import to_result
from .tool import ToolContext, declaration_of

# Sync calls beyond this many wait. One that was cancelled counts until it ends.
_MAX_THREADS = 64
_WRAPPERS = (staticmethod, classmethod)
_HINTS = {
    "SQLite objects created in a thread": "Open it as a shared resource, and use it in a sync tool",
    "no running event loop": "Async tools run on Trio. Call asyncio.run in a sync tool",
}


class LoadFailed(Exception):
    def __init__(self, reason: str, details: str = "") -> None:
        super().__init__(reason)
        self.details = details


class Toolbox:
    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        """Raises `TypeError` or `ValueError` for a function that cannot be a tool."""
        tools = [Function(function) for function in functions]
        for name, count in Counter(tool.name for tool in tools).items():
            if count > 1:
                raise ValueError(f"{count} tools are named {name}")
        self.functions = {tool.name: tool for tool in tools}
        # The calls whose code is running. That of a sync one may outlast its cancellation.
        self.running: set[ToolContext] = set()
        self._threads = trio.CapacityLimiter(_MAX_THREADS)

    async def run(
        self,
        function: Function,
        arguments: Json,
        context: ToolContext,
        resources: Resources,
        log: Callable[[str], None],
    ) -> Json:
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
            return tool_error(_summary(error))
        finally:
            context.cancelled = trio.current_effective_deadline() == float("-inf")
        try:
            return to_result(value)
        except Exception as error:
            return tool_error(f"{function.name} ran, but its result cannot be sent: {error}")

    async def _run(
        self, function: Function, arguments: Json, context: ToolContext, resources: Resources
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


def load_toolbox(path: Path, *, is_alone: bool = False) -> Toolbox:
    """Runs the plugin's code, and so may block for any time. Raises `LoadFailed`."""
    loader = Loader(path, is_alone=is_alone)
    try:
        toolbox = Toolbox(_declared_in(list(vars(loader.load()).values())))
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if Path(frame.filename).is_relative_to(path.parent)]
        place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else path.name
        loader.unload_with(failure := LoadFailed(f"{place}: {_summary(error)}", _traceback(error)))
        raise failure from None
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


def _summary(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_summary, error.exceptions))
    try:
        text = str(error)
    except Exception:
        text = ""
    hints = "".join(f" ({hint})" for words, hint in _HINTS.items() if words in text)
    return f"{type(error).__name__}: {text[:10_000]}{hints}".removesuffix(": ")


def _traceback(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))
