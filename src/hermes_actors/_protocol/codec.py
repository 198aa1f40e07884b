"""JSON to and from bytes: msgspec for speed, and `json` for the odd things that it rejects."""

import json
from typing import Any

from .values import MAX_NESTING, Json, TooDeep, as_object, encode_plainly, is_object, nests_deeper

try:
    import msgspec
except ImportError:  # In a plugin's container, which is given only pure Python.
    msgspec = None  # type: ignore[assignment]

__all__ = [
    "MAX_NESTING",
    "Json",
    "TooDeep",
    "as_object",
    "as_text",
    "decode",
    "decode_own",
    "decode_reply",
    "encode",
    "is_object",
    "nests_deeper",
]


def encode(value: object) -> bytes:
    try:
        if msgspec is not None:
            return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which only an escape can carry.
        pass
    return encode_plainly(value, _read_payload)


def _read_payload(value: Any) -> Any:
    if msgspec is None or type(value) is not msgspec.Raw:
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")
    return json.loads(bytes(value))


def decode(data: bytes | str) -> Any:
    """Parse `data`, or raise `ValueError`: a `UnicodeDecodeError` if it is not UTF-8."""
    value = decode_own(data)
    if len(data) > 2 * MAX_NESTING and nests_deeper(value, MAX_NESTING):
        raise TooDeep
    return value


def decode_reply(data: bytes) -> Any:
    """For what a server says. A byte that is not UTF-8 becomes U+FFFD, as clients make it do.

    The work is done by then, and a refusal would only lose its result.
    """
    try:
        return decode(data)
    except UnicodeDecodeError:
        return decode(data.decode("utf-8-sig", "replace"))


def decode_own(data: bytes | str) -> Any:
    """For a message of ours, which may be a few levels deeper than the values that it carries."""
    try:
        try:
            if msgspec is not None:
                return msgspec.json.decode(data)
        except ValueError:  # Such as a BOM, NaN, or the escape of a lone surrogate.
            pass
        return json.loads(data if isinstance(data, str) else data.decode("utf-8-sig"))
    except RecursionError:
        raise TooDeep from None


def as_text(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()
