"""JSON values, with the standard library alone, so that a `connect` link can use them too."""

import json
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

# Far below the depth at which Python could read a value, and then fail to write it again.
MAX_NESTING = 200


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it is nested more than {MAX_NESTING} deep")


def encode_plainly(value: object, default: Callable[[Any], Any] | None = None) -> bytes:
    """Write what `codec.encode` would, more slowly, and with escapes for all but ASCII."""
    finite = json.loads(json.dumps(value, default=default), parse_constant=lambda _: None)
    return json.dumps(finite, separators=(",", ":")).encode()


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
    """It may also be a payload that has not been decoded, which is a buffer of JSON."""
    if isinstance(value, dict):
        return True
    try:
        return bytes(memoryview(value)[:1]) == b"{"
    except TypeError:
        return False


def as_object(value: object) -> Json:
    """Read an optional object from a peer that may have sent anything."""
    return value if isinstance(value, dict) else {}
