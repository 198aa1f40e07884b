"""The way from a tool's name to its result. Every front enters at `CallPath.call`.

access → pin → validation → approval → concurrency limit → breaker → retries → source
"""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio
from attrs import define, evolve, field

from .._catalog.calls import Call, Caller
from .._catalog.names import Rank
from .._catalog.source import Tool
from .._config.live import LiveConfig
from .._config.models import Agent
from .._errors import (
    CallError,
    RpcError,
    Unavailable,
    UnknownTool,
    ValidationError,
    new_request_id,
)
from .._observe.journal import Journal
from .._observe.records import Record, excerpt
from .._observe.redaction import Redactor
from .._observe.tallies import Tallies
from .._observe.traces import call_span, is_tracing
from .._protocol.codec import Json, as_text
from .._protocol.content import text_result
from .._protocol.eras import needs_input
from .._relay.listings import Listings
from .._relay.resources import Resources
from .._store.tables.tasks import WORKING
from ..actors import Ref
from .admission import Admission
from .approvals import Approvals
from .delivery import Delivery
from .discovery import CALL, DEFINITIONS, Discovery
from .lookup import Lookup
from .pins import Pins
from .policies import Policies
from .results import redact_error, tidy_result
from .task_tools import task_result
from .tasks import Tasks
from .validation import Check, validate


