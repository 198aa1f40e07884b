"""MCP tools as the OpenAI and Anthropic APIs want them.

Those APIs are stricter than JSON Schema, so the input schema is repaired on the way:

- It is always an object schema with `properties`, and has no union at its top.
- An array has `items`, which is one schema. A tuple's are its `prefixItems`.
- The flags of old drafts, `required: true` and `exclusiveMinimum: true`, go or become numbers.
- `definitions` becomes `$defs`.
- A union of null and one other schema becomes that schema, with `nullable: true`.
- A schema with `properties` or `required` and no type is an object; an object has `properties`;
  and `required` loses the names that nothing declares.

The repairs move schemas, so references are mended last, from a record of where each schema went.
A target that no longer stands by itself gets a copy in `$defs`.

Limits: a schema nested over 50 deep accepts anything, and a keyword whose data nests over 50 deep
is left out.
"""

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from .flattening import flatten
from .pointers import Pointer, format_pointer, look_up, parse_pointer

_Schema = dict[str, Any]

_MAX_DEPTH = 50

# Keywords whose schemas describe the same value as their parent, and so only a part of it.
_COMBINING = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
)
_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies"})
_APPLICATORS = (
    _COMBINING
    | _MAPS
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames", "contentSchema"}
)
_DECLARE_MORE = _COMBINING | {"$ref", "patternProperties", "additionalProperties"}
_TUPLE_KEYWORDS = {"items": "prefixItems", "additionalItems": "items"}
_DEFINITIONS = ("$defs", "definitions")
_ANNOTATIONS = frozenset({"title", "description", "default", "examples"})


