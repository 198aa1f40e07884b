"""The program's own functions, in forms that Trio can await while they run under asyncio."""

import asyncio
import functools
import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any

import outcome
import trio

from .._protocol.content import ToolResult
from .._toolbox.function import Function
from .._toolbox.middleware import Middleware, Proceed, ToolCall, check_middleware
from .._toolbox.shared_resources import as_context
from .._toolbox.tool import MARK, declaration_of
from ._bridge import AsyncioSide, TrioSide


def hosted(host: AsyncioSide, callback: Callable[..., Any] | None) -> Any:
    """Wrap a callback, sync or async, so that it runs on the host's loop."""

    async def there(*args: Any, **keywords: Any) -> Any:
        assert callback is not None
        value = callback(*args, **keywords)
        return await value if inspect.isawaitable(value) else value

    async def here(*args: Any, **keywords: Any) -> Any:
        return await host.run(partial(there, *args, **keywords))

    return callback and here


def hosted_tool(host: AsyncioSide, function: Callable[..., Any]) -> Callable[..., Any]:
    """A sync tool still runs in a thread, but what it returns may be the host's to await."""

    def in_a_thread(*args: Any, **keywords: Any) -> Any:
        value = function(*args, **keywords)
        return host.run(lambda: value) if inspect.isawaitable(value) else value

    tool = Function(function)
    wrapper: Any = hosted(host, function) if tool.is_async else in_a_thread
    functools.update_wrapper(wrapper, function.func if isinstance(function, partial) else function)
    wrapper.__name__, wrapper.__signature__ = tool.name, inspect.signature(function)
    setattr(wrapper, MARK, declaration_of(function))
    return wrapper  # type: ignore[no-any-return]


def hosted_resource(host: AsyncioSide, opener: Callable[[], Any]) -> Callable[[], Any]:
    """A sync resource stays on the resources' thread, where the sync tools that use it run."""

    def make() -> Any:
        made = as_context(opener)()
        is_async = isinstance(made, AbstractAsyncContextManager) or inspect.isawaitable(made)
        return _held(host, made) if is_async else made

    return make


@asynccontextmanager
async def _held(host: AsyncioSide, made: Any) -> AsyncIterator[Any]:
    """One task on the host's loop opens an async resource, holds it and closes it."""
    closing = asyncio.Event()

    async def hold(announce: Callable[[Any], object]) -> None:
        async with AsyncExitStack() as stack:
            value = await made if inspect.isawaitable(made) else made
            if isinstance(value, AbstractAsyncContextManager):
                value = await stack.enter_async_context(value)
            announce(value)
            await closing.wait()

    async def keep(task_status: trio.TaskStatus[Any]) -> None:
        side, opened = TrioSide(nursery), task_status.started
        await host.run(partial(hold, lambda value: side.soon(partial(opened, value))))

    async with trio.open_nursery() as nursery:
        yield await nursery.start(keep)
        host.soon(closing.set)


def hosted_middleware(host: AsyncioSide, function: Middleware) -> Middleware:
    """The rest of the path runs within the call's own task's scope, and so ends with the call."""

    async def step(call: ToolCall, proceed: Proceed) -> object:
        async def go_on(call: ToolCall) -> ToolResult:
            return await side.run(partial(proceed, call))

        async with trio.open_nursery() as nursery:
            side = TrioSide(nursery)
            try:
                result = await outcome.acapture(host.run, partial(function, call, go_on))
            finally:
                side.close()
        await trio.lowlevel.checkpoint_if_cancelled()
        return result.unwrap()

    check_middleware(function)
    step.__name__ = getattr(function, "__name__", type(function).__name__)
    return step
