"""The last step: sending a call to its source, and again where that is safe.

This is the only loop. A round of input, a resend after an expired session and a retry each add
one outcome to the call's history, from which all the rest is derived.
"""

import logging
import random
from collections.abc import Awaitable, Callable

import trio
from attrs import frozen
from msgspec.structs import replace

from ..._errors import (
    CHECK_ITS_EFFECT,
    CallError,
    CallTimeout,
    OutcomeUnknown,
    RpcError,
    Unavailable,
)
from ..._protocol.codec import Json
from ..call import INPUT_KEYS, TOOLS_CALL, Call
from ..destination import Attempt, Send, destination_of, ending_in
from ..outcome import Answered, Failed, Fault, Lost, NeverSent, Outcome, Unfinished, may_have_run

logger = logging.getLogger(__name__)

_MAX_BACKOFF_SECONDS = 30
# One crash may be chance. After two, the call itself is the likely cause.
_MAX_CRASHES = 2
_MAX_ROUNDS = 32
_MAX_RESENDS = 3
_REPLACED = "The call was not sent, because its source was replaced while it waited."


@frozen(kw_only=True)
class RetryRule:
    """Whether, and when, to make another attempt. It never waits or reads a clock."""

    max_retries: int
    backoff: float
    idempotent: bool

    def decide(
        self,
        *,
        attempts: int,
        may_have_run: bool,
        retry_after: float | None,
        left: float,
        chance: float,
        crashes: int = 0,
    ) -> float | str:
        """Return the seconds to wait, or why there is no other attempt.

        `retry_after` is `None` for a failure that would only recur. `chance` is uniform in [0, 1).
        """
        if retry_after is None:
            return "another attempt would fare no better"
        if may_have_run and not self.idempotent:
            return "it may have run, and the tool is not known to be safe to repeat"
        if crashes >= _MAX_CRASHES:
            return "the server has crashed under it twice, so it may be the cause"
        if attempts > self.max_retries:
            return "its retries are used up" if self.max_retries else "retries are turned off"
        backoff = min(
            self.backoff * 2.0 ** min(attempts - 1, 32), max(self.backoff, _MAX_BACKOFF_SECONDS)
        )
        delay = max(retry_after, backoff * (1 - chance / 2))
        return delay if delay < left else f"a wait of {delay:.3g} s would outlast its timeout"


