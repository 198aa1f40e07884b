"""What a lazy server offered when it last ran."""

import json
from typing import Any

from ..engines.connection import Connection


def save(db: Connection, source: str, fingerprint: str, listing: dict[str, Any]) -> None:
    db.execute(
        """INSERT INTO listings VALUES (?, ?, ?) ON CONFLICT (source)
        DO UPDATE SET fingerprint = excluded.fingerprint, listing = excluded.listing""",
        *(source, fingerprint, json.dumps(listing)),
    )


def load(db: Connection, source: str, fingerprint: str) -> dict[str, Any] | None:
    query = "SELECT listing FROM listings WHERE source = ? AND fingerprint = ?"
    rows = db.rows(query, source, fingerprint)
    return dict(json.loads(rows[0]["listing"])) if rows else None
