"""What a plugin's author sees: the decorator, and the context of a call."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeVar, final, get_args, overload

import trio
from attrs import frozen

F = TypeVar("F", bound=Callable[..., Any])

Exposure = Literal["stateless", "host-owned", "loop-bound"]
LogLevel = Literal["debug", "info", "notice", "warning", "error", "critical"]

MARK = "__hermes_tool__"


@frozen(kw_only=True)
class Declaration:
    """The arguments of `HermesTool`, kept on the function."""

    name: str | None = None
    description: str | None = None
    params_schema: Mapping[str, Any] | None = None
    output_schema: Mapping[str, Any] | None = None
    idempotent: bool | None = None
    retryable: bool | None = None
    timeout_ms: float | None = None
    exposure: Exposure | None = None


@overload
def HermesTool(name: F, /) -> F: ...
@overload
def HermesTool(
    name: str | None = None,
    description: str | None = None,
    params_schema: Mapping[str, Any] | None = None,
    *,
    output_schema: Mapping[str, Any] | None = None,
    idempotent: bool | None = None,
    retryable: bool | None = None,
    timeout_ms: float | None = None,
    exposure: Exposure | None = None,
) -> Callable[[F], F]: ...
def HermesTool(
    name: Any = None,
    description: str | None = None,
    params_schema: Mapping[str, Any] | None = None,
    *,
    output_schema: Mapping[str, Any] | None = None,
    idempotent: bool | None = None,
    retryable: bool | None = None,
    timeout_ms: float | None = None,
    exposure: Exposure | None = None,
) -> Any:
    """Declare a function, sync or async, to be a tool. It can still be called as it is.

    Args:
        name: By default the function's.
        description: By default its docstring.
        params_schema: A JSON Schema, or the map of its properties. By default it is made from the
            annotations. Either way, a parameter with no default is required.
        output_schema: What the result must fit.
        idempotent: Whether a call that may have run can be sent again.
        retryable: False for no automatic retry of any kind.
        timeout_ms: The limit on one attempt.
        exposure: An agent with `profile: harness` gets only what is `"stateless"`, the default.
            The configuration overrides these last four.
    """
    if timeout_ms is not None and not timeout_ms > 0:
        raise ValueError(f"timeout_ms must be more than zero, not {timeout_ms!r}")
    if exposure not in (None, *get_args(Exposure)):
        raise ValueError(f"exposure must be one of {get_args(Exposure)}, not {exposure!r}")
    declaration = Declaration(
        name=None if callable(name) else name,
        description=description,
        params_schema=params_schema,
        output_schema=output_schema,
        idempotent=idempotent,
        retryable=retryable,
        timeout_ms=timeout_ms,
        exposure=exposure,
    )

    def declare(function: F) -> F:
        setattr(function, MARK, declaration)
        return function

    return declare(name) if callable(name) else declare


def declaration_of(value: object) -> Declaration | None:
    # This avoids `getattr`, which a lazy module or a proxy may answer with anything at all.
    function = value.__func__ if type(value).__name__ == "method" else value  # type: ignore[attr-defined]
    with suppress(Exception):
        if isinstance(declaration := vars(function).get(MARK), Declaration):
            return declaration
    return None


@final
class ToolContext:
    """What a tool is given if it has a parameter named `ctx`, or one of this type.

    Its methods never block, and work alike from sync and async tools.

    Attributes:
        request_id: The id of the call in the gateway's records.
        agent: The name of the agent that made the call.
        cancelled: True once nobody waits for the result. An async tool is cancelled as usual in
            Trio. A sync tool cannot be, so one that works long should look at this.
    """

    def __init__(
        self,
        request_id: str,
        agent: str,
        notify: Callable[[str, dict[str, Any]], None],
        get_resource: Callable[[str], Any],
    ) -> None:
        self.request_id = request_id
        self.agent = agent
        self.cancelled = False
        self._notify = notify
        self._get_resource = get_resource
        self._token = trio.lowlevel.current_trio_token()

    def get_resource(self, name: str) -> Any:
        """Return a shared resource. Raises `LookupError`, with the reason, if it is not open."""
        return self._get_resource(name)

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        """Tell the caller how far the work has come."""
        fields: dict[str, Any] = {"progress": float(done)}
        fields |= {} if total is None else {"total": float(total)}
        fields |= {} if message is None else {"message": str(message)}
        self._send("notifications/progress", fields)

    def log(self, message: str, level: LogLevel = "info") -> None:
        """Write to the source's log, and to the caller if that listens."""
        self._send("notifications/message", {"level": str(level), "data": str(message)})

    def _send(self, method: str, params: dict[str, Any]) -> None:
        try:
            is_on_our_loop = trio.lowlevel.current_trio_token() is self._token
        except RuntimeError:
            is_on_our_loop = False
        if is_on_our_loop:
            self._notify(method, params)
        else:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._notify, method, params)
