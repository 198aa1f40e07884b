"""From what a function returns to an MCP result."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
import uuid
from collections.abc import Mapping, Set
from typing import Any

import attrs

from .._protocol.codec import Json
from .._protocol.content import ToolResult, binary_block, text_result


def to_result(value: object) -> Json:
    """Raises `TypeError` or `ValueError` for what cannot be sent."""
    if isinstance(value, str):
        return text_result(str(value))
    if isinstance(value, bytes | bytearray):
        return {"content": [binary_block(bytes(value))]}
    plain = as_json(value)
    if isinstance(value, ToolResult):
        return dict(plain)
    if plain is None:
        return {"content": []}
    result = text_result(plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False))
    return result | {"structuredContent": plain} if isinstance(plain, dict) else result


def as_json(value: object) -> Any:
    try:
        text = json.dumps(value, default=_simplify)
    except TypeError:
        text = json.dumps(_with_plain_keys(value), default=_simplify)
    return json.loads(text, parse_constant=lambda _: None)


def _with_plain_keys(value: object) -> object:
    if isinstance(value, dict):
        return {as_json(key): _with_plain_keys(each) for key, each in value.items()}
    return list(map(_with_plain_keys, value)) if isinstance(value, list | tuple) else value


def _simplify(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta | decimal.Decimal | uuid.UUID | os.PathLike):
        return str(value)
    if isinstance(value, Set):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping) or hasattr(value, "keys"):  # Such as a row from a database.
        return {key: value[key] for key in list(value.keys())}
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
