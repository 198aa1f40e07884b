"""What a server offered when it last ran."""

import json
import time
from typing import Any

from ..engines.connection import Connection
from .pruning import keep_newest

_MAX_LISTINGS = 2000


def save(db: Connection, source: str, fingerprint: str, listing: dict[str, Any]) -> None:
    with db.transaction("listings"):
        db.execute(
            """INSERT INTO listings VALUES (?, ?, ?, ?) ON CONFLICT (source) DO UPDATE SET
            fingerprint = excluded.fingerprint, listing = excluded.listing,
            saved_at = excluded.saved_at""",
            *(source, fingerprint, json.dumps(listing), time.time()),
        )
        keep_newest(db, "listings", "saved_at", _MAX_LISTINGS)


def load(db: Connection, source: str, fingerprint: str) -> dict[str, Any] | None:
    query = "SELECT listing FROM listings WHERE source = ? AND fingerprint = ?"
    rows = db.rows(query, source, fingerprint)
    return dict(json.loads(rows[0]["listing"])) if rows else None