class Attempts:
    """`confirm` returns a call that may be sent now, or raises `CallError`."""

    def __init__(self, confirm: Callable[[Call], Awaitable[Call]]) -> None:
        # While the gateway stops, no call is retried.
        self.is_stopping = False
        # `chaos` puts its faults here, between each attempt and its source.
        self.interpose: Callable[[Send], Send] | None = None
        self._confirm = confirm

    async def __call__(self, call: Call) -> Outcome:
        history: list[Outcome] = []
        # Where in the history the latest attempt begins, and the input that its next round brings.
        start, inputs = 0, None
        while True:
            call, outcome = await self._send(call, history, inputs, is_first=len(history) == start)
            if isinstance(outcome, Unfinished):
                if _count(history[start:], Unfinished) < _MAX_ROUNDS:
                    inputs = outcome.inputs
                    continue
                too_often = (
                    f"The server {call.tool.source} asked for input {_MAX_ROUNDS} times over."
                )
                return Lost(OutcomeUnknown(f"{too_often} It {CHECK_ITS_EFFECT}"))
            if not isinstance(outcome, Failed):
                return outcome
            if outcome.resend and _count(history[start:], Failed) <= _MAX_RESENDS:
                continue
            if isinstance(outcome.reply, CallError):
                if call.record.may_have_run and not may_have_run([outcome]):
                    outcome.reply.message += f" But an earlier attempt {CHECK_ITS_EFFECT}"
                call.note("failed", str(outcome.reply))
            if isinstance(delay := self._decide(call, outcome, history), str):
                call.note("not retried", delay)
                if outcome.fault not in (None, Fault.SILENT) and call.method == TOOLS_CALL:
                    # Its client hears of the loss now, as it would not of one that was retried.
                    call.caller.client.writes.note_told(call.tool.source)
                return outcome
            call.note("backoff", f"{delay * 1000:.0f} ms")
            await trio.sleep(delay)
            start, inputs = len(history), None

    async def _send(
        self, call: Call, history: list[Outcome], inputs: Json | None, *, is_first: bool
    ) -> tuple[Call, Outcome]:
        """Send it once. Even if this is cancelled, the history and the record tell the truth."""
        attempt = Attempt()
        outcome: Outcome | None = None
        try:
            call = call if call.is_current else await self._confirm(call)
            if is_first:
                call.record.attempts += 1
                call.note("attempt", "")
                call.clock.start_attempt(call.plan.attempt_timeout)
            source = call.registration
            assert source is not None
            with call.clock.running():
                async with destination_of(source).checkout(call) as send:
                    if not call.is_current:
                        call = await self._confirm(call)
                        if call.registration is not source:
                            send = ending_in(NeverSent(Unavailable(_REPLACED), resend=True))
                    send = send if self.interpose is None else self.interpose(send)
                    outcome = await send(call if inputs is None else _round(call, inputs), attempt)
        except RpcError as error:
            outcome = Answered(error)
        except CallError as error:
            outcome = _failure(error, attempt)
        except Exception:
            logger.exception("Failed to call %s", call.record.tool)
            outcome = _failure(_bug(attempt), attempt)
        finally:
            history.append(outcome := outcome or _timed_out(call, attempt))
            call.record.may_have_run = may_have_run(history)
        return call, outcome

    def _decide(self, call: Call, failure: Failed, history: list[Outcome]) -> float | str:
        plan = call.plan
        is_safe = plan.is_idempotent or plan.sends_key
        rule = RetryRule(max_retries=plan.max_retries, backoff=plan.backoff, idempotent=is_safe)
        return rule.decide(
            attempts=call.record.attempts,
            may_have_run=call.record.may_have_run,
            # One that is still to be resent has met several dead sessions in a row already.
            retry_after=None if self.is_stopping or failure.resend else failure.retry_after,
            left=call.clock.deadline - trio.current_time(),
            chance=random.random(),
            crashes=sum(isinstance(it, Lost) and it.fault is Fault.CRASHED for it in history),
        )


def _failure(error: CallError, attempt: Attempt) -> Failed:
    """The outcome of an attempt that ended by raising."""
    if attempt.is_sent:
        return Lost(error, Fault.SILENT if isinstance(error, OutcomeUnknown) else None)
    return NeverSent(error)


def _timed_out(call: Call, attempt: Attempt) -> Failed:
    plan, clock = call.plan, call.clock
    is_whole = clock.expires_at == clock.deadline
    seconds = round(clock.deadline - clock.began, 3) if is_whole else plan.attempt_timeout
    text = f"{call.record.tool} gave no answer within {seconds:g} s."
    if attempt.is_sent:
        return Lost(CallTimeout(f"{text} It was cancelled but {CHECK_ITS_EFFECT}"), Fault.SILENT, 0)
    return NeverSent(CallTimeout(f"{text} It was not sent."), retry_after=0)


def _bug(attempt: Attempt) -> CallError:
    text = "The call met a bug in the gateway, whose log has more."
    if attempt.is_sent:
        return OutcomeUnknown(f"{text} It {CHECK_ITS_EFFECT}")
    return Unavailable(f"{text} It was not sent.")


def _round(call: Call, inputs: Json) -> Call:
    kept = {key: value for key, value in call.params.items() if key not in INPUT_KEYS}
    return replace(call, params=kept | inputs)


def _count(outcomes: list[Outcome], kind: type[Outcome]) -> int:
    return sum(isinstance(outcome, kind) for outcome in outcomes)
