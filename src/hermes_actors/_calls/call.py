"""A request on its way to a source, whoever made it, and the shape of the steps that it takes."""

import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Protocol

import trio
from msgspec import Struct
from msgspec.structs import replace

from .._catalog.catalog import Catalog, Registration
from .._catalog.policies import Plan, relay_plan
from .._catalog.tools import Tool
from .._config.live import Principal
from .._config.models import Agent
from .._errors import new_request_id
from .._observe.records import Record
from .._protocol.codec import Json
from .._protocol.payloads import written
from .._protocol.receipts import Receipt
from .._store.tables.approvals import Terms
from .client import Ask, Client
from .outcome import Outcome

TOOLS_CALL = "tools/call"
# The params in which a round of input brings its answers.
INPUT_KEYS = ("requestState", "inputResponses")
# These do what a utility tool does, so they are held if that tool would be.
READS = ("resources/read", "prompts/get")
_LONGEST_RENEWED_SECONDS = 3600
# How long a write's connection is kept open for a late answer, and how many of one source's are.
LATE_SECONDS, MAX_LATE = 60, 64

OnLate = Callable[[Record, Json | Exception], None]


class RunningScript(Protocol):
    """What the calls of a script need of it. `script.py` has the rest."""

    id: str

    async def note_write(self, call: "Call") -> None: ...


class Caller(Struct, frozen=True, kw_only=True):
    """Who makes a request, and how to reach them while it runs."""

    principal: Principal
    client: Client
    # Names its conversation with us. A modern HTTP request is a conversation of its own.
    session_id: str
    is_stateless: bool = False
    # The id of its JSON-RPC request, and its version of MCP, if those are known.
    message_id: object = None
    protocol: str | None = None
    capabilities: Json = {}
    on_progress: Callable[[Json], None] | None = None
    on_log: Callable[[Json], None] | None = None
    log_level: str | None = None
    ask: Ask | None = None
    # Whether `input_required` may go back to it as the server sent it.
    takes_input_required: bool = False
    # Whether it may be answered with a task.
    takes_task: bool = False
    # If this is given, its server may make a task of the call, whose every state comes here.
    on_task: Callable[[Json], None] | None = None
    # Whether it has hung up, where that does not cancel its calls.
    is_gone: Callable[[], bool] | None = None
    # Whether it is another gateway, which has checked its own callers' repeats.
    is_gateway: bool = False
    # Returns the receipt of its answer. Without this, an answer that is returned has arrived.
    receipt: Callable[[], Receipt] | None = None
    # The script that makes the request on its behalf, if one does.
    script: RunningScript | None = None

    @property
    def agent(self) -> Agent:
        return self.principal.agent

    @property
    def catalog(self) -> Catalog:
        return self.client.catalog

    def new_record(self, method: str, tool: str) -> Record:
        client, agent = self.client, self.principal.agent.name
        who = f"{client.name or 'client'} {client.id}" if client.place else agent
        project, script = client.catalog.project, self.script.id if self.script else None
        return Record(new_request_id(), self.session_id, agent, tool, who, project, method, script)


class Clock:
    """A call's two deadlines, on Trio's clock: that of the whole, and that of its attempt.

    When it is paused, so is the `outer` one, which is that of the call's script.
    """

    __slots__ = (
        *("_attempt_ends", "_is_queued", "_outer", "_paused_at", "_pauses", "_scope"),
        *("began", "deadline", "waits_for"),
    )

    def __init__(self, outer: "Clock | None" = None) -> None:
        self._outer = outer
        self.deadline = self._attempt_ends = math.inf
        self.began = math.inf
        # What to tell the caller, if the wait is not for the tool itself.
        self.waits_for: str | None = None
        self._scope: trio.CancelScope | None = None
        self._pauses, self._paused_at, self._is_queued = 0, 0.0, False

    def start(self, seconds: float) -> None:
        self.began = trio.current_time()
        self.deadline = self.began + seconds

    def renew(self, seconds: float) -> None:
        now = self._paused_at if self._pauses else trio.current_time()
        self.deadline = max(
            self.deadline, min(now + seconds, self.began + _LONGEST_RENEWED_SECONDS)
        )
        self._adjust()

    def allow(self, seconds: float) -> None:
        """Put this one bound in the place of both."""
        self.deadline, self._attempt_ends = self.began + seconds, math.inf
        self._adjust()

    def start_attempt(self, seconds: float) -> None:
        self._attempt_ends = seconds if seconds == math.inf else trio.current_time() + seconds

    @property
    def expires_at(self) -> float:
        return min(self.deadline, self._attempt_ends)

    def running(self) -> trio.CancelScope:
        """Return a scope that is cancelled when the attempt's time is up."""
        self._scope = trio.CancelScope(deadline=self.expires_at)
        return self._scope

    @contextmanager
    def queued(self) -> Iterator[None]:
        """A wait that is no fault of the tool's. It counts toward the call, but not the attempt."""
        began, self._is_queued = trio.current_time(), True
        self._adjust()
        try:
            yield
        finally:
            self._is_queued = False
            self._attempt_ends += trio.current_time() - began
            self._adjust()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """A wait for a person, which counts toward neither. Several can overlap."""
        if not self._pauses:
            self._paused_at = trio.current_time()
        self._pauses += 1
        self._adjust()
        try:
            with self._outer.paused() if self._outer else nullcontext():
                yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                waited = trio.current_time() - self._paused_at
                self.began += waited
                self.deadline += waited
                self._attempt_ends += waited
            self._adjust()

    def _adjust(self) -> None:
        if self._scope is not None:
            running_until = self.deadline if self._is_queued else self.expires_at
            self._scope.deadline = math.inf if self._pauses else running_until


