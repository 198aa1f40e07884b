"""Turning a call into a task: at once in `mode: async`, and otherwise when its server does."""

from collections.abc import Awaitable
from contextlib import suppress
from functools import partial

import trio
from attrs import evolve
from msgspec import Raw
from msgspec.structs import replace

from ..._catalog.tools import Tool
from ..._errors import CHECK_ITS_EFFECT, CallError, OutcomeUnknown, RpcError
from ..._protocol import tasks as protocol
from ..._protocol.codec import Json, encode
from ..._protocol.eras import with_meta
from ..._protocol.payloads import opened
from ..._shares import Holding
from ..._store.engines.connection import StoreError
from ..._store.tables.tasks import KEPT_SECONDS, WORKING, Task
from ..call import Call, Caller, Proceed, Step
from ..client import Question
from ..outcome import Deferred, Outcome, reply_of
from ..shares import Shares, counted_bytes
from ..tasks import Job, Tasks

_REMARKS = {
    WORKING: "Call task_status with this task_id to get its result.",
    "cancelled": "It was cancelled. If it had begun, it may have run in part.",
    "outcome_unknown": "It was cut off. It may have run, so check its effect before you repeat it.",
}


def as_async(definition: Json) -> Json:
    """Its output schema would make a client reject the task id."""
    remark = "Runs in the background: returns a task_id at once, to be given to task_status."
    kept = {k: v for k, v in protocol.as_optional(definition).items() if k != "outputSchema"}
    return {**kept, "description": f"{definition.get('description', '')}\n\n{remark}".lstrip()}


def is_owed_a_task(caller: Caller, tool: Tool | None) -> bool:
    """Whether a legacy client has asked for a task, of a tool that is listed as making them."""
    if tool is None or not caller.takes_task or caller.takes_input_required:
        return False
    return tool.plan.is_async or protocol.support_of(tool.definition) != "forbidden"


def task_result(task: Task) -> Json:
    summary = {"task_id": task.id, "tool": task.tool, "status": task.status}
    text = encode(summary | ({"note": _REMARKS[task.status]} if task.status in _REMARKS else {}))
    result = task.result or {}
    blocks = content if isinstance(content := opened(result.get("content")), list) else []
    return {
        "content": [{"type": "text", "text": text.decode()}, *blocks],
        "structuredContent": Raw(encode({**summary, "result": result})) if result else summary,
        **({"isError": True} if task.status in ("failed", "outcome_unknown") else {}),
    }


class HandOver:
    """The step that moves a call to the background.

    With no `recording`, by which a job's end is written down, calls stay in the foreground.
    """

    def __init__(self, tasks: Tasks, shares: Shares, recording: Step | None) -> None:
        self._tasks, self._shares = tasks, shares
        self._recording = recording

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if self._recording and (call.plan.is_async or (call.caller.takes_task and _may_be(call))):
            return self._hand_over(call, self._recording, proceed)
        return proceed(call)

    async def _hand_over(self, call: Call, recording: Step, proceed: Proceed) -> Outcome:
        if not self._tasks.has_room_for(call.record.agent):
            if call.plan.is_async or "task" in call.params:
                raise self._shares.refuse("max_tasks", call.record.agent)
            return await proceed(call)
        client, record = call.caller.client, call.record
        job = self._tasks.new_job(record.request_id, record.agent, record.tool, client.id)
        moved, holding = _MovedCall(call, job), Holding(self._shares.bytes, record.agent)
        await self._tasks.start(
            job, partial(moved.run, recording, proceed, holding), as_task=call.plan.is_async
        )
        client.hold()
        record.is_handed_over = record.may_have_run = True
        if call.plan.is_async:
            return Deferred(task_result(job.task), job.task)
        try:
            await moved.is_decided.wait()
            with suppress(StoreError):  # Then the caller waits for the result instead.
                is_replay = isinstance(moved.reply, dict) and not moved.call.record.attempts
                if moved.is_servers_task or (is_replay and is_owed_a_task(call.caller, call.tool)):
                    await self._tasks.publish(job)
                    moved.call.clock.allow(KEPT_SECONDS)
                    return Deferred({}, evolve(job.task, status=WORKING, questions={}, error=None))
            await moved.has_ended.wait()
        except BaseException:
            job.scope.cancel()
            raise
        return Deferred(moved.reply)


class _MovedCall:
    """A call as it runs in a job. Once that is a task, its client looks there for news."""

    def __init__(self, call: Call, job: Job) -> None:
        self._job, self._caller = job, (caller := call.caller)
        self.reply: Json | RpcError | CallError
        self.reply = OutcomeUnknown(f"The call was cut off. It {CHECK_ITS_EFFECT}")
        self.is_servers_task = False
        # It is decided when the server has made a task, or the call has ended without one.
        self.is_decided, self.has_ended = trio.Event(), trio.Event()
        if caller.takes_task:
            on_progress = caller.on_progress and self._pass_progress
            caller = replace(
                caller, ask=caller.ask and self._ask, on_progress=on_progress, is_gone=None
            )
        else:  # It polls by a tool, so it can be told or asked nothing.
            caller = Caller(
                principal=caller.principal,
                client=caller.client,
                session_id=caller.session_id,
                protocol=caller.protocol,
                script=caller.script,
            )
        if (receipt := self._caller.receipt) is not None:
            receipt()  # The request may be answered before the job asks for this.
        self.call = replace(
            call,
            caller=replace(caller, on_task=self._on_task, receipt=receipt),
            record=evolve(call.record, steps=[]),
        )
        if call.plan.is_async:
            self.call.note("task", "it goes on in the background")
            self.call = replace(
                self.call,
                params={key: value for key, value in call.params.items() if key != "task"},
                caller=replace(
                    self.call.caller,
                    takes_input_required=False,
                    on_progress=self._on_progress if caller.takes_task else None,
                ),
            )

    async def run(self, recording: Step, proceed: Proceed, holding: Holding) -> Json:
        """Its arguments stay in memory, and so in its agent's share, after its request."""
        try:
            with holding:
                holding.add(counted_bytes(self.call.params))
                outcome = await recording(self.call, proceed)
            self.reply = outcome.reply
            return reply_of(outcome)
        finally:
            self._caller.client.release()
            self.is_decided.set()
            self.has_ended.set()

    async def _ask(self, question: Question) -> Json:
        assert self._caller.ask is not None
        is_task = self.is_servers_task or self._job.is_published
        return await (self._job.ask if is_task else self._caller.ask)(question)

    def _on_progress(self, params: Json) -> None:
        self._job.tell(params.get("message"))
        self._pass_progress(params)

    def _pass_progress(self, params: Json) -> None:
        if self._job.is_published and not self._caller.takes_input_required:
            params = with_meta(params, {protocol.RELATED_KEY: {"taskId": self._job.task.id}})
        if self._caller.on_progress is not None:
            self._caller.on_progress(params)

    def _on_task(self, state: Json) -> None:
        if not self.is_servers_task:
            self.call.note("task", "its server has made a task of it")
        self._job.tell(state.get("statusMessage"))
        self._job.is_called_off = state.get("status") == "cancelled"
        self.is_servers_task = True
        self.is_decided.set()


def _may_be(call: Call) -> bool:
    """Whether its server may answer with a task."""
    capabilities = call.registration.offer.capabilities if call.registration else {}
    is_allowed = "task" in call.params or protocol.support_of(call.tool.definition) != "forbidden"
    is_legacy_task = is_allowed and protocol.has_legacy_tasks(capabilities)
    return is_legacy_task or protocol.has_extension(capabilities)
