"""Each tool's definition as it was first seen or last accepted, in canonical JSON."""

import difflib
import hashlib
import json
import time
from collections.abc import Mapping
from fnmatch import fnmatchcase

from attrs import frozen

from .database import Connection, transaction

_MAX_PINS = 50_000


@frozen
class Pin:
    tool: str
    accepted: str
    changed: str | None
    enforced: bool

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.accepted.encode()).hexdigest()

    def diff(self) -> str:
        before, after = (
            json.dumps(json.loads(text), indent=2, ensure_ascii=False).splitlines()
            for text in (self.accepted, self.changed or self.accepted)
        )
        return "\n".join(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))


def canonical(definition: object) -> str:
    return json.dumps(definition, sort_keys=True, separators=(",", ":"))


def accepted(db: Connection, tool: str) -> str | None:
    rows = db.execute("SELECT accepted FROM pins WHERE tool = ?", (tool,)).fetchall()
    return str(rows[0][0]) if rows else None


def note(db: Connection, source: str, seen: Mapping[str, Pin]) -> list[Pin]:
    """Record a source's tools, and return those with a change that was not known before.

    Each is given as this process knows it, which counts only for a tool that is new to the store.
    """
    news = []
    with transaction(db):
        rows = db.execute("SELECT * FROM pins WHERE source = ?", (source,))
        known = {row["tool"]: _pin(row) for row in rows}
        for tool, own in seen.items():
            old, now = known.get(tool), own.changed or own.accepted
            first = (old or own).accepted
            pin = Pin(tool, first, None if now == first else now, own.enforced)
            if pin != old:
                values = (tool, source, first, pin.changed, pin.enforced, time.time())
                db.execute("INSERT OR REPLACE INTO pins VALUES (?, ?, ?, ?, ?, ?)", values)
            if pin.changed not in (None, old and old.changed):
                news.append(pin)
        if seen.keys() - known.keys():
            db.execute(
                """DELETE FROM pins WHERE NOT enforced AND tool IN
                (SELECT tool FROM pins ORDER BY noted_at DESC LIMIT -1 OFFSET ?)""",
                (_MAX_PINS,),
            )
    return news


def every(db: Connection) -> list[Pin]:
    return [_pin(row) for row in db.execute("SELECT * FROM pins ORDER BY tool")]


def accept(db: Connection, pattern: str) -> list[Pin]:
    """Accept the changes of the tools that `pattern` covers, by address or by source."""
    with transaction(db):
        rows = db.execute("SELECT * FROM pins WHERE changed IS NOT NULL").fetchall()
        covered = [
            _pin(row)
            for row in rows
            if pattern in (row["tool"], row["source"]) or fnmatchcase(row["tool"], pattern)
        ]
        for pin in covered:
            db.execute(
                "UPDATE pins SET accepted = changed, changed = NULL WHERE tool = ?", (pin.tool,)
            )
    return covered


def _pin(row: Mapping[str, str]) -> Pin:
    return Pin(row["tool"], row["accepted"], row["changed"], bool(row["enforced"]))
