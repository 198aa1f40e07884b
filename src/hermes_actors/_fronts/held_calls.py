"""Asking a modern client for input, which means ending its request but not its call.

The call runs in a task of ours. When it has a question, the client's request is answered with
`input_required` and a state that is random, good for one use, and bound to the agent and to what
was called. The client's retry brings the answers, and rejoins the call. The state names
this gateway, so that a load balancer can bring it back here.
"""

import itertools
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Never

import trio

from .._calls.background import Background
from .._calls.client import Ask, Question
from .._errors import RpcError
from .._protocol.codec import Json, encode
from .._protocol.eras import IDEMPOTENCY_KEY
from .._protocol.headers import NAME_PARAMS
from .._protocol.jsonrpc import INTERNAL_ERROR, INVALID_PARAMS
from .._protocol.peer import Incoming
from .._protocol.requests import Request
from ..actors import Context
from .way_back import WayBack

_STATE_PREFIX = "hermes-actors/"
# How long the result of a call that ended by itself is kept for a client that may yet return.
_LINGER_SECONDS = 300


class HeldCall:
    def __init__(self, way: WayBack, agent: str) -> None:
        self.way = way
        self.binding = _binding(way.request, agent)
        self.keyed = _keyed(way.request, agent)
        self.scope = trio.CancelScope()
        self.outcome: Json | Exception | None = None
        self.questions: dict[str, Request] = {}
        self.state: str | None = None
        self._numbers = itertools.count(1)
        self._news = trio.lowlevel.ParkingLot()

    async def ask(self, question: Question) -> Json:
        key = question.key or f"input-{next(self._numbers)}"
        self.questions[key] = pending = Request(question.method, question.params)
        self._news.unpark_all()
        try:
            return await pending.wait()
        finally:
            self.questions.pop(key, None)

    def answer(self, responses: Json) -> None:
        for key in responses.keys() & self.questions.keys():
            self.questions.pop(key).settle(responses[key])

    def finish(self, outcome: Json | Exception) -> None:
        self.outcome = outcome
        self._news.unpark_all()

    async def wait_for_news(self) -> None:
        while self.outcome is None and not self.questions:
            await self._news.park()


class HeldCalls:
    def __init__(self, gateway_id: str, limit: Callable[[], int]) -> None:
        self._gateway_id = gateway_id
        self._limit = limit
        self._waiting: dict[str, HeldCall] = {}
        self._background = Background()

    async def run(self, ctx: Context[Never]) -> None:
        async with self._background.opened():
            ctx.ready()
            await trio.sleep_forever()

    @staticmethod
    def is_retry(request: Incoming) -> bool:
        state = request.params.get("requestState")
        return isinstance(state, str) and state.startswith(_STATE_PREFIX)

    async def begin(self, way: WayBack, agent: str, work: Callable[[Ask], Awaitable[Json]]) -> Json:
        await self._background.require_open()
        held = HeldCall(way, agent)
        # A client that has lost our request for input sends the call again, and is asked again.
        for state, first in self._waiting.items() if held.keyed else ():
            if first.keyed == held.keyed and first.outcome is None:
                return await self._resume(state, way.request, {})
        self._background.start_soon(self._hold, held, work)
        return await self._follow(held)

    async def rejoin(self, request: Incoming, agent: str) -> Json:
        held = self._waiting.get(request.params["requestState"])
        if held is None or held.binding != _binding(request, agent):
            raise RpcError(
                INVALID_PARAMS,
                "This requestState is unknown, used or expired, or another replica's. The call "
                "may have run.",
            )
        responses = request.params.get("inputResponses", {})
        if not isinstance(responses, dict) or not all(
            isinstance(r, dict) for r in responses.values()
        ):
            raise RpcError(INVALID_PARAMS, "inputResponses must be an object of objects")
        return await self._resume(request.params["requestState"], request, responses)

    async def _resume(self, state: str, request: Incoming, responses: Json) -> Json:
        held = self._waiting.pop(state)
        held.state = None
        held.way.follow(request)
        held.answer(responses)
        return await self._follow(held)

    async def _follow(self, held: HeldCall) -> Json:
        try:
            await held.wait_for_news()
        finally:
            if held.outcome is not None or not held.questions:
                held.scope.cancel()
        if isinstance(held.outcome, Exception):
            raise held.outcome
        if held.outcome is not None:
            return held.outcome
        if len(self._waiting) >= self._limit():
            # Live calls are bounded by the same limit, so one of these has ended. The agent
            # that has the most of them loses one.
            ended = (each for each in self._waiting.values() if each.outcome is not None)
            counts = Counter(each.binding[0] for each in self._waiting.values())
            max(ended, key=lambda each: counts[each.binding[0]], default=held).scope.cancel()
        held.state = f"{_STATE_PREFIX}{self._gateway_id}/{secrets.token_urlsafe(24)}"
        self._waiting[held.state] = held
        held.way.put_off()
        asked = {k: {"method": q.method, "params": q.params} for k, q in held.questions.items()}
        return {"resultType": "input_required", "inputRequests": asked, "requestState": held.state}

    async def _hold(self, held: HeldCall, work: Callable[[Ask], Awaitable[Json]]) -> None:
        try:
            with held.scope:
                try:
                    held.finish(await work(held.ask))
                except Exception as error:  # It is raised in the request's own task.
                    held.finish(error)
                await trio.sleep(_LINGER_SECONDS)
        finally:
            if self._waiting.pop(held.state or "", None):
                held.way.give_up()
            if held.outcome is None:
                held.finish(RpcError(INTERNAL_ERROR, "The call was cut off. It may have run."))


def _binding(request: Incoming, agent: str) -> tuple[object, ...]:
    return agent, request.method, request.params.get(NAME_PARAMS[request.method])


def _keyed(request: Incoming, agent: str) -> tuple[object, ...] | None:
    """What makes a call with an idempotency key the same as another."""
    key = request.params["_meta"].get(IDEMPOTENCY_KEY)
    return key and (*_binding(request, agent), key, encode(request.params.get("arguments")))
