"""What a middleware's author sees, and the loading of one from its file."""

import inspect
from collections.abc import Awaitable, Mapping
from pathlib import Path
from typing import Any, Protocol, final

from attrs import evolve, frozen

from .._protocol.content import ToolResult
from .toolbox import loading


@final
@frozen(kw_only=True)
class ToolCall:
    """A call as middleware sees it. `tool` is its address, such as `files.read_file`."""

    tool: str
    arguments: dict[str, Any]
    agent: str
    request_id: str

    def replace(self, *, arguments: Mapping[str, Any]) -> "ToolCall":
        """Return the same call with other arguments."""
        return evolve(self, arguments=dict(arguments))


class Proceed(Protocol):
    """Sends a call on, and returns its result. It raises as `Gateway.call` does."""

    def __call__(self, call: ToolCall, /) -> Awaitable[ToolResult]: ...


class Middleware(Protocol):
    """Returns a result, or anything else that a tool can return. It refuses by raising `Denied`."""

    def __call__(self, call: ToolCall, proceed: Proceed, /) -> Awaitable[object]: ...


def load_middleware(path: Path, name: str) -> Middleware:
    """Runs the file's code, and so may block for any time. Raises `LoadFailed`."""
    with loading(path) as loader:
        function: Middleware = getattr(loader.load(), name)
        check_middleware(function)
    loader.unload_with(function)
    return function


def check_middleware(function: object) -> None:
    try:
        inspect.signature(function).bind("call", "proceed")  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(
            f"middleware is an `async def f(call, proceed)`, and {function!r} is not"
        ) from None
