"""OpenAPI's schemas as JSON Schema, for what a request may hold.

A `$ref` stays one, and points into the tool's own `$defs`. So a cycle costs nothing.
"""

import json
import re
import zlib
from collections import deque
from collections.abc import Collection
from functools import cache
from typing import Any

from attrs import frozen

from .document import Document
from .keywords import is_pattern, plain_keywords
from .parsing import Json, Unmappable, listed, table

# Definitions beyond this, the farthest first, admit anything. A model must read the whole schema.
_MAX_DEFINITION_BYTES = 16_000
_MAX_DEPTH = 40
_MAX_INHERITANCE = 8
_MAX_STEPS = 50_000

_ONE = ("items", "not", "additionalProperties", "contains", "propertyNames", "if", "then", "else")
_MANY = ("allOf", "anyOf", "oneOf", "prefixItems")
_NAMED = ("properties", "patternProperties", "dependentSchemas")


@frozen
class Definition:
    """A converted `$ref` target, with its size as JSON and the references that it makes."""

    schema: Any
    size: int
    references: tuple[str, ...]


class Schemas:
    """Converts the schemas of one tool. `converted` is shared by all the tools of a spec."""

    def __init__(self, document: Document, converted: dict[str, Definition]) -> None:
        self._document = document
        self._converted = converted
        self._references: list[str] = []
        self._steps = 0

    def convert(self, given: object, depth: int = 0, read_only: Collection[str] = ()) -> Any:
        """`read_only` are the fields that the other members of its `allOf` declare so."""
        if isinstance(given, bool):
            return given
        self._count_step()
        source = table(given) if depth < _MAX_DEPTH else {}
        schema = plain_keywords(source, self._document)
        for key in filter(source.__contains__, _ONE):
            schema[key] = self.convert(source[key], depth + 1)
        for key in filter(source.__contains__, _MANY):
            if members := listed(source[key]):
                shared = self.read_only_fields(source) if key == "allOf" else ()
                schema[key] = [self.convert(each, depth + 1, shared) for each in members]
        for key in filter(source.__contains__, _NAMED):
            named = self._writable(source[key])
            schema[key] = {name: self.convert(each, depth + 1) for name, each in named.items()}
        if not all(map(is_pattern, schema.get("patternProperties", ()))):
            del schema["patternProperties"]
            schema.pop("additionalProperties", None)
        if required := self._required(source, read_only):
            schema["required"] = required
        if isinstance(source.get("$ref"), str):
            schema["$ref"] = f"#/$defs/{_name(source['$ref'])}"
            self._references.append(source["$ref"])
        if "oneOf" in schema and "anyOf" not in schema:  # A discriminator may tell them apart.
            schema["anyOf"] = schema.pop("oneOf")
        for bound in ("minimum", "maximum"):
            key = f"exclusive{bound.title()}"
            if isinstance(schema.get(key), bool) and schema.pop(key) and bound in schema:
                schema[key] = schema.pop(bound)
        schema = dict(sorted(schema.items()))
        is_nullable = source.get("nullable", source.get("x-nullable")) in (True, "true")
        return _or_null(schema) if is_nullable else schema

    def definitions(self) -> Json:
        """Return the `$defs` for all that has been converted so far, so call this last."""
        found: Json = {}
        waiting, room = deque(self._references), _MAX_DEFINITION_BYTES
        while waiting:
            if (name := _name(reference := waiting.popleft())) in found:
                continue
            found[name] = {}
            if room > 0:
                definition = self._definition(reference)
                found[name], room = definition.schema, room - definition.size
                waiting += definition.references
        return found

    def fields(self, given: object, depth: int = 0) -> tuple[Json, list[str], object] | None:
        """Return the properties, the required ones and what others may be, of a plain object."""
        self._count_step()
        source = self._document.follow(given)
        options = [each for each in listed(source.get("anyOf")) if each != {"type": "null"}]
        if len(options) == 1 and "properties" not in source and depth < _MAX_DEPTH:
            return self.fields(options[0], depth + 1)
        is_object = source.get("type", "object") in ("object", ["object", "null"])
        if not is_object or source.keys() & {"oneOf", "anyOf", "not", "if"} or depth >= _MAX_DEPTH:
            return None
        properties, required = self._writable(source.get("properties")), self._required(source)
        others = "patternProperties" in source or source.get("additionalProperties", True)
        for member in listed(source.get("allOf")):
            if (inherited := self.fields(member, depth + 1)) is None:
                return None
            for name, schema in inherited[0].items():
                both = {"allOf": [properties[name], schema]} if name in properties else schema
                properties[name] = both
            required = [*required, *inherited[1]]
            others = inherited[2] if others is True else others
        if properties and not depth:  # A spec may require a field that it does not describe.
            read_only = self.read_only_fields(source)
            properties |= {n: {} for n in required if n not in properties and n not in read_only}
        return properties, [name for name in required if name in properties or depth], others

    def is_file(self, given: object) -> bool:
        source = self._document.follow(given)
        inner = [table(source.get("items")), *map(table, listed(source.get("anyOf")))]
        return any(s.get("format") == "binary" or "contentMediaType" in s for s in [source, *inner])

    def _writable(self, properties: object) -> Json:
        named = self._document.follow(properties)
        return {name: each for name, each in named.items() if not self._is_read_only(each)}

    def _required(self, source: Json, read_only: Collection[str] = ()) -> list[str]:
        if not (names := dict.fromkeys(map(str, listed(source.get("required"))))):
            return []
        left_out = {*read_only, *self.read_only_fields(source)}
        return [name for name in names if name not in left_out]

    def _is_read_only(self, given: object) -> bool:
        members = [given, *listed(table(given).get("allOf"))]
        return any(self._document.follow(each).get("readOnly") is True for each in members)

    def read_only_fields(self, given: object, depth: int = 0) -> set[str]:
        self._count_step()
        source = self._document.follow(given)
        named = self._document.follow(source.get("properties"))
        own = {name for name, each in named.items() if self._is_read_only(each)}
        members = listed(source.get("allOf")) if depth < _MAX_INHERITANCE else []
        return own.union(*(self.read_only_fields(each, depth + 1) for each in members))

    def _definition(self, reference: str) -> Definition:
        if reference not in self._converted:
            self._document.follow({"$ref": reference})
            own = Schemas(self._document, self._converted)
            schema = own.convert(self._document.find(reference))
            size = len(json.dumps(schema))
            self._converted[reference] = Definition(schema, size, tuple(own._references))
        return self._converted[reference]

    def _count_step(self) -> None:
        """A few lines of `allOf` can stand for an exponential number of schemas."""
        self._steps += 1
        if self._steps > _MAX_STEPS:
            raise Unmappable(f"its schemas have over {_MAX_STEPS:,} parts when written out")


@cache
def _name(reference: str) -> str:
    """The name depends on the reference alone, so that tools can share a definition."""
    name = re.sub(r"[^\w.-]", "_", reference.rpartition("/")[2], flags=re.ASCII)
    if reference in (f"#/components/schemas/{name}", f"#/definitions/{name}"):
        return name
    return f"{name}_{zlib.crc32(ascii(reference).encode()):08x}"


def _or_null(schema: Json) -> Json:
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint({"$ref", *_MANY}):
        choices = (
            {"enum": [*schema["enum"], None]} if None not in schema.get("enum", [None]) else {}
        )
        return schema | {"type": [schema["type"], "null"]} | choices
    notes: Json = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **notes}
