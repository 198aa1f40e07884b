"""The results that an agent was given only a preview of, each under its handle."""

import time

from ..._shares import fair_share
from ..engines.connection import Connection

# Each result counts as at least this large, which bounds their number.
_LEAST_BYTES = 16 * 1024


def save(
    db: Connection, handle: str, holder: str, body: bytes, seconds: float, max_bytes: int
) -> None:
    """Store a result. Beyond `max_bytes`, the holders with the most lose their oldest ones."""
    now, size = time.time(), max(len(body), _LEAST_BYTES)
    row = {"handle": handle, "holder": holder, "saved_at": now, "expires_at": now + seconds}
    with db.transaction("results"):
        prune(db)
        db.insert("results", [row | {"size": size, "body": body.decode()}])
        holders = db.rows("SELECT holder, sum(size) AS size FROM results GROUP BY holder")
        share = fair_share((it["size"] for it in holders), max_bytes)
        for greedy in (it["holder"] for it in holders if it["size"] > share):
            db.execute(
                """DELETE FROM results WHERE handle != ? AND handle IN (SELECT handle FROM (
                    SELECT handle, sum(size) OVER (ORDER BY saved_at DESC) AS kept
                    FROM results WHERE holder = ?
                ) AS newest WHERE kept > ?)""",
                *(handle, greedy, int(share)),
            )


def load(db: Connection, handle: str, holder: str) -> str | None:
    query = "SELECT body FROM results WHERE handle = ? AND holder = ? AND expires_at > ?"
    return next((row["body"] for row in db.rows(query, handle, holder, time.time())), None)


def prune(db: Connection) -> None:
    db.execute("DELETE FROM results WHERE expires_at < ?", time.time())
