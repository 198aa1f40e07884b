"""The entries of `gateway.tools`, the `resources` that plugins share, and `middleware`.

Each `type` is a row of `KINDS`. Plugins and Hermes's sources are read here, HTTP APIs in `apis`.
"""

import os
from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from ..hosts.dialects import Entry, normalise_tool
from ..hosts.locating import hermes_home
from ..models import Bridge, HttpTool, NamedFunction, OpenApi, Plugin, Policy, SourceEntry, Surface
from ..reader import Reader, check_name, keys_of, missing, read_schema
from ..syntax.document import Node
from ..syntax.spelling import sort_keys
from ..variables import literal
from .apis import API_KEYS, REMOTE_KEYS, read_http_tool, read_open_api
from .overrides import split_off_overrides
from .stdio import read_environment, read_isolation

_PLAIN_PLUGIN_KEYS = (
    *("tools", "cwd", "description", "resources"),
    *("connect_timeout", "max_message_bytes"),
)
_PLUGIN_KEYS = (
    *_PLAIN_PLUGIN_KEYS,
    *("entry", "isolation", "image", "env", "params_schema", "output_schema"),
)

_NODE_SUFFIXES = (".js", ".mjs", ".cjs")

_HERMES_KEYS = ("home", "command", "env")
_PLAIN_BRIDGE_KEYS = ("platforms", "conversations", "read_only", "send_timeout")
_PLAIN_SURFACE_KEYS = ("tools", "cwd", "lazy", "connect_timeout", "idle_timeout_seconds")
_BRIDGE_KEYS = (*_HERMES_KEYS, *_PLAIN_BRIDGE_KEYS, "media_folders")
_SURFACE_KEYS = (*_HERMES_KEYS, *_PLAIN_SURFACE_KEYS, "python")
_COMMON_KEYS = ("name", "type", "enabled", "disabled", "trust", "pin", *keys_of(Policy))


def _read_plugin(entry: Entry, table: Node, reader: Reader) -> Plugin:
    if "entry" not in entry:
        raise missing(table, "entry")
    path = reader.path(entry["entry"])
    path = path / "__init__.py" if os.path.isdir(path) else path
    if path.suffix not in (".py", *_NODE_SUFFIXES):
        raise entry["entry"].error("must be a .py, .js, .mjs or .cjs file")
    reader.file(entry["entry"], path)
    isolation = read_isolation(entry, reader, "inline" if path.suffix == ".py" else "process")
    if isolation.type == "inline":
        if path.suffix != ".py":
            raise entry["isolation"].error("Node cannot run inside the gateway; use `process`")
        for key in entry.keys() & {"env", "cwd"}:
            raise entry[key].error("needs a process of its own; add `isolation: process`")

    schemas = {
        key: read_schema(entry[key], is_open=key == "output_schema")
        for key in entry.keys() & {"params_schema", "output_schema"}
    }
    plugin = evolve(
        reader.build_from(Plugin, entry, _PLAIN_PLUGIN_KEYS),
        entry=path,
        isolation=isolation,
        env=read_environment(entry["env"].entries() if "env" in entry else {}, reader),
        params_schema=schemas.get("params_schema"),
        output_schema=schemas.get("output_schema"),
    )
    reader.secrets.add_server(plugin)
    return plugin


def read_resources(section: Node, reader: Reader) -> dict[str, NamedFunction]:
    return {name: _function(node, reader) for name, node in section.entries().items()}


def read_middleware(section: Node | None, reader: Reader) -> tuple[NamedFunction, ...]:
    found = (
        [(it, _function(it, reader)) for it in section.items()]
        if section and not section.is_null
        else []
    )
    for node, function in found:
        reader.file(node, function.path)
    return tuple(function for _, function in found)


def _function(node: Node, reader: Reader) -> NamedFunction:
    file, _, attribute = reader.word(node).rpartition(":")
    if not file.endswith(".py") or not attribute.isidentifier():
        raise node.error("expected a file and a function, such as plugins/db.py:open_db")
    return NamedFunction(reader.origin.resolve(file), attribute)


def _read_bridge(entry: Entry, table: Node, reader: Reader) -> Bridge:
    for key, node in table.entries().items():
        if node.is_null and key in (*_PLAIN_BRIDGE_KEYS, "media_folders"):
            raise node.error("has no value; give one or remove the key")
    folders = entry.get("media_folders")
    return evolve(
        reader.build_from(Bridge, _with_home(entry, table, reader), ("home", *_PLAIN_BRIDGE_KEYS)),
        command=_program(entry.get("command"), reader),
        env=_environment(entry, reader),
        media_folders=None if folders is None else tuple(map(reader.path, folders.items())),
    )


def _read_surface(entry: Entry, table: Node, reader: Reader) -> Surface:
    return evolve(
        reader.build_from(
            Surface, _with_home(entry, table, reader), ("home", *_PLAIN_SURFACE_KEYS)
        ),
        command=_program(entry.get("command"), reader),
        python=_program(entry.get("python"), reader),
        env=_environment(entry, reader),
    )


def _with_home(entry: Entry, table: Node, reader: Reader) -> Entry:
    default = hermes_home(reader.origin, reader.environ)
    return {"home": table.holding(literal(str(default))), **entry}


def _program(node: Node | None, reader: Reader) -> str | None:
    if node is None:
        return None
    return str(reader.path(node)) if "/" in reader.word(node) else reader.word(node)


def _environment(entry: Entry, reader: Reader) -> dict[str, str]:
    env = read_environment(entry["env"].entries() if "env" in entry else {}, reader)
    for name, value in env.items():
        reader.secrets.add_named(name, value)
    return env


@frozen
class Kind:
    """A `type` of entry: its model, its own keys, and the function that reads it."""

    model: type
    keys: Sequence[str]
    read: Callable[[Entry, Node, Reader], SourceEntry]


KINDS = {
    "local": Kind(Plugin, _PLUGIN_KEYS, _read_plugin),
    "remote": Kind(HttpTool, REMOTE_KEYS, read_http_tool),
    "openapi": Kind(OpenApi, API_KEYS, read_open_api),
    "bridge": Kind(Bridge, _BRIDGE_KEYS, _read_bridge),
    "hermes": Kind(Surface, _SURFACE_KEYS, _read_surface),
}


def read_tool(name: str, table: Node, reader: Reader) -> SourceEntry:
    check_name(name, table)
    typed, _ = sort_keys(table, ("type",))
    if "type" not in typed:
        raise missing(table, "type")
    kind = KINDS[reader.choice(typed["type"], KINDS)]
    known = reader.known_keys(table, (*_COMMON_KEYS, *kind.keys, "tools"))
    entry: Entry = normalise_tool(known, table, reader) | {"name": table.holding(literal(name))}
    entry, overrides = split_off_overrides(entry, reader)
    if "tools" in entry and "tools" not in kind.keys:
        reader.known_keys(entry.pop("tools"), ["override"])
    policy = reader.build(Policy, entry)
    return evolve(kind.read(entry, table, reader), policy=policy, overrides=overrides)
