"""A parsed spec, and the references within it."""

import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from ...._config.syntax.document import Bare, Data, Fault, Null
from ...._config.syntax.yaml import parse_yaml
from ...._errors import ConfigError
from ...._schemas.pointers import look_up, parse_pointer
from ...._text import NotText, decode_text

Json = dict[str, Any]

MAX_SPEC_BYTES = 64 * 1024 * 1024
_MAX_HOPS = 32
_MAX_YAML_DEPTH = 250
_BOOLEAN = re.compile("true|True|TRUE|false|False|FALSE")
_INTEGER = re.compile(r"[-+]?(0|[1-9]\d{0,99})")
_FLOAT = re.compile(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?")


class Unmappable(Exception):
    """The spec, or one operation in it, cannot be made into tools. The message says why."""


class Document:
    """An OpenAPI 3 spec in JSON or YAML. Making one raises `Unmappable` for anything else."""

    def __init__(self, data: bytes) -> None:
        self.root = root = _parse(data)
        version = str(root.get("openapi") or root.get("swagger"))
        if "swagger" in root:
            raise Unmappable(f"is Swagger {version[:10]}; convert it to OpenAPI 3")
        if not version.startswith("3"):
            raise Unmappable("is not OpenAPI 3: it has no `openapi: 3.x` at its top")

    @cached_property
    def servers(self) -> list[str]:
        """Those of the whole spec; or, if it names none, those that its first path names."""
        items = map(table, table(self.root.get("paths")).values())
        first = next(items, {})
        return servers_of(self.root, first, *map(table, first.values()))

    @property
    def schemes(self) -> Json:
        found = {}
        for name, scheme in table(
            table(self.root.get("components")).get("securitySchemes")
        ).items():
            with suppress(Unmappable):
                scheme = self.follow(scheme)
                found[name] = {
                    key: str(scheme.get(key)) for key in ("type", "in", "name", "scheme")
                }
        return found

    def follow(self, value: object) -> Json:
        """Return what `value` refers to, under the keys that stand beside its `$ref`."""
        for _ in range(_MAX_HOPS):
            fields = dict(table(value))
            if not isinstance(reference := fields.pop("$ref", None), str):
                return fields
            value = table(self.find(reference)) | fields
        raise Unmappable("a $ref leads back to itself")

    def find(self, reference: str) -> object:
        if not reference.startswith("#/"):
            raise Unmappable(f"{reference} is outside the spec; bundle the spec into one file")
        if (node := look_up(self.root, parse_pointer(reference))) is None:
            raise Unmappable(f"{reference} points to nothing")
        return node


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _parse(data: bytes) -> Json:
    try:
        text = decode_text(data)
    except NotText as error:
        raise Unmappable(f"cannot be read: line {error.line} {error}") from None
    if re.match(r"\s*<(!doctype|html)", text, re.IGNORECASE):
        raise Unmappable("is a web page. Give the address of the JSON or YAML behind it")
    try:
        return table(json.loads(text, parse_constant=lambda _: None))
    except (ValueError, RecursionError):
        pass
    try:
        room = MAX_SPEC_BYTES - len(text)
        parsed = parse_yaml(text, "spec", max_depth=_MAX_YAML_DEPTH, max_aliased=room)
    except ConfigError as error:
        raise Unmappable(f"is neither JSON nor YAML that can be read: {error}") from None
    return table(_as_json(parsed, "its top"))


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
        case Bare() if _BOOLEAN.fullmatch(data):
            return data.lower() == "true"
        case Bare() if _INTEGER.fullmatch(data):
            return int(data)
        case Bare() if _FLOAT.fullmatch(data):
            return float(data)
    return str(data)


def servers_of(*holders: Json) -> list[str]:
    """The addresses that the first of these to have any gives, with their variables filled in."""

    def address(server: Json) -> str:
        def fill(match: re.Match[str]) -> str:
            return str(table(table(server.get("variables")).get(match[1])).get("default", match[0]))

        return re.sub(r"\{([^{}]*)\}", fill, str(server["url"]))

    for holder in holders:
        if found := [
            address(it) for it in map(table, listed(holder.get("servers"))) if "url" in it
        ]:
            return found
    return []
