"""The messages of a conversation, their text and their attachments. The queries block."""

import re
from contextlib import suppress
from typing import Any

from ..._protocol.codec import Json, as_object, decode
from .database import Snapshot

IS_SPOKEN = "role IN ('user', 'assistant')"

_STRUCTURED = "\0json:"
_MAX_CHARACTERS = 2000


def read_messages(db: Snapshot, session_id: str, limit: int) -> tuple[list[Json], int]:
    """Return the last that have text, and how many have."""
    # Only content that starts with a NUL must be decoded to tell whether it has any.
    query = f"""SELECT id, CASE WHEN content < char(1) THEN content END FROM messages
        WHERE session_id = ? AND {db.is_active} AND {IS_SPOKEN} AND content > ''"""
    rows = db.execute(query, (session_id,))
    ids = sorted(number for number, coded in rows if coded is None or text_of(coded))
    messages = []
    for number in ids[-limit:]:
        query = "SELECT role, content, timestamp FROM messages WHERE id = ?"
        role, content, timestamp = db.execute(query, (number,)).fetchone()
        text = text_of(content)[:_MAX_CHARACTERS]
        messages.append({"id": str(number), "role": role, "content": text, "timestamp": timestamp})
    return messages, len(ids)


def read_attachments(db: Snapshot, session_id: str, message_id: str) -> list[Json] | None:
    if not re.fullmatch(r"[1-9][0-9]{0,17}", message_id):
        return None
    query = f"SELECT content FROM messages WHERE id = ? AND session_id = ? AND {db.is_active}"
    if (row := db.execute(query, (int(message_id), session_id)).fetchone()) is None:
        return None
    found = filter(None, map(_attachment, _parts(row[0])))
    tagged = re.findall(r"MEDIA:\s*(\S+)", text_of(row[0]))
    return [*found, *({"type": "media", "path": path} for path in tagged)]


def text_of(content: object) -> str:
    texts = (part.get("text") for part in _parts(content) if part.get("type") == "text")
    return "\n".join(text if isinstance(text, str) else "" for text in texts)


def _parts(content: object) -> list[Json]:
    text = content.decode(errors="replace") if isinstance(content, bytes) else str(content or "")
    if text.startswith(_STRUCTURED):
        with suppress(ValueError):
            value: Any = decode(text.removeprefix(_STRUCTURED))
            return [
                part for part in (value if isinstance(value, list) else [value]) if as_object(part)
            ]
    return [{"type": "text", "text": text}]


def _attachment(part: Json) -> Json | None:
    match part.get("type", ""):
        case "text":
            return None
        case "image_url":
            url = as_object(part.get("image_url")).get("url")
        case "image":
            url = part.get("url") or as_object(part.get("source")).get("url")
        case kind:
            return {"type": kind, "data": part}
    return {"type": "image", "url": url} if url else None
