"""Following a server's task to its end, within the attempt that began it.

So a task has its call's rights, record and instance, and its server's id never reaches a client.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio
from msgspec.structs import replace

from ..._calls.call import TOOLS_CALL, Call
from ..._calls.destination import Attempt
from ..._calls.outcome import Answered, Failed, Fault, Lost, Outcome
from ..._errors import CHECK_ITS_EFFECT, OutcomeUnknown, RpcError
from ..._protocol import eras, tasks
from ..._protocol.codec import Json, as_object
from ..._protocol.content import tool_error
from ..._protocol.jsonrpc import read_error
from ..._protocol.requests import BadAnswer, BadStatus, ConnectionLost, WireError
from .connection_state import ConnectionState
from .questions import no_input, questions_in
from .session import Session

_USUAL_POLL_SECONDS, _SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 1, 0.05, 60
# How long a remote server may be out of reach before its task is given up.
_OUTAGE_SECONDS = 300
_CANCEL_SECONDS = 10


def asking_for_task(session: Session, call: Call) -> Call:
    """Add `task` to the params where it is wanted, since a legacy server must be asked for one."""
    if session.modern or call.method != TOOLS_CALL or "task" in call.params:
        return call
    support = tasks.support_of(call.tool.offered.definition)
    is_wanted = support == "required" or (support == "optional" and call.caller.takes_task)
    if is_wanted and tasks.has_legacy_tasks(session.greeting.capabilities):
        return replace(call, params=call.params | {"task": {}})
    return call


def task_in(result: Json, call: Call) -> Json | None:
    is_modern = result.get("resultType") == "task"
    task = result if is_modern else as_object(result.get("task") if "task" in call.params else None)
    return task if call.method == TOOLS_CALL and isinstance(task.get("taskId"), str) else None


async def follow(
    state: ConnectionState, session: Session, call: Call, attempt: Attempt, task: Json
) -> Outcome:
    """Cancelling this cancels the task. Raises `WireError` if the task is lost."""
    follower = _Follower(call, task)
    while True:
        try:
            with follower.carried_by(session, attempt.token):
                return await follower.to_the_end(session)
        except (ConnectionLost, BadStatus):
            # Another process or session would not know the task, or might have given its id away.
            can_return = session.is_stateless or not session.retired
            if not can_return or trio.current_time() > follower.heard_at + _OUTAGE_SECONDS:
                raise
        with follower.carried_by(session, attempt.token):
            await trio.sleep(_USUAL_POLL_SECONDS)
        if session.closed and not isinstance(found := await state.wait_ready(), Failed):
            if not (found.is_stateless and found.server.url == session.server.url):
                raise ConnectionLost("was replaced while it had the task")
            session, attempt.token = found, 0


class _Follower:
    """What is known of one task, which may outlast a connection."""

    def __init__(self, call: Call, task: Json) -> None:
        self._call, self._name = call, {"taskId": task["taskId"]}
        self._answered: set[str] = set()
        self._take(task)

    @contextmanager
    def carried_by(self, session: Session, token: int) -> Iterator[None]:
        """Count the task as a call in flight, so that the session is not recycled.

        If the block is cancelled, so is the server's task.
        """
        workload, task_id = session.workload, self._name["taskId"]
        token = workload.begin(self._call, session.peer.heard_at, token)
        workload.tasks[task_id], is_abandoned = self._call, True
        try:
            yield
        except Exception:
            is_abandoned = False
            raise
        else:
            is_abandoned = False
        finally:
            if is_abandoned:
                session.questions.withdraw(self._call)
                self._cancel(session)
            workload.tasks.pop(task_id, None)
            workload.end(token, is_abandoned=False)

    async def to_the_end(self, session: Session) -> Outcome:
        if not session.modern:
            return await self._wait_for_result(session)
        try:
            return await self._poll_to_the_end(session)
        except RpcError as error:
            lost = (
                f"The server {self._call.tool.source} has lost the task, which {CHECK_ITS_EFFECT}"
            )
            return Lost(
                OutcomeUnknown(f"{lost} It said: {session.clean(str(error))}"), Fault.CUT_OFF, 0
            )

    async def _wait_for_result(self, session: Session) -> Outcome:
        """`tasks/result` blocks, and brings the questions. Polls beside it bring the news."""

        async def poll() -> None:
            with suppress(RpcError, WireError):
                while True:
                    await trio.sleep(self._poll_seconds)
                    self._take(await session.ask_about(self._call, "tasks/get", self._name))

        reply: Json | Exception
        async with trio.open_nursery() as nursery:
            nursery.start_soon(poll)
            try:
                reply = await session.ask_about(self._call, "tasks/result", self._name)
            except (RpcError, WireError) as error:
                reply = error
            nursery.cancel_scope.cancel()
        if isinstance(reply, RpcError):
            return Answered(reply)
        if isinstance(reply, Exception):
            raise reply
        return Answered(eras.without_meta(reply, frozenset({tasks.RELATED_KEY})))

    async def _poll_to_the_end(self, session: Session) -> Outcome:
        source = self._call.tool.source
        while True:
            self._take(task := await session.ask_about(self._call, "tasks/get", self._name))
            match task.get("status"):
                case "completed" if isinstance(task.get("result"), dict):
                    return Answered(task["result"])
                case "completed":
                    raise BadAnswer("its task is completed, but has no result")
                case "failed":
                    return Answered(read_error(task.get("error")))
                case "cancelled":
                    return Answered(tool_error(f"The server {source} has cancelled the task."))
            if not (asked := [it for it in questions_in(task) if it.key not in self._answered]):
                await trio.sleep(self._poll_seconds)
                continue
            try:
                answers = await session.questions.answer_all(asked, self._call)
            except (RpcError, WireError) as error:
                self._cancel(session)
                return no_input(source, error)
            await session.ask_about(
                self._call, "tasks/update", self._name | {"inputResponses": answers}
            )
            self._answered |= answers.keys()

    def _take(self, task: Json) -> None:
        call, self.heard_at = self._call, trio.current_time()
        wished = task.get("pollIntervalMs", task.get("pollInterval"))
        seconds = wished / 1000 if isinstance(wished, int | float) else _USUAL_POLL_SECONDS
        self._poll_seconds = min(max(seconds, _SHORTEST_POLL_SECONDS), _LONGEST_POLL_SECONDS)
        call.note_alive()
        if call.caller.on_task is not None:
            call.caller.on_task(task)

    def _cancel(self, session: Session) -> None:
        async def cancel() -> None:
            with trio.move_on_after(_CANCEL_SECONDS), suppress(RpcError, WireError):
                await session.ask_about(self._call, "tasks/cancel", self._name)

        if not session.closed:
            session.nursery.start_soon(cancel)
