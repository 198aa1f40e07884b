"""A request on its way through the gateway, and whoever made it."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import trio
from attrs import define, field, frozen

from .._config.models import Agent
from .._wire.codec import Json

if TYPE_CHECKING:
    from .source import Tool


@frozen
class Question:
    """A server's request to a client: for sampling, elicitation or roots."""

    method: str
    params: Json
    # What a modern server calls it.
    key: str | None = None


@define(kw_only=True)
class Caller:
    """Who makes a request, and how to reach them while it runs."""

    agent: Agent
    # Names the client. A modern HTTP request is a client of its own.
    session_id: str
    is_stateless: bool = False
    capabilities: Json = field(factory=dict)
    on_progress: Callable[[Json], None] | None = None
    on_log: Callable[[Json], None] | None = None
    log_level: str | None = None
    # Returns the client's answer, or raises `RpcError` or `WireError`.
    ask: Callable[[Question], Awaitable[Json]] | None = None
    # Whether `input_required` may go back to it as the server sent it.
    takes_input_required: bool = False


@define(eq=False)
class Call:
    """One request on its way to a source. `params` are in the source's own names."""

    method: str
    params: Json
    caller: Caller
    # When the whole call is given up, on Trio's clock.
    deadline: float
    tool: "Tool | None" = None
    may_have_run: bool = field(default=False, init=False)
    _limits: list[trio.CancelScope] = field(factory=list, init=False)
    _pauses: int = field(default=0, init=False)
    _paused_at: float = field(default=0, init=False)
    _held_deadlines: dict[trio.CancelScope, float] = field(factory=dict, init=False)

    @contextmanager
    def limited_to(self, seconds: float) -> Iterator[trio.CancelScope]:
        """Like `trio.move_on_after`, but not counting the time spent `waiting_for_a_person`."""
        with trio.move_on_after(seconds) as scope:
            self._limits.append(scope)
            try:
                yield scope
            finally:
                self._limits.pop()

    @contextmanager
    def waiting_for_a_person(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at = trio.current_time()
            self._held_deadlines = {scope: scope.deadline for scope in self._limits}
            for scope in self._limits:
                scope.deadline = math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                waited = trio.current_time() - self._paused_at
                self.deadline += waited
                for scope, deadline in self._held_deadlines.items():
                    scope.deadline = deadline + waited
