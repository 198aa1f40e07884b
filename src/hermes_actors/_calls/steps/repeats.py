"""No write is sent before it is on record, nor one that repeats a call whose answer was lost."""

import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress

import trio
from msgspec.structs import replace

from ..._config.live import LiveConfig
from ..._errors import (
    CHECK_ITS_EFFECT,
    OutcomeUnknown,
    Overloaded,
    Repeated,
    Unavailable,
    ValidationError,
)
from ..._observe.journal import Journal
from ..._observe.records import Record, timestamp
from ..._observe.redaction import Redactor
from ..._observe.sweeper import Sweeper
from ..._protocol import eras
from ..._protocol.codec import Json, as_object, decode_own, encode
from ..._protocol.content import text_result, tool_error
from ..._protocol.jsonrpc import read_error
from ..._protocol.payloads import decode_result, members_of, opened, payload_in
from ..._protocol.receipts import Receipt
from ..._store.engines.connection import StoreError
from ..._store.tables import writes
from ..._store.tables.tasks import WORKING
from ..._store.tables.writes import Claim, Doubts, Entry, Verdict
from ..call import TOOLS_CALL, Call, Proceed
from ..ledger import Ledger
from ..outcome import Outcome, Replayed
from ..tasks import Tasks
from ..write import Write, entry_for
from .tasks import task_result

_MAX_KEY_CHARACTERS = 255
_KEYS = frozenset({eras.IDEMPOTENCY_KEY})
_POLL_SECONDS = (0.002, 0.2)
# After so long with no word from another gateway, its caller is taken to have gone.
_VOUCH_SECONDS = 10
_AGAIN = "To run it a second time on purpose, make the same call again."


class Told(Outcome, frozen=True):
    """The call was not sent, and its error says what became of the `first` one."""

    first: Entry
    # The first one's answer, of which the error has only the blocks.
    result: Json | None = None

    def with_result(self, result: Json) -> "Told":
        assert isinstance(self.reply, Repeated)
        return Told(Repeated(self.reply.message, _as_blocks(result)), self.first, result)


