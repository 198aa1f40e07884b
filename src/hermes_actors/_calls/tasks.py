"""The calls that run in the background. The store shows them to every gateway."""

import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Never

import trio
from attrs import evolve

from .._config.live import LiveConfig
from .._config.models import OWNER
from .._errors import CHECK_ITS_EFFECT, CallError, OutcomeUnknown, RpcError, TooLarge, Unavailable
from .._protocol.codec import Json, encode
from .._protocol.content import error_result, tool_error
from .._protocol.eras import unwrap_result
from .._protocol.jsonrpc import INVALID_PARAMS, read_error
from .._protocol.requests import Request
from .._shares import has_room
from .._store.engines.connection import StoreError
from .._store.store import Store
from .._store.tables import tasks as table
from .._store.tables.tasks import WORKING, Task
from ..actors import Context
from .background import Background
from .client import Question

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_SAVE_SECONDS = 1
_PRUNE_SECONDS = 60
_MAX_RESULT_BYTES = 16 * 1024 * 1024
_MAX_MESSAGE_CHARACTERS = 2000

Work = Callable[[], Awaitable[Json]]


class Job:
    """A call in the background of this gateway. Once it is published, it is a task."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.scope = trio.CancelScope()
        self.is_published = False
        # They are told of each change.
        self.watchers: dict[Callable[[Task], None], None] = {}
        # The server has ended its own task as cancelled.
        self.is_called_off = False
        self._questions: dict[str, Request] = {}
        self._used_keys: set[str] = set()
        self._numbers = itertools.count(1)

    def change(self, **changes: Any) -> None:
        self.task = evolve(self.task, updated_at=time.time(), **changes)
        for watcher in list(self.watchers):
            watcher(self.task)

    def tell(self, message: object) -> None:
        text = message[:_MAX_MESSAGE_CHARACTERS] if isinstance(message, str) else None
        if text not in (None, self.task.message) and self.task.status == WORKING:
            self.change(message=text)

    async def ask(self, question: Question) -> Json:
        """The question is shown in the task until it is answered. No key is ever used twice."""
        key = question.key
        while key is None or key in self._used_keys:
            key = f"input-{next(self._numbers)}"
        self._used_keys.add(key)
        self._questions[key] = pending = Request(question.method, question.params)
        self._show_questions()
        try:
            return await pending.wait()
        finally:
            if self._questions.pop(key, None):
                self._show_questions()

    def answer(self, answers: Json) -> None:
        if keys := answers.keys() & self._questions.keys():
            for key in keys:
                answer = answers[key]
                self._questions.pop(key).settle(
                    read_error(answer["error"]) if "error" in answer else answer
                )
            self._show_questions()

    def _show_questions(self) -> None:
        asked = self._questions.items()
        self.change(
            questions={key: {"method": it.method, "params": it.params} for key, it in asked}
        )


class Tasks:
    """The actor in which jobs run, and the way to any gateway's tasks."""

    def __init__(self, store: Store, live: LiveConfig) -> None:
        self._store = store
        self._live = live
        # Those that are running, and those whose end the store has not taken yet.
        self._jobs: dict[str, Job] = {}
        self._unsaved: dict[str, Job] = {}
        self._changes = trio.lowlevel.ParkingLot()
        self._has_work = trio.Event()
        self._background = Background()

    def __len__(self) -> int:
        return sum(job.is_published for job in self._running())

    def has_room_for(self, agent: str) -> bool:
        held = sum(job.task.agent == agent for job in self._jobs.values())
        limit = self._live.config.settings.limits.max_tasks
        return has_room(limit, len(self._jobs), held, is_owner=agent == OWNER.name)

    async def run(self, ctx: Context[Never]) -> None:
        try:
            async with self._background.opened():
                ctx.ready()
                await self._tend()
        finally:
            with trio.move_on_after(_SAVE_SECONDS, shield=True):
                await self._save(*self._unsaved.values())

    def new_job(self, task_id: str, agent: str, tool: str, client: str) -> Job:
        return Job(Task(task_id, self._store.lease.id, agent, tool, client=client))

    async def start(self, job: Job, work: Work, *, as_task: bool) -> None:
        """Unless this raises, `work` is certain to be run, and has not begun."""
        self._jobs[job.task.id] = job
        try:
            if as_task:
                await self.publish(job)
            await self._background.require_open()
        except BaseException as error:
            # If it was stored after all, nobody has its id. `prune` will clear it away.
            del self._jobs[job.task.id]
            self._unsaved.pop(job.task.id, None)
            if isinstance(error, StoreError):
                why = f"The call was not sent, because its task cannot be stored: {error}"
                raise Unavailable(why) from None
            raise
        self._background.start_soon(self._work, job, work)

    async def publish(self, job: Job) -> None:
        """Make it a task. Raises `StoreError` if other replicas would deny that it exists."""

        def on_change(task: Task) -> None:
            self._unsaved[task.id] = job
            self._has_work.set()
            self._changes.unpark_all()

        if self._store.is_shared:
            await self._store.writer.run(table.save, job.task)
        job.is_published, job.watchers[on_change] = True, None
        self._jobs[job.task.id] = job  # It may have ended meanwhile.
        on_change(job.task)
        if not self._store.is_shared:
            with trio.move_on_after(_SAVE_SECONDS):
                await self._save(job)

    async def find(
        self,
        task_id: str,
        agent: str,
        wait: float = 0,
        until: Callable[[Task], object] = lambda _: False,
    ) -> Task | None:
        """Wait up to so many seconds for it to end, or `until` holds. Raises `StoreError`."""
        deadline = trio.current_time() + wait
        while True:
            job = self.job_of(task_id, agent)
            task = job.task if job else await self._store.reader.run(table.find, task_id, agent)
            if (
                task is None
                or task.status != WORKING
                or until(task)
                or trio.current_time() >= deadline
            ):
                return task
            with trio.move_on_at(min(deadline, trio.current_time() + _POLL_SECONDS)):
                await self._changes.park()

    def job_of(self, task_id: str, agent: str) -> Job | None:
        job = self._jobs.get(task_id)
        return job if job and job.is_published and job.task.agent == agent else None

    async def made_by(self, agent: str, client: str) -> list[Task]:
        own = [it.task for it in self._jobs.values() if it.is_published]
        stored = await self._store.reader.run(table.made_by, agent, client)
        known = {it.id: it for it in stored}
        known |= {it.id: it for it in own if (it.agent, it.client) == (agent, client)}
        return sorted(known.values(), key=lambda it: (it.created_at, it.id))

    async def exist(self) -> bool:
        """Whether the store has any, of this gateway or another."""
        with trio.move_on_after(_SAVE_SECONDS), suppress(StoreError):
            return await self._store.reader.run(table.exist)
        return False

    async def cancel(self, task_id: str, agent: str) -> None:
        if job := self.job_of(task_id, agent):
            job.scope.cancel()
        else:
            await self._store.writer.run(table.want_cancelled, task_id, agent)

    async def answer(self, task_id: str, agent: str, answers: Json) -> None:
        if job := self.job_of(task_id, agent):
            job.answer(answers)
        elif not await self._store.writer.run(table.add_answers, task_id, agent, answers):
            why = "A task's answers may come to 16 MiB if another gateway runs it. Send less."
            raise RpcError(INVALID_PARAMS, why)

    async def wait_idle(self) -> None:
        while len(self):
            await self._changes.park()

    def dismiss_removed_agents(self) -> None:
        for job in self._running():
            if not self._live.has(job.task.agent):
                job.scope.cancel()

    def _running(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.task.status == WORKING]

    async def _work(self, job: Job, work: Work) -> None:
        status, result, error = "outcome_unknown", None, None
        try:
            with job.scope:
                answer = unwrap_result(await work())
                if job.is_published and len(encode(answer)) > _MAX_RESULT_BYTES:
                    raise TooLarge("A task's result is kept only up to 16 MB.", may_have_run=True)
                status, result = "failed" if answer.get("isError") else "completed", answer
        except CallError as failure:
            result = error_result(failure)
            status = failure.code if failure.code == "outcome_unknown" else "failed"
        except RpcError as failure:
            status, result, error = "failed", tool_error(str(failure)), failure.to_json()
        except Exception:  # A bug that one task runs into must cost only that task.
            logger.exception("The task %s failed", job.task.id)
            result = error_result(OutcomeUnknown(f"The gateway failed. It {CHECK_ITS_EFFECT}"))
        finally:
            if job.scope.cancelled_caught or job.is_called_off:
                status, result, error = "cancelled", None, None
            job.change(status=status, result=result, error=error, message=None, questions={})
            if not job.is_published:
                del self._jobs[job.task.id]
        if job.is_published:
            await self._save(job)

    async def _save(self, *jobs: Job) -> None:
        with suppress(StoreError):
            for job in jobs:
                await self._store.writer.run(table.save, task := job.task)
                if job.task is task:
                    self._unsaved.pop(task.id, None)
                if task.status != WORKING:
                    self._jobs.pop(task.id, None)

    async def _tend(self) -> None:
        prune_at = trio.current_time()
        while True:
            await self._has_work.wait()
            await trio.sleep(_POLL_SECONDS)
            with suppress(StoreError):
                orders = await self._store.reader.run(table.orders, list(self._jobs))
                for task_id, is_to_cancel, answers in orders:
                    if job := self._jobs.get(task_id):
                        job.scope.cancel() if is_to_cancel else job.answer(answers)
                await self._save(*self._unsaved.values())
                if trio.current_time() >= prune_at:
                    prune_at = trio.current_time() + _PRUNE_SECONDS
                    await self._store.writer.run(table.prune)
            if not any(job.is_published for job in self._jobs.values()):
                self._has_work = trio.Event()
