"""The scripts that have begun to write, and have not come to a good end.

A row is stored before its script's first write is sent, and goes when the script has an answer.
"""

import time

from ..engines.connection import Connection, Row


def keep(db: Connection, row: Row) -> None:
    changes = "has_ended = excluded.has_ended, expires_at = excluded.expires_at"
    db.insert("scripts", [row], f"(request_id) DO UPDATE SET {changes}")


def forget(db: Connection, request_id: str) -> None:
    db.execute("DELETE FROM scripts WHERE request_id = ?", request_id)


def find_unfinished(db: Connection, digest: str, gateway: str) -> Row | None:
    """Return an earlier run of this script that failed or was cut off, and so runs no more."""
    query = "SELECT * FROM scripts WHERE digest = ? AND expires_at > ? ORDER BY started_at"
    for row in db.rows(query, digest, time.time()):
        if row["has_ended"] or (
            row["gateway"] != gateway and db.standing(row["gateway"]) == "gone"
        ):
            return row
    return None


def prune(db: Connection) -> None:
    db.execute("DELETE FROM scripts WHERE expires_at < ?", time.time())
