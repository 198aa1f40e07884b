"""The entries of `gateway.tools`."""

from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from .apis import API_KEYS, REMOTE_KEYS, read_http_tool, read_open_api
from .dialects import Entry, normalise_tool
from .document import Node
from .hermes import BRIDGE_KEYS, SURFACE_KEYS, read_bridge, read_surface
from .models import Bridge, HttpTool, OpenApi, Plugin, Policy, SourceEntry, Surface
from .plugins import PLUGIN_KEYS, read_plugin
from .spelling import sort_keys
from .structuring import Reader, check_name, keys_of, missing
from .variables import literal

_COMMON_KEYS = ("name", "type", "enabled", "disabled", "trust", "pin", *keys_of(Policy))


@frozen
class Kind:
    model: type
    keys: Sequence[str]
    read: Callable[[Entry, Node, Reader], SourceEntry]


KINDS = {
    "local": Kind(Plugin, PLUGIN_KEYS, read_plugin),
    "remote": Kind(HttpTool, REMOTE_KEYS, read_http_tool),
    "openapi": Kind(OpenApi, API_KEYS, read_open_api),
    "bridge": Kind(Bridge, BRIDGE_KEYS, read_bridge),
    "hermes": Kind(Surface, SURFACE_KEYS, read_surface),
}


def read_tool(name: str, table: Node, reader: Reader) -> SourceEntry:
    check_name(name, table)
    typed, _ = sort_keys(table, ("type",))
    if "type" not in typed:
        raise missing(table, "type")
    kind = KINDS[reader.choice(typed["type"], KINDS)]
    known = reader.known_keys(table, (*_COMMON_KEYS, *kind.keys))
    entry: Entry = normalise_tool(known, table, reader) | {"name": table.holding(literal(name))}
    return evolve(kind.read(entry, table, reader), policy=reader.build(Policy, entry))
