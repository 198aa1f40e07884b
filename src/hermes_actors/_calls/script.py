"""One run of a script: the calls that it makes, and the account of its writes."""

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Protocol

import trio
from msgspec import Raw
from msgspec.structs import replace

from .._config.models import Settings
from .._errors import CallError, Repeated, RpcError
from .._observe.abridging import abridged
from .._observe.records import Record
from .._protocol.codec import Json
from .._protocol.content import text_block, tool_error
from .._protocol.eras import SCRIPT_KEY
from .._protocol.payloads import size_of
from .._scripts.workers import Message, Worker
from .._store.tables.calls import RUNNING
from .call import Call, Caller, Clock, Proceed

_MAX_AT_ONCE = 16
_ARGUMENT_BYTES = 160
_FATES = {
    "ok": "ran",
    "tool_error": "ran, and answered with an error",
    "rpc_error": "was answered with an error",
    "task": "goes on as a task",
}
_DOUBTFUL = "MAY have run, so check its effect"


class Path(Protocol):
    """The pipeline, as a script sees it."""

    @property
    def proceed(self) -> Proceed: ...

    def new_call(self, params: Json, caller: Caller, clock: Clock) -> Call: ...


class Script:
    """`before_write` is awaited before each write is sent, and raises if that may not be."""

    def __init__(
        self,
        call: Call,
        path: Path,
        settings: Settings,
        before_write: Callable[[], Awaitable[None]],
    ) -> None:
        self.id = call.record.request_id
        self._call, self._path, self._before_write = call, path, before_write
        self._limits = limits = settings.limits
        self._memory_bytes = limits.script_memory_mb * 1024 * 1024
        self._message_bytes = min(settings.max_message_bytes, self._memory_bytes)
        self._caller = replace(
            call.in_one_piece().caller,
            script=self,
            on_progress=call.caller.on_progress and self._tell,
            takes_task=False,
            is_gateway=False,
            receipt=None,
        )
        # So few run at once that no limit refuses a call for the script's own haste.
        most = min(_MAX_AT_ONCE, limits.max_queued + 1, max(1, limits.max_calls_in_flight // 2))
        self._places = trio.CapacityLimiter(most)
        # It has stopped halfway, or may have, so to run it again could repeat a write.
        self.is_unfinished = True
        self._count = self._answered = 0
        # By tool, the calls that may have run and were no writes.
        self._harmless = Counter[str]()
        # The calls that have begun and are not known to be writes, each with its arguments.
        self._others: dict[Record, tuple[Raw, trio.CancelScope]] = {}
        # Each with the start of its arguments.
        self._writes: dict[Record, str] = {}
        # What is called off when the script ends. A write that is under way is left to finish.
        self._needless: set[trio.CancelScope] = set()
        self._is_over = False

    @property
    def may_have_written(self) -> bool:
        return any(record.may_have_run for record in self._writes)

    async def note_write(self, call: Call) -> None:
        """A write that has become a task comes here again, with a record that is not ours."""
        if call.record in self._others:
            await self._before_write()
            await trio.lowlevel.checkpoint_if_cancelled()
            arguments, scope = self._others.pop(call.record)
            self._writes[call.record] = abridged(arguments, _ARGUMENT_BYTES).decode()
            self._needless.discard(scope)

    async def run(self, worker: Worker, code: str) -> Json:
        """Return its result, which is an error if it has failed."""
        seconds = self._limits.script_timeout_ms / 1000
        last = Message(failure=f"It took over {seconds:g} s (limits.script_timeout_ms).")
        self._call.clock.start(seconds)
        with self._call.clock.running():
            async with trio.open_nursery() as nursery:
                await worker.send(self._order(code))
                last = await self._serve(worker, nursery)
                self._is_over = True
                for scope in self._needless:
                    scope.cancel()
        meta = {SCRIPT_KEY: {"id": self.id, "calls": self._count}}
        return self._result(last) | {"_meta": meta}

    def _order(self, code: str) -> Json:
        return {
            "code": code,
            "compute_seconds": self._limits.script_compute_ms / 1000,
            "memory_bytes": self._memory_bytes,
            "message_bytes": self._message_bytes,
            "output_bytes": self._limits.max_script_output_bytes,
            "calls": self._limits.max_script_calls,
        }

    async def _serve(self, worker: Worker, nursery: trio.Nursery) -> Message:
        while not (message := await worker.receive()).is_last:
            if message.name is not None:
                if self._count == (most := self._limits.max_script_calls):
                    return Message(
                        failure=f"It made over {most:,} calls (limits.max_script_calls)."
                    )
                self._count += 1
            await nursery.start(self._answer, message, worker)  # This keeps the calls in order.
        return message

    async def _answer(
        self, wish: Message, worker: Worker, task_status: trio.TaskStatus[None]
    ) -> None:
        with trio.CancelScope() as scope:
            self._needless.add(scope)
            task_status.started()
            if wish.name is None:
                await trio.sleep(wish.sleep)
                await worker.send({"id": wish.id, "result": None})
            else:
                async with self._places:  # An answer keeps its place until the worker has taken it.
                    reply = await self._make(wish, scope)
                    if not self._is_over:
                        self._answered += 1
                        await worker.send(
                            {"id": wish.id, "name": wish.name} | self._as_answer(reply)
                        )
            self._needless.discard(scope)

    async def _make(self, wish: Message, scope: trio.CancelScope) -> Json | RpcError | CallError:
        params = {"name": wish.name, "arguments": wish.arguments}
        call = self._path.new_call(params, self._caller, Clock(self._call.clock))
        self._others[call.record] = wish.arguments, scope
        try:
            return (await self._path.proceed(call)).reply
        finally:
            if self._others.pop(call.record, None) and call.record.attempts:
                self._harmless[call.record.tool] += 1

    def _as_answer(self, reply: Json | RpcError | CallError) -> Json:
        if not isinstance(reply, dict):
            return {"error": str(reply)}
        if (size := size_of(reply)) > self._memory_bytes // 4:
            why = "which is over a quarter of limits.script_memory_mb"
            return {"error": f"too_large: The tool ran, but its result has {size:,} bytes, {why}."}
        return {"result": reply}

    def _tell(self, progress: Json) -> None:
        """The numbers of many calls mean nothing together, so only their words are passed on."""
        if not self._is_over and (tell := self._call.caller.on_progress) and "message" in progress:
            tell({"message": progress["message"]})

    def _result(self, last: Message) -> Json:
        writes = [
            (it.tool, arguments, "task" if it.is_handed_over else it.outcome, it.request_id)
            for it, arguments in self._writes.items()
            if it.may_have_run
        ]
        account = account_of(writes)
        if others := ", ".join(f"{tool} x{count}" for tool, count in self._harmless.items()):
            account += f"\nIt has also made these calls, which are safe to repeat: {others}"
        if last.answer is None:
            return tool_error(f"The script failed.\n{last.failure}\n\n{account}")
        remarks = []
        if unanswered := self._count - self._answered:
            remarks.append(f"It has ended without waiting for {unanswered} of its calls.")
        if any(outcome not in _FATES for _, _, outcome, _ in writes):
            remarks.append("Not every write was answered.")
        self.is_unfinished = bool(remarks)
        texts = [
            last.answer,
            *[f"About the script: {' '.join(remarks)}\n{account}"] * bool(remarks),
        ]
        return {"content": list(map(text_block, texts))}


# Its tool, its arguments, its outcome and its id.
Written = tuple[str, str, str, str]


def account_of(writes: Iterable[Written]) -> str:
    if not (lines := list(map(_line, writes))):
        return "It has sent nothing that is unsafe to repeat."
    advice = "Do not make them again. Send a script for only what is left."
    return "\n".join([f"It has sent these {len(lines)} writes, and no other:", *lines, advice])


def stored_writes(records: Iterable[Json]) -> Iterator[Written]:
    """A task that still waits has not been sent, but it will be."""
    for record in records:
        outcome, arguments = record["outcome"], record["arguments"] or "(no arguments are kept)"
        if outcome == RUNNING and any(step["kind"] == "task" for step in record["steps"]):
            outcome = "task"
        was_sent = record["may_have_run"] and outcome != Repeated.code
        if record["is_write"] and (was_sent or outcome == "task"):
            start = abridged(arguments.encode(errors="replace"), _ARGUMENT_BYTES)
            yield record["tool"], start.decode(errors="replace"), outcome, record["request_id"]


def _line(write: Written) -> str:
    tool, arguments, outcome, request_id = write
    name = "" if outcome == "ok" else f" ({request_id})"
    return f"- {tool} {arguments} {_FATES.get(outcome, _DOUBTFUL)}{name}"
