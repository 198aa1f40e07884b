"""Held calls, requests for input and standing grants. An approver has only those it may decide."""

import time

from attrs import asdict

from ..._catalog.rights import may_approve, may_judge, subject_of
from ..._errors import GatewayError
from ..._protocol.codec import Json, decode_own, encode
from ..._protocol.payloads import opened
from ..._schemas.forms import checked_answer
from ..._store.engines.connection import Connection, Row
from ..._store.tables import approvals as table
from ..._store.tables.approvals import Decision, Pending, Verdict
from .tools import every_tool
from .visit import Visit, for_a_tool


async def waiting_for(visit: Visit) -> list[Pending]:
    found = await visit.core.store.reader.run(table.waiting, with_details=False)
    return [it for it in found if _may_decide(visit, it.agent, it.subject)]


async def questions(visit: Visit, *, shown: tuple[str, ...] = ()) -> Json:
    """The page names those that it has `shown` as open. It is told how they have ended.

    Only the others come with their details, which can be large.
    """
    waiting, reader = await waiting_for(visit), visit.core.store.reader
    details = await reader.run(table.details, {it.id for it in waiting} - set(shown))
    gone = set(shown) - {it.id for it in waiting}
    return {
        "questions": [
            asdict(it, recurse=False)
            | {"project": it.project, "rule": it.rule, "details": _readable(it, details)}
            | {"left": it.expires_at - time.time()}
            for it in waiting
            if it.id in details or it.id in shown
        ],
        "endings": await reader.run(_endings, visit, gone) if gone else {},
    }


async def decide(visit: Visit, *, id: str, decision: Decision, content: str = "{}") -> Json:
    store, answer = visit.core.store, None
    found = await store.reader.run(table.find, id)
    if found is None or not _may_decide(visit, found.agent, found.subject):
        raise GatewayError("That is not a question which you may decide")
    if found.kind != "call" and decision != "deny":
        answer = checked_answer(found.details, opened(for_a_tool(content)), subject="That")
    await store.writer.run(table.decide, id, Verdict(decision, visit.name, answer))
    return {}


async def grants(visit: Visit) -> Json:
    return {"grants": await _grants_for(visit)}


async def revoke(visit: Visit, *, id: str) -> Json:
    is_theirs = any(grant["id"] == id for grant in await _grants_for(visit))
    if not (is_theirs and await visit.core.store.writer.run(table.revoke, id, visit.name)):
        raise GatewayError("That grant has already ended")
    return {}


def _readable(question: Pending, details: dict[str, str]) -> str | None:
    """The page must parse a form, and a stored one may have `Infinity`, which is not JSON."""
    text = details.get(question.id)
    return encode(decode_own(text)).decode() if text and question.kind != "call" else text


def _may_decide(visit: Visit, asker: str, subject: Json) -> bool:
    agent = visit.visitor
    return visit.is_owners or (
        asker != agent.name and may_approve(agent, subject) and may_judge(agent, subject)
    )


async def _grants_for(visit: Visit) -> list[Row]:
    """One whose tool is not listed now is shown only to those who may decide on every tool."""
    found, tools = await visit.core.store.reader.run(table.grants), every_tool(visit.core)
    subjects = {it["tool"]: subject_of(tools[it["tool"]]) for it in found if it["tool"] in tools}
    return [it for it in found if _may_decide(visit, it["agent"], subjects.get(it["tool"], {}))]


def _endings(db: Connection, visit: Visit, ids: set[str]) -> dict[str, Json]:
    """One whose gateway is only out of reach has not ended, and is left out."""
    endings: dict[str, Json] = {it: {"decision": "unknown"} for it in ids}
    questions, verdicts = table.recent(db, time.time(), ids), table.verdicts(db, ids)
    for question, decision in questions:
        if question.id not in ids or not _may_decide(visit, question.agent, question.subject):
            continue
        if verdict := verdicts.get(question.id):
            endings[question.id] = {"decision": verdict.decision, "by": verdict.by}
        elif decision is None:
            del endings[question.id]
        elif question.expires_at <= time.time():  # Its gateway has yet to enter that.
            seconds = round(question.expires_at - question.asked_at, 3)
            endings[question.id] = {"decision": "deny", "by": f"default, after {seconds:g} s"}
        else:
            endings[question.id] = {"decision": "deny", "by": None}
    return endings
