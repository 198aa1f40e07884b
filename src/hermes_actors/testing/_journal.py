"""The file in which a faulty server or an injector records what has happened.

A kill can cut a record short. So each record has a newline before it too, and one that is not whole
is passed over.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from ._processes import poll_until


@attrs.frozen(kw_only=True)
class JournalEntry:
    """One start of a server, one message that reached it, or one fault."""

    pid: int
    time: float
    """Seconds since the epoch."""
    grandchildren: tuple[int, ...] = attrs.field(default=(), converter=tuple)
    """For a start, the processes that the server spawned."""
    message: Any = None
    """For a message, its JSON value, or its text if it was not JSON."""
    http_method: str | None = None
    """For an HTTP request, such as `"POST"`. Only a POST has a message."""
    headers: dict[str, str] = attrs.field(factory=dict, hash=False)
    """Those of the HTTP request or the WebSocket handshake, with names in lower case."""
    fault: str | None = None
    """For a fault that an injector has caused, its kind. `message` is then the call."""


class Journaled:
    """The ways to read a journal, which `FaultyServer` and `FaultInjector` share."""

    __slots__ = ()
    journal: Path | None

    def starts(self) -> list[JournalEntry]:
        """Every start in the journal, failed ones included, oldest first."""
        return self._read("start")

    def received(self, method: str | None = None, *, tool: str | None = None) -> list[JournalEntry]:
        """The messages in the journal: all, those of one method, or the calls of one tool.

        The method may also be that of an HTTP request, such as `"GET"` or `"DELETE"`.
        """
        return [entry for entry in self._read("message") if _matches(entry, method, tool)]

    async def wait_started(self, count: int = 1) -> JournalEntry:
        """Wait for start number `count`, and return it. Bound the wait with a cancel scope."""
        await poll_until(lambda: len(self.starts()) >= count)
        return self.starts()[count - 1]

    async def wait_received(
        self, method: str | None = None, *, tool: str | None = None, count: int = 1
    ) -> JournalEntry:
        """Wait for entry number `count` of `received(method, tool=tool)`, and return it."""
        await poll_until(lambda: len(self.received(method, tool=tool)) >= count)
        return self.received(method, tool=tool)[count - 1]

    def _read(self, event: str) -> list[JournalEntry]:
        if self.journal is None:
            raise ValueError("this server keeps no journal: make it with journal=PATH")
        try:
            lines = self.journal.read_bytes().split(b"\n")
        except FileNotFoundError:
            return []
        fields = attrs.fields_dict(JournalEntry)
        return [
            JournalEntry(**{name: record[name] for name in fields if name in record})
            for record in _whole_records(lines)
            if record["event"] == event
        ]


def _whole_records(lines: list[bytes]) -> Iterator[dict[str, Any]]:
    for line in filter(None, lines):
        with suppress(ValueError):
            yield json.loads(line)


def _matches(entry: JournalEntry, method: str | None, tool: str | None) -> bool:
    fields = entry.message if isinstance(entry.message, dict) else {}
    if method is not None and method not in (fields.get("method"), entry.http_method):
        return False
    if tool is None:
        return True
    params = fields.get("params")
    is_call = fields.get("method") == "tools/call" and isinstance(params, dict)
    return is_call and fields["params"].get("name") == tool
