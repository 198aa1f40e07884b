"""The far half of a call's path: concurrency limit, breaker, retries and deadlines, source."""

import logging
import math
import random
from contextlib import ExitStack

import trio

from .._catalog.calls import Call, FailedAnswer
from .._catalog.source import Tool
from .._config.live import LiveConfig
from .._errors import (
    CHECK_ITS_EFFECT,
    BrokenCircuit,
    CallError,
    CallTimeout,
    OutcomeUnknown,
    Overloaded,
    RpcError,
    Unavailable,
)
from .._protocol.codec import Json
from .policies import Plan, Policies, Queue
from .queues import QueueFull

logger = logging.getLogger(__name__)

_NO_ANSWER = ("timeout", "unavailable", "outcome_unknown", FailedAnswer.code)


class Delivery:
    def __init__(self, live: LiveConfig, policies: Policies) -> None:
        self.is_stopping = False
        self._live = live
        self._policies = policies

    async def deliver(self, call: Call, tool: Tool, plan: Plan) -> Json:
        call.deadline = trio.current_time() + plan.timeout
        if not plan.tool_limit and not plan.source_limit:
            return await self._through_breaker(call, tool, plan)
        with ExitStack() as places:
            for name, queue in self._policies.queues_of(tool, plan):
                await self._take_place(call, plan, name, queue, places)
            return await self._through_breaker(call, tool, plan)

    async def _take_place(
        self, call: Call, plan: Plan, name: str, queue: Queue, places: ExitStack
    ) -> None:
        def leave() -> None:
            for admitted in queue.leave(ticket, agent):
                admitted.set()

        ticket, agent = trio.Event(), call.caller.agent.name
        try:
            is_admitted = queue.enter(ticket, agent, self._live.config.settings.limits.max_queued)
        except QueueFull:
            raise Overloaded(
                f"{name} takes {queue.limit} calls at a time, and its queue is full. The call was "
                "not sent. Try again later."
            ) from None
        places.callback(leave)
        if not is_admitted:
            call.note("queued", f"for {name}, which takes {queue.limit} at a time")
            call.has_waited = True
            with trio.move_on_at(call.deadline) as waiting:
                await ticket.wait()
            if waiting.cancelled_caught:
                raise _timeout(call, plan.timeout)

    async def _through_breaker(self, call: Call, tool: Tool, plan: Plan) -> Json:
        breaker, now = self._policies.breaker(tool, plan), trio.current_time()
        is_back = breaker.opened_at is not None and breaker.source_was_down
        leave = breaker.admit(
            now, skip_cooldown=is_back and tool.source.status().state == "running"
        )
        if leave is None:
            raise BrokenCircuit(
                f"{tool.address} gave no answer {breaker.failures} times in a row, so the call was "
                f"not sent. Try again in {max(1, math.ceil(breaker.wait(now)))} s."
            )
        if leave.is_probe:
            call.note("probe", "the breaker is half open, and lets this one call through")
        answered, by_crash = None, False
        try:
            result = await self._with_retries(call, plan)
            answered = True
            return result
        except RpcError:
            answered = True if call.record.attempts else None
            raise
        except CallError as error:
            # A call that timed out before it was sent says nothing of the tool.
            was_tried = call.record.attempts and (error.may_have_run or error.code != "timeout")
            if error.code in _NO_ANSWER and was_tried and not call.was_answered:
                answered = False
                breaker.source_was_down = error.code == "unavailable"
                by_crash = call.was_cut_off or breaker.source_was_down
            if isinstance(error, FailedAnswer):
                return error.result
            raise
        finally:
            breaker.settle(leave, trio.current_time(), answered=answered, by_crash=by_crash)

    async def _with_retries(self, call: Call, plan: Plan) -> Json:
        record = call.record
        while True:
            try:
                return await self._attempt(call, plan)
            except CallError as error:
                if record.may_have_run and not error.may_have_run:
                    error.may_have_run = True
                    error.message += f" But an earlier attempt {CHECK_ITS_EFFECT}"
                verdict = plan.retry.decide(
                    attempts=record.attempts,
                    may_have_run=error.may_have_run,
                    retry_after=None if self.is_stopping else call.retry_after,
                    left=call.deadline - trio.current_time(),
                    chance=random.random(),
                    crashes=call.crashes,
                )
                call.note("failed", str(error))
                if isinstance(verdict, str):
                    call.note("not retried", verdict)
                    raise
            call.note("backoff", f"{verdict * 1000:.0f} ms")
            call.has_waited = True
            await trio.sleep(verdict)

    async def _attempt(self, call: Call, plan: Plan) -> Json:
        call.may_have_run = call.was_answered = call.was_cut_off = False
        call.retry_after = None
        await call.confirm_if_waited()
        assert call.tool is not None
        call.record.attempts += 1
        call.note("attempt", "")
        left = call.deadline - trio.current_time()
        try:
            with call.limited_to(max(0, min(plan.attempt_timeout, left))):
                return await call.tool.source.perform(call)
        except (CallError, RpcError):
            raise
        except Exception as bug:
            logger.exception("Failed to call %s", call.record.tool)
            raise _failure_of_ours(call) from bug
        finally:
            call.record.may_have_run |= call.may_have_run
        call.retry_after = 0
        raise _timeout(call, plan.attempt_timeout if plan.attempt_timeout < left else plan.timeout)


def _failure_of_ours(call: Call) -> CallError:
    text = "The call met a bug in the gateway, whose log has more."
    if call.may_have_run:
        return OutcomeUnknown(f"{text} It {CHECK_ITS_EFFECT}")
    return Unavailable(f"{text} It was not sent.")


def _timeout(call: Call, seconds: float) -> CallTimeout:
    advice = f"It was cancelled but {CHECK_ITS_EFFECT}" if call.may_have_run else "It was not sent."
    return CallTimeout(
        f"{call.record.tool} gave no answer within {seconds:g} s. {advice}",
        may_have_run=call.may_have_run,
    )
