"""The first step, and so the last to see a reply: it redacts an error, and keeps the record."""

from collections.abc import Awaitable, Callable

import trio
from msgspec.structs import replace

from ..._config.live import LiveConfig
from ..._errors import CallError, NeedsLogin, RpcError, UnknownTool
from ..._observe.journal import Journal
from ..._observe.records import Record
from ..._observe.redaction import Redactor
from ..._observe.tallies import Tallies
from ..._observe.traces import TRACED_METHODS, Traced, is_tracing, request_span
from ..._protocol.codec import Json, as_object
from ..._protocol.eras import needs_input
from ..._protocol.jsonrpc import URL_ELICITATION_REQUIRED, read_error
from ..._protocol.payloads import all_opened, first_bytes, written
from ..._protocol.tokens import tokens_in, tokens_of
from ..._store.tables.calls import RUNNING
from ..call import READS, TOOLS_CALL, Call, Proceed
from ..outcome import Answered, NeverSent, Outcome, Replayed

_SLOW_TO_REDACT_BYTES = 64 * 1024
_KEPT = frozenset({TOOLS_CALL, *READS})
_TARGET_KEYS = ("uri", "name", "arguments")


class Recording:
    """Every request has a record, but those of lists and completions are not written."""

    def __init__(self, live: LiveConfig, journal: Journal, redactor: Redactor) -> None:
        self.tallies = Tallies()
        # It is given the record of each call that ends in an error of ours.
        self.on_failure: Callable[[Record], None] = lambda record: None
        self._live = live
        self._journal = journal
        self._redactor = redactor

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        is_traced = is_tracing() and call.method in TRACED_METHODS
        return (self._trace if is_traced else self._record)(call, proceed)

    def describe(self, call: Call) -> None:
        """Note the name and the arguments that a call was made with."""
        if call.method == TOOLS_CALL:
            call.record.tool, arguments = call.params["name"][:1000], call.params["arguments"]
        else:
            arguments = {key: it for key, it in call.params.items() if key in _TARGET_KEYS}
        call.record.tokens = tokens_of(len(written(arguments)))
        if (limit := self._limit) is not None:
            call.record.keep_arguments(arguments, limit)

    def keep_late(self, record: Record, answer: Json | Exception) -> None:
        """Add an answer that has come after its attempt was given up."""
        is_error = isinstance(answer, Exception) or answer.get("isError") is True
        record.note("late answer", "an error" if is_error else "a result")
        if record.ended_at and record.result_bytes is None:
            if isinstance(answer, dict | RpcError):
                record.keep_result(_as_json(answer), self._limit)
            self._journal.add(record)

    def for_caller(self, text: str) -> str:
        return str(self._redactor.for_caller(text))

    async def redact_error(self, error: RpcError) -> RpcError:
        # A URL that a person must open often has a token in it, and is of no use without that.
        is_to_open = error.code == URL_ELICITATION_REQUIRED
        redact = self._redactor.for_approver if is_to_open else self._redactor.for_caller
        return read_error(await _redact(error.to_json(), redact))

    async def _trace(self, call: Call, proceed: Proceed) -> Outcome:
        caller = call.caller
        has_session = caller.message_id is not None and not caller.is_stateless
        traced = Traced(
            method=call.method,
            params=call.params,
            record=call.record,
            message_id=caller.message_id,
            session_id=caller.session_id if has_session else None,
            protocol=caller.protocol,
        )
        with request_span(traced, self._redactor) as params:
            outcome = await self._record(replace(call, params=params), proceed)
            traced.reply = outcome.reply
            return outcome

    async def _record(self, call: Call, proceed: Proceed) -> Outcome:
        record, is_kept = call.record, call.method in _KEPT
        if is_kept:
            self._journal.begin(record)
            if record.source is None:
                self.describe(call)
        try:
            try:
                outcome = await proceed(call)
            except (CallError, RpcError) as refusal:
                # Its frames lead back to this one, so a flood would leave the collector much to do.
                outcome = NeverSent(refusal.with_traceback(None))
            if record.is_handed_over:
                return outcome
            if isinstance(result := outcome.reply, dict):
                if result.get("isError") is True:  # A success is data, and passes as it is.
                    result = await _redact(result, self._redactor.for_caller)
                outcome = self._take_result(record, outcome, result)
                if (
                    call.caller.on_task is None or call.caller.takes_task
                ):  # Or `task_status` counts it.
                    record.tokens += tokens_in(result)
            else:
                outcome = replace(outcome, reply=await self._take_error(record, result))
            return outcome
        except Exception:
            record.outcome = "internal_error"
            raise
        finally:
            if record.outcome == RUNNING:
                record.outcome = "cancelled"
            self._journal.running.pop(record, None)
            if is_kept and not record.is_handed_over:
                record.duration = trio.current_time() - record.began
                self._journal.add(record)
                if call.method == TOOLS_CALL:
                    self.tallies.count(record)

    def _take_result(self, record: Record, outcome: Outcome, result: Json) -> Outcome:
        is_answer = isinstance(outcome, Answered) and not outcome.is_failure
        has_failed = not is_answer or result.get("isError") is True
        if isinstance(outcome, Replayed):
            record.outcome = "replayed"
        elif needs_input(result):
            record.outcome = "input_required"
        else:
            record.outcome = "tool_error" if has_failed else "ok"
        is_final = record.method == TOOLS_CALL and record.outcome != "input_required"
        if is_final and result.get("content") is None:
            result = {**result, "content": []}
        record.keep_result(result, self._limit)
        return outcome if result is outcome.reply else replace(outcome, reply=result)

    async def _take_error(
        self, record: Record, error: CallError | RpcError
    ) -> CallError | RpcError:
        record.tokens += tokens_of(len(str(error)))
        if isinstance(error, CallError):
            error.request_id = record.request_id
            error.may_have_run = record.may_have_run
            # Its outside text is clean already, and its link or command works only when whole.
            if not isinstance(error, NeedsLogin):
                error.message = self._redactor.for_caller(error.message)
            record.outcome, record.error = error.code, error.message
            self.on_failure(record)
        elif isinstance(error, UnknownTool):
            record.outcome = "unknown_tool"
        else:
            record.outcome, record.error = "rpc_error", f"code {error.code}"
            record.keep_result(error.to_json(), self._limit)
            return await self.redact_error(error)
        return error

    @property
    def _limit(self) -> int | None:
        rules = self._live.config.settings.journal
        return rules.max_payload_bytes if rules.payloads else None


def _as_json(answer: Json | RpcError) -> Json:
    return answer.to_json() if isinstance(answer, RpcError) else answer


async def _redact(value: Json, redact: Callable[[Json], object]) -> Json:
    def work() -> Json:
        # Only a member that holds a secret is written anew, so the others keep their digits.
        before = all_opened(value)
        after = as_object(redact(before))
        return {key: value[key] if before.get(key, ...) == it else it for key, it in after.items()}

    if len(first_bytes(value, _SLOW_TO_REDACT_BYTES)) < _SLOW_TO_REDACT_BYTES:
        return work()
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True)
