"""The approval queue in our own store, as the bridge shows and answers it."""

import time
from contextlib import suppress
from typing import Never

import trio
from attrs import define, field

from ..._catalog.rights import may_approve, may_judge
from ..._config.models import Agent
from ..._protocol.codec import Json, as_object
from ..._store.engines.connection import StoreError
from ..._store.engines.sqlite import state_path
from ..._store.store import Store
from ..._store.tables import approvals
from ..._store.tables.approvals import CannotDecide, Decision, Pending, Verdict
from ...actors import Context
from .database import TICK_SECONDS, Changes
from .events import Event, EventLog

_DECISIONS: dict[str, Decision] = {"allow-once": "once", "allow-always": "always", "deny": "deny"}
_WORDS = {ours: theirs for theirs, ours in _DECISIONS.items()}
# A question may reach the store this much later than it was asked.
_LATE_SECONDS = 30


@define
class Permissions:
    """Lists and answers held calls, and adds an event when one is asked or resolved."""

    _store: Store
    _events: EventLog
    _began_at: float = field(factory=time.time, init=False)
    _looked_at: float = field(factory=time.time, init=False)
    # Whether each recent question was open at the last look.
    _known: dict[str, bool] = field(factory=dict, init=False)

    async def watch(self, ctx: Context[Never]) -> None:
        ctx.ready()
        changes = Changes(state_path(self._store.home))
        while True:
            # An open question ends with its gateway, which writes nothing to the file.
            if self._store.is_shared or changes.is_worth_a_look() or any(self._known.values()):
                with suppress(StoreError):
                    await self._look()
            await trio.sleep(TICK_SECONDS)

    async def list_open(self, agent: Agent, *, is_narrowed: bool) -> Json:
        """Arguments may quote any chat, so a narrowed bridge shows them only to approvers."""
        listed = [
            _summary(it)
            | (
                {}
                if is_narrowed and not may_approve(agent, it.subject)
                else {"arguments": it.details}
            )
            for it in await self._open_to(agent)
        ]
        return {"count": len(listed), "approvals": listed}

    async def respond(self, approval: str, word: str, agent: Agent) -> Json:
        if (decision := _DECISIONS.get(word)) is None:
            return {"error": f"Invalid decision: {word}. Must be allow-once, allow-always, or deny"}
        waiting = await self._open_to(agent)
        if (question := next((each for each in waiting if each.id == approval), None)) is None:
            return {"error": f"Approval not found: {approval}"}
        if not may_approve(agent, question.subject):
            return {"error": "Answering needs `can_approve`, or `--can-approve` for the bridge"}
        form = as_object(question.details.get("requestedSchema"))
        if question.kind == "elicitation" and decision != "deny" and form.get("required"):
            return {"error": "That is a form. A person fills it in with `approve ID --content`"}
        verdict = Verdict(decision, agent.name)
        try:
            await self._store.writer.run(approvals.decide, approval, verdict, is_agent=True)
        except CannotDecide as error:
            return {"error": f"Not resolved: {error}"}
        return {"resolved": True, "approval_id": approval, "decision": word}

    async def _open_to(self, agent: Agent) -> list[Pending]:
        waiting = await self._store.reader.run(approvals.waiting)
        return [question for question in waiting if may_judge(agent, question.subject)]

    async def _look(self) -> None:
        now, still_open = time.time(), [key for key, is_open in self._known.items() if is_open]
        since = self._looked_at - _LATE_SECONDS
        found = await self._store.reader.run(approvals.recent, since, still_open)
        for question, decision in found:
            was_open = self._known.get(question.id)
            is_new = was_open is None and question.asked_at >= self._began_at
            common = {"session_key": "", "approval_id": question.id}
            if is_new:
                request = {"type": "approval_requested", **_summary(question), **common}
                self._events.add(Event(request, subject=question.subject))
            if decision is not None and (is_new or was_open):
                outcome = {"type": "approval_resolved", **common, "decision": _WORDS[decision]}
                self._events.add(Event(outcome, subject=question.subject))
        self._known = {question.id: decision is None for question, decision in found}
        self._looked_at = now


def _summary(question: Pending) -> Json:
    keys = ("id", "kind", "agent", "tool", "asked_at", "expires_at")
    return {key: getattr(question, key) for key in keys}
