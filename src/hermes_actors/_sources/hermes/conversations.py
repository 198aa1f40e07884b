"""Which conversations there are: by the database, or else by `sessions.json`. It all blocks."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from attrs import frozen

from ..._wire.codec import Json, as_object, decode
from .database import Missing, Snapshot, open_snapshot

_COLUMNS = (
    *("session_key", "id", "source", "chat_type", "display_name", "origin_json"),
    *("chat_id", "thread_id", "started_at", "input_tokens", "output_tokens"),
)
# Of the sessions under one key, the latest is the conversation, unless it has ended.
IS_LATEST = """s.rowid = (SELECT rowid FROM sessions WHERE session_key = s.session_key
    ORDER BY started_at DESC, rowid DESC LIMIT 1)"""
_LAST_ACTIVITY = """coalesce(
    (SELECT max(timestamp) FROM messages WHERE session_id = s.id), s.started_at)"""


@frozen
class Conversation:
    key: str
    # In the form of an entry of `sessions.json`. Times from the database are still numbers.
    _fields: Json

    @property
    def session_id(self) -> str:
        return str(self._fields.get("session_id") or "")

    @property
    def origin(self) -> Json:
        return as_object(self._fields.get("origin"))

    @property
    def platform(self) -> str:
        return str(self._fields.get("platform") or self.origin.get("platform") or "")

    @property
    def target(self) -> str:
        """As `messages_send` takes it."""
        parts = self.platform.lower(), self.origin.get("chat_id"), self.origin.get("thread_id")
        return ":".join(str(part) for part in parts if part) if parts[1] else ""

    def mentions(self, text: str) -> bool:
        names = self._fields.get("display_name"), self.origin.get("chat_name"), self.key
        return any(text.lower() in str(name or "").lower() for name in names)

    def summary(self) -> Json:
        fields, origin = self._fields, self.origin
        return {
            "session_key": self.key,
            "session_id": fields.get("session_id", ""),
            "platform": self.platform,
            "chat_type": fields.get("chat_type", origin.get("chat_type", "")),
            "display_name": fields.get("display_name", ""),
            "chat_name": origin.get("chat_name", ""),
            "user_name": origin.get("user_name", ""),
            "updated_at": _local_time(fields.get("updated_at", "")),
        }

    def details(self) -> Json:
        counts = ("input_tokens", "output_tokens", "total_tokens")
        return self.summary() | {
            "chat_id": self.origin.get("chat_id", ""),
            "thread_id": self.origin.get("thread_id"),
            "created_at": _local_time(self._fields.get("created_at", "")),
            **{name: self._fields.get(name, 0) for name in counts},
        }


def list_conversations(home: Path, *, newest_first: bool = True) -> Iterator[Conversation]:
    """Those of the database always come newest first. Raises `Unreadable`."""
    try:
        with open_snapshot(home) as db:
            rows = _select(db, "s.session_key IS NOT NULL")
    except Missing:
        if not (home / "sessions" / "sessions.json").exists():
            raise
        rows = []
    if rows:
        return map(_from_row, rows)
    found = from_file(home)
    if newest_first:
        found.sort(key=lambda each: str(each.summary()["updated_at"] or ""), reverse=True)
    return iter(found)


def find_conversation(home: Path, key: str) -> Conversation | None:
    with suppress(Missing, UnicodeError), open_snapshot(home) as db:
        if rows := _select(db, "s.session_key = ?", key):
            return _from_row(rows[0])
        if has_conversations(db):
            return None
    return next((each for each in list_conversations(home) if each.key == key), None)


def has_conversations(db: Snapshot) -> bool:
    query = f"SELECT 1 FROM sessions s WHERE ended_at IS NULL AND {IS_LATEST} LIMIT 1"
    return db.has_keys and bool(db.execute(query).fetchall())


def conversation_of(db: Snapshot, session_id: str, since: float) -> Conversation | None:
    """A session that has ended `since` then still counts, for the sake of its last messages."""
    condition = f"s.id = ? AND (ended_at >= ? OR (ended_at IS NULL AND {IS_LATEST}))"
    query = f"SELECT {db.session_columns(*_COLUMNS)}, 0 FROM sessions s WHERE {condition}"
    row = db.execute(query, (session_id, since)).fetchone() if db.has_keys else None
    return _from_row(row) if row and row[0] else None


def from_file(home: Path) -> list[Conversation]:
    entries = read_json(home / "sessions" / "sessions.json")
    return [
        Conversation(key, fields)
        for key, fields in entries.items()
        if not key.startswith("_") and isinstance(fields, dict)
    ]


def read_json(path: Path) -> Json:
    """A file that is missing or damaged reads as empty."""
    try:
        return as_object(decode(path.read_bytes()))
    except (OSError, ValueError):
        return {}


def _select(db: Snapshot, condition: str, *values: str) -> list[Any]:
    if not db.has_keys:
        return []
    query = f"""SELECT {db.session_columns(*_COLUMNS)}, {_LAST_ACTIVITY} AS latest FROM sessions s
        WHERE {condition} AND {IS_LATEST} AND ended_at IS NULL ORDER BY latest DESC"""
    return db.execute(query, values).fetchall()


def _from_row(row: Any) -> Conversation:
    key, session, platform, kind, name, origin_json, chat, thread, began, *tokens, latest = row
    origin: Json = {}
    with suppress(ValueError):
        origin = as_object(decode(origin_json or "{}"))
    origin = origin or {"platform": platform, "chat_id": chat, "thread_id": thread}
    counts = [count if isinstance(count, int) else 0 for count in tokens]
    fields = {
        "session_id": session,
        "platform": platform,
        "chat_type": kind or origin.get("chat_type") or "",
        "display_name": name or origin.get("chat_name") or "",
        "origin": origin,
        "created_at": began,
        "updated_at": latest,
        "input_tokens": counts[0],
        "output_tokens": counts[1],
        "total_tokens": sum(counts),
    }
    return Conversation(str(key), fields)


def _local_time(value: object) -> object:
    if not isinstance(value, int | float):
        return value
    try:
        return datetime.fromtimestamp(value).isoformat()
    except (OverflowError, OSError, ValueError):
        return ""
