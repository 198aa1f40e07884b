"""A result as something to read in pieces. Everything here blocks.

Places are offsets in UTF-8. JSON is opened one level at a time, so a part of it is had with its
own digits and spacing, and without decoding the rest.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Literal

import jsonschema_rs
import msgspec
from msgspec import Raw

from .._protocol.codec import Json, as_object, decode_own, encode
from .._protocol.content import describe_block
from .._protocol.payloads import opened
from .._protocol.tokens import is_media

Part = Literal["text", "structured", "whole"]

_PIECE_BYTES, _OVERLAP_BYTES = 1000, 200
_SEARCH_SECONDS = 5
_MAX_PATTERN_BYTES = 1024 * 1024
_STEP = re.compile(r"""\[(-?\d*:?-?\d*)\]|\["([^"]*)"\]|\['([^']*)'\]|\.?([^.\[]+)""")
_PLACES = re.compile(r"(-?\d{1,12})?(:)?(-?\d{1,12})?")
_BETWEEN_ROWS = re.compile(rb"[}\]], ?(?=[{\[])")
_LEVEL = msgspec.json.Decoder(dict[str, Raw] | list[Raw])


class Unreadable(Exception):
    """What was asked for is not there. The message is for a model."""


class Document:
    """A tool's result, whose payloads may still be the bytes that came."""

    def __init__(self, result: Json) -> None:
        self.result = result
        content = opened(result.get("content"))
        self.blocks = list(map(as_object, content)) if isinstance(content, list) else []
        structured = result.get("structuredContent")
        self.structured = None if structured is None else encode(structured)

    @cached_property
    def text(self) -> bytes:
        """Its blocks but for images and sounds, or with none, its structured content."""
        texts = [describe_block(block) for block in self.blocks if not is_media(block)]
        return as_bytes("\n".join(texts)) or self.structured or b""

    def select(self, part: Part | None, path: str | None) -> bytes:
        if part is None:
            part = "structured" if path and self.structured and not level_of(self.text) else "text"
        if part == "structured" and self.structured is None:
            raise Unreadable("This result has no structured content.")
        data = {"text": self.text, "structured": self.structured}.get(part)
        return _at_path(encode(self.result) if data is None else data, path or "")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def as_text(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def level_of(data: bytes | Raw) -> dict[str, Raw] | list[Raw] | None:
    """The members or the items of JSON, or `None` if it is no object and no list."""
    with suppress(ValueError, RecursionError):
        level: dict[str, Raw] | list[Raw] = _LEVEL.decode(data)
        return level
    return None


def excerpt(data: bytes, start: int, length: int, room: int) -> tuple[int, int]:
    """Return the ends of a range, whose text takes at most `room` bytes of JSON.

    Both move back to the start of a character, so that ranges which meet lose nothing.
    """
    first, last = _boundary(data, start), _boundary(data, start + min(length, room))
    while last > first and (size := len(encode(as_text(data[first:last]))) - 2) > room:
        last = _boundary(data, first + (last - first) * room // size)
    return first, last


def matches(data: bytes, pattern: str, start: int, room: int) -> tuple[list[str], int | None]:
    """Return the matching lines, each after its offset, and where to go on if there may be more."""
    is_match, lines = _matcher(pattern), list[str]()
    deadline = time.monotonic() + _SEARCH_SECONDS
    for first, last in _lines(data, _boundary(data, start)):
        if is_match(data[first:last].decode(errors="replace")):
            line = f"{first}: {as_text(data[first:last])}"
            if (size := len(encode(line))) > room and lines:
                return lines, first
            if size > room:
                _, end = excerpt(data, first, last - first, room - 20)
                line = f"{first}: {as_text(data[first:end])}…"
            lines.append(line)
            room -= size
        elif time.monotonic() > deadline:
            return lines, first
    return lines, None


def _matcher(pattern: str) -> Callable[[str], bool]:
    """The regex engine takes linear time, so no pattern can run away."""
    linear = jsonschema_rs.RegexOptions(size_limit=_MAX_PATTERN_BYTES)
    try:
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=linear).is_valid
    except ValueError:
        raise Unreadable(
            "The `pattern` is no regular expression, is too large, or looks around or refers back. "
            "Put a backslash before a character such as ( or [ to find it."
        ) from None


def _lines(data: bytes, start: int) -> Iterator[tuple[int, int]]:
    """A long line is cut between the rows of JSON, or else into pieces that overlap."""
    while start < len(data):
        limit = start + _PIECE_BYTES
        if (end := data.find(b"\n", start, limit + 1)) >= 0:
            yield start, end - data.endswith(b"\r", start, end)
            start = end + 1
        elif row := _BETWEEN_ROWS.search(data, start, limit):
            yield start, row.start() + 1
            start = row.end()
        else:
            yield start, _boundary(data, limit)
            start = limit if limit >= len(data) else _boundary(data, limit - _OVERLAP_BYTES)


def _boundary(data: bytes, place: int) -> int:
    while 0 < place < len(data) and data[place] & 0xC0 == 0x80:
        place -= 1
    return min(place, len(data))


def _at_path(data: bytes, path: str) -> bytes:
    """A text in JSON is given as its own characters, and a path can lead on into JSON in that."""
    for step in _steps_of(path):
        level = level_of(data)
        if isinstance(level, dict) and step in level:
            data = bytes(level[step])
        elif isinstance(level, list) and step and (places := _PLACES.fullmatch(step)):
            data = _items_at(level, *places.groups())
        elif isinstance(level, dict):
            keys = encode(list(level)[:30]).decode()[:500]
            raise Unreadable(f"There is no `{step[:100]}` at that place. Its keys begin: {keys}")
        else:
            kind = "no JSON object or list" if level is None else "a list; give [3] or [0:10]"
            raise Unreadable(
                f"The path cannot go on to `{step[:100]}`, since that place is {kind}."
            )
        if data.startswith(b'"'):
            data = as_bytes(decode_own(data))
    return data


def _items_at(items: list[Raw], first: str | None, colon: str | None, last: str | None) -> bytes:
    if colon:
        return encode(items[int(first or 0) : int(last) if last else None])
    if last or not -len(items) <= int(first or 0) < len(items):
        raise Unreadable(f"That list has {len(items)} items, and the first is [0].")
    return bytes(items[int(first or 0)])


def _steps_of(path: str) -> list[str]:
    """A path is a JSON Pointer, or is written as in JavaScript, with Python's slices."""
    if path.startswith("/"):
        return [it.replace("~1", "/").replace("~0", "~") for it in path.split("/")[1:]]
    path, steps, end = re.sub(r"\A\$(?![^.\[])", "", path), [], 0
    while end < len(path) and path != ".":
        if not (step := _STEP.match(path, end)):
            raise Unreadable("The `path` must be like rows[3].name, rows[0:10] or /rows/3/name.")
        steps.append(step[step.lastindex or 0])
        end = step.end()
    return steps
