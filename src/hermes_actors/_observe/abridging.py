"""Cutting long JSON short, so that it stays JSON and keeps the names of its members."""

import json
from contextlib import suppress

import msgspec
from msgspec import Raw

from .._protocol.codec import encode
from .._shares import fair_share

# A value with less room than this is left out.
_LEAST_BYTES = 24
_MAX_NAMES = 1000
_MAX_NAME_CHARACTERS = 100
# Opening a larger list or object would hold up other calls, and a deeper one could never fit.
_MAX_OPENED_BYTES = 256 * 1024
_MAX_DEPTH = 8
_LEFT_OUT = encode("…")
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])
_ITEMS = msgspec.json.Decoder(list[Raw])


def abridged(value: bytes | Raw, budget: int, slack: int = 0, depth: int = 0) -> bytes:
    """Return about `budget` bytes, beyond which go the outermost names and `slack` for each cut."""
    view = memoryview(value)
    if len(view) <= max(budget, _LEAST_BYTES):
        return bytes(view)
    if depth and budget < _LEAST_BYTES:
        return _LEFT_OUT
    if view[0] == ord('"'):
        return _cut_string(bytes(view[1 : min(budget + slack, len(view) - 1)]))
    if not depth or (len(view) <= _MAX_OPENED_BYTES and depth < _MAX_DEPTH):
        with suppress(ValueError):
            cut = _cut_object if view[0] == ord("{") else _cut_list
            return cut(value, budget, slack, depth + 1)
    return encode(str(view[: budget + slack], "utf-8", "ignore") + "…")


def _cut_string(start: bytes) -> bytes:
    """The cut may have gone through an escape, which has up to twelve characters as a pair."""
    text = start.decode(errors="ignore")
    for end in range(len(text), max(len(text) - 12, 0), -1):
        with suppress(ValueError):
            return encode(json.loads(f'"{text[:end]}"').encode(errors="ignore").decode() + "…")
    return _LEFT_OUT


def _cut_object(value: bytes | Raw, budget: int, slack: int, depth: int) -> bytes:
    members = list(_MEMBERS.decode(value).items())
    shown = members[: _MAX_NAMES if depth == 1 else budget // _LEAST_BYTES]
    names = [it if len(it) <= _MAX_NAME_CHARACTERS else "…" for it, _ in shown]
    room = max(0, budget - sum(len(name) + 4 for name in names))
    share = int(min(room, fair_share((len(it) for _, it in shown), room)))
    kept = {
        name: Raw(abridged(it, share, slack, depth))
        for name, (_, it) in zip(names, shown, strict=True)
    }
    more = {"…": f"{len(members) - len(shown)} more"} if len(shown) < len(members) else {}
    return encode(kept | more)


def _cut_list(value: bytes | Raw, budget: int, slack: int, depth: int) -> bytes:
    items, kept = _ITEMS.decode(value), []
    for item in items:
        if budget < _LEAST_BYTES:
            break
        kept.append(Raw(abridged(item, budget, slack, depth)))
        budget -= len(item) + 1
    return encode([*kept, "…"] if len(kept) < len(items) else kept)
