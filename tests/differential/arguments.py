"""Arguments made from a tool's schema: valid ones, and ones with one thing amiss."""

import json
import random

WORDS = ["alpha", "Beta two", "gamma-é☃", 'a "quoted" \\ word', "5", "true"]

# What is wrong however it is read. Every other kind of call is valid, or has a slip.
MISTAKES = {"missing argument", "wrong type", "bad choice"}


def calls_for(tool, known, seed):
    """Yield (kind, arguments), with one call for each kind that the schema gives room for.

    `known` has the values to choose from for arguments, such as paths, that a word would not fit.
    An argument with no values there is never sent.
    """
    schema = tool["inputSchema"]
    maker = _Maker(schema, known, random.Random(f"{seed} {tool['name']}"))
    yield "required arguments", maker.object(schema, is_full=False)
    fields = maker.fields(schema)
    if fields:
        yield "all arguments", maker.object(schema)
    yield "unknown argument", maker.object(schema) | {"reason": "to see"}

    valid, by_kind = maker.object(schema), {}
    for name, field in fields.items():
        is_required = name in schema.get("required", ())
        for kind, value in _amiss(valid[name], maker.resolve(field), is_required):
            by_kind.setdefault(kind, []).append(valid | {name: value})
        if is_required:
            kind = "default left out" if "default" in field else "missing argument"
            by_kind.setdefault(kind, []).append({it: valid[it] for it in valid if it != name})
    for kind, choices in by_kind.items():
        yield kind, maker.random.choice(choices)


def _amiss(value, field, is_required):
    match value:
        case bool():
            yield "boolean as text", json.dumps(value)
        case int() | float():
            yield "number as text", json.dumps(value)
        case list() | dict():
            yield "JSON as text", json.dumps(value)
    if not is_required:
        yield "null for an option", None
    if "enum" in field:
        yield "bad choice", "none-of-these"
    elif field.get("type") in ("string", "integer", "number", "boolean"):
        yield "wrong type", {"not": ["this"]}


class _Maker:
    def __init__(self, root, known, chance):
        self._root, self._known, self.random = root, known, chance

    def resolve(self, schema):
        """Follow a reference, and take the first of several alternatives."""
        if "$ref" in schema:
            return self.resolve(self._root["$defs"][schema["$ref"].rpartition("/")[2]])
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            return self.resolve(choices[0])
        if isinstance(types := schema.get("type"), list):
            return schema | {"type": next(it for it in types if it != "null")}
        return schema

    def fields(self, schema):
        fields = schema.get("properties", {})
        return {name: it for name, it in fields.items() if self._known.get(name) != []}

    def object(self, schema, is_full=True):
        return {
            name: self.random.choice(self._known[name]) if name in self._known else self.value(it)
            for name, it in self.fields(schema).items()
            if is_full or name in schema.get("required", ())
        }

    def value(self, schema):
        schema = self.resolve(schema)
        if "enum" in schema:
            return self.random.choice(schema["enum"])
        match schema.get("type"):
            case "object":
                return self.object(schema)
            case "array":
                count = max(schema.get("minItems", 0), self.random.randint(1, 2))
                return [self.value(schema.get("items", {})) for _ in range(count)]
            case "boolean":
                return self.random.random() < 0.5
            case "integer" | "number":
                least = max(schema.get("minimum", 1), 1)
                return min(least + self.random.randint(0, 2), schema.get("maximum", least + 2))
            case _:
                return self.random.choice(WORDS)
