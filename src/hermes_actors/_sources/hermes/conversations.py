"""Hermes's conversations, and the `Scope` of those that one bridge may see and send to.

They are read from its database, or else from `sessions.json`. Whatever reads either one blocks.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from attrs import frozen

from ..._catalog.patterns import covers
from ..._config.models import Bridge
from ..._protocol.codec import Json, as_object, decode
from ..._text import NotText, decode_text
from .database import Missing, Snapshot, Unreadable, open_snapshot

# These stand before the system prompt in a row. To reach the others, SQLite must read through that.
_CHEAP_COLUMNS = (
    *("session_key", "id", "source", "chat_type", "display_name", "origin_json"),
    *("chat_id", "thread_id"),
)
_COLUMNS = (*_CHEAP_COLUMNS, "started_at", "input_tokens", "output_tokens")
# Of the sessions under one key, the latest is the conversation, unless it has ended.
_IS_LATEST = """s.rowid = (SELECT rowid FROM sessions WHERE session_key = s.session_key
    ORDER BY started_at DESC, rowid LIMIT 1)"""
_LAST_MESSAGE = "(SELECT max(timestamp) FROM messages WHERE session_id = s.id)"


@frozen
class Conversation:
    """One of Hermes's chats, under its session key."""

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
        """The chat's address, as `messages_send` takes it."""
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


def list_conversations(
    home: Path, wanted: Callable[[Conversation], bool], limit: int | None = None, hint: str = ""
) -> list[Conversation]:
    """Return the newest `limit` conversations, or all in Hermes's order. Raises `Unreadable`.

    A `hint` is text that each wanted one mentions, which spares decoding most of the others.
    """
    try:
        with open_snapshot(home) as db:
            if has_conversations(db):
                live = (
                    each
                    for each in _newest_first(db, hint.lower())
                    if wanted(each) and _is_live(db, each)
                )
                return list(islice(live, limit))
    except Missing:
        if not (home / "sessions" / "sessions.json").exists():
            raise
    found = list(filter(wanted, from_file(home)))
    if limit is not None:
        found.sort(key=lambda each: str(each.summary()["updated_at"] or ""), reverse=True)
    return found[:limit]


def find_conversation(home: Path, key: str) -> Conversation | None:
    with suppress(Missing, UnicodeError), open_snapshot(home) as db:
        query = f"""SELECT {db.session_columns(*_COLUMNS)}, coalesce({_LAST_MESSAGE}, started_at)
            FROM sessions s WHERE session_key = ? AND {_IS_LATEST} AND ended_at IS NULL"""
        if db.has_keys and (row := db.execute(query, (key,)).fetchone()):
            return _from_row(row)
        if has_conversations(db):
            return None
    return next(iter(list_conversations(home, lambda each: each.key == key)), None)


def has_conversations(db: Snapshot) -> bool:
    query = f"""SELECT 1 FROM sessions s
        WHERE session_key > '' AND {_IS_LATEST} AND ended_at IS NULL LIMIT 1"""
    return db.has_keys and bool(db.execute(query).fetchall())


def conversation_of(db: Snapshot, session_id: str, since: float) -> Conversation | None:
    """A session that has ended `since` then still counts, for the sake of its last messages."""
    condition = f"s.id = ? AND (ended_at >= ? OR (ended_at IS NULL AND {_IS_LATEST}))"
    query = f"SELECT {db.session_columns(*_COLUMNS)}, 0 FROM sessions s WHERE {condition}"
    row = db.execute(query, (session_id, since)).fetchone() if db.has_keys else None
    return _from_row(row) if row and row[0] else None


def from_file(home: Path) -> list[Conversation]:
    entries = _read_json(home / "sessions" / "sessions.json")
    return [
        Conversation(key, fields)
        for key, fields in entries.items()
        if not key.startswith("_") and isinstance(fields, dict)
    ]


def _read_json(path: Path) -> Json:
    """A file that is missing reads as empty. Raises `Unreadable` for one that is damaged."""
    try:
        return as_object(decode(decode_text(path.read_bytes())))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        why = str(error.strerror)
    except NotText as error:
        why = f"line {error.line}: it {error}"
    except JSONDecodeError as error:
        why = f"line {error.lineno}: it is not JSON ({error.msg})"
    except ValueError as error:
        why = str(error)
    raise Unreadable(path, why, "Hermes's file")


