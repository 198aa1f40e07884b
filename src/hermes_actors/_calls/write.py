"""One call's part in the table of writes, from its claim until its caller has been told.

`_store/tables/writes.py` says what a row means. Here, each thing that can happen to the call is
turned into the change that its row needs.
"""

import hashlib
import time
from collections.abc import Callable
from decimal import Decimal
from functools import partial

import msgspec
from msgspec.structs import replace

from .._errors import CallTimeout, RpcError
from .._observe.records import Record
from .._observe.redaction import Redactor
from .._protocol import eras
from .._protocol.codec import Json, encode
from .._protocol.payloads import all_opened, size_of, written
from .._protocol.receipts import Fate, Receipt
from .._store.tables import writes
from .._store.tables.writes import KEY_SECONDS, REPEAT_SECONDS, Entry
from .call import Call
from .ledger import Ledger
from .outcome import Answered, Outcome

MAX_ANSWER_BYTES = 1024 * 1024
# A server that is told to cancel may answer all the same, and a repeat waits so long for that.
_HOPE_SECONDS = 5
# An answer up to this size stays in memory after it has arrived, in case a cancellation crosses it.
_RETRACTABLE_BYTES = 8 * 1024

_EXACTLY = msgspec.json.Decoder(float_hook=Decimal)
_SORTED = msgspec.json.Encoder(decimal_format="number", order="sorted")


def entry_for(call: Call, key: str | None, gateway: str) -> Entry:
    record, params = call.record, call.params
    what = encode([record.agent, record.project, call.tool.key if call.found else params["name"]])
    digest = _hash(what + _canonical(call.as_asked or params["arguments"]))
    has_key = key is not None
    return Entry(
        request_id=record.request_id,
        mark=_hash(encode([record.agent, key])) if has_key else digest,
        digest=digest,
        agent=record.agent,
        gateway=gateway,
        started_at=record.started_at,
        expires_at=time.time() + (KEY_SECONDS if has_key else REPEAT_SECONDS),
        stage="held" if call.plan.needs_approval else "sent",
        waiter="" if has_key else record.request_id,
        waiter_gateway="" if has_key else gateway,
    )


