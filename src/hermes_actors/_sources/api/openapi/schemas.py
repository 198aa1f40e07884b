"""OpenAPI's schemas as JSON Schema, for what a request may hold.

A `$ref` stays one, and points into the tool's own `$defs`. So a cycle costs nothing.
"""

import json
import re
from collections import deque
from collections.abc import Collection
from functools import cache
from typing import Any

import jsonschema_rs

from .document import Document, Json, Unmappable, listed, table

# Definitions beyond this, the farthest first, admit anything. A model must read the whole schema.
_MAX_DEFINITION_BYTES = 16_000
_MAX_DEPTH = 40
_MAX_INHERITANCE = 8

_ONE = ("items", "not", "additionalProperties", "contains", "propertyNames", "if", "then", "else")
_MANY = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas")
_PLAIN = (
    *("type", "title", "description", "default", "enum", "const", "format", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "deprecated"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems", "dependentRequired"),
    *("minProperties", "maxProperties", "contentMediaType", "contentEncoding"),
)


class Schemas:
    """Those of one tool."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self._waiting: deque[str] = deque()

    def convert(self, given: object, depth: int = 0, read_only: Collection[str] = ()) -> Any:
        """`read_only` are the fields that the other members of its `allOf` declare so."""
        if isinstance(given, bool):
            return given
        source = table(given) if depth < _MAX_DEPTH else {}
        schema = {key: source[key] for key in _PLAIN if key in source}
        for key in source.keys() & _ONE:
            schema[key] = self.convert(source[key], depth + 1)
        for key in source.keys() & _MANY:
            if members := listed(source[key]):
                shared = self._read_only_fields(source) if key == "allOf" else ()
                schema[key] = [self.convert(each, depth + 1, shared) for each in members]
        for key in source.keys() & _NAMED:
            named = self._writable(source[key])
            schema[key] = {name: self.convert(each, depth + 1) for name, each in named.items()}
        if "pattern" in schema and not _is_pattern(str(schema["pattern"])):
            del schema["pattern"]  # Or none of the tool's arguments would be checked.
        if required := self._required(source, read_only):
            schema["required"] = required
        if isinstance(source.get("$ref"), str):
            schema["$ref"] = f"#/$defs/{self._name(source['$ref'])}"
        if "oneOf" in schema and "anyOf" not in schema:  # A discriminator may tell them apart.
            schema["anyOf"] = schema.pop("oneOf")
        for bound in ("minimum", "maximum"):
            key = f"exclusive{bound.title()}"
            if isinstance(schema.get(key), bool) and schema.pop(key) and bound in schema:
                schema[key] = schema.pop(bound)
        schema = dict(sorted(schema.items()))
        return _or_null(schema) if source.get("nullable") is True else schema

    def definitions(self) -> Json:
        """Call this last."""
        found, room = {}, _MAX_DEFINITION_BYTES
        while self._waiting:
            reference = self._waiting.popleft()
            self._document.follow({"$ref": reference})
            schema = self.convert(self._document.find(reference)) if room > 0 else {}
            room -= len(json.dumps(schema))
            found[self._names[reference]] = schema
        return found

    def fields(self, given: object, depth: int = 0) -> tuple[Json, list[str], object] | None:
        """Return the properties, the required ones and what others may be, of a plain object."""
        source = self._document.follow(given)
        options = [each for each in listed(source.get("anyOf")) if each != {"type": "null"}]
        if len(options) == 1 and "properties" not in source and depth < _MAX_DEPTH:
            return self.fields(options[0], depth + 1)
        is_object = source.get("type", "object") in ("object", ["object", "null"])
        if not is_object or source.keys() & {"oneOf", "anyOf", "not", "if"} or depth >= _MAX_DEPTH:
            return None
        properties, required = self._writable(source.get("properties")), self._required(source)
        others = source.get("additionalProperties", False)
        for member in listed(source.get("allOf")):
            if (inherited := self.fields(member, depth + 1)) is None:
                return None
            for name, schema in inherited[0].items():
                both = {"allOf": [properties[name], schema]} if name in properties else schema
                properties[name] = both
            required, others = [*required, *inherited[1]], others or inherited[2]
        return properties, [name for name in required if name in properties or depth], others

    def is_file(self, given: object) -> bool:
        source = self._document.follow(given)
        inner = [table(source.get("items")), *map(table, listed(source.get("anyOf")))]
        return any(s.get("format") == "binary" or "contentMediaType" in s for s in [source, *inner])

    def _writable(self, properties: object) -> Json:
        return {name: s for name, s in table(properties).items() if not self._is_read_only(s)}

    def _required(self, source: Json, read_only: Collection[str] = ()) -> list[str]:
        if not (names := dict.fromkeys(map(str, listed(source.get("required"))))):
            return []
        left_out = {*read_only, *self._read_only_fields(source)}
        return [name for name in names if name not in left_out]

    def _is_read_only(self, given: object) -> bool:
        members = [given, *listed(table(given).get("allOf"))]
        return any(self._document.follow(each).get("readOnly") is True for each in members)

    def _read_only_fields(self, given: object, depth: int = 0) -> set[str]:
        source = self._document.follow(given)
        own = {name for name, s in table(source.get("properties")).items() if self._is_read_only(s)}
        members = listed(source.get("allOf")) if depth < _MAX_INHERITANCE else []
        return own.union(*(self._read_only_fields(each, depth + 1) for each in members))

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            if not reference.startswith("#/"):
                raise Unmappable(f"{reference} is outside the spec; bundle the spec into one file")
            name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self._waiting.append(reference)
        return self._names[reference]


@cache
def _is_pattern(pattern: str) -> bool:
    try:
        jsonschema_rs.validator_for({"pattern": pattern})
    except ValueError:
        return False
    return True


def _or_null(schema: Json) -> Json:
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint({"$ref", *_MANY}):
        choices = (
            {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        )
        return schema | {"type": [schema["type"], "null"]} | choices
    notes: Json = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}
