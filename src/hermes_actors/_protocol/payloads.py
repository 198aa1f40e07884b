"""Reading a message without decoding its payloads.

A call's arguments and a result's content stay the bytes that came, as `Raw` values, which `encode`
writes out unchanged. So numbers keep their digits, and a large result costs one fast scan. A step
that must look inside a payload calls `opened`.
"""

import codecs
import json
from collections import Counter
from collections.abc import Container
from contextlib import suppress
from typing import Any, TypedDict

import msgspec
from msgspec import Raw

from .codec import MAX_NESTING, Json, TooDeep, decode, decode_own, encode, nests_deeper

_RESULT_PAYLOADS = frozenset({"content", "structuredContent", "contents", "messages"})
# The second is the owner's, on the control socket.
_CALLS = ("tools/call", "call")
_CHUNK_BYTES = 1024 * 1024
_BRACES_AS_BRACKETS = bytes.maketrans(b"{}", b"[]")
_BREAKS_AS_SPACES = bytes.maketrans(b"\r\n", b"  ")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class _Envelope(TypedDict, total=False):
    jsonrpc: Any
    id: Any
    method: Any
    params: dict[str, Raw]
    result: dict[str, Raw]
    error: Any


_ENVELOPES = msgspec.json.Decoder(_Envelope | list[_Envelope])
_MEMBERS = msgspec.json.Decoder(dict[str, Raw])


def decode_message(data: bytes) -> Any:
    """Like `decode`, but leave the payloads of a JSON-RPC message, or of a batch, as they are."""
    try:
        if not data.isascii():
            _check_utf8(data)
        if b"\n" in data or b"\r" in data:  # A payload may be written out as part of a line.
            _ENVELOPES.decode(data)  # This proves that no break is inside a string.
            data = data.translate(_BREAKS_AS_SPACES)
        found: Any = _ENVELOPES.decode(data)
        found = list(map(_open_envelope, found)) if type(found) is list else _open_envelope(found)
    except (ValueError, RecursionError):  # It is no message, or only `json` can read it.
        return decode(data)
    if len(data) > 2 * MAX_NESTING and _may_be_too_deep(data):
        decode(data)
    return found


def decode_own_message(data: bytes) -> Any:
    """The same for a line that a gateway has written, which has passed those checks already."""
    with suppress(ValueError, RecursionError):
        if isinstance(message := _ENVELOPES.decode(data), dict):
            return _open_envelope(dict(message))
    return decode_own(data)


def decode_result(data: bytes | str) -> Json:
    """The same for a result by itself."""
    try:
        return _open_members(_MEMBERS.decode(data), _RESULT_PAYLOADS)
    except ValueError:
        return dict(decode_own(data))


def opened(value: Any) -> Any:
    """Return a payload as Python values."""
    return decode_own(bytes(value)) if type(value) is Raw else value


def written(value: object) -> Raw | bytes:
    """Return its JSON, without copying a payload."""
    return value if type(value) is Raw else encode(value)


def all_opened(members: Json) -> Json:
    return {key: opened(value) for key, value in members.items()}


def members_of(payload: Any) -> Json:
    """Open one level of an object. What is in it stays as it came."""
    return _MEMBERS.decode(payload) if type(payload) is Raw else dict(payload)


def with_changes(payload: Any, wanted: Json) -> Any:
    """Return an object with the members of `wanted`. Those that are equal stay as they came."""
    try:
        members = members_of(payload)
    except ValueError:  # Such as a key with half of a surrogate pair.
        return wanted
    same = {
        k: it
        for k, it in members.items()
        if k in wanted and encode(opened(it)) == encode(wanted[k])
    }
    return payload if len(same) == len(members) == len(wanted) else Raw(encode(wanted | same))


def payload_in(text: str) -> Any:
    """Return the JSON in `text` as a payload. Raises `ValueError`."""
    value = decode(text)
    with suppress(ValueError):  # Only `json` can read it.
        return msgspec.json.decode(text.encode().translate(_BREAKS_AS_SPACES), type=Raw)
    return value


def read_arguments(arguments: Any) -> Json:
    """Decode a call's arguments in order to judge them. Raises `ValueError`.

    A key that stands twice is refused, since a server might take the value that we did not.
    """
    if type(arguments) is not Raw:
        return dict(arguments)
    try:
        value: Json = _STRICT.raw_decode(str(arguments, "utf-8"))[0]
    except RecursionError:
        raise TooDeep from None
    if len(arguments) > 2 * MAX_NESTING and nests_deeper(value, MAX_NESTING):
        raise TooDeep
    return value


def has_more_values(data: bytes, most: int) -> bool:
    """Whether JSON has over about so many values, each of which is work to decode."""
    if len(data) <= most or sum(map(data.count, (b",", b"[", b"{"))) <= most:
        return False
    start, count, is_in_text = 0, 0, False
    while start < len(data) and count <= most:
        chunk = data[start : (start := start + _CHUNK_BYTES)]
        if b"\\" in chunk:
            chunk = chunk.replace(b"\\\\", b"")
            start += chunk.endswith(b"\\")  # It escapes the next chunk's first byte.
            chunk = chunk.replace(b'\\"', b"")
        parts = chunk.split(b'"')
        outside = b"".join(parts[is_in_text::2])
        count += sum(map(outside.count, (b",", b"[", b"{")))
        is_in_text ^= len(parts) % 2 == 0
    return count > most


def first_bytes(value: object, count: int) -> bytes:
    """Return the start of its JSON, without writing out the whole of a large payload."""
    if type(value) is Raw:
        return bytes(memoryview(value)[:count])
    for member in value.values() if isinstance(value, dict) else ():
        if type(member) is Raw and len(member) > count:
            assert isinstance(value, dict)
            return encode({key: Raw(first_bytes(it, count)) for key, it in value.items()})[:count]
    return encode(value)[:count]


def size_of(members: Json) -> int:
    """Return the length of its JSON, without writing out its payloads."""
    payloads = {key: len(it) for key, it in members.items() if type(it) is Raw}
    return len(encode(members | dict.fromkeys(payloads, Raw(b"0")))) + sum(
        size - 1 for size in payloads.values()
    )


def _open_envelope(message: Json) -> Json:
    if "result" in message:
        _open_members(message["result"], _RESULT_PAYLOADS)
    elif "method" not in message:
        raise ValueError("its other members matter")
    if "params" in message:
        _open_members(message["params"], ("arguments",) if message.get("method") in _CALLS else ())
    return message


def _open_members(members: Json, payloads: Container[str]) -> Json:
    for key, raw in members.items():
        if key not in payloads or raw == _NULL:
            members[key] = msgspec.json.decode(raw)
    return members


def _check_utf8(data: bytes) -> None:
    """The scan lets stray bytes pass. Whole, the text could take four times the room."""
    decoder, view = codecs.getincrementaldecoder("utf-8")(), memoryview(data)
    for start in range(0, len(data), _CHUNK_BYTES):
        decoder.decode(view[start : start + _CHUNK_BYTES])


def _may_be_too_deep(data: bytes) -> bool:
    """It counts the brackets in strings too, so it is fast but not certain."""
    brackets = data.translate(_BRACES_AS_BRACKETS, _ALL_BUT_BRACKETS)
    for depth in range(MAX_NESTING + 1):
        if b"[]" not in brackets:
            return depth + brackets.count(b"[") > MAX_NESTING
        brackets = brackets.replace(b"[]", b"")
    return True


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(members := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key[:100]!r} stands twice in one object")
    return members


_NULL = Raw(b"null")
_STRICT = json.JSONDecoder(object_pairs_hook=_without_repeats)
