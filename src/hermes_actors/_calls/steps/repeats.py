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
from ..._protocol.content import describe_block
from ..._protocol.jsonrpc import read_error
from ..._protocol.payloads import decode_result, members_of, opened, payload_in
from ..._protocol.receipts import Receipt
from ..._store.engines.connection import StoreError
from ..._store.tables import writes
from ..._store.tables.writes import Claim, Entry
from ..call import TOOLS_CALL, Call, Proceed
from ..ledger import Ledger
from ..outcome import Outcome, Replayed
from ..write import Write, entry_for

_MAX_KEY_CHARACTERS = 255
_KEYS = frozenset({eras.IDEMPOTENCY_KEY})
_POLL_SECONDS = (0.002, 0.2)
# After so long with no word from another gateway, its caller is taken to have gone.
_VOUCH_SECONDS = 10
_AGAIN = "To run it a second time on purpose, make the same call again."


class Repeats:
    """Two steps: one before approval, and `mark_approved` after it.

    `recheck` holds a call against its agent's rights as they are now.
    """

    def __init__(
        self,
        live: LiveConfig,
        ledger: Ledger,
        journal: Journal,
        sweeper: Sweeper,
        redactor: Redactor,
        recheck: Callable[[Call], Awaitable[Call]],
    ) -> None:
        self._live, self._ledger, self._journal, self._sweeper = live, ledger, journal, sweeper
        self._redactor, self._recheck = redactor, recheck
        self._store = journal.store
        self._held: dict[Record, Write] = {}
        # When the youngest call that has come this far began.
        self._youngest = -math.inf

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        key = _key_of(call) if "_meta" in call.params and call.method == TOOLS_CALL else None
        if key is None and not call.plan.is_write:
            return proceed(call)
        call.record.is_write = call.plan.is_write
        if key is None and not call.plan.checks_repeats:
            return self._record_only(call, proceed)
        return self._guard(call, key, proceed)

    def mark_approved(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        return self._mark_first(call, proceed) if call.record.is_held else proceed(call)

    async def _mark_first(self, call: Call, proceed: Proceed) -> Outcome:
        call.record.is_held = False
        self._ledger.keep(call.record)
        if (write := self._held.get(call.record)) is not None:
            write.mark_sent()
        try:
            await self._ledger.wait_stored(may_fail=False)
        except StoreError as error:
            raise _unrecordable(error) from None
        return await proceed(call)

    async def _record_only(self, call: Call, proceed: Proceed) -> Outcome:
        record = call.record
        record.is_held = call.plan.needs_approval
        try:
            self._ledger.keep(record)
            if not record.is_held:
                try:
                    await self._ledger.wait_stored(may_fail=True)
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
            earlier = await self._look_back(call, write, receipt)
            if earlier is not None and not call.is_current:
                await self._recheck(call)
        except BaseException:
            write.withdraw()
            raise
        if earlier is None:
            outcome = await self._run(call if key is None else _keyless(call), write, proceed)
            if key is not None:  # Whoever has the answer can rely on its replay.
                with suppress(StoreError):
                    await self._ledger.wait_stored(may_fail=True)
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

    async def _look_back(self, call: Call, write: Write, receipt: Receipt) -> Entry | None:
        """Return the write that this one repeats, once that has ended. With none, send it."""
        own, record, ledger = write.entry, call.record, self._ledger
        must_be_stored = own.has_key or call.plan.needs_approval
        doubts, has_met_equal, pauses = None, False, _pauses()
        is_overtaken = record.began <= self._youngest
        self._youngest = max(self._youngest, record.began)
        insist_at = trio.current_time() + _VOUCH_SECONDS
        while True:
            # An equal call's caller may be this one's, which has hung up just now.
            if not own.has_key:
                await _wait_while(lambda: any(it.is_leaving for it in ledger.parties_before(write)))
            record.is_held = call.plan.needs_approval
            claim = Claim(own, self._journal.row_of(record), doubts)
            claim.insists = doubts is not None and trio.current_time() > insist_at
            try:
                verdict = await ledger.claim(claim, may_fail=not must_be_stored)
            except StoreError as error:
                if must_be_stored or has_met_equal:
                    raise _unrecordable(error) from None
                self._note_gap(call, error)
                write.run(is_entered=False)
                return None
            if verdict is None:
                break
            record.is_held = has_met_equal = True
            if not isinstance(verdict, Entry):
                doubts = verdict
                await trio.sleep(next(pauses))
            elif verdict.digest != own.digest:
                raise ValidationError(
                    "This idempotency key was used for another tool, project or set of arguments, "
                    f"at {timestamp(verdict.started_at)}. The call was not sent. Use a new key."
                )
            elif earlier := await self._wait_for(call, write, verdict, receipt):
                return earlier
            else:
                doubts, write.entry = None, own
        if own.has_key and own.agent in self._sweeper.full_agents:
            raise Overloaded(
                f"This agent has used {writes.MAX_KEYS:,} idempotency keys within a day, so the "
                "call was not sent. Try again later."
            )
        # A caller that has gone by now may have sent the call again, and that one may be ahead.
        # A legacy session stays with its gateway, so there it is known whether that can be.
        may_be_behind = is_overtaken or has_met_equal or call.caller.protocol == eras.MODERN_VERSION
        await _wait_while(lambda: receipt.is_in_doubt())
        if receipt.is_lost and may_be_behind:
            raise Unavailable("The call was not sent, because its caller had hung up.")
        write.run(is_entered=True)
        return None

    async def _wait_for(
        self, call: Call, write: Write, earlier: Entry, receipt: Receipt
    ) -> Entry | None:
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
                if receipt.is_lost or trio.current_time() > deadline:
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


def _unrecordable(error: StoreError) -> Unavailable:
    return Unavailable(
        "The call was not sent, because it could not be recorded first, and so might run twice. "
        f"Try again later. The cause: {error}"
    )


def _told(call: Call, earlier: Entry) -> Outcome:
    call.record.may_have_run = True
    return Outcome(
        Repeated(
            f"This call was not sent. {_when(earlier)}, and its answer never reached you. "
            f"{_AGAIN} {_fate(earlier)}"
        )
    )


def _replayed(call: Call, earlier: Entry) -> Outcome:
    call.record.may_have_run = True
    if earlier.answer is None:
        kind = Repeated if earlier.stage == "answered" else OutcomeUnknown
        told = f"This call was not sent. {_when(earlier)}, with the same key. {_fate(earlier)}"
        return Outcome(kind(told))
    stored = members_of(payload_in(earlier.answer))
    if "error" in stored:
        return Replayed(read_error(opened(stored["error"])))
    first = {"request_id": earlier.request_id, "started_at": timestamp(earlier.started_at)}
    return Replayed(
        eras.with_meta(decode_result(encode(stored["result"])), {eras.REPLAY_KEY: first})
    )


def _when(earlier: Entry) -> str:
    return (
        f"The same call was made {max(0, time.time() - earlier.started_at):.0f} s ago, at "
        f"{timestamp(earlier.started_at)}, as request {earlier.request_id}"
    )


def _fate(earlier: Entry) -> str:
    if earlier.stage in ("held", "sent"):
        return (
            f"The first call is still under way, so its outcome is unknown. It {CHECK_ITS_EFFECT}"
        )
    if earlier.stage == "unknown":
        return f"The outcome of the first call is unknown. It {CHECK_ITS_EFFECT}"
    if earlier.answer is None:
        return "The first call ran and was answered, but its answer was not kept."
    stored = decode_own(earlier.answer)
    if "error" in stored:
        return f"The first call was answered with this error:\n{stored['error']['message']}"
    result = stored["result"]
    blocks = result["content"] if isinstance(result.get("content"), list) else []
    text = "\n".join(describe_block(as_object(it)) for it in blocks)
    text = text or encode(result.get("structuredContent", {})).decode()
    how = "failed" if result.get("isError") is True else "ran"
    return f"The first call {how}, and this is its result:\n{text}"
