"""An input schema with no union at its top, where OpenAI and Anthropic refuse one.

The arguments of all the branches become those of one object. That admits more than the union did,
so its description says what the forms were. A call is still checked against the original.
"""

import json
from typing import Any

from attrs import frozen

from .pointers import look_up, parse_pointer

_Schema = dict[str, Any]

_REFUSED_AT_THE_TOP = ("allOf", "anyOf", "oneOf", "not", "enum", "const")
_MAX_DEPTH = 16
_MAX_BRANCHES = 1000
_MAX_DESCRIPTION = 1000


@frozen
class _Fields:
    properties: _Schema
    required: list[str]


def flatten(root: _Schema) -> _Schema:
    """The result shares its parts with `root`, and is `root` if that has no union."""
    gone = {*_REFUSED_AT_THE_TOP, *["$ref"] * (_target(root, root) is not None)}
    if gone.isdisjoint(root):
        return root
    merger = _Merger(root)
    fields = merger.fields(root, 0)
    flat = {key: value for key, value in root.items() if key not in (*gone, "required")}
    flat["properties"] = fields.properties
    if fields.required:
        flat["required"] = list(dict.fromkeys(fields.required))
    if merger.notes:
        own = [root["description"]] if isinstance(root.get("description"), str) else []
        flat["description"] = " ".join([*own, " ".join(merger.notes)[:_MAX_DESCRIPTION]])
    return flat


class _Merger:
    def __init__(self, root: _Schema) -> None:
        self._root = root
        self._branches = 0
        self.notes: dict[str, None] = {}

    def fields(self, schema: object, depth: int) -> _Fields:
        self._branches += depth > 0
        if not isinstance(schema, dict) or depth > _MAX_DEPTH or self._branches > _MAX_BRANCHES:
            return _Fields({}, [])
        own = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        required = [name for name in _members(schema, "required") if isinstance(name, str)]
        members = [*_members(schema, "allOf"), *filter(None, [_target(self._root, schema)])]
        parts = [_Fields(own, required), *(self.fields(each, depth + 1) for each in members)]
        unions = [self._either(_members(schema, key), depth) for key in ("anyOf", "oneOf")]
        properties = _combined(parts, "allOf")
        # A branch only narrows an argument that is declared outside it.
        properties |= {k: v for k, v in _combined(unions, "allOf").items() if k not in properties}
        return _Fields(properties, [name for part in (*parts, *unions) for name in part.required])

    def _either(self, branches: list[Any], depth: int) -> _Fields:
        objects = [it for it in branches if isinstance(it, dict) and it.get("type") != "null"]
        forms = [self.fields(branch, depth + 1) for branch in objects]
        common = [n for it in forms[:1] for n in it.required if all(n in f.required for f in forms)]
        if len(words := dict.fromkeys(map(_describe, forms))) > 1:
            self.notes[f"Give the arguments of one of these forms: {' or '.join(words)}."] = None
        return _Fields(_combined(forms, "anyOf"), common)


def _combined(parts: list[_Fields], keyword: str) -> _Schema:
    schemas: dict[str, list[Any]] = {}
    for part in parts:
        for name, schema in part.properties.items():
            if schema not in (known := schemas.setdefault(name, [])):
                known.append(schema)
    return {name: each[0] if len(each) == 1 else {keyword: each} for name, each in schemas.items()}


def _describe(form: _Fields) -> str:
    def word(name: str) -> str:
        schema = form.properties.get(name)
        schema = schema if isinstance(schema, dict) else {}
        choices = [schema["const"]] if "const" in schema else _members(schema, "enum")
        if len(choices) == 1 and isinstance(choices[0], str | int):
            return f"{name} = {json.dumps(choices[0], ensure_ascii=False)}"
        return name if name in form.required else f"optional {name}"

    return f"({', '.join(map(word, dict.fromkeys([*form.properties, *form.required])))})"


def _members(schema: _Schema, keyword: str) -> list[Any]:
    return schema[keyword] if isinstance(schema.get(keyword), list) else []


def _target(root: _Schema, schema: _Schema) -> _Schema | None:
    reference = schema.get("$ref")
    is_local = isinstance(reference, str) and reference.startswith("#/")
    target = look_up(root, parse_pointer(str(reference))) if is_local else None
    return target if isinstance(target, dict) else None
