"""What a server offered when it last ran."""

import json
import time
from typing import Any

from ..engines.connection import Connection

_MAX_LISTINGS = 2000


def save(db: Connection, source: str, fingerprint: str, listing: dict[str, Any]) -> None:
    with db.transaction("listings"):
        db.execute(
            """INSERT INTO listings VALUES (?, ?, ?, ?) ON CONFLICT (source) DO UPDATE SET
            fingerprint = excluded.fingerprint, listing = excluded.listing,
            saved_at = excluded.saved_at""",
            *(source, fingerprint, json.dumps(listing), time.time()),
        )
        db.execute(
            """DELETE FROM listings WHERE saved_at <
            (SELECT saved_at FROM listings ORDER BY saved_at DESC LIMIT 1 OFFSET ?)""",
            _MAX_LISTINGS - 1,
        )


def load(db: Connection, source: str, fingerprint: str) -> dict[str, Any] | None:
    query = "SELECT listing FROM listings WHERE source = ? AND fingerprint = ?"
    rows = db.rows(query, source, fingerprint)
    return dict(json.loads(rows[0]["listing"])) if rows else None
