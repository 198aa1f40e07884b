"""One file of a spec, from its bytes to JSON values."""

import json
import re
from typing import Any

from ...._config.syntax.document import Bare, Data, Fault, Null
from ...._config.syntax.yaml import parse_yaml
from ...._errors import ConfigError
from ...._text import NotText, decode_text

Json = dict[str, Any]

MAX_SPEC_BYTES = 64 * 1024 * 1024
_MAX_YAML_DEPTH = 250
_BOOLEAN = re.compile("true|True|TRUE|false|False|FALSE")
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,99})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")


class Unmappable(Exception):
    """The spec, or one operation in it, cannot be made into tools. The message says why."""


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def parse(data: bytes) -> object:
    try:
        text = decode_text(data)
    except NotText as error:
        raise Unmappable(f"cannot be read: line {error.line} {error}") from None
    if re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        raise Unmappable("is a web page. Give the address of the JSON or YAML behind it")
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        pass
    try:
        room = MAX_SPEC_BYTES - len(text)
        parsed = parse_yaml(text, "spec", max_depth=_MAX_YAML_DEPTH, max_aliased=room)
    except ConfigError as error:
        raise Unmappable(f"is neither JSON nor YAML that can be read: {error}") from None
    return _as_json(parsed, "its top")


def _as_json(data: Data, key: str) -> object:
    """OpenAPI is YAML 1.2, in which `no`, `12:30` and a date are text, as is every key."""
    while isinstance(data, Fault):  # A user cannot mend another's spec, so we take what we can.
        if data.instead is None:
            raise Unmappable(f"has a mistake in its YAML: {key[:80]}: {data.message}")
        data = data.instead
    match data:
        case dict():
            return {name: _as_json(value, name) for name, value in data.items()}
        case list():
            return [_as_json(item, key) for item in data]
        case Null():
            return None
        case Bare():
            return scalar(data)
    return str(data)


def scalar(text: str) -> bool | int | float | str:
    """Return the number or the boolean that `text` spells, or else the text."""
    if _BOOLEAN.fullmatch(text):
        return text.lower() == "true"
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else str(text)
