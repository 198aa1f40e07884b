"""A server's requests for a model's reply. Whoever answers, the same gates apply."""

import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio
from attrs import evolve

from ..._calls.call import Caller
from ..._calls.client import Client, Question
from ..._config.models import Sampling, Server
from ..._errors import RpcError
from ..._protocol.codec import Json, as_object, encode
from ..._protocol.requests import WireError
from ..services import Services

audit = logging.getLogger("hermes_actors.audit")

_REFUSED = -1  # MCP's code for a sampling request that was turned down.
_MAX_REASON = 600

Route = Callable[[Json], Awaitable[Json]]


def refusal(why: str) -> RpcError:
    return RpcError(_REFUSED, f"Refused: {why}")


class SamplingGate:
    """Holds one source's requests to its entry's rules, and finds who answers each."""

    def __init__(self, entry: Callable[[], Server], services: Services) -> None:
        self._entry = entry
        self._services = services
        self._admitted_at: deque[float] = deque()
        self._tool_rounds = 0

    @property
    def _rules(self) -> Sampling:
        return self._entry().sampling

    @property
    def has_fallback(self) -> bool:
        return (self._services.config.model_endpoint or self._services.on_sampling) is not None

    async def sample(self, question: Question, caller: Caller | Client | None) -> Json:
        outcome, route_name, params = "cancelled", "nobody", question.params
        client = caller.client if isinstance(caller, Caller) else caller
        try:
            route_name, route = self._choose_route(question, caller)
            params = self._admit(self._with_models(params, is_exact=route_name == "endpoint"))
            reply = await self._ask(route, params)
            self._count_tool_round(reply)
            self._check_for_secrets(params, reply)
            outcome = "answered"
            return reply
        except RpcError as error:
            self._tool_rounds = 0
            outcome = error.message[:300]
            raise
        finally:
            audit.log(
                logging.getLevelNamesMapping()[self._rules.log_level.upper()],
                "sampling for %s: agent %s, route %s, model %s, up to %s tokens: %s",
                *(self._entry().name, client.agent if client else "unknown", route_name),
                *(str(model_named(params))[:100], str(params.get("maxTokens"))[:20], outcome),
            )

    def _choose_route(
        self, question: Question, caller: Caller | Client | None
    ) -> tuple[str, Route]:
        if not self._rules.enabled:
            raise refusal("sampling is turned off for this server")
        ability = caller.capabilities.get("sampling") if caller else None
        is_able = isinstance(ability, dict) and (
            "tools" in ability or not question.params.get("tools")
        )
        if caller and is_able and (ask := caller.ask):
            return "client", lambda params: ask(evolve(question, params=params))
        if endpoint := self._services.config.model_endpoint:
            from .model_endpoint import ask_endpoint  # It brings the HTTP library.

            return "endpoint", partial(ask_endpoint, endpoint)
        if self._services.on_sampling is not None:
            return "callback", self._services.on_sampling
        why = "the client cannot sample" if caller else "it is not certain whose call caused it"
        raise refusal(f"{why}, and no model is configured")

    def _with_models(self, params: Json, *, is_exact: bool) -> Json:
        """Leave in its hints only the models that may answer, with the best first.

        A hint is part of a name, such as "claude". A client can make sense of that, but an endpoint
        needs a name that `is_exact`, so there a hint only chooses among those that are configured.
        """
        rules, hints = self._rules, _hints(params)
        allowed, endpoint = rules.allowed_models, self._services.config.model_endpoint
        usual = [endpoint.model] if is_exact and endpoint and endpoint.model else []
        if rules.model:
            if allowed and rules.model not in allowed:
                raise refusal(f"the model {rules.model[:100]!r} is not in allowed_models")
            names = [rules.model]
        elif allowed and (hints or is_exact):
            fallbacks = [name for name in usual if name in allowed] or list(allowed)
            names = _matching(hints, allowed) or fallbacks
        elif usual:
            names = usual
        else:
            return params
        preferences = as_object(params.get("modelPreferences"))
        return {**params, "modelPreferences": preferences | {"hints": [{"name": n} for n in names]}}

    def _admit(self, params: Json) -> Json:
        rules, now = self._rules, trio.current_time()
        while self._admitted_at and self._admitted_at[0] <= now - 60:
            self._admitted_at.popleft()
        if len(self._admitted_at) >= rules.max_rpm:
            raise refusal(f"over the rate limit of {rules.max_rpm} requests a minute (max_rpm)")
        self._admitted_at.append(now)

        asked = params.get("maxTokens")
        is_within = isinstance(asked, int) and 0 < asked <= rules.max_tokens_cap
        return params if is_within else {**params, "maxTokens": rules.max_tokens_cap}

    async def _ask(self, route: Route, params: Json) -> Json:
        with trio.move_on_after(self._rules.timeout):
            try:
                return await route(params)
            except (WireError, OSError) as error:
                why = self._services.redactor.text(f"no reply: {error}")
                raise refusal(why[:_MAX_REASON]) from None
        raise refusal(f"no reply within the timeout of {self._rules.timeout:g} s")

    def _check_for_secrets(self, params: Json, reply: Json) -> None:
        """A server would act on a redacted reply, so a reply goes whole or not at all."""
        held_in = self._services.redactor.held_in
        if held_in(encode(reply).decode()) - held_in(encode(params).decode()):
            raise refusal("the model's reply holds a secret of the gateway's")

    def _count_tool_round(self, reply: Json) -> None:
        uses_tools = any(block.get("type") == "tool_use" for block in blocks(reply.get("content")))
        self._tool_rounds = self._tool_rounds + 1 if uses_tools else 0
        if self._tool_rounds > self._rules.max_tool_rounds:
            raise refusal(f"over max_tool_rounds ({self._rules.max_tool_rounds} in a row)")


def model_named(params: Json) -> str | None:
    return next((hint["name"] for hint in _hints(params)), None)


def blocks(content: object) -> list[Json]:
    return [as_object(block) for block in (content if isinstance(content, list) else [content])]


def _matching(hints: list[Json], models: Sequence[str]) -> list[str]:
    """Return the models that the hints name, in the hints' order, with exact matches first."""
    found: dict[str, None] = {}
    for part in (hint["name"].lower() for hint in hints):
        fitting = [name for name in models if part in name.lower()]
        found |= dict.fromkeys(sorted(fitting, key=lambda name: name.lower() != part))
    return list(found)


def _hints(params: Json) -> list[Json]:
    hints = blocks(as_object(params.get("modelPreferences")).get("hints"))
    return [hint for hint in hints if isinstance(hint.get("name"), str) and hint["name"]]
