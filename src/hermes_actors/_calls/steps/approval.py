"""Holding a call, or a server's request for input, until a person decides.

The question is put in the store, where any process that shares it can answer it. Anything but a yes
in time is a no.
"""

import copy
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Literal, Never

import trio
from attrs import evolve, frozen
from msgspec.structs import replace

from ..._catalog.catalog import Registry
from ..._catalog.rights import subject_of
from ..._config.live import LiveConfig
from ..._errors import ApprovalDenied
from ..._observe.redaction import Redactor
from ..._protocol.codec import Json, encode
from ..._store.engines.connection import StoreError
from ..._store.store import Store
from ..._store.tables import approvals as table
from ..._store.tables.approvals import Decision, Pending, Terms, Verdict
from ..._store.tables.pins import hash_of
from ...actors import Context
from ..call import TOOLS_CALL, Call, Caller, Proceed
from ..destination import destination_of
from ..outcome import Outcome
from .approval_form import ask_in_form
from .grants import Grants, project_of

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_STORE_SECONDS = 3
_MAX_SHOWN_BYTES = 1024 * 1024
_SHUTTING_DOWN = Verdict("deny", "the gateway, which is shutting down")
_WITHDRAWN = Verdict("deny", "the gateway, because its caller had gone")


@frozen(kw_only=True)
class ApprovalRequest:
    """A call that waits for a decision."""

    id: str
    request_id: str
    agent: str
    tool: str
    arguments: dict[str, Any]


Approver = Callable[[ApprovalRequest], Awaitable[Literal["once", "always", "deny"] | bool]]


@frozen
class _Waiter:
    caller: Caller
    settle: Callable[[Verdict], None]


