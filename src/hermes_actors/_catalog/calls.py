"""A request on its way through the gateway, and whoever made it."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import trio
from attrs import define, field, frozen

from .._config.live import Principal
from .._config.models import Agent
from .._errors import CallError
from .._observe.records import Record
from .._protocol.codec import Json

if TYPE_CHECKING:
    from .source import Tool


@frozen
class Question:
    """A server's request to a client: for sampling, elicitation or roots."""

    method: str
    params: Json
    # What a modern server calls it.
    key: str | None = None


class FailedAnswer(CallError):
    """A tool's error that retries and the breaker take for no answer, as an HTTP API's 503.

    If no other attempt follows, the caller gets its `result`.
    """

    code = "unanswered"

    def __init__(self, message: str, result: Json, *, may_have_run: bool) -> None:
        super().__init__(message, may_have_run=may_have_run)
        self.result = result


@define(kw_only=True)
class Caller:
    """Who makes a request, and how to reach them while it runs."""

    principal: Principal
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

    @property
    def agent(self) -> Agent:
        return self.principal.agent


@define(eq=False)
class Call:
    """One request on its way to a source. `params` are in the source's own names."""

    method: str
    params: Json
    caller: Caller
    # When the whole call is given up, on Trio's clock.
    deadline: float
    tool: "Tool | None" = None
    # Only that of a tool call is kept.
    record: Record = field(factory=lambda: Record("", "", "", ""))
    # A source awaits this before it sends a call that it has kept waiting. It may raise.
    confirm: Callable[["Call"], Awaitable[None]] | None = None
    has_waited: bool = field(default=False, init=False)
    is_approved: bool = field(default=False, init=False)
    is_handed_over: bool = field(default=False, init=False)

    # What the source says of the latest attempt.
    may_have_run: bool = field(default=False, init=False)
    # Its failure was a refusal, and not a silence.
    was_answered: bool = field(default=False, init=False)
    # Another attempt might succeed, after so many seconds at least.
    retry_after: float | None = field(default=None, init=False)
    # Its connection was lost, which may have ended other calls at the same stroke.
    was_cut_off: bool = field(default=False, init=False)
    # Its result tells of a failure, though in a form that has no `isError`.
    reports_failure: bool = field(default=False, init=False)
    # How many of all its attempts the server has died under.
    crashes: int = field(default=0, init=False)

    _progress: float = field(default=-math.inf, init=False)
    _limit: trio.CancelScope | None = field(default=None, init=False)
    _pauses: int = field(default=0, init=False)
    _paused_at: float = field(default=0, init=False)
    _paused_limit: tuple[trio.CancelScope, float] | None = field(default=None, init=False)

    def note(self, kind: str, detail: str) -> None:
        self.record.note(kind, detail)

    def report_progress(self, params: Json) -> None:
        """A retry starts its count again, but a client must see it only go up."""
        progress = params.get("progress")
        if isinstance(progress, int | float):
            if self.record.attempts > 1 and progress <= self._progress:
                return
            self._progress = progress
        if self.caller.on_progress is not None:
            self.caller.on_progress(params)

    def limited_to(self, seconds: float) -> trio.CancelScope:
        """Like `trio.move_on_after`, but not counting the time spent `waiting_for_a_person`."""
        self._limit = trio.CancelScope(deadline=trio.current_time() + seconds)
        return self._limit

    @property
    def expires_at(self) -> float:
        """When the latest attempt times out, or would have if its caller had not given up."""
        return self.deadline if self._limit is None else min(self.deadline, self._limit.deadline)

    @contextmanager
    def waiting_its_turn(self) -> Iterator[None]:
        """A wait that is no fault of the tool's. It counts toward the call, but not the attempt."""
        began, self.has_waited = trio.current_time(), True
        held = self._move_limit(self.deadline)
        try:
            yield
        finally:
            if held is not None:
                scope, deadline = held
                scope.deadline = min(self.deadline, deadline + trio.current_time() - began)

    async def confirm_if_waited(self) -> bool:
        has_waited, self.has_waited = self.has_waited, False
        if has_waited and self.confirm is not None:
            await self.confirm(self)
        return has_waited

    @contextmanager
    def waiting_for_a_person(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at = trio.current_time()
            self._paused_limit = self._move_limit(math.inf)
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                waited = trio.current_time() - self._paused_at
                self.deadline += waited
                if self._paused_limit is not None:
                    scope, deadline = self._paused_limit
                    scope.deadline = deadline + waited

    def _move_limit(self, deadline: float) -> tuple[trio.CancelScope, float] | None:
        """Return the latest limit, if there is one, with the deadline that it had."""
        if self._limit is None:
            return None
        before, self._limit.deadline = self._limit.deadline, deadline
        return self._limit, before
