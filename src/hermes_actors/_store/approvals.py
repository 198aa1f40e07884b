"""Questions that wait for a person, and the standing grants that their answers leave."""

import json
import secrets
import time
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any, Literal

from attrs import asdict, frozen

from .._errors import GatewayError
from .connection import Connection, Row

Decision = Literal["once", "always", "deny"]

_KEPT_SECONDS = 24 * 3600


class CannotDecide(GatewayError):
    pass


@frozen(kw_only=True)
class Pending:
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


@frozen
class Verdict:
    decision: Decision
    by: str
    answer: dict[str, Any] | None = None


def ask(db: Connection, question: Pending) -> None:
    row = asdict(question, recurse=False) | {"details": json.dumps(question.details)}
    with db.transaction("approvals"):
        db.execute("DELETE FROM approvals WHERE expires_at < ?", time.time() - _KEPT_SECONDS)
        db.execute(
            "INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, NULL)",
            *row.values(),
        )


def waiting(db: Connection) -> list[Pending]:
    rows = db.rows(
        "SELECT * FROM approvals WHERE decision IS NULL AND expires_at > ? ORDER BY asked_at",
        time.time(),
    )
    standing = cache(db.standing)
    return [_pending(row) for row in rows if standing(row["gateway"]) == "present"]


def decide(db: Connection, approval: str, verdict: Verdict, *, is_agent: bool = False) -> Pending:
    """Only the first decision counts. `is_agent` says that it is not a person's."""
    with db.transaction("approvals"):
        rows = db.rows("SELECT * FROM approvals WHERE id = ?", approval)
        if not rows:
            raise CannotDecide(f"no approval has the id {approval!r}; `approvals` lists them")
        question = _pending(rows[0])
        if rows[0]["decision"] is not None or question.expires_at <= time.time():
            raise CannotDecide(f"{approval} no longer waits: it was answered, given up or too late")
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
        db.execute(
            "UPDATE approvals SET decision = ?, decided_by = ?, answer = ? WHERE id = ?",
            *(verdict.decision, verdict.by, json.dumps(verdict.answer), approval),
        )
        if verdict.decision == "always":
            grant(db, question.agent, question.tool, verdict.by)
    return question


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
    """Those that are open, asked `since` then, or among `ids`, with outcomes but no details."""
    now, (is_wanted, wanted), standing = time.time(), db.among("id", ids), cache(db.standing)
    rows = db.rows(
        f"""SELECT id, gateway, request_id, kind, agent, tool, '{{}}' AS details, asked_at,
        expires_at, decision FROM approvals
        WHERE (decision IS NULL AND expires_at > ?) OR asked_at >= ? OR {is_wanted}
        ORDER BY asked_at""",
        *(now, since, wanted),
    )

    def outcome(row: Row) -> Decision | None:
        is_open = row["decision"] is None and row["expires_at"] > now
        return None if is_open and standing(row["gateway"]) != "gone" else row["decision"] or "deny"

    return [(_pending(row), outcome(row)) for row in rows]


def close(db: Connection, outcomes: Mapping[str, Decision]) -> None:
    """Nobody waits for these any more. What was asked and answered is not kept."""
    with db.transaction("approvals"):
        for approval, decision in outcomes.items():
            db.execute(
                "UPDATE approvals SET decision = ?, details = '{}', answer = NULL WHERE id = ?",
                *(decision, approval),
            )


def grant(db: Connection, agent: str, tool: str, by: str) -> None:
    db.execute(
        "INSERT INTO grants VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        *(secrets.token_hex(4), agent, tool, by, time.time()),
    )


def is_granted(db: Connection, agent: str, tool: str) -> bool:
    return bool(db.rows("SELECT 1 FROM grants WHERE agent = ? AND tool = ?", agent, tool))


def grants(db: Connection) -> list[Row]:
    return db.rows("SELECT * FROM grants ORDER BY granted_at")


def revoke(db: Connection, grant_id: str) -> bool:
    return db.execute("DELETE FROM grants WHERE id = ?", grant_id) > 0


def _pending(row: Row) -> Pending:
    fields = {name: row[name] for name in Pending.__annotations__}
    return Pending(**fields | {"details": json.loads(row["details"])})
