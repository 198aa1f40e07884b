"""From a type to a JSON Schema, and from JSON that fits it to a value of that type.

`msgspec.json.schema` cannot do this job. A worker in a container has no msgspec. It also ignores
the descriptions and bounds in `Annotated`, and refuses a union of two dataclasses.
"""

import dataclasses
import datetime
import decimal
import enum
import pathlib
import typing
import uuid
from collections import abc
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    NamedTuple,
    NotRequired,
    Required,
    Union,
    get_args,
    get_origin,
)

from .._protocol.codec import Json


class Shape(NamedTuple):
    """A type's schema, and the function that makes a value of that type from JSON."""

    schema: Json
    convert: Callable[[Any], Any] = lambda value: value


_SIMPLE: dict[object, Shape] = {
    str: Shape({"type": "string"}),
    bool: Shape({"type": "boolean"}),
    int: Shape({"type": "integer"}, int),  # To JSON Schema, 2.0 is one.
    float: Shape({"type": "number"}, float),
    NoneType: Shape({"type": "null"}),
    None: Shape({"type": "null"}),
    pathlib.Path: Shape({"type": "string"}, pathlib.Path),
    uuid.UUID: Shape({"type": "string", "format": "uuid"}, uuid.UUID),
    decimal.Decimal: Shape({"type": ["number", "string"]}, lambda it: decimal.Decimal(str(it))),
    datetime.date: Shape({"type": "string", "format": "date"}, datetime.date.fromisoformat),
    datetime.datetime: Shape(
        {"type": "string", "format": "date-time"}, datetime.datetime.fromisoformat
    ),
}
_ARRAYS: dict[object, Callable[[Any], Any]] = {
    **{kind: kind for kind in (list, tuple, set, frozenset)},
    **dict.fromkeys((abc.Sequence, abc.Iterable, abc.Collection), list),
}
_CONSTRAINTS = {
    "description": ["description"],
    "pattern": ["pattern"],
    "ge": ["minimum"],
    "le": ["maximum"],
    "gt": ["exclusiveMinimum"],
    "lt": ["exclusiveMaximum"],
    "multiple_of": ["multipleOf"],
    "min_length": ["minLength", "minItems"],
    "max_length": ["maxLength", "maxItems"],
}
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", NoneType: "null"}
_JSON_TYPES |= {list: "array", dict: "object"}


class Shapes:
    """The types of one function. A type that it does not know takes any JSON, as it comes."""

    def __init__(self) -> None:
        # What the schemas of pydantic models refer to. It belongs at the root.
        self.definitions: Json = {}
        self._entered: list[type] = []

    def of(self, kind: Any) -> Shape:
        origin, parts = get_origin(kind) or kind, get_args(kind)
        if origin is Annotated:
            schema, convert = self.of(parts[0])
            return Shape(schema | constraints(parts[1:]), convert)
        if origin in (Required, NotRequired):
            return self.of(parts[0])
        if origin is Literal:
            return Shape(_one_of(list(parts)))
        if origin in (Union, UnionType):
            return _union([self.of(part) for part in parts])
        if not isinstance(origin, type | None):
            return Shape({})
        if origin in _SIMPLE:
            return _SIMPLE[origin]
        if origin is tuple and parts and parts[-1] is not ...:
            return _fixed_tuple([self.of(part) for part in parts])
        if origin in _ARRAYS:
            item, make = self.of(parts[0] if parts else Any), _ARRAYS[origin]
            array = {"type": "array", "items": item.schema}
            return Shape(array, lambda values: make(map(item.convert, values)))
        if origin in (dict, abc.Mapping) and parts:
            key, value = self.of(parts[0]), self.of(parts[-1])
            return Shape(
                {"type": "object", "additionalProperties": value.schema},
                lambda given: {key.convert(k): value.convert(v) for k, v in given.items()},
            )
        return Shape({"type": "object"}) if origin in (dict, abc.Mapping) else self._class(origin)

    def _class(self, kind: Any) -> Shape:
        if issubclass(kind, enum.Enum):
            return Shape(_one_of([member.value for member in kind]), kind)
        if hasattr(kind, "model_json_schema"):
            schema = kind.model_json_schema()
            self.definitions |= schema.pop("$defs", {})
            return Shape(schema, kind.model_validate)
        if dataclasses.is_dataclass(kind):
            unset = dataclasses.MISSING, dataclasses.MISSING
            fields = [field for field in dataclasses.fields(kind) if field.init]
            needed = {f.name: (f.default, f.default_factory) == unset for f in fields}
        elif hasattr(kind, "__required_keys__"):
            needed = {name: name in kind.__required_keys__ for name in kind.__annotations__}
        else:
            return Shape({})
        if kind in self._entered:
            return Shape({"type": "object"}, lambda given: Shapes().of(kind).convert(given))
        return self._record(kind, needed)

    def _record(self, kind: Any, needed: dict[str, bool]) -> Shape:
        hints: Json = {}
        with suppress(NameError):
            hints = typing.get_type_hints(kind, include_extras=True)
        marks: Json = {name: get_origin(hint) for name, hint in hints.items()}
        # A TypedDict itself cannot see these two in annotations that are strings.
        needed |= {
            n: mark is Required for n, mark in marks.items() if mark in (Required, NotRequired)
        }
        self._entered.append(kind)
        fields = {name: self.of(hints.get(name, Any)) for name in needed}
        self._entered.pop()
        schema = {
            "type": "object",
            "properties": {name: shape.schema for name, shape in fields.items()},
            "required": [name for name in needed if needed[name]],
            "additionalProperties": False,
        }
        return Shape(schema, lambda it: kind(**{k: fields[k].convert(v) for k, v in it.items()}))


def constraints(notes: Iterable[Any]) -> Json:
    """Read what stands in `Annotated`: a description, or pydantic's `Field` and its like."""
    found: Json = {}
    for note in notes:
        found |= {"description": note} if isinstance(note, str) else {}
        found |= constraints(getattr(note, "metadata", ()))
        for name, keywords in _CONSTRAINTS.items():
            if isinstance(value := getattr(note, name, None), str | int | float):
                found |= dict.fromkeys(keywords, value)
    return found


def _one_of(values: list[Any]) -> Json:
    kinds = {_JSON_TYPES.get(type(value)) for value in values}
    return {"enum": values} | ({"type": kinds.pop()} if len(kinds) == 1 and all(kinds) else {})


def _fixed_tuple(parts: list[Shape]) -> Shape:
    count, schemas = len(parts), [part.schema for part in parts]
    return Shape(
        {"type": "array", "prefixItems": schemas, "minItems": count, "maxItems": count},
        lambda values: tuple(part.convert(v) for part, v in zip(parts, values, strict=True)),
    )


def _union(options: list[Shape]) -> Shape:
    def convert(value: Any) -> Any:
        failure: Exception | None = None
        for name in (_JSON_TYPES[type(value)], "number" if type(value) is int else None):
            for option in options:
                if name and name in option.schema.get("type", name):
                    try:
                        return option.convert(value)
                    except (ValueError, TypeError, KeyError) as error:
                        failure = error
        if failure is not None:
            raise failure
        return value

    return Shape({"anyOf": [option.schema for option in options]}, convert)
