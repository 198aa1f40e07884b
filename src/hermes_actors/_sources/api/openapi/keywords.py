"""The keywords of a schema that hold no other schema.

Specs are full of slips, such as `maximum: "5000"`. One is enough to break a schema, and then none
of the tool's arguments would be checked. So each is mended if its meaning is plain, or dropped.
"""

import math
from collections.abc import Callable
from functools import cache

import jsonschema_rs

from ...._protocol.codec import as_text
from .document import Document
from .parsing import Json, scalar

_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_SYNONYMS = {"file": "string", "int": "integer", "long": "integer", "bool": "boolean"}
_SYNONYMS |= {"float": "number", "double": "number"}
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties")


def plain_keywords(source: Json, document: Document) -> Json:
    schema: Json = {key: source[key] for key in ("default", "const") if key in source}
    for key in source.keys() & _MENDERS.keys():
        given = source[key]
        given = document.text(given) or None if key == "description" else document.resolve(given)
        if (value := _MENDERS[key](given)) is not None:
            schema[key] = value
    if "enum" in schema:
        schema["enum"] = [_as_declared(each, schema.get("type")) for each in schema["enum"]]
    if "default" in schema:
        schema["default"] = _as_declared(schema["default"], schema.get("type"))
    return schema


def _as_declared(value: object, kind: object) -> object:
    """Convert a value to its type, since nothing could fit `type: string` with `enum: [1, 2]`."""
    if kind == "string" and isinstance(value, int | float):
        return as_text(value)
    return _unquoted(value) if kind in ("integer", "number", "boolean") else value


@cache
def is_pattern(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True


def _unquoted(value: object) -> object:
    return scalar(value.strip()) if isinstance(value, str) else value


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


def _flag(value: object) -> bool | None:
    return flag if isinstance(flag := _unquoted(value), bool) else None


def _number(value: object) -> float | None:
    number = _unquoted(value)
    if isinstance(number, bool) or not isinstance(number, int | float):
        return None
    return number if abs(number) < math.inf else None


def _count(value: object) -> int | None:
    return int(number) if (number := _number(value)) is not None and 0 <= number < 2**63 else None


def _factor(value: object) -> float | None:
    return number if (number := _number(value)) and number > 0 else None


def _exclusive_bound(value: object) -> object:
    """An exclusive bound is a flag until OpenAPI 3.0, and a number from 3.1."""
    return _number(value) if _flag(value) is None else _flag(value)


def _type(value: object) -> object:
    given = ["null" if it is None else str(it).lower() for it in _as_list(value)]
    names = list(dict.fromkeys(_SYNONYMS.get(name, name) for name in given))
    if value is None or not names or not all(name in _TYPES for name in names):
        return None
    return names if isinstance(value, list) else names[0]


def _dependencies(value: object) -> Json | None:
    if not isinstance(value, dict):
        return None
    return {key: list(dict.fromkeys(map(str, _as_list(each)))) for key, each in value.items()}


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


# Each returns `None` for what it cannot mend.
_MENDERS: dict[str, Callable[[object], object]] = {
    "type": _type,
    "enum": lambda value: value if isinstance(value, list) and value else None,
    "pattern": lambda value: value if isinstance(value, str) and is_pattern(value) else None,
    "multipleOf": _factor,
    "dependentRequired": _dependencies,
    **dict.fromkeys(("title", "description", "format"), _text),
    **dict.fromkeys(("contentMediaType", "contentEncoding"), _text),
    **dict.fromkeys(("deprecated", "uniqueItems"), _flag),
    **dict.fromkeys(("minimum", "maximum"), _number),
    **dict.fromkeys(("exclusiveMinimum", "exclusiveMaximum"), _exclusive_bound),
    **dict.fromkeys(_COUNTS, _count),
}