def _newest_first(db: Snapshot, hint: str) -> Iterator[Conversation]:
    """Yield the conversations, even those that have ended, without their token counts."""
    query = f"""SELECT {db.session_columns(*_CHEAP_COLUMNS)}, began, 0, 0,
        coalesce({_LAST_MESSAGE}, began) AS latest FROM (
            SELECT rowid AS place, max(started_at) AS began FROM sessions
            WHERE session_key IS NOT NULL GROUP BY session_key
        ) JOIN sessions s ON s.rowid = place ORDER BY latest DESC"""
    for row in db.execute(query):
        names = f"{row[0]}{row[4]}{row[5]}"
        if "\\" in names or hint in names.lower():  # JSON may have escaped it.
            yield _from_row(row)


def _is_live(db: Snapshot, conversation: Conversation) -> bool:
    query = "SELECT 1 FROM sessions WHERE id = ? AND ended_at IS NULL"
    return db.execute(query, (conversation.session_id,)).fetchone() is not None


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


@frozen
class Scope:
    """What one bridge may see and send to, by its entry's `platforms` and `conversations`."""

    entry: Bridge

    @property
    def is_narrowed(self) -> bool:
        return self.entry.platforms is not None or self.entry.conversations is not None

    def has_platform(self, platform: str) -> bool:
        if (patterns := self.entry.platforms) is None:
            return True
        return bool(platform) and covers(map(str.lower, patterns), platform.lower())

    def has(self, conversation: Conversation) -> bool:
        patterns = self.entry.conversations and tuple(map(_lower_start, self.entry.conversations))
        return self.has_platform(conversation.platform) and (
            patterns is None
            or covers(patterns, *filter(None, [conversation.key, conversation.target]))
        )

    def may_send_to(self, target: str) -> bool:
        """Hermes takes parts of names for a target, so a narrowed bridge takes only an exact id.

        This and `channels` block.
        """
        platform, colon, rest = target.partition(":")
        if self.entry.conversations is None:
            return self.has_platform(platform.strip())
        exact = f"{platform.lower()}{colon}{rest}"
        found = list_conversations(self.entry.home, lambda it: it.target == exact and self.has(it))
        channels = self._directory()
        names = (
            str(it["name"]).lower().lstrip("#")
            for it in channels
            if it["platform"] == platform.lower()
        )
        is_ambiguous = any(name.startswith(rest.lower()) for name in names)
        return bool(rest and found) and (
            exact in [it["target"] for it in channels] or not is_ambiguous
        )

    def channels(self) -> list[Json]:
        if not _read_json(self._directory_file):
            return list(self._from_conversations().values())
        listed = self._directory()
        if self.entry.conversations is None:
            return listed
        permitted = self._from_conversations()
        listed = [channel for channel in listed if channel["target"] in permitted]
        known = {channel["target"] for channel in listed}
        return listed + [channel for target, channel in permitted.items() if target not in known]

    @property
    def _directory_file(self) -> Path:
        return self.entry.home / "channel_directory.json"

    def _directory(self) -> list[Json]:
        platforms = as_object(_read_json(self._directory_file).get("platforms"))
        return [
            _channel(platform, channel)
            for platform, channels in platforms.items()
            if self.has_platform(platform) and isinstance(channels, list)
            for channel in channels
            if isinstance(channel, dict)
        ]

    def _from_conversations(self) -> dict[str, Json]:
        channels: dict[str, Json] = {}
        for conversation in list_conversations(self.entry.home, self.has):
            if chat := conversation.origin.get("chat_id"):
                summary, platform = conversation.summary(), conversation.platform
                is_by_chat = self.entry.conversations is not None
                target = conversation.target if is_by_chat else f"{platform}:{chat}"
                name = summary["display_name"] or summary["chat_name"]
                fields = {"platform": platform, "name": name, "chat_type": summary["chat_type"]}
                channels.setdefault(target, {"target": target, **fields})
        return channels


def _channel(platform: str, fields: Json) -> Json:
    chat = fields.get("id", fields.get("chat_id", ""))
    return {
        "target": f"{platform}:{chat}" if chat else platform,
        "platform": platform,
        "name": fields.get("name", fields.get("display_name", "")),
        "chat_type": fields.get("type", ""),
    }


def _lower_start(pattern: str) -> str:
    """A platform's name may have any case, but an id may not."""
    start, colon, rest = pattern.partition(":")
    return start.lower() + colon + rest if colon and "*" not in start else pattern
