"""Questions that wait for a person, and the standing grants that their answers leave."""

import json
import secrets
import time
from collections.abc import Collection, Mapping
from typing import Any, Literal

from attrs import asdict, frozen

from .._errors import GatewayError
from .database import Connection, transaction
from .leases import Leases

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
    with transaction(db):
        db.execute("DELETE FROM approvals WHERE expires_at < ?", (time.time() - _KEPT_SECONDS,))
        db.execute(
            """INSERT INTO approvals VALUES (:id, :gateway, :request_id, :kind, :agent, :tool,
            :details, :asked_at, :expires_at, NULL, NULL, NULL)""",
            asdict(question, recurse=False) | {"details": json.dumps(question.details)},
        )


def waiting(db: Connection, leases: Leases) -> list[Pending]:
    rows = db.execute(
        "SELECT * FROM approvals WHERE decision IS NULL AND expires_at > ? ORDER BY asked_at",
        (time.time(),),
    )
    return [_pending(row) for row in rows.fetchall() if leases.is_alive(row["gateway"])]


def decide(
    db: Connection, leases: Leases, approval: str, verdict: Verdict, *, is_agent: bool = False
) -> Pending:
    """Only the first decision counts. `is_agent` says that it is not a person's."""
    with transaction(db):
        row = db.execute("SELECT * FROM approvals WHERE id = ?", (approval,)).fetchone()
        if row is None:
            raise CannotDecide(f"no approval has the id {approval!r}; `approvals` lists them")
        if row["decision"] is not None or row["expires_at"] <= time.time():
            raise CannotDecide(f"{approval} no longer waits: it was answered, given up or too late")
        if not leases.is_alive(row["gateway"]):
            raise CannotDecide(f"{approval} was denied when its gateway ended")
        if is_agent and row["agent"] == verdict.by:
            raise CannotDecide("an agent cannot decide on its own call")
        if verdict.decision == "always" and row["kind"] != "call":
            raise CannotDecide("a request for input can only be answered once")
        db.execute(
            "UPDATE approvals SET decision = ?, decided_by = ?, answer = ? WHERE id = ?",
            (verdict.decision, verdict.by, json.dumps(verdict.answer), approval),
        )
        if verdict.decision == "always":
            grant(db, row["agent"], row["tool"], verdict.by)
    return _pending(row)


def verdicts(db: Connection, ids: Collection[str]) -> dict[str, Verdict]:
    rows = db.execute(
        """SELECT id, decision, decided_by, answer FROM approvals
        WHERE decision IS NOT NULL AND id IN (SELECT value FROM json_each(?))""",
        (json.dumps(list(ids)),),
    )
    return {row[0]: Verdict(row[1], row[2], json.loads(row[3] or "null")) for row in rows}


def recent(
    db: Connection, leases: Leases, since: float, ids: Collection[str]
) -> list[tuple[Pending, Decision | None]]:
    """Those that are open, asked `since` then, or among `ids`, with outcomes but no details."""
    now = time.time()
    rows = db.execute(
        """SELECT id, gateway, request_id, kind, agent, tool, '{}' AS details, asked_at, expires_at,
        decision FROM approvals WHERE (decision IS NULL AND expires_at > ?) OR asked_at >= ?
        OR id IN (SELECT value FROM json_each(?)) ORDER BY asked_at""",
        (now, since, json.dumps(list(ids))),
    )

    def outcome(row: Any) -> Decision | None:
        if row["decision"] is None and row["expires_at"] > now and leases.is_alive(row["gateway"]):
            return None
        return row["decision"] or "deny"

    return [(_pending(row), outcome(row)) for row in rows.fetchall()]


def close(db: Connection, outcomes: Mapping[str, Decision]) -> None:
    """Nobody waits for these any more. What was asked and answered is not kept."""
    with transaction(db):
        db.executemany(
            "UPDATE approvals SET decision = ?, details = '{}', answer = NULL WHERE id = ?",
            [(decision, approval) for approval, decision in outcomes.items()],
        )


def grant(db: Connection, agent: str, tool: str, by: str) -> None:
    db.execute(
        "INSERT INTO grants VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (secrets.token_hex(4), agent, tool, by, time.time()),
    )


def is_granted(db: Connection, agent: str, tool: str) -> bool:
    rows = db.execute("SELECT 1 FROM grants WHERE agent = ? AND tool = ?", (agent, tool))
    return bool(rows.fetchall())


def grants(db: Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in db.execute("SELECT * FROM grants ORDER BY granted_at")]


def revoke(db: Connection, grant_id: str) -> bool:
    return db.execute("DELETE FROM grants WHERE id = ?", (grant_id,)).rowcount > 0


def _pending(row: Any) -> Pending:
    fields = {name: row[name] for name in Pending.__annotations__}
    return Pending(**fields | {"details": json.loads(row["details"])})
