"""Cutting a byte stream into lines, and learning what we can from a line that we cannot parse."""

import re

from attrs import frozen

from .codec import decode

_EDGE_BYTES = 1024

_SCALAR = rb'(?:"(?:[^"\\]|\\.)*"|-?\d{1,30}|null)'
_MEMBER = rb'\s*"\w+"\s*:\s*' + _SCALAR + rb"\s*"
_ID = rb'\s*"id"\s*:\s*(' + _SCALAR + rb")\s*"
# Only scalars stand between these ids and the outermost brace, so they are the message's own.
_LEADING_ID = re.compile(rb"\s*\{(?:" + _MEMBER + rb",)*?" + _ID + rb",")
_TRAILING_ID = re.compile(rb"," + _ID + rb"(?:," + _MEMBER + rb")*\}\s*\Z")
_FIRST_KIND = re.compile(rb'"(method|params|result|error)"\s*:')


@frozen
class Fragment:
    """The two ends of a message that was too large, or too broken, to parse."""

    head: bytes
    tail: bytes
    size: int

    @classmethod
    def of(cls, data: bytes) -> "Fragment":
        return cls(data[:_EDGE_BYTES], data[-_EDGE_BYTES:], len(data))

    @property
    def id(self) -> int | str | None:
        match = _LEADING_ID.match(self.head) or _TRAILING_ID.search(self.tail)
        try:
            return decode(match[1]) if match else None
        except ValueError:
            return None

    @property
    def is_response(self) -> bool:
        kind = _FIRST_KIND.search(self.head)
        starts_as_object = self.head.lstrip().startswith(b"{")
        return starts_as_object and kind is not None and kind[1] in (b"result", b"error")


def bounded(data: bytes, limit: int) -> bytes | Fragment:
    return data if len(data) <= limit else Fragment.of(data)


class LineSplitter:
    """Takes linear time, and holds at most `limit` bytes. A longer line becomes a `Fragment`."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0
        self._head = b""

    def feed(self, chunk: bytes) -> list[bytes | Fragment]:
        *ends, rest = chunk.split(b"\n")
        lines = [self._finish(end) for end in ends]
        if rest:
            self._hold(rest)
        return lines

    def flush(self) -> list[bytes | Fragment]:
        """Return the last line of a stream that ended with no newline."""
        return [self._finish(b"")] if self._size else []

    def _hold(self, part: bytes) -> None:
        self._parts.append(part)
        self._size += len(part)
        if self._size > self._limit:
            held = b"".join(self._parts)
            self._head = self._head or held[:_EDGE_BYTES]
            self._parts = [held[-_EDGE_BYTES:]]

    def _finish(self, end: bytes) -> bytes | Fragment:
        if not self._size and len(end) <= self._limit:
            return end
        self._hold(end)
        held, head, size = b"".join(self._parts), self._head, self._size
        self._parts, self._head, self._size = [], b"", 0
        return held if size <= self._limit else Fragment(head, held, size)