@define(kw_only=True)
class CallPath:
    live: LiveConfig
    redactor: Redactor
    admission: Admission
    lookup: Lookup
    listings: Listings
    policies: Policies
    pins: Pins
    checker: Ref[Check]
    approvals: Approvals
    tasks: Tasks
    resources: Resources
    journal: Journal
    is_brief: bool
    tallies: Tallies = field(factory=Tallies, init=False)
    _delivery: Delivery = field(init=False)
    _discovery: Discovery = field(init=False)

    def __attrs_post_init__(self) -> None:
        self._delivery = Delivery(self.live, self.policies)
        self._discovery = Discovery(self.lookup)

    def listing(self, agent: Agent) -> list[tuple[str, Json]]:
        """The definitions that an agent is shown, each with its name for model APIs."""
        if agent.discovery == "search":
            return list(DEFINITIONS.items())
        return [(tool.model_name, definition) for tool, definition in self.lookup.tools(agent)]

    async def call(self, name: str, params: Json, caller: Caller) -> Json:
        """Call the tool with this listed name or address. `params` are those of `tools/call`.

        Raises:
            CallError: for a failure of ours.
            RpcError: for an unknown tool, or a server's own error.
        """
        work, agent = self._begin, caller.agent
        if agent.discovery == "search" and name in DEFINITIONS:
            work = self._discover
            if name == CALL:
                with suppress(ValidationError):  # It is raised again where it leaves a record.
                    (name, params), work = self._discovery.unwrap(params), self._begin
        record = Record(new_request_id(), caller.session_id, agent.name, name[:1000])
        record.arguments = self._excerpt(params["arguments"])
        call = Call("tools/call", params, caller, math.inf, None, record)
        return await self._recorded(call, work)

    def stop_retrying(self) -> None:
        self._delivery.is_stopping = True

    async def hold_if_needed(self, address: str, call: Call) -> None:
        """For a request that does what the utility tool at `address` does."""
        tool = self.lookup.catalog.find(address)
        if tool is not None and self.policies.plan(tool).needs_approval:
            call.caller.takes_input_required = False
            await self.approvals.hold(call, tool, call.params)

    def _recorded(self, call: Call, work: Callable[[Call], Awaitable[Json]]) -> Awaitable[Json]:
        return (self._trace if is_tracing() else self._record)(call, work)

    async def _trace(self, call: Call, work: Callable[[Call], Awaitable[Json]]) -> Json:
        with call_span(call.record, call.params) as call.params:
            return await self._record(call, work)

    async def _record(self, call: Call, work: Callable[[Call], Awaitable[Json]]) -> Json:
        record = call.record
        try:
            with self.admission.while_its_agent_lasts(call):
                result = await work(call)
        except CallError as error:
            error.request_id = record.request_id
            error.message = self.redactor.for_caller(error.message)
            record.outcome, record.error = error.code, error.message
            raise
        except UnknownTool:
            record.outcome = "unknown_tool"
            raise
        except RpcError as error:
            record.outcome, record.error = "rpc_error", f"code {error.code}"
            record.result = self._excerpt(error.to_json())
            raise await redact_error(error, self.redactor) from None
        except Exception:
            record.outcome = "internal_error"
            raise
        else:
            has_failed = result.get("isError") is True or call.reports_failure
            outcome = "tool_error" if has_failed else "ok"
            record.outcome = "input_required" if needs_input(result) else outcome
            record.result = self._excerpt(result)
            return result
        finally:
            if not call.is_handed_over:
                record.duration = trio.current_time() - record.began
                self.tallies.count(record)
                self.journal.add(record)

    async def _begin(self, call: Call) -> Json:
        with self.admission.admitting():
            tool = call.tool = await self.lookup.find(call.record.tool, call.caller.agent)
            call.record.tool, call.record.source = tool.address, tool.source.name
            if tool.source.is_pinned:
                tool = call.tool = await self.lookup.find_afresh(tool, call.caller.agent)
                await self.pins.check(tool)
            arguments = call.params["arguments"]
            if tool.offered.coerce is not None:
                arguments = tool.offered.coerce(arguments)
            await validate(tool, arguments, self.checker)
            call.params = {**call.params, "name": tool.name, "arguments": arguments}
            if self.policies.plan(tool).is_async and not self.is_brief:
                return await self._hand_over(call)
            return await self._finish(call)

    async def _discover(self, call: Call) -> Json:
        with self.admission.admitting():
            name, arguments = call.record.tool, call.params["arguments"]
            return await self._discovery.answer(name, arguments, call.caller.agent)

    async def _finish(self, call: Call) -> Json:
        assert call.tool is not None
        call.confirm = self._confirm
        await self._approve(call, call.tool)
        tool = call.tool
        is_guarded = tool.source.is_pinned and tool.offered.rank is Rank.UTILITY
        if is_guarded and tool.name == "get_prompt":
            name = call.params["arguments"]["name"]
            await self.listings.check_prompt(tool.source, name, call.caller.agent)
        result = await self._delivery.deliver(call, tool, self.policies.plan(tool))
        if is_guarded and tool.name == "list_prompts":
            listed = result["structuredContent"]["prompts"]
            answer = {"prompts": self.listings.screen_prompts(tool.source, listed)}
            result = text_result(as_text(answer)) | {"structuredContent": answer}
        await self.resources.note_links(tool.source, result.get("content"), call.caller.agent)
        return await tidy_result(result, self.redactor)

    async def _hand_over(self, call: Call) -> Json:
        """Go on as a task, whose end is what the record will tell."""
        caller = Caller(principal=call.caller.principal, session_id=call.caller.session_id)
        record = evolve(call.record, steps=[])
        later = Call(call.method, call.params, caller, math.inf, call.tool, record)
        later.note("task", "it goes on in the background")
        work = partial(self._recorded, later, self._finish)
        task = await self.tasks.start(record.request_id, record.agent, record.tool, work)
        call.is_handed_over = True
        return task_result(evolve(task, status=WORKING, result=None))

    async def _confirm(self, call: Call) -> None:
        """Rights, tools, pins and rules may all have changed while a call waited."""
        try:
            call.tool = await self.lookup.find(call.record.tool, call.caller.agent)
        except UnknownTool:
            call.was_answered = True
            raise Unavailable(
                "The tool was withdrawn while the call waited. It was not sent."
            ) from None
        if call.tool.source.is_pinned:
            await self.pins.check(call.tool)
        await self._approve(call, call.tool)

    async def _approve(self, call: Call, tool: Tool) -> None:
        if self.policies.plan(tool).needs_approval and not call.is_approved:
            # One approval is for one run, so its rounds of input must not come back as new calls.
            call.caller.takes_input_required = False
            terms = partial(self.approvals.grants.terms, call.caller.agent)
            shown = terms(tool)
            with call.waiting_for_a_person():
                await self.approvals.hold(call, tool, call.params["arguments"])
            # If the name has come to mean another tool meanwhile, the person is asked again.
            call.is_approved = terms(self.lookup.catalog.find(tool.address) or tool) == shown
            await self._confirm(call)

    def _excerpt(self, payload: object) -> bytes | None:
        rules = self.live.config.settings.journal
        return excerpt(payload, rules.max_payload_bytes) if rules.payloads else None