class Call(Struct, frozen=True, kw_only=True, eq=False):
    """One request. A step that changes it passes on a copy, made with `msgspec.structs.replace`.

    All the copies share one `record` and one `clock`.
    """

    method: str
    # As they will be sent. A tool's arguments in here are the bytes that came.
    params: Json
    caller: Caller
    record: Record
    clock: Clock
    # The name by which its tool was called.
    asked_for: str = ""
    # The arguments that its caller gave, if middleware or an override may have changed them.
    as_asked: object = None
    # For a tool call, `None` until its name has been looked up. For any other request, the utility
    # tool whose rights it goes by.
    found: Tool | None = None
    # The policy in force, from the step of rights on.
    plan: Plan = Plan(timeout=0)
    # A tool's arguments as Python values, once they have been validated.
    arguments: Json = {}
    # What a person has approved, if one has.
    approved: Terms | None = None
    # Given an answer that comes after the call was given up, with the call's record.
    on_late: OnLate | None = None

    @property
    def tool(self) -> Tool:
        assert self.found is not None, "this step must come after that of rights"
        return self.found

    @property
    def registration(self) -> Registration | None:
        """That of its tool's source, unless that has been removed since the tool was found."""
        return self.caller.client.catalog.sources.get(self.tool.source)

    @property
    def is_current(self) -> bool:
        """Whether nothing has changed that could bear on its rights, pins or policy."""
        return (tool := self.found) is None or self.caller.client.catalog.find(tool.address) is tool

    def of_tool(self, tool: Tool, agent: Agent) -> "Call":
        """Return it as a call of `tool` by `agent`, with the policy that follows from the two."""
        plan = tool.plan_of(agent)
        if self.method == TOOLS_CALL:
            return replace(self, found=tool, plan=plan, params={**self.params, "name": tool.name})
        reader = plan if self.method in READS else None
        return replace(self, found=tool, plan=relay_plan(tool.entry, reader))

    def note(self, kind: str, detail: str) -> None:
        self.record.note(kind, detail)

    def note_alive(self) -> None:
        """Its server is still at work on it, which restarts a timeout that nobody has set."""
        if self.plan.has_usual_timeout:
            self.clock.renew(self.plan.timeout)

    @contextmanager
    def waiting_for(self, what: str, *, is_urgent: bool = False) -> Iterator[None]:
        """The caller is told of this if the wait is long, or at once if it `is_urgent`."""
        before, self.clock.waits_for = self.clock.waits_for, what
        if is_urgent and self.caller.on_progress is not None:
            self.caller.on_progress({"message": f"Waiting for {what}"})
        try:
            yield
        finally:
            self.clock.waits_for = before

    def with_arguments(self, arguments: Json) -> "Call":
        return replace(self, params={**self.params, "arguments": arguments}, arguments=arguments)

    def noting_what_was_asked(self) -> "Call":
        """A repeat is known by what its caller sent, since a step may add the time or an id."""
        return replace(self, as_asked=self.as_asked or written(self.params["arguments"]))

    def in_one_piece(self) -> "Call":
        """Have a server's requests for input answered within this call, and not by a new one."""
        return replace(self, caller=replace(self.caller, takes_input_required=False))


def relayed(method: str, params: Json, caller: Caller, reader: Tool) -> Call:
    """Return a request for the resources or prompts of the source that has the tool `reader`."""
    record = caller.new_record(method, reader.address)
    return Call(
        method=method, params=params, caller=caller, record=record, clock=Clock(), found=reader
    )


Proceed = Callable[[Call], Awaitable[Outcome]]


class Step(Protocol):
    """It refuses a call by raising `CallError` or `RpcError`.

    One that usually has nothing to do is a plain function that returns `proceed(call)`, which
    spares each call a coroutine.
    """

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]: ...
