"""Which replicas are alive, and how each is doing.

A replica is present while its session holds an advisory lock. PostgreSQL drops that when the
process ends, and not when it is merely slow. But a restart or a stall of the database drops them
all. So the view `living` counts one without its lock as missing, and as gone only when the database
has heard nothing from it for 5 s, all through which it has heard from another.
"""

import json
from typing import Any

from attrs import frozen

from ..engines import migrations as schema
from ..engines.connection import Connection, NewerSchema
from . import configs


@frozen
class News:
    """What a replica learns when it reports."""

    is_described: bool
    newest_version: int
    # The sources that it has been asked to restart.
    restarts: list[str]


def report(db: Connection, gateway: str, key_marks: str = "") -> News:
    """Note that this replica is alive, and return what is new for it."""
    if db.rows("SELECT 1 FROM migrations WHERE version > ?", len(schema.POSTGRES)):
        raise NewerSchema("the store")
    if db.standing(gateway) != "present":
        lock = (schema.LOCKS << 32) + int(gateway, 16)
        db.rows("SELECT pg_advisory_lock_shared(?)", lock)
        db.execute(
            """INSERT INTO replicas VALUES (?, ?, now(), now())
            ON CONFLICT (id) DO UPDATE SET joined_at = now()""",
            *(gateway, lock),
        )
    own = db.rows(
        """UPDATE replicas SET seen_at = now(), key_marks = ?, joined_at = CASE
            WHEN seen_at > now() - INTERVAL '2 seconds' THEN joined_at ELSE now()
        END WHERE id = ? RETURNING described_at, restarts""",
        *(key_marks, gateway),
    )
    # Rows of replicas that are gone would get another 5 s at the database's next restart.
    db.execute("DELETE FROM replicas WHERE id NOT IN (SELECT id FROM living)")
    if orders := "".join(row["restarts"] for row in own):
        query = "UPDATE replicas SET restarts = substr(restarts, ?) WHERE id = ?"
        db.execute(query, len(orders) + 1, gateway)
    restarts = list(map(json.loads, orders.splitlines()))
    return News(any(row["described_at"] for row in own), configs.newest(db), restarts)


def order_restart(db: Connection, gateway: str, source: str) -> bool:
    """Return whether that replica is present, and so will find the order at its next report."""
    query = "UPDATE replicas SET restarts = restarts || ? WHERE id = ?"
    is_present = db.standing(gateway) == "present"
    return is_present and bool(db.execute(query, f"{json.dumps(source)}\n", gateway))


def describe(db: Connection, gateway: str, tree: dict[str, Any]) -> None:
    query = "UPDATE replicas SET tree = ?, described_at = now() WHERE id = ?"
    db.execute(query, json.dumps(tree), gateway)


def leave(db: Connection, gateway: str) -> None:
    db.execute("DELETE FROM replicas WHERE id = ?", gateway)


def key_marks(db: Connection) -> set[str]:
    """Return the marks of the store keys that the present replicas have."""
    rows = db.rows("SELECT key_marks FROM replicas JOIN living USING (id) WHERE is_present")
    return {mark for row in rows for mark in row["key_marks"].split()}


def trees(db: Connection) -> list[dict[str, Any]]:
    """Return the actor trees of the replicas that are present, in a stable order."""
    rows = db.rows(
        """SELECT tree, extract(epoch FROM now() - described_at)::FLOAT AS age
        FROM replicas JOIN living USING (id) WHERE is_present AND tree IS NOT NULL"""
    )
    found = (_older(json.loads(row["tree"]), row["age"]) for row in rows)
    return sorted(found, key=lambda tree: (tree["host"], tree["gateway"]))


def _older(actor: dict[str, Any], seconds: float) -> dict[str, Any]:
    """Add `seconds` to a tree's uptimes, since a change in those alone is never stored."""
    return actor | {
        "uptime": None if actor["uptime"] is None else actor["uptime"] + seconds,
        "children": [_older(child, seconds) for child in actor["children"]],
    }
