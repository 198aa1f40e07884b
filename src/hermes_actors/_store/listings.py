"""What a lazy server offered when it last ran."""

import json
from typing import Any

from .database import Connection


def save(db: Connection, source: str, fingerprint: str, listing: dict[str, Any]) -> None:
    values = (source, fingerprint, json.dumps(listing))
    db.execute("INSERT OR REPLACE INTO listings VALUES (?, ?, ?)", values)


def load(db: Connection, source: str, fingerprint: str) -> dict[str, Any] | None:
    query = "SELECT listing FROM listings WHERE source = ? AND fingerprint = ?"
    rows = db.execute(query, (source, fingerprint)).fetchall()
    return dict(json.loads(rows[0][0])) if rows else None
