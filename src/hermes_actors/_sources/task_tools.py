"""The built-in tools that poll and cancel a task."""

from contextlib import suppress

from .._calls.call import Call
from .._calls.destination import Attempt, SourceStatus
from .._calls.outcome import Answered, Outcome
from .._calls.steps.tasks import task_result
from .._calls.tasks import Tasks
from .._catalog.definitions import OfferedTool
from .._catalog.names import Rank
from .._catalog.tools import Offer
from .._config.models import OwnEntry
from .._errors import Unavailable, ValidationError
from .._protocol.codec import Json
from .._store.engines.connection import StoreError
from .services import Services
from .source import Source

NAME = "_tasks"

_MAX_WAIT_SECONDS = 50
_CANCEL_SECONDS = 2


class TaskTools(Source[OwnEntry]):
    """The source of `task_status` and `task_cancel`. It has no actors, so it is never started."""

    def __init__(self, services: Services, tasks: Tasks) -> None:
        super().__init__(OwnEntry(name=NAME), services)
        self._tasks = tasks
        wait = {"type": "number", "minimum": 0, "description": f"Up to {_MAX_WAIT_SECONDS}"}
        status = "Get a background task's status, and its result."
        tools = [
            _tool("task_status", status, wait_seconds=wait),
            _tool("task_cancel", "Cancel a background task."),
        ]
        services.registry.add_common(self.registration)
        self.registration.publish(Offer(tools))

    def status(self) -> SourceStatus:
        return SourceStatus(name=self.name, state="running")

    async def send(self, call: Call, attempt: Attempt) -> Outcome:
        task_id, agent = call.arguments["task_id"], call.caller.agent.name
        wait = min(call.arguments.get("wait_seconds", 0), _MAX_WAIT_SECONDS)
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
        return Answered(task_result(task))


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
