"""JSON to and from bytes: msgspec for speed, and `json` for the odd things that it rejects."""

import json
from typing import Any

try:
    import msgspec
except ImportError:  # In a plugin's container, which is given only pure Python.
    msgspec = None  # type: ignore[assignment]

Json = dict[str, Any]


def encode(value: object) -> bytes:
    try:
        if msgspec is not None:
            return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which only an escape can carry.
        pass
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    return json.dumps(finite, separators=(",", ":")).encode()


def decode(data: bytes | str) -> Any:
    """Parse `data`, or raise `ValueError`. Bytes that are not UTF-8 become U+FFFD."""
    try:
        try:
            return json.loads(data) if msgspec is None else msgspec.json.decode(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
            return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def as_object(value: object) -> Json:
    """Read an optional object from a peer that may have sent anything."""
    return value if isinstance(value, dict) else {}