class Write:
    """It either runs its own `entry`, or stands in for the caller of an earlier one.

    With no `redactor`, answers are not kept.
    """

    def __init__(
        self,
        ledger: Ledger,
        entry: Entry,
        record: Record,
        receipt: Receipt,
        redactor: Redactor | None,
    ) -> None:
        self.entry, self.record, self.receipt = entry, record, receipt
        self._ledger, self._redactor = ledger, redactor
        self._is_running = self._has_ended = self._has_timed_out = False
        # Whether its row may be missing, as when its claim has failed.
        self._lacks_row = False
        # It is encoded only if it has to be stored.
        self._reply: Json | RpcError | None = None
        self._reply_bytes = 0
        self._is_abandoned = False
        ledger.join(self)

    @property
    def is_caller_there(self) -> bool:
        return not (self.receipt.is_lost or self.receipt.is_in_doubt())

    @property
    def is_leaving(self) -> bool:
        """Its caller may have gone, and the row does not say so yet."""
        return not (self._is_abandoned or self.is_caller_there)

    def tend(self) -> None:
        if self.receipt.is_beyond_doubt:
            self.receipt.arrive()

    def run(self, *, is_entered: bool) -> None:
        """It repeats nothing, and is about to be sent, or held."""
        self._is_running, self._lacks_row = True, not is_entered
        self._follow_receipt()

    def mark_sent(self) -> None:
        self.entry.stage = "sent"
        self._advance()

    def stand_in(self, earlier: Entry) -> None:
        """Its caller is to be told of this write, which has ended."""
        self.entry, self._has_ended = earlier, True
        self._follow_receipt()

    def withdraw(self) -> None:
        """It has not run, and has nothing to tell. That holds whatever became of its claim."""
        self._ledger.drop(self.record.request_id)
        self._let_go(is_told=False)
        self._finish()

    def end(self, outcome: Outcome | None) -> None:
        """`outcome` is `None` if the call was cancelled."""
        reply = outcome and outcome.reply
        if not self.record.may_have_run or (isinstance(reply, dict) and eras.needs_input(reply)):
            self.withdraw()
            return
        self._has_ended, self._has_timed_out = True, isinstance(reply, CallTimeout)
        if isinstance(outcome, Answered) and isinstance(reply, dict | RpcError):
            self._take_answer(reply)
        else:
            is_given_up = outcome is None or self._has_timed_out
            self.entry.stage = "unknown"
            self.entry.hope_until = time.time() + _HOPE_SECONDS * is_given_up
        if self.entry.has_key or self._is_abandoned:
            self._advance()
            self._finish()
        elif self.receipt.fate is not Fate.AWAITED:  # That answer was a task's id.
            self._on_receipt()
        elif outcome is None:
            self.receipt.lose()

    def take_late(self, answer: Json | Exception) -> None:
        """A late error most often says only that the call was cancelled, so it settles nothing."""
        if self._has_ended and self.entry.stage == "unknown":
            self.entry.hope_until = 0
            if isinstance(answer, dict) and answer.keys() & {"content", "structuredContent"}:
                self._take_answer(answer)
            self._advance()

    def _take_answer(self, reply: Json | RpcError) -> None:
        self.entry.stage = "answered"
        size = size_of(reply if isinstance(reply, dict) else reply.to_json())
        self._reply = reply if self._redactor and size <= MAX_ANSWER_BYTES else None
        self._reply_bytes = size

    def _follow_receipt(self) -> None:
        if not self.entry.has_key:
            self.receipt.on_change = self._on_receipt
            self._on_receipt()

    def _on_receipt(self) -> None:
        fate = self.receipt.fate
        if fate is Fate.LOST:
            self._abandon()
        elif fate is Fate.AWAITED or not self._has_ended:
            pass
        elif self._has_timed_out:  # Its row stays, for the sake of a late answer.
            self._advance()
            self._let_go(is_told=True)
        elif fate is Fate.WRITTEN:
            self._ledger.note_written(self.entry.request_id)
        else:
            self._ledger.drop(self.entry.request_id)
        if self._has_ended and fate in (Fate.ARRIVED, Fate.LOST):
            self._finish()
            if fate is Fate.ARRIVED:
                self.receipt.on_change = self._retraction()

    def _retraction(self) -> Callable[[], None]:
        """Return what makes its answer owed again. That holds on to as little as it can."""
        reply = self._reply if self._reply_bytes <= _RETRACTABLE_BYTES else None
        return partial(_owe_again, self._ledger, self.entry, reply, self._redactor)

    def _abandon(self) -> None:
        self._is_abandoned = True
        self._lacks_row |= self._has_timed_out  # Once it was told, any equal call could drop it.
        if self._is_running:
            self._advance()
        self._let_go(is_told=False)

    def _advance(self) -> None:
        entry, reply, self._reply = self.entry, self._reply, None
        _put_answer(entry, reply, self._redactor)
        change = writes.restore if self._lacks_row else writes.advance
        self._ledger.change(partial(change, entry=replace(entry)), entry.size)
        self._lacks_row = False

    def _let_go(self, *, is_told: bool) -> None:
        mark, waiter = self.entry.mark, self.record.request_id
        self._ledger.change(partial(writes.let_go, mark=mark, waiter=waiter, is_told=is_told))

    def _finish(self) -> None:
        self._ledger.leave(self)
        self.receipt.on_change = None


def _owe_again(
    ledger: Ledger, entry: Entry, reply: Json | RpcError | None, redactor: Redactor | None
) -> None:
    entry = replace(entry, waiter="", waiter_gateway="", is_told=0, is_written=0)
    _put_answer(entry, reply, redactor)
    ledger.change(partial(writes.restore, entry=entry), entry.size)


def _put_answer(entry: Entry, reply: Json | RpcError | None, redactor: Redactor | None) -> None:
    if reply is not None and redactor is not None:
        entry.answer = _as_stored(reply, redactor)
        entry.size = len(entry.answer)


def _as_stored(reply: Json | RpcError, redactor: Redactor) -> str:
    """An error is stored as its caller would have seen it. A success is data, and stays whole."""
    if isinstance(reply, RpcError):
        return encode({"error": redactor.for_caller(reply.to_json())}).decode()
    is_error = reply.get("isError") is True
    return encode(
        {"result": redactor.for_caller(all_opened(reply)) if is_error else reply}
    ).decode()


def _canonical(arguments: object) -> bytes:
    """Spacing and the order of keys do not tell two calls apart, but every digit does."""
    data = arguments if isinstance(arguments, bytes) else written(arguments)
    try:
        return _SORTED.encode(_EXACTLY.decode(data))
    except (ValueError, ArithmeticError):  # Such as the escape of a lone surrogate.
        return bytes(data)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
