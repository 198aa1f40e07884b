"""The built-in tools that poll and cancel a task, and how a tool in `mode: async` is listed."""

from contextlib import suppress

from .._catalog.calls import Call
from .._catalog.names import Rank
from .._catalog.source import OfferedTool, PlainSource
from .._errors import Unavailable, ValidationError
from .._protocol.codec import Json, encode
from .._store.engines.connection import StoreError
from .._store.tables.tasks import WORKING, Task
from .tasks import Tasks

_MAX_WAIT_SECONDS = 50
_CANCEL_SECONDS = 2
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
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    return {
        "content": [{"type": "text", "text": text.decode()}, *blocks],
        "structuredContent": {**summary, "result": result} if result else summary,
        **({"isError": True} if task.status in ("failed", "outcome_unknown") else {}),
    }


class TaskTools(PlainSource):
    def __init__(self, name: str, tasks: Tasks) -> None:
        super().__init__(name)
        self._tasks = tasks

    def offers(self) -> list[OfferedTool]:
        wait = {"type": "number", "minimum": 0, "description": f"Up to {_MAX_WAIT_SECONDS}"}
        return [
            _tool(
                "task_status", "Get a background task's status, and its result.", wait_seconds=wait
            ),
            _tool("task_cancel", "Cancel a background task."),
        ]

    async def perform(self, call: Call) -> Json:
        assert call.tool is not None
        arguments, agent = call.params["arguments"], call.caller.agent.name
        task_id, wait = (
            arguments["task_id"],
            min(arguments.get("wait_seconds", 0), _MAX_WAIT_SECONDS),
        )
        call.was_answered = True
        try:
            if call.tool.name == "task_cancel":
                await self._tasks.cancel(task_id, agent)
                wait = _CANCEL_SECONDS
            task = await self._tasks.find(task_id, agent, wait)
        except StoreError as error:
            raise Unavailable(f"Tasks cannot be looked up now. Try again later. {error}") from None
        if task is None:
            raise ValidationError(
                "You have no task with this task_id. Results are kept for 7 days."
            )
        return task_result(task)


def _tool(name: str, description: str, **properties: Json) -> OfferedTool:
    schema = {
        "type": "object",
        "properties": {"task_id": {"type": "string"}, **properties},
        "required": ["task_id"],
    }
    definition = {
        "name": name,
        "description": description,
        "inputSchema": schema,
        "annotations": {"readOnlyHint": name == "task_status", "idempotentHint": True},
    }
    return OfferedTool(definition, Rank.LOCAL, is_built_in=True, coerce=_with_numeric_wait)


def _with_numeric_wait(arguments: Json) -> Json:
    with suppress(ValueError):
        if isinstance(wait := arguments.get("wait_seconds"), str) and wait[:1].isdecimal():
            return {**arguments, "wait_seconds": float(wait)}
    return arguments
