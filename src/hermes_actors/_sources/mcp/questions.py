"""A server's questions to its client: who answers each, and under which of the entry's rules."""

import logging
import math
import secrets
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress

import trio

from ..._calls.call import Call, Caller
from ..._calls.client import ELICITATION, Client, Features, Question, can_show
from ..._calls.outcome import Answered
from ..._config.models import Server
from ..._errors import RpcError, Unavailable
from ..._in_flight import InFlight
from ..._protocol import apps, tasks
from ..._protocol.codec import Json, as_object
from ..._protocol.jsonrpc import method_not_found
from ..._protocol.requests import WireError
from ..services import Services
from .sampling import SamplingGate, refusal

logger = logging.getLogger(__name__)

ROOTS = "roots/list"
SAMPLING = "sampling/createMessage"

_MAX_OPEN_QUESTIONS = 1024
_ROOTS_SECONDS = 30
_READ_ROOTS_SECONDS, _APPLY_ROOTS_SECONDS = 2, 0.2


def questions_in(result: Json) -> list[Question]:
    """Return the questions in a modern server's `input_required` result, or in its task."""
    return [
        Question(str(as_object(it).get("method")), as_object(as_object(it).get("params")), key)
        for key, it in as_object(result.get("inputRequests")).items()
    ]


def no_input(source: str, why: Exception) -> Answered:
    """End the call with an error, since the modern era cannot tell a server of a refusal."""
    return Answered(Unavailable(f"The server {source} needs input that it cannot be given. {why}"))


