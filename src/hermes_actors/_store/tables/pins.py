"""What each source says to a model, as it was first seen or last accepted.

A row is a tool under its address, `SOURCE/instructions`, or `SOURCE/prompts/NAME`. The row
`SOURCE/prompts` says that the source's prompts have been seen, even if there were none.

The hash of the whole definition decides. Its text is kept redacted, and only for showing a change.
"""

import difflib
import hashlib
import json
import re
import time
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from functools import cache

from attrs import asdict, evolve, frozen

from ..engines.connection import Connection, Row, storable
from . import audit

_MAX_PINS = 50_000
# The hash of what a pinned source has added, and nobody has accepted yet.
_NEVER_ACCEPTED = ""
_NOTHING = "null"


@frozen
class Pin:
    """A definition as it was accepted, and as it is now if it has changed since."""

    tool: str
    source: str
    enforced: bool
    hash: str
    accepted: str
    changed_hash: str | None = None
    changed: str | None = None

    @property
    def is_tool(self) -> bool:
        return _kind(self.source, self.tool) == "tool"

    @property
    def address(self) -> str:
        """The tool's address as a call's record has it, without the label of a project."""
        return re.sub(r"@[^@]*-[0-9a-f]{6}\Z", "", self.source) + self.tool[len(self.source) :]

    def diff(self) -> str:
        if self.changed == self.accepted:
            return "(The change is in a part that is redacted.)"
        before, after = (
            json.dumps(json.loads(text), indent=2, sort_keys=True, ensure_ascii=False).split("\n")
            if text != _NOTHING
            else []
            for text in (self.accepted, self.changed or self.accepted)
        )
        return "\n".join(difflib.unified_diff(before, after, "accepted", "now", lineterm=""))


def hash_of(definition: object) -> str:
    return hashlib.sha256(json.dumps(definition, sort_keys=True).encode()).hexdigest()


def accepted_hashes(db: Connection, sources: Collection[str]) -> dict[str, dict[str, str]]:
    """Return the accepted hashes, by source and then by the name of the row."""
    query = "SELECT tool, hash FROM pins WHERE source = ?"
    return {it: {row["tool"]: row["hash"] for row in db.rows(query, it)} for it in sources}


def first_sight(source: str, seen: Collection[str], known: Collection[str]) -> list[str]:
    """Return the names in `seen` that are trusted, because none of their kind was seen before."""
    # The row of the instructions is written with the tools, so it tells that there were none.
    kinds = {_kind(source, name) for name in known}
    kinds |= {"tool"} if "instructions" in kinds else set()
    return [name for name in seen if _kind(source, name) not in kinds]


def note(
    db: Connection,
    source: str,
    seen: Mapping[str, object],
    *,
    enforced: bool,
    redact: Callable[[object], object],
) -> list[Pin]:
    """Record what a source has listed, and return each change that was not known before."""
    source, seen = storable(source), {storable(name): it for name, it in seen.items()}
    # For a large API these take seconds, so a first round does them before the lock is taken.
    hashed = cache(lambda name: hash_of(seen[name]))
    shown = cache(lambda name: json.dumps(redact(seen[name])))

    def updated(name: str, old: Pin | None, is_trusted: bool) -> Pin:
        if is_trusted and (old is None or old.hash == _NEVER_ACCEPTED):
            return Pin(name, source, enforced, hashed(name), shown(name))
        pin = evolve(old or Pin(name, source, True, _NEVER_ACCEPTED, _NOTHING), enforced=enforced)
        if hashed(name) == pin.hash:
            return evolve(pin, changed_hash=None, changed=None)
        if hashed(name) == pin.changed_hash:
            return pin
        return evolve(pin, changed_hash=hashed(name), changed=shown(name))

    def differences() -> tuple[list[tuple[Pin | None, Pin]], list[str]]:
        rows = db.rows("SELECT * FROM pins WHERE source = ?", source)
        known = {row["tool"]: _pin(row) for row in rows}
        trusted = set(first_sight(source, seen, known) if enforced else seen)
        pairs = ((known.get(it), updated(it, known.get(it), it in trusted)) for it in seen)
        # A server must not fill the store with names that it offers once each.
        unlisted = known.keys() - seen.keys() - set(first_sight(source, known, seen))
        withdrawn = [name for name in unlisted if known[name].hash == _NEVER_ACCEPTED]
        return [(old, new) for old, new in pairs if old != new], withdrawn

    if not any(differences()):
        return []
    with db.transaction("pins"):
        (pairs, withdrawn), now = differences(), time.time()
        is_old, old_ones = db.among("tool", [*withdrawn, *(new.tool for _, new in pairs)])
        db.execute(f"DELETE FROM pins WHERE {is_old}", old_ones)
        if pairs:
            common = {"enforced": int(enforced), "noted_at": now}
            db.insert("pins", [asdict(new) | common for _, new in pairs])
        if any(old is None for old, _ in pairs):
            db.execute(
                """DELETE FROM pins WHERE enforced = 0 AND noted_at <=
                (SELECT noted_at FROM pins ORDER BY noted_at DESC LIMIT 1 OFFSET ?)""",
                _MAX_PINS,
            )
    return [new for old, new in pairs if new.changed_hash not in (None, old and old.changed_hash)]


def every(db: Connection) -> list[Pin]:
    rows = db.rows("SELECT * FROM pins WHERE accepted != ? OR changed IS NOT NULL", _NOTHING)
    return sorted(map(_pin, rows), key=lambda pin: pin.tool)


def changed(db: Connection) -> list[Pin]:
    return [_pin(row) for row in db.rows("SELECT * FROM pins WHERE changed IS NOT NULL")]


def accept_one(db: Connection, pin: Pin) -> None:
    """Accept one change, unless the tool has changed again since `pin` was read."""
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
    if db.execute(
        """UPDATE pins SET hash = changed_hash, accepted = changed, changed_hash = NULL,
        changed = NULL WHERE tool = ? AND changed_hash = ?""",
        *(pin.tool, pin.changed_hash),
    ):
        audit.note(db, audit.Event("decision", f"The change in {pin.tool} was accepted."))


def _kind(source: str, name: str) -> str:
    return "tool" if name[len(source)] == "." else name[len(source) :].split("/")[1]


def _pin(row: Row) -> Pin:
    del row["noted_at"]
    return Pin(**row)
