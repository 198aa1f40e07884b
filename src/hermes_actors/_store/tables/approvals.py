"""Questions that wait for a person, and the standing grants that their answers leave.

The first decision that reaches a question's row is its outcome, for the approver and the caller
alike. A gateway's own decision, such as at a timeout, has to reach the row too.
"""

import json
import time
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, Literal

from attrs import asdict, evolve, frozen

from ..._errors import GatewayError
from ..engines.connection import Connection, Row, storable
from . import audit

Decision = Literal["once", "always", "deny"]

_KEPT_SECONDS = 24 * 3600
_WITHOUT_DETAILS = (
    "id, gateway, request_id, kind, agent, tool, '{}' AS details, asked_at, expires_at, subject"
)


class CannotDecide(GatewayError):
    """A verdict was not recorded. The message says why."""


@frozen(kw_only=True)
class Pending:
    """A held call or a request for input, which waits for a verdict."""

    id: str
    gateway: str
    request_id: str
    kind: Literal["call", "elicitation"]
    agent: str
    tool: str
    # A call's arguments, or an elicitation's params.
    details: dict[str, Any]
    asked_at: float
    expires_at: float
    # What the tool is, by which an agent's right to see the question is judged.
    subject: dict[str, Any]

    @property
    def project(self) -> str:
        """The label of the project, if the call would run on an instance of that project's."""
        return str(self.subject.get("project", ""))

    @property
    def rule(self) -> str | None:
        """Why a rule on its arguments holds it, if one does. Then a yes is for this call alone."""
        return self.subject.get("rule")

    @property
    def what(self) -> str:
        return f"{self.tool} in {self.project}" if self.project else self.tool


@frozen
class Terms:
    """What a grant is tied to. Both are empty in a grant that 0.1.0 made, until it is reviewed."""

    # A hash of the agent's token, the source's command or URL, and the tool's definition.
    basis: str = ""
    # The configuration that it was made under. Several can share one store.
    origin: str = ""


@frozen
class Verdict:
    """A decision, who made it, and the form that they filled in, if any."""

    decision: Decision
    by: str
    answer: dict[str, Any] | None = None


def ask(db: Connection, question: Pending, terms: Terms, digest: str | None) -> None:
    """The question takes the place of any that waits with the same `digest`."""
    row = asdict(question, recurse=False) | asdict(terms) | {"digest": digest}
    row |= {key: json.dumps(row[key]) for key in ("details", "subject")}
    with db.transaction("approvals"):
        db.execute("DELETE FROM approvals WHERE expires_at < ?", time.time() - _KEPT_SECONDS)
        replaced = Verdict(
            "deny", f"the gateway, because the same call came again as {question.id}"
        )
        for old in db.rows("SELECT * FROM approvals WHERE digest = ? AND decision IS NULL", digest):
            _record(db, _pending(old), terms, replaced)
        db.insert("approvals", [{key: storable(value) for key, value in row.items()}])


def waiting(db: Connection, *, with_details: bool = True) -> list[Pending]:
    rows = db.rows(
        f"""SELECT {"*" if with_details else _WITHOUT_DETAILS} FROM approvals
        WHERE decision IS NULL AND expires_at > ? ORDER BY asked_at""",
        time.time(),
    )
    standing = cache(db.standing)
    return [_pending(row) for row in rows if standing(row["gateway"]) == "present"]


def find(db: Connection, approval: str) -> Pending | None:
    return next(map(_pending, db.rows("SELECT * FROM approvals WHERE id = ?", approval)), None)


def details(db: Connection, ids: Collection[str]) -> dict[str, str]:
    """Return the details of each of these questions that still waits, as JSON."""
    is_wanted, wanted = db.among("id", ids)
    query = f"SELECT id, details FROM approvals WHERE decision IS NULL AND {is_wanted}"
    return {row["id"]: row["details"] for row in db.rows(query, wanted)}


def decide(db: Connection, approval: str, verdict: Verdict, *, is_agent: bool = False) -> Pending:
    """Only the first decision counts. `is_agent` says that it is not a person's."""
    with db.transaction("approvals"):
        rows = db.rows("SELECT * FROM approvals WHERE id = ?", approval)
        if not rows:
            raise CannotDecide(f"no approval has the id {approval!r}; `approvals` lists them")
        question = _pending(rows[0])
        if (by := rows[0]["decided_by"]) is not None:
            done = "denied" if rows[0]["decision"] == "deny" else "approved"
            raise CannotDecide(f"{approval} no longer waits: it was {done} by {by}")
        if rows[0]["decision"] is not None or question.expires_at <= time.time():
            raise CannotDecide(f"{approval} no longer waits: it was given up, or it is too late")
        if (standing := db.standing(question.gateway)) == "gone":
            raise CannotDecide(f"{approval} was denied when its gateway ended")
        if standing == "missing":
            raise CannotDecide(
                f"{approval} cannot be answered now: its gateway ended or is cut off"
            )
        if is_agent and question.agent == verdict.by:
            raise CannotDecide("an agent cannot decide on its own call")
        if verdict.decision == "always" and question.kind != "call":
            raise CannotDecide("a request for input can only be answered once")
        if verdict.decision == "always" and question.rule:
            raise CannotDecide(f"this call can only be approved once, since {question.rule}")
        _record(db, question, Terms(rows[0]["basis"], rows[0]["origin"]), verdict)
    return question


