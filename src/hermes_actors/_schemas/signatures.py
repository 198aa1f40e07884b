"""A schema in the style of a TypeScript signature, which takes about a third of the tokens.

An ellipsis marks whatever is left out, so a model can tell when it needs the schema itself.
"""

from typing import Any

from .._protocol.codec import Json, as_object, encode
from .pointers import look_up, parse_pointer

_MAX_CHARACTERS = 800
_MAX_CHOICES, _MAX_VALUE_CHARACTERS = 16, 40
# The depths and the lengths of remarks that are tried in turn, until it fits.
_DETAILS = ((4, 100), (4, 40), (4, 0), (2, 0), (1, 0))
_MAX_STEPS = 2000


def signature(takes: Json, gives: Json | None = None) -> str:
    """Such as `(path: string /* Where to look */, depth?: integer = 1) -> {names: string[]}`."""
    for depth, remark_length in _DETAILS:
        writer = _Writer(takes, remark_length)
        whole = writer.type_of(takes, depth)
        text = f"({whole[1:-1]})" if whole.startswith("{") and whole.endswith("}") else f"({whole})"
        if len(text) <= _MAX_CHARACTERS:
            break
    result = (
        f" -> {_cut(_Writer(gives, 0).type_of(gives, 3), _MAX_CHARACTERS // 2)}" if gives else ""
    )
    return _cut("()" if text == "(object)" else text, _MAX_CHARACTERS) + result


class _Writer:
    """A schema is outside text, so each part of it may be of any type, and refer to itself."""

    def __init__(self, root: Json, remark_length: int) -> None:
        self._root, self._remark_length = root, remark_length
        self._steps = 0
        self._inside: list[int] = []

    def type_of(self, schema: Any, depth: int) -> str:
        self._steps += 1
        if not isinstance(schema, dict):
            return "any"
        if self._steps > _MAX_STEPS or id(schema) in self._inside or len(self._inside) > 16:
            return "…"
        self._inside.append(id(schema))
        text = self._describe(schema, depth)
        self._inside.pop()
        return text

    def _describe(self, schema: Json, depth: int) -> str:
        if isinstance(reference := schema.get("$ref"), str):
            target = look_up(self._root, parse_pointer(reference.partition("#")[2]))
            return self.type_of(target, depth) if reference.startswith("#") else "…"
        choices = [schema["const"]] if "const" in schema else schema.get("enum")
        if isinstance(choices, list) and choices:
            more = ["…"] * (len(choices) > _MAX_CHOICES)
            return "|".join([*map(_literal, choices[:_MAX_CHOICES]), *more])
        if properties := as_object(schema.get("properties")):
            return f"{{{self._members(schema, properties, depth) if depth else '…'}}}"
        for key, joint in ("anyOf", "|"), ("oneOf", "|"), ("allOf", "&"):
            if isinstance(parts := schema.get(key), list) and parts:
                return joint.join(dict.fromkeys(self.type_of(it, depth) for it in parts))
        kinds = kind if isinstance(kind := schema.get("type", "any"), list) else [kind]
        return "|".join(self._plain(str(it), schema, depth) for it in kinds[:8])

    def _plain(self, kind: str, schema: Json, depth: int) -> str:
        if kind == "array":
            item = self.type_of(schema.get("items"), depth)
            return f"({item})[]" if "|" in item and item[0] != "{" else f"{item}[]"
        if kind == "string" and isinstance(form := schema.get("format"), str):
            return f"string<{_cut(form, 20)}>"
        least, most = (schema.get(it) for it in ("minimum", "maximum"))
        bounds = [
            str(it) if isinstance(it, int | float) and abs(it) < 1e9 else "" for it in (least, most)
        ]
        is_bounded = kind in ("integer", "number") and any(bounds)
        return f"{kind}<{'..'.join(bounds)}>" if is_bounded else _cut(kind, 20)

    def _members(self, schema: Json, properties: Json, depth: int) -> str:
        required = it if isinstance(it := schema.get("required"), list) else []
        members = []
        for name, member in properties.items():
            text = f"{name}{'?' * (name not in required)}: {self.type_of(member, depth - 1)}"
            if (default := as_object(member).get("default")) is not None:
                text += f" = {_literal(default)}"
            if self._remark_length and isinstance(
                remark := as_object(member).get("description"), str
            ):
                text += f" /* {_cut(' '.join(remark[:400].split()), self._remark_length)} */"
            members.append(text)
            if self._steps > _MAX_STEPS:
                break
        return ", ".join(members)


def _literal(value: object) -> str:
    return _cut(encode(value).decode(), _MAX_VALUE_CHARACTERS)


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"
