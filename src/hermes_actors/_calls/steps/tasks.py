"""Calls in `mode: async`. They run in this actor, and the store shows them to every gateway."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Never

import trio
from attrs import evolve
from msgspec import Raw
from msgspec.structs import replace

from ..._config.live import LiveConfig
from ..._config.models import OWNER
from ..._errors import (
    CHECK_ITS_EFFECT,
    CallError,
    OutcomeUnknown,
    Overloaded,
    RpcError,
    TooLarge,
    Unavailable,
)
from ..._protocol.codec import Json, encode
from ..._protocol.content import error_result
from ..._protocol.eras import unwrap_result
from ..._protocol.payloads import opened
from ..._store.engines.connection import StoreError
from ..._store.store import Store
from ..._store.tables import tasks as table
from ..._store.tables.tasks import WORKING, Task
from ...actors import Context
from ..background import Background
from ..call import Call, Caller, Proceed, Step
from ..outcome import Deferred, Outcome, reply_of

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_SAVE_SECONDS = 1
_PRUNE_SECONDS = 60
_MAX_RESULT_BYTES = 16 * 1024 * 1024
_REMARKS = {
    WORKING: "Call task_status with this task_id to get its result.",
    "cancelled": "It was cancelled. If it had begun, it may have run in part.",
    "outcome_unknown": "It was cut off. It may have run, so check its effect before you repeat it.",
}


def as_async(definition: Json) -> Json:
    """Its output schema would make a client reject the task id."""
    remark = "Runs in the background: returns a task_id at once, to be given to task_status."
    kept = {key: value for key, value in definition.items() if key != "outputSchema"}
    return {**kept, "description": f"{definition.get('description', '')}\n\n{remark}".lstrip()}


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


class Tasks:
    """The step that hands a call over, and the actor in which it then runs.

    With no `recording`, by which a task's end is written down, calls stay in the foreground.
    """

    def __init__(self, store: Store, live: LiveConfig, recording: Step | None) -> None:
        self._recording = recording
        self._store = store
        self._live = live
        # Those that are running, and those whose end the store has not taken yet.
        self._own: dict[str, Task] = {}
        self._scopes: dict[str, trio.CancelScope] = {}
        self._unsaved: set[Task] = set()
        self._endings = trio.lowlevel.ParkingLot()
        self._has_work = trio.Event()
        self._background = Background()

    def __len__(self) -> int:
        return len(self._scopes)

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if call.plan.is_async and self._recording is not None:
            return self._hand_over(call, self._recording, proceed)
        return proceed(call)

    async def _hand_over(self, call: Call, recording: Step, proceed: Proceed) -> Outcome:
        async def work() -> Json:
            try:
                return reply_of(await recording(later, proceed))
            finally:
                client.release()

        # Its client will not be there to hear from it, or to be asked.
        client, session_id = call.caller.client, call.caller.session_id
        caller = Caller(principal=call.caller.principal, client=client, session_id=session_id)
        later = replace(call, caller=caller, record=(record := evolve(call.record, steps=[])))
        later.note("task", "it goes on in the background")
        task = await self._start(record.request_id, record.agent, record.tool, work)
        client.hold()  # The task has not run yet, since there has been no checkpoint.
        return Deferred(task_result(evolve(task, status=WORKING, result=None)))

    def dismiss_removed_agents(self) -> None:
        for task_id, scope in self._scopes.items():
            if self._own[task_id].agent not in (OWNER.name, *self._live.config.agents):
                scope.cancel()

    async def run(self, ctx: Context[Never]) -> None:
        try:
            async with self._background.opened():
                ctx.ready()
                await self._tend()
        finally:
            with trio.move_on_after(_SAVE_SECONDS, shield=True):
                await self._save(*self._unsaved)

    async def _start(
        self, task_id: str, agent: str, tool: str, work: Callable[[], Awaitable[Json]]
    ) -> Task:
        """Unless this raises, `work` is certain to be run."""
        limit = self._live.config.settings.limits.max_tasks
        if len(self._own) >= limit:
            raise Overloaded(f"The gateway already has {limit} tasks running. Try again later.")
        task = self._own[task_id] = Task(task_id, self._store.lease.id, agent, tool)
        self._has_work.set()
        try:
            await self._save_new(task)
            await self._background.require_open()
        except BaseException:
            # If it was stored after all, nobody has its id. `prune` will clear it away.
            del self._own[task_id]
            self._unsaved.discard(task)
            raise
        self._scopes[task_id] = trio.CancelScope()
        self._background.start_soon(self._work, task, work)
        return task

    async def find(self, task_id: str, agent: str, wait: float) -> Task | None:
        """Wait up to so many seconds for it to end. Raises `StoreError`."""
        deadline = trio.current_time() + wait
        while True:
            task = self._own.get(task_id)
            task = task or await self._store.reader.run(table.find, task_id, agent)
            if task is None or task.agent != agent:
                return None
            if task.status != WORKING or trio.current_time() >= deadline:
                return task
            with trio.move_on_at(min(deadline, trio.current_time() + _POLL_SECONDS)):
                await self._endings.park()

    async def exist(self) -> bool:
        """Whether the store has any, of this gateway or another."""
        with trio.move_on_after(_SAVE_SECONDS), suppress(StoreError):
            return await self._store.reader.run(table.exist)
        return False

    async def wait_idle(self) -> None:
        while self._scopes:
            await self._endings.park()

    async def cancel(self, task_id: str, agent: str) -> None:
        if task_id not in self._own:
            await self._store.writer.run(table.want_cancelled, task_id, agent)
        elif task_id in self._scopes and self._own[task_id].agent == agent:
            self._scopes[task_id].cancel()

    async def _work(self, task: Task, work: Callable[[], Awaitable[Json]]) -> None:
        status, result = "outcome_unknown", None
        try:
            with self._scopes[task.id] as scope:
                result = unwrap_result(await work())
                if len(encode(result)) > _MAX_RESULT_BYTES:
                    raise TooLarge("A task's result is kept only up to 16 MB.", may_have_run=True)
                status = "failed" if result.get("isError") else "completed"
            status = "cancelled" if scope.cancelled_caught else status
        except CallError as error:
            result = error_result(error)
            status = error.code if error.code == "outcome_unknown" else "failed"
        except RpcError as error:
            status, result = (
                "failed",
                {"content": [{"type": "text", "text": str(error)}], "isError": True},
            )
        except Exception:  # A bug that one task runs into must cost only that task.
            logger.exception("The task %s failed", task.id)
            result = error_result(OutcomeUnknown(f"The gateway failed. It {CHECK_ITS_EFFECT}"))
        finally:
            task.status, task.result = status, result
            del self._scopes[task.id]
            self._unsaved.add(task)
            self._endings.unpark_all()
        await self._save(task)

    async def _save_new(self, task: Task) -> None:
        """Other replicas would deny that an unstored task exists, and its agent would repeat it."""
        if not self._store.is_shared:
            self._unsaved.add(task)
            with trio.move_on_after(_SAVE_SECONDS):
                await self._save(task)
            return
        try:
            await self._store.writer.run(table.save, evolve(task))
        except StoreError as error:
            raise Unavailable(
                f"The call was not sent, because its task cannot be stored: {error}"
            ) from None

    async def _save(self, *tasks: Task) -> None:
        with suppress(StoreError):
            for task in tasks:
                snapshot = evolve(task)
                await self._store.writer.run(table.save, snapshot)
                if task.status == snapshot.status:
                    self._unsaved.discard(task)
                if snapshot.status != WORKING:
                    self._own.pop(task.id, None)

    async def _tend(self) -> None:
        prune_at = trio.current_time()
        while True:
            await self._has_work.wait()
            await trio.sleep(_POLL_SECONDS)
            with suppress(StoreError):
                for task_id in await self._store.reader.run(table.to_cancel, list(self._scopes)):
                    if task_id in self._scopes:
                        self._scopes[task_id].cancel()
                await self._save(*self._unsaved)
                if trio.current_time() >= prune_at:
                    prune_at = trio.current_time() + _PRUNE_SECONDS
                    await self._store.writer.run(table.prune)
            if not self._own:
                self._has_work = trio.Event()