class Approvals:
    """The step that holds a call, and the actor that watches the store for decisions."""

    def __init__(
        self,
        store: Store,
        live: LiveConfig,
        registry: Registry,
        redactor: Redactor,
        approver: Approver | None,
        *,
        is_partial: bool,
    ) -> None:
        # It is given each question that is left to a person.
        self.on_question: Callable[[Pending], None] = lambda question: None
        self._grants = Grants(store, live, registry, is_partial=is_partial)
        self._store = store
        self._live = live
        self._redactor = redactor
        self._approver = approver
        self._waiting: dict[str, _Waiter] = {}
        self._finished: dict[str, Decision | None] = {}
        self._has_work = trio.Event()
        self._is_closed = False
        registry.on_offer.append(lambda _: self._review_grants_soon())

    def __len__(self) -> int:
        return len(self._waiting)

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        return self._obtain_first(call, proceed) if call.plan.needs_approval else proceed(call)

    async def _obtain_first(self, call: Call, proceed: Proceed) -> Outcome:
        if call.registration is not None:  # Nobody is asked about a call that cannot be sent.
            destination_of(call.registration).check_state(call)
        return await proceed(await self.obtain(call))

    async def obtain(self, call: Call) -> Call:
        """Return the call once it may go ahead. Otherwise raise `ApprovalDenied`.

        If its tool's name has come to mean another tool since it was approved, it is held again.
        """
        if not call.plan.needs_approval:
            return call
        terms = self._grants.terms(call.caller.agent, call.tool)
        if call.plan.breach is not None:  # No grant has such terms.
            terms = evolve(terms, basis=hash_of([terms.basis, call.plan.breach]))
        if terms != call.approved:
            with call.clock.paused():
                await self._hold(call, terms)
        # One approval is for one run, so its rounds of input must not come back as new calls.
        return replace(call.in_one_piece(), approved=terms)

    async def run(self, ctx: Context[Never]) -> None:
        """The actor that watches the store for answers, while there are questions."""
        ctx.ready()
        while True:
            await self._has_work.wait()
            for waiter in self._waiting.values():
                if waiter.caller.is_gone and waiter.caller.is_gone():
                    waiter.settle(_WITHDRAWN)
            with suppress(StoreError):
                if finished := dict(self._finished):
                    await self._store.writer.run(table.close, finished)
                    self._finished = {k: v for k, v in self._finished.items() if k not in finished}
            with suppress(StoreError):
                found = await self._store.reader.run(table.verdicts, list(self._waiting))
                for approval in found.keys() & self._waiting.keys():
                    self._waiting[approval].settle(found[approval])
                await self._grants.review()
            if not self._waiting and not self._finished:
                self._has_work = trio.Event()
            await trio.sleep(_POLL_SECONDS)

    async def review_grants(self) -> None:
        """Take up a new configuration. If the store is away, that is done before a grant's use."""
        self._review_grants_soon()
        with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
            await self._grants.review()

    def deny_all(self) -> None:
        self._is_closed = True
        for waiter in self._waiting.values():
            waiter.settle(_SHUTTING_DOWN)

    async def _hold(self, call: Call, terms: Terms) -> None:
        with suppress(StoreError):
            if await self._grants.cover(call, terms):
                call.note("approved", "by a standing grant")
                return
        seconds = self._live.config.settings.limits.approval_timeout_ms / 1000
        question = self._question("call", call, seconds)
        details = call.arguments if call.method == TOOLS_CALL else call.params
        verdict = await self._ask(call, question, terms, details)
        if verdict.decision == "deny":
            raise ApprovalDenied(
                f"The call needs approval, and was denied by {verdict.by}. It did not run. "
                "Do not repeat it unless the user asks you to."
            )

    async def elicit(self, call: Call, params: Json, seconds: float) -> Json:
        """Put a server's request for input to a person, and return MCP's result."""
        question = self._question("elicitation", call, seconds)
        verdict = await self._ask(call, question, Terms(), params)
        if verdict.decision == "deny":
            is_nobody = verdict.by.startswith(("the gateway", "default"))
            return {"action": "cancel" if is_nobody else "decline"}
        content = {} if params.get("mode") == "url" else {"content": verdict.answer or {}}
        return {"action": "accept", **content}

    def _review_grants_soon(self) -> None:
        self._grants.note_change()
        self._has_work.set()

    def _question(
        self, kind: Literal["call", "elicitation"], call: Call, seconds: float
    ) -> Pending:
        return Pending(
            id=secrets.token_hex(4),
            gateway=self._store.lease.id,
            request_id=call.record.request_id,
            kind=kind,
            agent=call.caller.agent.name,
            tool=call.tool.key,
            details={},
            asked_at=(now := time.time()),
            expires_at=now + seconds,
            subject=subject_of(call.tool) | {"project": project_of(call), "rule": call.plan.breach},
        )

    async def _ask(self, call: Call, question: Pending, terms: Terms, details: Json) -> Verdict:
        if self._is_closed:
            return _SHUTTING_DOWN
        if len(encode(details)) > _MAX_SHOWN_BYTES:
            return Verdict("deny", "the gateway, because over 1 MB is too much to show a person")
        question = evolve(question, details=self._redactor.for_approver(details))
        call.note("held", f"for a person, as {question.id}")
        outcome = None
        try:
            verdict = await self._first_verdict(call, question, terms, details)
            with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
                verdict = await self._store.writer.run(table.conclude, question, terms, verdict)
            outcome = verdict.decision
        finally:
            self._finished[question.id] = outcome
            self._has_work.set()
        call.note("denied" if verdict.decision == "deny" else "approved", f"by {verdict.by}")
        return verdict

    async def _first_verdict(
        self, call: Call, question: Pending, terms: Terms, details: Json
    ) -> Verdict:
        """The first that this gateway hears of. The store may have an earlier one."""
        verdicts: list[Verdict] = []
        seconds = round(question.expires_at - question.asked_at, 3)

        def settle(verdict: Verdict) -> None:
            verdicts.append(verdict)
            scope.cancel()

        with trio.move_on_after(seconds) as scope:
            self._waiting[question.id] = _Waiter(call.caller, settle)
            try:
                if verdict := await self._publish(call, question, terms, details):
                    return verdict
                advice = f"a person, who can run `hermes-actors approve {question.id}`, or deny"
                with call.waiting_for(advice, is_urgent=True):
                    if question.kind == "call" and (
                        verdict := await ask_in_form(call.caller, question)
                    ):
                        return verdict
                    await trio.sleep_forever()
            finally:
                del self._waiting[question.id]
        return verdicts[0] if verdicts else Verdict("deny", f"default, after {seconds:g} s")

    async def _publish(
        self, call: Call, question: Pending, terms: Terms, details: Json
    ) -> Verdict | None:
        """Return the verdict, unless it is a person's to give."""
        # A host is known by its process, since it may send the call again through a new link.
        sender = f"{call.caller.client.pid} {call.caller.client.project}"
        approver = self._approver if question.kind == "call" else None
        # A client can give up without a word, and send its call again. A program cancels instead.
        may_be_resent = question.kind == "call" and approver is None
        digest = (
            hash_of([sender, question.agent, question.tool, details]) if may_be_resent else None
        )
        try:
            await self._store.writer.run(table.ask, question, terms, digest)
            self._has_work.set()
        except StoreError as error:
            logger.warning("Cannot put a question to a person: %s", error)
            if approver is None:
                return Verdict("deny", "the gateway, which could not store the question")
        if approver is not None:
            return await _ask_program(approver, question, details)
        self.on_question(question)
        logger.warning(
            "%s waits for a person, on behalf of %s: `hermes-actors approve %s`, or deny",
            *(question.tool, question.agent, question.id),
        )
        return None


async def _ask_program(approver: Approver, question: Pending, arguments: Json) -> Verdict:
    request = ApprovalRequest(
        id=question.id,
        request_id=question.request_id,
        agent=question.agent,
        tool=question.tool,
        arguments=copy.deepcopy(arguments),
    )
    try:
        answer = await approver(request)
    except Exception:
        logger.exception("on_approval failed")
        answer = "deny"
    if answer == "always":
        return Verdict("always", "the program")
    return Verdict("once" if answer is True or answer == "once" else "deny", "the program")