def to_openai(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Return an MCP tool as a Chat Completions tool. The result shares nothing with the input."""
    function = _name_and_description(definition) | {"parameters": _input_schema(definition)}
    return {"type": "function", "function": function}


def to_anthropic(definition: Mapping[str, Any]) -> dict[str, Any]:
    """Return an MCP tool as a Messages API tool. The result shares nothing with the input."""
    return _name_and_description(definition) | {"input_schema": _input_schema(definition)}


def _name_and_description(definition: Mapping[str, Any]) -> dict[str, Any]:
    name = definition["name"]
    texts = (definition.get("description"), definition.get("title"))
    usable = (text for text in texts if isinstance(text, str) and text.strip())
    return {"name": name, "description": next(usable, f"The tool {name}.")}


def _input_schema(definition: Mapping[str, Any]) -> _Schema:
    original = definition.get("inputSchema")
    original = original if isinstance(original, dict) else {}
    schema = _Document(original).repair(flatten(original))
    schema["type"] = "object"
    schema.pop("nullable", None)
    _complete_object(schema, partial=True)
    return schema


@frozen
class _Place:
    """Where a schema was, and where it is going."""

    old: Pointer
    new: Pointer
    depth: int
    partial: bool  # other schemas describe the same value, and may declare its properties

    def step(self, key: str) -> "_Place":
        return _Place((*self.old, key), (*self.new, key), self.depth, self.partial)


class _Document:
    """The repair of one schema and all that its local references can reach."""

    def __init__(self, root: _Schema) -> None:
        self._root = root
        self._moves: dict[Pointer, Pointer] = {}
        self._referrers: list[_Schema] = []

    def repair(self, top: _Schema, depth: int = 0, partial: bool = False) -> _Schema:
        """`top` takes the root's place, but references are still to what the root holds."""
        result: _Schema = self._schema(top, _Place((), (), depth, partial))
        while self._referrers:
            self._mend_reference(self._referrers.pop(), result, depth)
        return result

    def _schema(self, schema: Any, place: _Place) -> Any:
        """Repair the schema, or list of schemas, that stands at `place`."""
        if place.depth > _MAX_DEPTH:
            return {}
        self._moves.setdefault(place.old, place.new)
        if isinstance(schema, list):
            inner = _Place(place.old, place.new, place.depth + 1, place.partial)
            return [
                self._schema(item, (inner if isinstance(item, list) else place).step(str(index)))
                for index, item in enumerate(schema)
            ]
        if not isinstance(schema, dict):
            return schema
        if place.old and _has_own_base(schema):
            return _Document(schema).repair(schema, place.depth, place.partial)
        result = self._merge(schema, place)
        _complete_object(result, partial=place.partial)
        _complete_array(result)
        _replace_old_flags(result)
        return result

    def _merge(self, schema: _Schema, place: _Place) -> _Schema:
        """Repair what `schema` holds, and fold its nullable union into it."""
        union = _find_nullable_union(schema) if place.depth < _MAX_DEPTH else None
        if union is None:
            return self._keywords(schema, place)
        keyword, index = union
        branch = _Place((*place.old, keyword, str(index)), place.new, place.depth, place.partial)
        result = self._keywords(schema[keyword][index], branch)
        rest = self._keywords({key: schema[key] for key in schema if key != keyword}, place)
        result.update({key: rest[key] for key in rest if key not in result}, nullable=True)
        if "$ref" in result:
            result.pop("default", None)
        return result

    def _keywords(self, schema: _Schema, place: _Place) -> _Schema:
        result: _Schema = {}
        moved = _TUPLE_KEYWORDS if isinstance(schema.get("items"), list) else {}
        for key, value in schema.items():
            if key in _APPLICATORS:
                new_key = moved.get(key, key)
                result[new_key] = self._applicator(key, new_key, value, place)
            elif key not in _DEFINITIONS and _nests_within(value, _MAX_DEPTH):
                result[key] = _copy(value)
        if definitions := self._definitions(schema, place):
            result["$defs"] = definitions
        if isinstance(result.get("$ref"), str):
            self._referrers.append(result)
        return result

    def _applicator(self, key: str, new_key: str, value: Any, parent: _Place) -> Any:
        partial = parent.partial or key in _COMBINING
        place = _Place((*parent.old, key), (*parent.new, new_key), parent.depth + 1, partial)
        if key in _MAPS and isinstance(value, dict):
            return {name: self._schema(each, place.step(name)) for name, each in value.items()}
        if isinstance(value, list) and place.depth > _MAX_DEPTH:
            return [{} for _ in value]
        return self._schema(value, place)

    def _definitions(self, schema: _Schema, parent: _Place) -> _Schema:
        result: _Schema = {}
        for keyword in _DEFINITIONS:
            entries = schema.get(keyword)
            for name, entry in entries.items() if isinstance(entries, dict) else ():
                new_name = _unused_name(name, result)
                old, new = (*parent.old, keyword, name), (*parent.new, "$defs", new_name)
                place = _Place(old, new, parent.depth + 1, _is_fragment(entry))
                result[new_name] = self._schema(entry, place)
        return result

    def _mend_reference(self, referrer: _Schema, root: _Schema, depth: int) -> None:
        base, _, fragment = referrer["$ref"].partition("#")
        own_base = str(self._root.get("$id", "")).removesuffix("#")
        if base not in ("", own_base) or not fragment.startswith("/"):
            return
        old = parse_pointer(fragment)
        if old not in self._moves:
            target = look_up(self._root, old)
            if not isinstance(target, dict | bool):
                return  # it led nowhere before the repairs either
            definitions = root.setdefault("$defs", {})
            name = _unused_name("target", definitions)
            place = _Place(old, ("$defs", name), depth, _is_fragment(target))
            definitions[name] = self._schema(target, place)
        if self._moves[old] != old:
            referrer["$ref"] = format_pointer(self._moves[old])


def _find_nullable_union(schema: _Schema) -> tuple[str, int] | None:
    """Locate the other branch of a union with null, if it can be folded in with no loss."""
    keyword = "anyOf" if "anyOf" in schema else "oneOf"
    branches = schema.get(keyword)
    if not isinstance(branches, list) or len(branches) < 2:
        return None
    others = [index for index, branch in enumerate(branches) if not _is_null(branch)]
    if len(others) != 1 or not isinstance(branch := branches[others[0]], dict):
        return None
    rest = schema.keys() - {keyword} - _ANNOTATIONS
    entangled = (
        "$ref" in rest
        or rest & (_APPLICATORS | branch.keys())
        or (rest & set(_DEFINITIONS) and branch.keys() & set(_DEFINITIONS))
        or _has_own_base(branch)
    )
    return None if entangled else (keyword, others[0])


def _complete_object(schema: _Schema, *, partial: bool) -> None:
    required = schema.get("required")
    has_properties = isinstance(schema.get("properties"), dict)
    if not partial and (has_properties or isinstance(required, list)):
        schema.setdefault("type", "object")
    if schema.get("type") != "object":
        return
    if not has_properties:
        schema["properties"] = {}
    declared_elsewhere = partial or any(
        schema.get(key, False) is not False for key in _DECLARE_MORE
    )
    if isinstance(required, list) and not declared_elsewhere:
        declared = schema["properties"]
        schema["required"] = [key for key in required if isinstance(key, str) and key in declared]
        if not schema["required"]:
            del schema["required"]


def _complete_array(schema: _Schema) -> None:
    kind = schema.get("type")
    is_array = "array" in kind if isinstance(kind, list) else kind == "array"
    if not is_array or isinstance(schema.get("items"), dict):
        return
    if schema.get("items") is False:
        first = schema.get("prefixItems")
        schema["maxItems"] = len(first) if isinstance(first, list) else 0
    schema["items"] = {}


def _replace_old_flags(schema: _Schema) -> None:
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    for bound in ("minimum", "maximum"):
        key = f"exclusive{bound.title()}"
        if isinstance(schema.get(key), bool) and schema.pop(key) and bound in schema:
            schema[key] = schema.pop(bound)


def _is_null(schema: object) -> bool:
    return isinstance(schema, dict) and schema.get("type") in ("null", ["null"])


def _is_fragment(definition: object) -> bool:
    """A definition that declares no properties can only be meant for combining with others."""
    return isinstance(definition, dict) and "properties" not in definition


def _has_own_base(schema: _Schema) -> bool:
    """References inside a schema with an `$id` start from that schema."""
    identifier = schema.get("$id")
    return isinstance(identifier, str) and identifier[:1] not in ("", "#")


def _unused_name(name: str, taken: _Schema) -> str:
    while name in taken:
        name = f"{name}_{len(taken)}"
    return name


def _nests_within(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return depth > 0 and all(_nests_within(item, depth - 1) for item in items)


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value