class Repeats:
    """A step before approval. `replay_task` comes before a call's task is made, and `mark_approved`
    after approval.

    `recheck` holds a call against its agent's rights as they are now.
    """

    def __init__(
        self,
        live: LiveConfig,
        ledger: Ledger,
        journal: Journal,
        sweeper: Sweeper,
        redactor: Redactor,
        tasks: Tasks,
        recheck: Callable[[Call], Awaitable[Call]],
    ) -> None:
        self._live, self._ledger, self._journal, self._sweeper = live, ledger, journal, sweeper
        self._redactor, self._tasks, self._recheck = redactor, tasks, recheck
        self._store = journal.store
        self._held: dict[Record, Write] = {}
        # When the youngest call that has come this far began.
        self._youngest = -math.inf

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        key = _key_of(call) if "_meta" in call.params and call.method == TOOLS_CALL else None
        if key is None and not call.plan.is_write:
            may_overtake = call.caller.session_id in self._ledger.sessions_in_line
            return self._follow_writes(call, proceed) if may_overtake else proceed(call)
        call.record.is_write = call.plan.is_write
        if key is None and (call.caller.is_gateway or not call.plan.checks_repeats):
            return self._record_only(call, proceed)
        return self._guard(call, key, proceed)

    async def _follow_writes(self, call: Call, proceed: Proceed) -> Outcome:
        await self._ledger.wait_behind(call.caller.session_id)
        return await proceed(call)

    def replay_task(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if "_meta" in call.params and (key := _key_of(call)):
            return self._replay_task(call, key, proceed)
        return proceed(call)

    async def _replay_task(self, call: Call, key: str, proceed: Proceed) -> Outcome:
        """A task's id is that of its request. Where none is found, the next step still guards."""
        own, task = entry_for(call, key, self._store.lease.id), None
        with suppress(StoreError):
            if earlier := await self._store.reader.run(writes.find_key, own.mark):
                if earlier.digest != own.digest:
                    raise _another_call(earlier)
                task = await self._tasks.find(earlier.request_id, own.agent)
        if task is None or earlier is None or task.status not in (WORKING, "completed", "failed"):
            return await proceed(call)
        call.record.may_have_run = True
        return Replayed(_marked(task_result(task), earlier), task)

    def mark_approved(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        return self._mark_first(call, proceed) if call.record.is_held else proceed(call)

    async def _mark_first(self, call: Call, proceed: Proceed) -> Outcome:
        await self.mark_sent(call)
        return await proceed(call)

    async def mark_sent(self, call: Call) -> None:
        """Store that it is held no longer, and all that is before that. Raises `Unavailable`."""
        call.record.is_held = False
        self._ledger.keep(call.record)
        if (write := self._held.get(call.record)) is not None:
            write.mark_sent()
        try:
            await self._ledger.wait_stored(call.caller.session_id, may_fail=False)
        except StoreError as error:
            raise _unrecordable(error) from None

    async def _record_only(self, call: Call, proceed: Proceed) -> Outcome:
        record = call.record
        record.is_held = call.plan.needs_approval
        try:
            self._ledger.keep(record)
            if not record.is_held:
                try:
                    await self._ledger.wait_stored(call.caller.session_id, may_fail=True)
                except StoreError as error:
                    self._note_gap(call, error)
            return await proceed(call)
        finally:
            self._ledger.keep(record)

    async def _guard(self, call: Call, key: str | None, proceed: Proceed) -> Outcome:
        caller, record = call.caller, call.record
        receipt = caller.receipt() if caller.receipt and key is None else Receipt()
        redactor = self._redactor if self._live.config.settings.journal.payloads else None
        entry = entry_for(call, key, self._store.lease.id)
        write = Write(self._ledger, entry, record, receipt, redactor)
        try:
            earlier = await self._look_back(call, write)
            if earlier is not None and not call.is_current:
                await self._recheck(call)
        except BaseException:
            write.withdraw()
            raise
        if earlier is None:
            outcome = await self._run(call if key is None else _keyless(call), write, proceed)
            if key is not None:  # Whoever has the answer can rely on its replay.
                with suppress(StoreError):
                    await self._ledger.wait_stored(caller.session_id, may_fail=True)
                self._ledger.keep(record)
        elif key is None:
            write.stand_in(earlier)
            outcome = _told(call, earlier)
        else:
            write.withdraw()
            outcome = _replayed(call, earlier)
        if caller.receipt is None:
            receipt.arrive()
        return outcome

    async def _run(self, call: Call, write: Write, proceed: Proceed) -> Outcome:
        def on_late(record: Record, answer: Json | Exception) -> None:
            write.take_late(answer)
            if keep_late is not None:
                keep_late(record, answer)

        record, keep_late, outcome = call.record, call.on_late, None
        if record.is_held:
            self._held[record] = write
        try:
            outcome = await proceed(replace(call, on_late=on_late))
            return outcome
        finally:
            self._held.pop(record, None)
            write.end(outcome)
            self._ledger.keep(record)

    async def _look_back(self, call: Call, write: Write) -> Entry | None:
        """Return the write that this one repeats, once that has ended. With none, send it."""
        own, record, receipt = write.entry, call.record, write.receipt
        must_be_stored = own.has_key or call.plan.needs_approval
        # A legacy session stays with its gateway, so there it is known whether it was overtaken.
        is_modern = call.caller.protocol == eras.MODERN_VERSION
        may_be_behind = is_modern or record.began <= self._youngest
        self._youngest = max(self._youngest, record.began)
        if may_be_behind:
            await _give_way_if_forsaken(receipt)
        try:
            verdict = await self._claim(call, write, may_fail=not must_be_stored)
        except StoreError as error:
            if must_be_stored:
                raise _unrecordable(error) from None
            self._note_gap(call, error)
            write.run(is_entered=False)
            return None
        if verdict is not None:
            try:
                if earlier := await self._settle(call, write, verdict):
                    return earlier
            except StoreError as error:
                raise _unrecordable(error) from None
        if own.has_key and own.agent in self._sweeper.full_agents:
            raise Overloaded(
                f"This agent has used {writes.MAX_KEYS:,} idempotency keys within a day, so the "
                "call was not sent. Try again later."
            )
        if may_be_behind or verdict is not None:
            await _give_way_if_forsaken(receipt)
        write.run(is_entered=True)
        return None

    async def _claim(
        self,
        call: Call,
        write: Write,
        doubts: Doubts | None = None,
        *,
        insists: bool = False,
        may_fail: bool = False,
    ) -> Verdict:
        """Ask the store whether it may be sent. If so, that has stored its record."""
        record, ledger = call.record, self._ledger
        # An equal call's caller may be this one's, which has hung up.
        if not write.entry.has_key and ledger.has_equals(write):
            await _wait_while(lambda: any(it.is_leaving for it in ledger.parties_before(write)))
        record.is_held = call.plan.needs_approval
        claim = Claim(write.entry, self._journal.row_of(record), doubts, insists)
        verdict = await ledger.claim(claim, call.caller.session_id, may_fail=may_fail)
        record.is_held |= verdict is not None  # It is not sent without another claim.
        return verdict

    async def _settle(self, call: Call, write: Write, verdict: Verdict) -> Entry | None:
        """Wait until it is known whether the equal writes that it has met are what it repeats."""
        own, receipt, pauses = write.entry, write.receipt, _pauses()
        insist_at = trio.current_time() + _VOUCH_SECONDS
        while verdict is not None:
            if not isinstance(verdict, Entry):
                await trio.sleep(next(pauses))
                await _give_way_if_forsaken(receipt)
                insists = trio.current_time() > insist_at
                verdict = await self._claim(call, write, verdict, insists=insists)
            elif verdict.digest != own.digest:
                raise _another_call(verdict)
            elif earlier := await self._wait_for(call, write, verdict):
                return earlier
            else:
                write.entry = own
                await _give_way_if_forsaken(receipt)
                verdict = await self._claim(call, write)
        return None

    async def _wait_for(self, call: Call, write: Write, earlier: Entry) -> Entry | None:
        """Wait for its end, for as long as this call may last. `None` says that it was not sent."""
        write.entry = earlier
        call.note("repeat", f"of request {earlier.request_id}")
        deadline, found = trio.current_time() + call.plan.timeout, earlier
        with call.waiting_for(f"the same call of {timestamp(earlier.started_at)} to end"):
            for pause in _pauses():
                with suppress(StoreError):
                    reading = self._store.reader.run(
                        writes.find, self._store.lease.id, earlier.request_id
                    )
                    if (latest := await reading) is None:
                        return None
                    if not (found := latest).is_under_way:
                        break
                if found.stage == "held":  # A wait for a person counts against no timeout.
                    deadline = trio.current_time() + call.plan.timeout
                if write.receipt.is_lost or trio.current_time() > deadline:
                    break
                await trio.sleep(pause)
        return found

    def _note_gap(self, call: Call, error: StoreError) -> None:
        self._ledger.unrecorded += 1
        self._ledger.keep(call.record)
        call.note("unrecorded", str(error))


def _key_of(call: Call) -> str | None:
    key = as_object(call.params["_meta"]).get(eras.IDEMPOTENCY_KEY)
    if key is None or (isinstance(key, str) and 0 < len(key) <= _MAX_KEY_CHARACTERS):
        return key
    raise ValidationError(
        f"An idempotency key must be text of 1 to {_MAX_KEY_CHARACTERS} characters. "
        "The call was not sent."
    )


def _keyless(call: Call) -> Call:
    """A key is its agent's own, so no server sees it. It stands for all the rounds of one call."""
    return replace(call.in_one_piece(), params=eras.without_meta(call.params, _KEYS))


def _pauses() -> Iterator[float]:
    pause, longest = _POLL_SECONDS
    while True:
        yield pause
        pause = min(1.5 * pause, longest)


async def _wait_while(is_so: Callable[[], bool]) -> None:
    """This polls, since it is for a doubt that is rare and brief."""
    for pause in _pauses():
        if not is_so():
            return
        await trio.sleep(pause)


async def _give_way_if_forsaken(receipt: Receipt) -> None:
    """A caller that has gone may have sent the call again, and that one may be ahead of this."""
    if receipt.is_in_doubt():
        await _wait_while(lambda: receipt.is_in_doubt())
    if receipt.is_lost:
        raise Unavailable("The call was not sent, because its caller had hung up.")


def _unrecordable(error: StoreError) -> Unavailable:
    return Unavailable(
        "The call was not sent, because it could not be recorded first, and so might run twice. "
        f"Try again later. The cause: {error}"
    )


def _another_call(earlier: Entry) -> ValidationError:
    return ValidationError(
        "This idempotency key was used for another tool, project or set of arguments, "
        f"at {timestamp(earlier.started_at)}. The call was not sent. Use a new key."
    )


def _told(call: Call, earlier: Entry) -> Outcome:
    call.record.may_have_run = True
    told = f"This call was not sent. {_when(earlier)}, and its answer never reached you. {_AGAIN}"
    if earlier.answer is None:
        return Told(Repeated(f"{told} {_without_answer(earlier)}"), earlier)
    stored = decode_own(earlier.answer)
    if "error" in stored:
        told += " The first call was answered with this error:"
        return Told(Repeated(told), earlier).with_result(tool_error(stored["error"]["message"]))
    how = "failed" if stored["result"].get("isError") is True else "ran"
    told += f" The first call {how}, and this is its result:"
    return Told(Repeated(told), earlier).with_result(stored["result"])


def _as_blocks(result: Json) -> list[Json]:
    """An error has no structured content, so that becomes text, unless a text says the same."""
    content = result.get("content")
    blocks = list(map(as_object, content)) if isinstance(content, list) else []
    if (structured := result.get("structuredContent")) is None:
        return blocks
    for block in blocks:
        with suppress(ValueError):
            if decode_own(str(block.get("text"))) == structured:
                return blocks
    return [*blocks, *text_result(encode(structured).decode())["content"]]


def _replayed(call: Call, earlier: Entry) -> Outcome:
    call.record.may_have_run = True
    if earlier.answer is None:
        kind = Repeated if earlier.stage == "answered" else OutcomeUnknown
        told = f"This call was not sent. {_when(earlier)}, with the same key."
        return Told(kind(f"{told} {_without_answer(earlier)}"), earlier)
    stored = members_of(payload_in(earlier.answer))
    if "error" in stored:
        return Replayed(read_error(opened(stored["error"])))
    return Replayed(_marked(decode_result(encode(stored["result"])), earlier))


def _marked(result: Json, earlier: Entry) -> Json:
    first = {"request_id": earlier.request_id, "started_at": timestamp(earlier.started_at)}
    return eras.with_meta(result, {eras.REPLAY_KEY: first})


def _when(earlier: Entry) -> str:
    return (
        f"The same call was made {max(0, time.time() - earlier.started_at):.0f} s ago, at "
        f"{timestamp(earlier.started_at)}, as request {earlier.request_id}"
    )


def _without_answer(earlier: Entry) -> str:
    if earlier.stage == "answered":
        return "The first call ran and was answered, but its answer was not kept."
    if earlier.stage == "unknown":
        return f"The outcome of the first call is unknown. It {CHECK_ITS_EFFECT}"
    return f"The first call is still under way, so its outcome is unknown. It {CHECK_ITS_EFFECT}"
