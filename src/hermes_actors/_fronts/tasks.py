"""Tasks as our clients see them, in the forms of either era."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from .._calls.call import Caller
from .._calls.client import Question
from .._calls.tasks import Tasks
from .._errors import CHECK_ITS_EFFECT, OutcomeUnknown, RpcError, Unavailable
from .._observe.records import timestamp
from .._protocol import eras
from .._protocol.codec import Json
from .._protocol.content import error_result
from .._protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS, read_error
from .._protocol.requests import WireError
from .._protocol.tasks import RELATED_KEY
from .._relay.relay import text_param
from .._store.engines.connection import StoreError
from .._store.tables.tasks import KEPT_SECONDS, WORKING, Task

_POLL_MILLISECONDS = 1000
_TTL_MILLISECONDS = KEPT_SECONDS * 1000
_CANCEL_SECONDS = 2
_PAGE_TASKS = 100


def legacy_form(task: Task) -> Json:
    status = "failed" if task.status == "outcome_unknown" else task.status
    return _common(task, status) | {"ttl": _TTL_MILLISECONDS, "pollInterval": _POLL_MILLISECONDS}


def modern_form(task: Task, *, is_detailed: bool = True) -> Json:
    """In this era, only a JSON-RPC error is a failure."""
    details: Json = {"inputRequests": task.questions} if task.questions else {}
    status = task.status
    if task.error is not None:
        details = {"error": eras.modern_error(read_error(task.error)).to_json()}
    elif status not in (WORKING, "cancelled"):
        status, details = "completed", {"result": {"resultType": "complete", **_result_of(task)}}
    times = {"ttlMs": _TTL_MILLISECONDS, "pollIntervalMs": _POLL_MILLISECONDS}
    return _common(task, status) | times | (details if is_detailed else {})


class TaskRequests:
    """Answers one caller's `tasks/...` requests."""

    def __init__(self, tasks: Tasks, caller: Caller) -> None:
        self._tasks, self._caller, self._agent = tasks, caller, caller.agent.name

    async def serve(self, method: str, params: Json, *, is_modern: bool) -> Json:
        try:
            if method == "tasks/list":
                return await self._list(params.get("cursor"))
            task = await self._find(text_param(params, "taskId"))
            return await (
                self._serve_modern(method, task, params)
                if is_modern
                else self._serve_legacy(method, task)
            )
        except StoreError as error:
            raise Unavailable(f"Tasks cannot be looked up now. Try again later. {error}") from None

    async def _serve_modern(self, method: str, task: Task, params: Json) -> Json:
        if method == "tasks/get":
            return modern_form(task)
        if method == "tasks/cancel":
            await self._cancel(task)
        elif not isinstance(given := params.get("inputResponses"), dict):
            raise RpcError(INVALID_PARAMS, "inputResponses must be an object")
        elif answers := {
            k: v for k, v in given.items() if k in task.questions and isinstance(v, dict)
        }:
            await self._tasks.answer(task.id, self._agent, answers)
        return {}

    async def _serve_legacy(self, method: str, task: Task) -> Json:
        if method == "tasks/get":
            return legacy_form(task)
        if method == "tasks/result":
            return await self._wait_for_result(task)
        ended = await self._cancel(task) if task.status == WORKING else None
        if ended is None or ended.status not in (WORKING, "cancelled"):
            status = legacy_form(ended or task)["status"]
            raise RpcError(INVALID_PARAMS, f"The task cannot be cancelled, since it is {status}")
        if ended.status == WORKING:  # It may yet complete, and "cancelled" would be final.
            raise RpcError(INTERNAL_ERROR, "The task has been told to stop, but has yet to")
        return legacy_form(ended)

    async def _wait_for_result(self, task: Task) -> Json:
        """A legacy client is asked the task's questions while it waits here."""

        async def put(key: str, question: Json) -> None:
            assert self._caller.ask is not None
            params = eras.with_meta(question["params"], related)
            try:
                answer = await self._caller.ask(Question(question["method"], params))
            except RpcError as error:
                answer = {"error": error.to_json()}
            except WireError:
                return  # The question stays, for the client's next `tasks/result`.
            give = partial(self._tasks.answer, task.id, self._agent)
            with suppress(StoreError, RpcError):
                try:
                    await give({key: eras.without_meta(answer, frozenset(related))})
                except RpcError as error:  # A client cannot be told of a flaw in its response.
                    await give({key: {"error": error.to_json()}})

        related = {RELATED_KEY: {"taskId": task.id}}
        asked: set[str] = set()
        failure = None
        async with trio.open_nursery() as nursery:
            try:
                while task.status == WORKING:
                    for key in task.questions.keys() - asked:
                        nursery.start_soon(put, key, task.questions[key])
                    asked.update(task.questions)
                    task = await self._find(
                        task.id, math.inf, lambda it: it.questions.keys() - asked
                    )
            except (RpcError, StoreError) as error:
                failure = error
            nursery.cancel_scope.cancel()
        if failure is not None:
            raise failure
        if task.error is not None:
            raise read_error(task.error)
        if task.status == "cancelled":
            raise RpcError(INTERNAL_ERROR, "The task was cancelled, and may have run in part")
        return eras.with_meta(_result_of(task), related)

    async def _list(self, cursor: object) -> Json:
        client = self._caller.client
        tasks = await self._tasks.made_by(self._agent, client.id)
        tasks = [it for it in tasks if client.catalog.only in (None, it.tool.partition(".")[0])]
        if cursor is not None:
            if cursor not in (ids := [it.id for it in tasks]):
                raise RpcError(INVALID_PARAMS, "Invalid params: this cursor is unknown")
            tasks = tasks[ids.index(str(cursor)) :]
        more = {"nextCursor": tasks[_PAGE_TASKS].id} if len(tasks) > _PAGE_TASKS else {}
        return {"tasks": list(map(legacy_form, tasks[:_PAGE_TASKS])), **more}

    async def _cancel(self, task: Task) -> Task:
        await self._tasks.cancel(task.id, self._agent)
        return await self._find(task.id, _CANCEL_SECONDS)

    async def _find(
        self, task_id: str, wait: float = 0, until: Callable[[Task], object] = lambda _: False
    ) -> Task:
        if (task := await self._tasks.find(task_id, self._agent, wait, until)) is None:
            raise RpcError(
                INVALID_PARAMS, "You have no task with this id. Tasks are kept for 7 days"
            )
        return task


def _common(task: Task, status: str) -> Json:
    message = task.error["message"] if task.error else task.message
    return {
        "taskId": task.id,
        "status": "input_required" if task.questions else status,
        **({"statusMessage": message} if message else {}),
        "createdAt": _timestamp(task.created_at),
        "lastUpdatedAt": _timestamp(task.updated_at),
    }


def _result_of(task: Task) -> Json:
    cut_off = OutcomeUnknown(f"The task was cut off. It {CHECK_ITS_EFFECT}")
    cut_off.request_id = task.id
    return error_result(cut_off) if task.result is None else task.result


def _timestamp(seconds: float) -> str:
    return timestamp(seconds).replace("+00:00", "Z")
