"""A parsed spec, and the references within it."""

import json
import re
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import Any

import yaml

from ...._schemas.pointers import look_up, parse_pointer
from ...._text import NotText, decode_text

Json = dict[str, Any]

MAX_SPEC_BYTES = 64 * 1024 * 1024
_MAX_HOPS = 32


class Unmappable(Exception):
    pass


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """OpenAPI is YAML 1.2, in which `no`, `12:30` and a date are text, as is every key."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> Json:
        self.flatten_mapping(node)
        pairs = [(key, value) for key, value in node.value if isinstance(key, yaml.ScalarNode)]
        return {key.value: self.construct_object(value, deep) for key, value in pairs}

    def construct_document(self, node: yaml.Node) -> Any:
        sizes: dict[yaml.Node, int] = {}

        def size_of(node: yaml.Node) -> int:
            if isinstance(node, yaml.ScalarNode):
                return len(node.value) + 1
            if node not in sizes:
                children = chain(*node.value) if isinstance(node, yaml.MappingNode) else node.value
                sizes[node] = 1 + sum(map(size_of, children))
            return sizes[node]

        if size_of(node) > MAX_SPEC_BYTES:
            raise Unmappable("is over the limit of 64 MB once its YAML aliases are written out")
        return super().construct_document(node)

    def construct_as_typed(self, node: yaml.Node) -> Any:
        """For a tag that makes nothing which JSON has."""
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node)
        return self.construct_sequence(node) if isinstance(node, yaml.SequenceNode) else node.value


for _tag in ("binary", "timestamp", "set", "omap", "pairs"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_as_typed)


for _tag, _pattern in [
    ("null", r"~|null|Null|NULL|"),
    ("bool", r"true|True|TRUE|false|False|FALSE"),
    ("int", r"[-+]?(0|[1-9]\d{0,99})"),
    ("float", r"[-+]?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?"),
    ("merge", "<<"),
]:
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


class Document:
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
        return table(yaml.load(text, _Loader))
    except RecursionError:
        raise Unmappable("is nested too deeply, or has a YAML alias that holds itself") from None
    except yaml.YAMLError as error:
        raise Unmappable(f"is neither JSON nor YAML: {' '.join(str(error).split())}") from None
    except (AttributeError, LookupError, TypeError, ValueError):  # As PyYAML's constructors fail.
        raise Unmappable("has a value that does not fit its YAML tag, such as `!!int a`") from None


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
