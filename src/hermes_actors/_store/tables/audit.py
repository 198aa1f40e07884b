"""What has happened that is not a call."""

import time
from collections.abc import Mapping, Sequence
from typing import Literal

from attrs import asdict, define, field

from ..._errors import new_request_id
from ..engines.connection import Connection, Row, storable

Kind = Literal[
    "decision", "grant", "refused_token", "login", "agent", "configuration", "unclean_end"
]

_MAX_DETAIL_CHARACTERS = 4000
_ROW_BYTES = 100


@define
class Event:
    """One entry of the audit trail. `detail` is whole sentences, and must hold no secret."""

    kind: Kind
    detail: str
    # The agent that it concerns, if any.
    agent: str = ""
    # How many like it this stands for. For an unclean end, the writes that it cut off.
    count: int = 1
    at: float = field(factory=time.time)
    id: str = field(factory=new_request_id)


def as_row(event: Event) -> Row:
    detail, agent = storable(event.detail)[:_MAX_DETAIL_CHARACTERS], storable(event.agent)[:100]
    return asdict(event) | {"detail": detail, "agent": agent, "size": _ROW_BYTES + len(detail)}


def save(db: Connection, rows: Sequence[Row]) -> None:
    db.insert("audit", rows)


def note(db: Connection, event: Event) -> None:
    save(db, [as_row(event)])


def latest(
    db: Connection, limit: int, globs: Mapping[str, Sequence[str]], since: float, until: float
) -> list[Event]:
    """Return the latest `limit` events that match, oldest first."""
    conditions, values = db.where(globs)
    rows = db.rows(
        f"""SELECT kind, detail, agent, count, at, id FROM audit
        WHERE {" AND ".join([*conditions, "at >= ? AND at < ?"])} ORDER BY at DESC LIMIT ?""",
        *(*values, since, until, limit),
    )
    return [Event(**row) for row in reversed(rows)]