class Questions:
    """Answers one instance's questions.

    `entry` returns its entry as that is now, and `client` the local client whose own it is.
    """

    def __init__(
        self, entry: Callable[[], Server], client: Callable[[], Client | None], services: Services
    ) -> None:
        self._entry = entry
        self._client = client
        self._ask_a_person = services.ask_a_person
        self._sampling = SamplingGate(entry, services)
        self._open: dict[trio.CancelScope, Sequence[Call]] = {}
        # The client that was asked to open each of the latest URLs, by its `elicitationId`.
        self._url_openers: dict[str, str] = {}
        self._listing_roots = InFlight()
        self._roots_settle_at = -math.inf
        self.is_settled = True

    @property
    def _server(self) -> Server:
        return self._entry()

    def declared_capabilities(self, features: Features | None) -> Json:
        """Return the capabilities for a legacy server's handshake.

        An instance with no client of its own is told of all that any client may have.
        """
        any_clients: Json = {"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}}
        any_clients["extensions"] = {apps.EXTENSION: apps.CAPABILITY}
        return self._offered(any_clients if features is None else features.capabilities, True)

    def capabilities_for(self, caller: Caller) -> Json:
        """Return the capabilities for one request to a modern server."""
        offered = self._offered(caller.capabilities, not caller.takes_input_required)
        return tasks.with_extension(offered) if caller.on_task else offered

    async def wait_settled(self, probe: Callable[[str], Awaitable[None]]) -> None:
        """Give a server that has just asked for its roots a moment to apply them.

        A host leaves it that moment by chance, whereas we may have started it for this very call.
        """
        if not self.is_settled:
            await self._listing_roots.wait_idle()
            if trio.current_time() < self._roots_settle_at:
                # On a busy machine it may not even have read them yet. Some servers die of `ping`.
                with trio.move_on_after(_READ_ROOTS_SECONDS), suppress(WireError):
                    await probe("tools/list")
                await trio.sleep(_APPLY_ROOTS_SECONDS)
            self.is_settled = not self._listing_roots.count

    def _offered(self, capabilities: Json, may_ask_the_owner: bool) -> Json:
        """Return a client's capabilities, less what the entry forbids, plus what we can supply."""
        server, offered = self._server, tasks.without_tasks(capabilities)
        if not server.sampling.enabled:
            offered.pop("sampling", None)
        elif self._sampling.has_fallback:
            offered["sampling"] = {"tools": {}, **as_object(offered.get("sampling"))}
        if may_ask_the_owner:
            offered.setdefault("elicitation", {})
        modes = as_object(offered.get("elicitation"))
        if "url" in modes and not server.elicitation.allow_url:
            offered["elicitation"] = {k: v for k, v in modes.items() if k != "url"} or None
        if not server.elicitation.enabled or offered.get("elicitation") is None:
            offered.pop("elicitation", None)
        return offered | {"roots": {}} if server.roots else offered

    def may_pass(self, question: Question, caller: Caller) -> bool:
        """Whether a question can go to a modern client as it is.

        Sampling never can, because the gateway must check the reply.
        """
        if question.method == ROOTS:
            return not self._server.roots and "roots" in caller.capabilities
        return (
            question.method == ELICITATION
            and self._why_not_elicit(question.params) is None
            and can_show(caller.capabilities, question.params.get("mode"))
        )

    async def answer(self, question: Question, calls: Sequence[Call]) -> Json:
        """Get the answer to a question, which one of `calls` has caused, if any is known to."""
        if len(self._open) >= _MAX_OPEN_QUESTIONS:
            raise refusal(f"{_MAX_OPEN_QUESTIONS} requests are already waiting for answers")
        asked: Caller | Client | None = calls[-1].caller if calls else self._client()
        with trio.CancelScope() as scope:
            self._open[scope] = calls
            try:
                if question.method == SAMPLING:
                    return await self._sampling.sample(question, asked)
                if question.method == ELICITATION:
                    return await self._elicit(question, asked, calls)
                if question.method == ROOTS:
                    return await self._list_roots(question, asked)
                raise method_not_found(question.method)
            finally:
                del self._open[scope]
        if question.method == ELICITATION:
            return {"action": "cancel"}
        raise refusal("the call that it belongs to was cancelled")

    def shown_to(self, asked: Caller | Client, question: Question) -> Question:
        return question if asked.catalog.only else question.signed(self._server.name)

    async def answer_all(self, asked: Sequence[Question], call: Call) -> Json:
        """Answer a modern server's questions side by side. Raises `RpcError` or `WireError`."""
        answers: Json = {}
        failures: list[Exception] = []

        async def answer(question: Question) -> None:
            try:
                answers[str(question.key)] = await self.answer(question, [call])
            except (RpcError, WireError) as error:
                failures.append(error)
                nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            for question in asked:
                nursery.start_soon(answer, question)
        if failures:
            raise failures[0]
        return answers

    def note_urls(self, elicitations: object, asked: Caller | Client) -> None:
        """Only the client that is asked to open a URL may be told that this has been done."""
        client = asked.client if isinstance(asked, Caller) else asked
        for params in elicitations if isinstance(elicitations, list) else ():
            self._url_openers[_elicitation_id(params)] = client.id
            if len(self._url_openers) > _MAX_OPEN_QUESTIONS:
                del self._url_openers[next(iter(self._url_openers))]

    def take_opener(self, completion: Json) -> str | None:
        """Return the id of the client whose URL a `notifications/elicitation/complete` is about."""
        return self._url_openers.pop(_elicitation_id(completion), None)

    def withdraw(self, call: Call) -> None:
        """End the questions of a call that was given up."""
        for scope, calls in self._open.items():
            if calls and calls[-1] is call:
                scope.cancel()

    async def _elicit(
        self, question: Question, asked: Caller | Client | None, calls: Sequence[Call]
    ) -> Json:
        if why_not := self._why_not_elicit(question.params):
            return self._give_up(why_not)
        if question.params.get("mode") == "url":  # Only legacy clients need an id, and insist.
            params = {"elicitationId": secrets.token_hex(8), **question.params}
            question = Question(question.method, params, question.key)
            if asked is not None:
                self.note_urls([params], asked)
        seconds = self._server.elicitation.timeout
        with ExitStack() as pauses:
            for call in calls:
                pauses.enter_context(call.clock.paused())
            if (
                asked is None
                or asked.ask is None
                or not can_show(asked.capabilities, question.params.get("mode"))
            ):
                if calls:
                    return await self._ask_a_person(calls[-1], question.params, seconds)
                return self._give_up("it is not certain whose call caused it")
            pauses.enter_context(trio.move_on_after(seconds))
            for call in calls[-1:]:
                call.note("held", "while its client was asked for input")
            try:
                answer = await asked.ask(self.shown_to(asked, question))
            except (RpcError, WireError) as error:
                return self._give_up(f"the client failed: {error}")
            if answer.get("action") in ("accept", "decline", "cancel"):
                return answer
            return self._give_up("the client's answer is malformed")
        return {"action": "cancel"}

    def _why_not_elicit(self, params: Json) -> str | None:
        if not self._server.elicitation.enabled:
            return "`elicitation.enabled` is off"
        if params.get("mode") not in (None, "form") and not self._server.elicitation.allow_url:
            return "it would open a URL, which needs `elicitation: {allow_url: true}`"
        return None

    def _give_up(self, why: str) -> Json:
        """Answer `cancel`, since `decline` would claim that a person had refused."""
        logger.warning("%s: cancelled its request for input: %s", self._server.name, why)
        return {"action": "cancel"}

    async def _list_roots(self, question: Question, asked: Caller | Client | None) -> Json:
        if self._server.roots:
            named = ({"uri": root.uri, "name": root.name} for root in self._server.roots)
            return {"roots": [{k: v for k, v in it.items() if v is not None} for it in named]}
        # A legacy server keeps the answer, so only the client whose own it is may give one.
        own = self._client()
        asked = asked if question.key is not None else own
        if asked is None or "roots" not in asked.capabilities:
            return {"roots": []}
        self.is_settled &= question.key is not None
        with self._listing_roots:
            try:
                with trio.move_on_after(_ROOTS_SECONDS), suppress(RpcError, WireError):
                    if asked.ask is not None:
                        return await asked.ask(question)
            finally:
                if question.key is None:
                    self._roots_settle_at = trio.current_time() + _APPLY_ROOTS_SECONDS
        return {"roots": [{"uri": own.place.folder.as_uri()}] if own and own.place else []}


def _elicitation_id(params: object) -> str:
    return str(as_object(params).get("elicitationId"))[:200]
