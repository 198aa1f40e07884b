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
from attrs import frozen

from .._catalog.calls import Call
from .._config.live import LiveConfig
from .._errors import ApprovalDenied
from .._observe.redaction import Redactor
from .._store import approvals as table
from .._store.approvals import Decision, Pending, Verdict
from .._store.connection import StoreError
from .._store.store import Store
from .._wire.codec import Json, encode
from ..actors import Context

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_MAX_SHOWN_BYTES = 1024 * 1024
_SHUTTING_DOWN = Verdict("deny", "the gateway, which is shutting down")


@frozen(kw_only=True)
class ApprovalRequest:
    """A call that waits for a decision."""

    id: str
    request_id: str
    agent: str
    tool: str
    arguments: dict[str, Any]


Approver = Callable[[ApprovalRequest], Awaitable[Literal["once", "always", "deny"] | bool]]


class Approvals:
    def __init__(
        self, store: Store, live: LiveConfig, redactor: Redactor, approver: Approver | None
    ) -> None:
        self._store = store
        self._live = live
        self._redactor = redactor
        self._approver = approver
        self._waiting: dict[str, Callable[[Verdict], None]] = {}
        self._finished: dict[str, Decision] = {}
        self._has_work = trio.Event()
        self._is_closed = False

    def __len__(self) -> int:
        return len(self._waiting)

    async def run(self, ctx: Context[Never]) -> None:
        """The actor that watches the store for answers, while there are questions."""
        ctx.ready()
        while True:
            await self._has_work.wait()
            with suppress(StoreError):
                found = await self._store.reader.run(table.verdicts, list(self._waiting))
                for approval in found.keys() & self._waiting.keys():
                    self._waiting[approval](found[approval])
                if finished := dict(self._finished):
                    await self._store.writer.run(table.close, finished)
                    self._finished = {k: v for k, v in self._finished.items() if k not in finished}
            if not self._waiting and not self._finished:
                self._has_work = trio.Event()
            await trio.sleep(_POLL_SECONDS)

    def deny_all(self) -> None:
        self._is_closed = True
        for settle in self._waiting.values():
            settle(_SHUTTING_DOWN)

    async def hold(self, call: Call, tool: str, arguments: Json) -> None:
        """Return if the call may go ahead. Otherwise raise `ApprovalDenied`."""
        with suppress(StoreError):
            if await self._store.reader.run(table.is_granted, call.caller.agent.name, tool):
                call.note("approved", "by a standing grant")
                return
        seconds = self._live.config.settings.limits.approval_timeout_ms / 1000
        verdict = await self._ask("call", call, tool, arguments, seconds)
        if verdict.decision == "deny":
            raise ApprovalDenied(
                f"The call needs approval, and was denied by {verdict.by}. It did not run. "
                "Do not repeat it unless the user asks you to."
            )

    async def elicit(self, call: Call, source: str, params: Json, seconds: float) -> Json:
        tool = call.tool.address if call.tool else source
        verdict = await self._ask("elicitation", call, tool, params, seconds)
        if verdict.decision == "deny":
            return {"action": "decline"}
        content = {} if params.get("mode") == "url" else {"content": verdict.answer or {}}
        return {"action": "accept", **content}

    async def _ask(
        self,
        kind: Literal["call", "elicitation"],
        call: Call,
        tool: str,
        details: Json,
        seconds: float,
    ) -> Verdict:
        if self._is_closed:
            return _SHUTTING_DOWN
        if len(encode(details)) > _MAX_SHOWN_BYTES:
            return Verdict("deny", "the gateway, because over 1 MB is too much to show a person")
        question = Pending(
            id=secrets.token_hex(4),
            gateway=self._store.lease.id,
            request_id=call.record.request_id,
            kind=kind,
            agent=call.caller.agent.name,
            tool=tool,
            details=self._redactor.json(details),
            asked_at=time.time(),
            expires_at=time.time() + seconds,
        )
        verdicts: list[Verdict] = []

        def settle(verdict: Verdict) -> None:
            verdicts.append(verdict)
            nursery.cancel_scope.cancel()

        call.note("held", f"for a person, as {question.id}")
        with trio.move_on_after(seconds):
            async with trio.open_nursery() as nursery:
                self._waiting[question.id] = settle
                try:
                    await self._publish(question, details, settle)
                    await trio.sleep_forever()
                finally:
                    del self._waiting[question.id]
                    self._finished[question.id] = verdicts[0].decision if verdicts else "deny"
                    self._has_work.set()
        verdict = verdicts[0] if verdicts else Verdict("deny", f"default, after {seconds:g} s")
        call.note("denied" if verdict.decision == "deny" else "approved", f"by {verdict.by}")
        return verdict

    async def _publish(
        self, question: Pending, arguments: Json, settle: Callable[[Verdict], None]
    ) -> None:
        approver = self._approver if question.kind == "call" else None
        try:
            await self._store.writer.run(table.ask, question)
            self._has_work.set()
        except StoreError as error:
            logger.warning("Cannot put a question to a person: %s", error)
            if approver is None:
                settle(Verdict("deny", "the gateway, which could not store the question"))
                return
        if approver is None:
            logger.warning(
                "%s waits for a person, on behalf of %s: `hermes-actors approve %s`, or deny",
                *(question.tool, question.agent, question.id),
            )
        else:
            settle(await self._ask_program(approver, question, arguments))

    async def _ask_program(self, approver: Approver, question: Pending, arguments: Json) -> Verdict:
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
            with suppress(StoreError):
                await self._store.writer.run(
                    table.grant, question.agent, question.tool, "the program"
                )
            return Verdict("always", "the program")
        return Verdict("once" if answer is True or answer == "once" else "deny", "the program")
