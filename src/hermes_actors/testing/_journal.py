"""Read what faulty servers wrote to a journal."""

import json
from pathlib import Path
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class JournalEntry:
    """One start of a faulty server, or one message that reached it."""

    pid: int
    time: float
    """Seconds since the epoch."""
    grandchildren: tuple[int, ...] = ()
    """For a start, the processes that the server spawned."""
    message: Any = None
    """For a message, its JSON value, or its text if it was not JSON."""
    http_method: str | None = None
    """For an HTTP request, such as `"POST"`. Only a POST has a message."""
    headers: dict[str, str] = attrs.field(factory=dict, hash=False)
    """Those of the HTTP request or the WebSocket handshake, with names in lower case."""


def read_entries(path: Path, event: str) -> list[JournalEntry]:
    try:
        # Whatever follows the last newline is still being written.
        *lines, _ = path.read_bytes().split(b"\n")
    except FileNotFoundError:
        return []
    return [
        JournalEntry(
            pid=record["pid"],
            time=record["time"],
            grandchildren=tuple(record.get("grandchildren", ())),
            message=record.get("message"),
            http_method=record.get("http_method"),
            headers=record.get("headers", {}),
        )
        for record in map(json.loads, lines)
        if record["event"] == event
    ]


def matches(entry: JournalEntry, method: str | None, tool: str | None) -> bool:
    fields = entry.message if isinstance(entry.message, dict) else {}
    if method is not None and method not in (fields.get("method"), entry.http_method):
        return False
    if tool is None:
        return True
    params = fields.get("params")
    is_call = fields.get("method") == "tools/call" and isinstance(params, dict)
    return is_call and fields["params"].get("name") == tool
