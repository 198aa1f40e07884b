"""Each tool's definition as it was first seen or last accepted.

The hash of the whole definition decides. Its text is kept redacted, and only for showing a change.
"""

import difflib
import hashlib
import json
import time
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import cache

from attrs import asdict, evolve, frozen

from .connection import Connection, Row, storable

_MAX_PINS = 50_000


@frozen
class Pin:
    tool: str
    source: str
    enforced: bool
    hash: str
    accepted: str
    changed_hash: str | None = None
    changed: str | None = None

    def diff(self) -> str:
        if self.changed == self.accepted:
            return "(The change is in a part that is redacted.)"
        before, after = (
            json.dumps(json.loads(text), indent=2, sort_keys=True, ensure_ascii=False).splitlines()
            for text in (self.accepted, self.changed or self.accepted)
        )
        return "\n".join(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))


def hash_of(definition: object) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()


def accepted_hash(db: Connection, tool: str) -> str | None:
    rows = db.rows("SELECT hash FROM pins WHERE tool = ?", tool)
    return str(rows[0]["hash"]) if rows else None


def note(
    db: Connection,
    source: str,
    seen: Mapping[str, tuple[object, object]],
    *,
    enforced: bool,
    redact: Callable[[object], object],
) -> list[Pin]:
    """Record a source's tools, and return those with a change that was not known before.

    Each is given as first seen and as it is now. The first counts only for one that is new here.
    """
    source, seen = storable(source), {storable(tool): both for tool, both in seen.items()}
    # For a large API these take seconds, so a first round does them before the lock is taken.
    hashed = cache(lambda tool, which: hash_of(seen[tool][which]))
    shown = cache(lambda tool, which: json.dumps(redact(seen[tool][which])))

    def updated(tool: str, old: Pin | None) -> Pin:
        pin = old or Pin(tool, source, enforced, hashed(tool, 0), shown(tool, 0))
        pin = evolve(pin, enforced=enforced)
        if hashed(tool, 1) == pin.hash:
            return evolve(pin, changed_hash=None, changed=None)
        if hashed(tool, 1) == pin.changed_hash:
            return pin
        return evolve(pin, changed_hash=hashed(tool, 1), changed=shown(tool, 1))

    def differences() -> list[tuple[Pin | None, Pin]]:
        rows = db.rows("SELECT * FROM pins WHERE source = ?", source)
        known = {row["tool"]: _pin(row) for row in rows}
        pairs = ((known.get(tool), updated(tool, known.get(tool))) for tool in seen)
        return [(old, new) for old, new in pairs if old != new]

    if not differences():
        return []
    with db.transaction("pins"):
        pairs, common = differences(), {"enforced": int(enforced), "noted_at": time.time()}
        if pairs:
            is_old, old_ones = db.among("tool", [new.tool for _, new in pairs])
            db.execute(f"DELETE FROM pins WHERE {is_old}", old_ones)
            db.insert("pins", [asdict(new) | common for _, new in pairs])
        if any(old is None for old, _ in pairs):
            db.execute(
                """DELETE FROM pins WHERE enforced = 0 AND noted_at <=
                (SELECT noted_at FROM pins ORDER BY noted_at DESC LIMIT 1 OFFSET ?)""",
                _MAX_PINS,
            )
    return [new for old, new in pairs if new.changed_hash not in (None, old and old.changed_hash)]


def every(db: Connection) -> list[Pin]:
    return sorted(map(_pin, db.rows("SELECT * FROM pins")), key=lambda pin: pin.tool)


def changed(db: Connection) -> list[Pin]:
    return [_pin(row) for row in db.rows("SELECT * FROM pins WHERE changed IS NOT NULL")]


def accept_one(db: Connection, pin: Pin) -> None:
    """Nothing happens if the tool has changed again."""
    with db.transaction("pins"):
        _accept(db, pin)


def accept(db: Connection, pattern: str) -> list[Pin]:
    """Accept the changes of the tools that `pattern` covers, by address or by source."""
    with db.transaction("pins"):
        covered = [
            p for p in changed(db) if pattern in (p.tool, p.source) or fnmatchcase(p.tool, pattern)
        ]
        for pin in covered:
            _accept(db, pin)
    return covered


def _accept(db: Connection, pin: Pin) -> None:
    db.execute(
        """UPDATE pins SET hash = changed_hash, accepted = changed, changed_hash = NULL,
        changed = NULL WHERE tool = ? AND changed_hash = ?""",
        *(pin.tool, pin.changed_hash),
    )


def _pin(row: Row) -> Pin:
    del row["noted_at"]
    return Pin(**row)
