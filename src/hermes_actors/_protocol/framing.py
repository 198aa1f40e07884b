"""Cutting a byte stream into lines, and learning what we can from a line that we cannot parse."""

import io
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

EDGE_BYTES = 1024
# A link's first line, without its newline.
MAX_GREETING_BYTES = 8 * 1024 * 1024
_JOINED_BYTES = 128 * 1024

_SCALAR = rb'(?:"(?:[^"\\]|\\.)*"|-?\d{1,30}|null)'
_MEMBER = rb'\s*"\w+"\s*:\s*' + _SCALAR + rb"\s*"
_ID = rb'\s*"id"\s*:\s*(' + _SCALAR + rb")\s*"
# Only scalars stand between these ids and the outermost brace, so they are the message's own.
_LEADING_ID = re.compile(rb"\s*\{(?:" + _MEMBER + rb",)*?" + _ID + rb",")
_TRAILING_ID = re.compile(rb"," + _ID + rb"(?:," + _MEMBER + rb")*\}\s*\Z")
_FIRST_KIND = re.compile(rb'"(method|params|result|error)"\s*:')


class Fragment(NamedTuple):
    """The two ends of a message that was too large, or too broken, to parse."""

    head: bytes
    tail: bytes
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Fragment":
        return cls(data[:EDGE_BYTES], data[-EDGE_BYTES:], len(data))

    @property
    def id(self) -> int | str | None:
        match = _LEADING_ID.match(self.head) or _TRAILING_ID.search(self.tail)
        try:
            return json.loads(match[1].decode()) if match else None
        except ValueError:
            return None

    @property
    def is_response(self) -> bool:
        kind = _FIRST_KIND.search(self.head)
        starts_as_object = self.head.lstrip().startswith(b"{")
        return starts_as_object and kind is not None and kind[1] in (b"result", b"error")


def bounded(data: bytes, limit: int) -> bytes | Fragment:
    return data if len(data) <= limit else Fragment.of(data)


def with_newlines(lines: Sequence[bytes]) -> list[bytes]:
    """Return the parts to write, so that each line ends with a newline."""
    if sum(map(len, lines)) <= _JOINED_BYTES:
        return [b"\n".join([*lines, b""])]  # One write is faster than several.
    return [part for line in lines for part in (line, b"\n")]  # Joining would copy them.


class Gatherer:
    """Joins a message's parts in linear time. Of one over `limit` it holds only the two ends.

    A `BytesIO` takes its first bytes and gives up its last without a copy. So a large message is in
    memory once, where joining a list of parts would hold it twice.
    """

    def __init__(self, limit: int) -> None:
        self.size = 0
        self._limit = limit
        self._held = io.BytesIO()
        # Set once bytes are let go.
        self._head = b""

    def add(self, part: bytes | Fragment) -> None:
        """A `Fragment` must be over the limit, and longer than an edge, by itself."""
        if isinstance(part, Fragment):
            self._head = self._head or (self._held.getvalue()[:EDGE_BYTES] + part.head)[:EDGE_BYTES]
            self._hold_only(part.tail)
            self.size += part.size
            return
        if self.size:
            self._held.write(part)
        else:
            self._hold_only(part)
        self.size += len(part)
        if self.size > self._limit and self.size > EDGE_BYTES:
            held = self._held.getvalue()
            self._head = self._head or held[:EDGE_BYTES]
            self._hold_only(held[-EDGE_BYTES:])

    def take(self) -> bytes | Fragment:
        held, head, size = self._held.getvalue(), self._head, self.size
        self._held, self._head, self.size = io.BytesIO(), b"", 0
        return held if size <= self._limit else Fragment(head or held, held, size)

    def _hold_only(self, data: bytes) -> None:
        self._held = io.BytesIO(data)
        self._held.seek(0, io.SEEK_END)


class LineSplitter:
    """Cuts a stream into lines. A line of over `limit` bytes becomes a `Fragment`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._line = Gatherer(limit)

    def feed(self, chunk: bytes) -> list[bytes | Fragment]:
        # Searching is many times as fast as splitting, and most of a large message has no end.
        *ends, rest = chunk.split(b"\n") if b"\n" in chunk else [chunk]
        lines = [self._finish(end) for end in ends]
        if rest:
            self._line.add(rest)
        return lines

    def flush(self) -> list[bytes | Fragment]:
        """Return the last line of a stream that ended with no newline."""
        return [self._line.take()] if self._line.size else []

    def _finish(self, end: bytes) -> bytes | Fragment:
        if not self._line.size and len(end) <= self._limit:
            return end
        self._line.add(end)
        return self._line.take()