def conclude(db: Connection, question: Pending, terms: Terms, verdict: Verdict) -> Verdict:
    """Enter the gateway's own verdict, unless another came first. Return the one that stands."""
    if verdict.decision == "always" and question.rule:
        verdict = evolve(verdict, decision="once")
    with db.transaction("approvals"):
        if (earlier := verdicts(db, [question.id]).get(question.id)) is None:
            _record(db, question, terms, verdict)
    return earlier or verdict


def verdicts(db: Connection, ids: Collection[str]) -> dict[str, Verdict]:
    is_wanted, wanted = db.among("id", ids)
    rows = db.rows(f"SELECT * FROM approvals WHERE decision IS NOT NULL AND {is_wanted}", wanted)
    return {
        row["id"]: Verdict(row["decision"], row["decided_by"], json.loads(row["answer"] or "null"))
        for row in rows
    }


def recent(
    db: Connection, since: float, ids: Collection[str]
) -> list[tuple[Pending, Decision | None]]:
    """Return the questions that are open, new `since` then, or among `ids`, without details."""
    now, (is_wanted, wanted), standing = time.time(), db.among("id", ids), cache(db.standing)
    rows = db.rows(
        f"""SELECT {_WITHOUT_DETAILS}, decision FROM approvals
        WHERE (decision IS NULL AND expires_at > ?) OR asked_at >= ? OR {is_wanted}
        ORDER BY asked_at""",
        *(now, since, wanted),
    )

    def outcome(row: Row) -> Decision | None:
        is_open = row["decision"] is None and row["expires_at"] > now
        return None if is_open and standing(row["gateway"]) != "gone" else row["decision"] or "deny"

    return [(_pending(row), outcome(row)) for row in rows]


def close(db: Connection, outcomes: Mapping[str, Decision | None]) -> None:
    """Close questions that nobody waits for any more, and erase what was asked and answered.

    Each is given with what its caller was told, or with `None` if the caller had gone.
    """
    with db.transaction("approvals"):
        for approval, decision in outcomes.items():
            db.execute(
                """UPDATE approvals SET decision = coalesce(?, decision, 'deny'), details = '{}',
                answer = NULL, digest = NULL WHERE id = ?""",
                *(decision, approval),
            )
            if decision == "deny":  # A yes may have come while the gateway could not read it.
                revoke(db, approval, "the gateway, since its call had been denied")


def is_granted(db: Connection, agent: str, tool: str, basis: str, project: str) -> bool:
    """A grant with no project holds in all of them."""
    query = "SELECT 1 FROM grants WHERE agent = ? AND tool = ? AND basis = ? AND project IN (?, '')"
    return bool(db.rows(query, agent, tool, basis, project))


def grants(db: Connection) -> list[Row]:
    columns = "id, agent, tool, project, granted_by, granted_at"
    return db.rows(f"SELECT {columns} FROM grants ORDER BY granted_at")


def grants_under(db: Connection, origin: str) -> list[Row]:
    return db.rows("SELECT * FROM grants WHERE origin IN (?, '')", origin)


def set_terms(db: Connection, grant: Row, terms: Terms | None) -> None:
    """Tie a grant to its terms, or with none, end it."""
    with db.transaction("approvals"):
        if terms is None:
            revoke(db, grant["id"], "the gateway, since its agent or its tool has changed")
        elif db.execute("DELETE FROM grants WHERE id = ?", grant["id"]):
            db.insert("grants", [grant | asdict(terms)])


def revoke(db: Connection, grant_id: str, by: str) -> bool:
    grants = db.rows("SELECT * FROM grants WHERE id = ?", grant_id)
    if not (grants and db.execute("DELETE FROM grants WHERE id = ?", grant_id)):
        return False
    told = f"The grant {grant_id} for {grants[0]['tool']} was revoked by {by}."
    audit.note(db, audit.Event("grant", told, grants[0]["agent"]))
    return True


def _record(db: Connection, question: Pending, terms: Terms, verdict: Verdict) -> None:
    db.execute(
        "UPDATE approvals SET decision = ?, decided_by = ?, answer = ? WHERE id = ?",
        *(verdict.decision, verdict.by, json.dumps(verdict.answer), question.id),
    )
    done = "denied" if verdict.decision == "deny" else "approved"
    asked = "A call to" if question.kind == "call" else "A request for input from"
    told = f"{asked} {question.what} was {done} by {verdict.by}. Request {question.request_id}."
    audit.note(db, audit.Event("decision", told, question.agent))
    if verdict.decision == "always":
        told = f"The grant {question.id} for {question.what} was made by {verdict.by}."
        audit.note(db, audit.Event("grant", told, question.agent))
        db.execute(
            """INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (agent, tool, origin, project)
            DO UPDATE SET id = excluded.id, granted_by = excluded.granted_by,
            granted_at = excluded.granted_at, basis = excluded.basis""",
            *(question.id, question.agent, question.tool, verdict.by, time.time()),
            *(terms.basis, terms.origin, question.project),
        )


def _pending(row: Row) -> Pending:
    fields = {name: row[name] for name in Pending.__annotations__}
    return Pending(**fields | {key: json.loads(row[key]) for key in ("details", "subject")})
