"""JSON to and from bytes: msgspec for speed, and `json` for the odd things that it rejects."""

import json
from typing import Any

try:
    import msgspec
except ImportError:  # In a plugin's container, which is given only pure Python.
    msgspec = None  # type: ignore[assignment]

Json = dict[str, Any]

# Far below the depth at which Python could read a value, and then fail to write it again.
MAX_NESTING = 200


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_NESTING} deep")


def encode(value: object) -> bytes:
    try:
        if msgspec is not None:
            return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate, which only an escape can carry.
        pass
    finite = json.loads(json.dumps(value, default=_read_payload), parse_constant=lambda _: None)
    return json.dumps(finite, separators=(",", ":")).encode()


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


def nests_deeper(value: object, limit: int) -> bool:
    level: list[Any] = [value] if type(value) in (dict, list) else []
    for _ in range(limit):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    return bool(level)


def is_object(value: Any) -> bool:
    """It may also be a payload that has not been decoded."""
    if msgspec is not None and type(value) is msgspec.Raw:
        return bytes(memoryview(value)[:1]) == b"{"
    return isinstance(value, dict)


def as_object(value: object) -> Json:
    """Read an optional object from a peer that may have sent anything."""
    return value if isinstance(value, dict) else {}


def as_text(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()
