"""A server's questions to its client: who answers each, and under which of the entry's rules."""

import logging
import secrets
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import trio

from ..._calls.call import Call, Caller, Question
from ..._config.models import Server
from ..._errors import RpcError
from ..._protocol.codec import Json, as_object
from ..._protocol.jsonrpc import method_not_found
from ..._protocol.requests import WireError
from ..services import Services
from .sampling import SamplingGate, refusal

logger = logging.getLogger(__name__)

ELICITATION = "elicitation/create"
ROOTS = "roots/list"
SAMPLING = "sampling/createMessage"

_TASKS_EXTENSION = "io.modelcontextprotocol/tasks"
_MAX_OPEN_QUESTIONS = 1024
_ROOTS_SECONDS = 30


class Questions:
    """Answers one source's questions. `entry` returns its entry as that is now."""

    def __init__(self, entry: Callable[[], Server], services: Services) -> None:
        self._entry = entry
        self._ask_a_person = services.ask_a_person
        self._sampling = SamplingGate(entry, services)
        self._open: dict[trio.CancelScope, Sequence[Call]] = {}

    @property
    def _server(self) -> Server:
        return self._entry()

    def declared_capabilities(self) -> Json:
        """For a legacy server, which is told once, before any client is known."""
        modes: Json = (
            {"form": {}, "url": {}} if self._server.elicitation.allow_url else {"form": {}}
        )
        offers: Json = {
            "sampling": self._server.sampling.enabled and {"tools": {}},
            "elicitation": self._server.elicitation.enabled and modes,
            "roots": bool(self._server.roots) and {},
        }
        return {name: offer for name, offer in offers.items() if offer is not False}

    def capabilities_for(self, caller: Caller) -> Json:
        """For a modern server: the caller's own, less what the entry forbids, plus our own."""
        server, offered = self._server, dict(caller.capabilities)
        offered.pop("tasks", None)  # We could not route what follows from a task.
        if _TASKS_EXTENSION in (extensions := as_object(offered.get("extensions"))):
            offered["extensions"] = {k: v for k, v in extensions.items() if k != _TASKS_EXTENSION}
        if not server.sampling.enabled:
            offered.pop("sampling", None)
        elif self._sampling.has_fallback:
            offered["sampling"] = {"tools": {}, **as_object(offered.get("sampling"))}
        if not caller.takes_input_required:  # The owner can be asked in its place.
            offered.setdefault("elicitation", {})
        modes = as_object(offered.get("elicitation"))
        if "url" in modes and not server.elicitation.allow_url:
            offered["elicitation"] = {k: v for k, v in modes.items() if k != "url"} or None
        if not server.elicitation.enabled or offered.get("elicitation") is None:
            offered.pop("elicitation", None)
        return offered | {"roots": {}} if server.roots else offered

    def may_pass(self, question: Question, caller: Caller) -> bool:
        """Can a modern client be left to answer by itself? Sampling has gates on its way back."""
        if question.method == ROOTS:
            return not self._server.roots and "roots" in caller.capabilities
        return (
            question.method == ELICITATION
            and self._why_not_elicit(question.params) is None
            and _can_show(caller, question.params)
        )

    async def answer(self, question: Question, calls: Sequence[Call]) -> Json:
        """`calls` are those that may have caused it. With none, the client is unknown."""
        if len(self._open) >= _MAX_OPEN_QUESTIONS:
            raise refusal(f"{_MAX_OPEN_QUESTIONS} requests are already waiting for answers")
        with trio.CancelScope() as scope:
            self._open[scope] = calls
            try:
                if question.method == SAMPLING:
                    return await self._sampling.sample(
                        question, calls[-1].caller if calls else None
                    )
                if question.method == ELICITATION:
                    return await self._elicit(question, calls)
                if question.method == ROOTS:
                    return await self._list_roots(question, calls)
                raise method_not_found(question.method)
            finally:
                del self._open[scope]
        if question.method == ELICITATION:
            return {"action": "cancel"}
        raise refusal("the call that it belongs to was cancelled")

    def withdraw(self, call: Call) -> None:
        """End the questions of a call that was given up."""
        for scope, calls in self._open.items():
            if calls and calls[-1] is call:
                scope.cancel()

    async def _elicit(self, question: Question, calls: Sequence[Call]) -> Json:
        if why_not := self._why_not_elicit(question.params):
            return self._decline(why_not)
        if not calls:
            return self._decline(
                "it is not certain whose call caused it; `connection: per_agent` may help"
            )
        caller = calls[-1].caller
        if question.params.get("mode") == "url":  # Only legacy clients need an id, and insist.
            params = {"elicitationId": secrets.token_hex(8), **question.params}
            question = Question(question.method, params, question.key)
        seconds = self._server.elicitation.timeout
        with ExitStack() as pauses:
            for call in calls:
                pauses.enter_context(call.clock.paused())
            if caller.ask is None or not _can_show(caller, question.params):
                return await self._ask_a_person(calls[-1], question.params, seconds)
            pauses.enter_context(trio.move_on_after(seconds))
            calls[-1].note("held", "while its client was asked for input")
            try:
                answer = await caller.ask(question)
            except (RpcError, WireError) as error:
                return self._decline(f"the client failed: {error}")
            if answer.get("action") in ("accept", "decline", "cancel"):
                return answer
            return self._decline("the client's answer is malformed")
        return {"action": "cancel"}

    def _why_not_elicit(self, params: Json) -> str | None:
        if not self._server.elicitation.enabled:
            return "`elicitation.enabled` is off"
        if params.get("mode") not in (None, "form") and not self._server.elicitation.allow_url:
            return "it would open a URL, which needs `elicitation: {allow_url: true}`"
        return None

    def _decline(self, why: str) -> Json:
        logger.warning("%s: declined its request for input: %s", self._server.name, why)
        return {"action": "decline"}

    async def _list_roots(self, question: Question, calls: Sequence[Call]) -> Json:
        # A legacy server would keep one client's roots and apply them to everyone.
        if not self._server.roots and question.key is not None:
            caller = calls[-1].caller
            if caller.ask is not None and "roots" in caller.capabilities:
                with trio.move_on_after(_ROOTS_SECONDS):
                    return await caller.ask(question)
        named = ({"uri": root.uri, "name": root.name} for root in self._server.roots)
        return {"roots": [{k: v for k, v in root.items() if v is not None} for root in named]}


def _can_show(caller: Caller, params: Json) -> bool:
    modes = caller.capabilities.get("elicitation")
    return isinstance(modes, dict) and str(params.get("mode") or "form") in (modes or ["form"])
