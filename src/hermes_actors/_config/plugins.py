"""`type: local`, and the `resources` that plugins share."""

import os

from attrs import evolve

from .dialects import Entry
from .document import Node
from .isolation import read_isolation
from .models import Plugin, Resource
from .schemas import read_schema
from .stdio import read_environment
from .structuring import Reader, missing

_PLAIN_KEYS = ("tools", "cwd", "description", "resources", "connect_timeout", "max_message_bytes")
PLUGIN_KEYS = (*_PLAIN_KEYS, "entry", "isolation", "image", "env", "params_schema", "output_schema")

_NODE_SUFFIXES = (".js", ".mjs", ".cjs")


def read_plugin(entry: Entry, table: Node, reader: Reader) -> Plugin:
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

    plain = {key: entry[key] for key in entry.keys() & {"name", "trust", "pin", *_PLAIN_KEYS}}
    schemas = {
        key: read_schema(entry[key], is_open=key == "output_schema")
        for key in entry.keys() & {"params_schema", "output_schema"}
    }
    plugin = evolve(
        reader.build(Plugin, plain),
        entry=path,
        isolation=isolation,
        env=read_environment(entry["env"].entries() if "env" in entry else {}, reader),
        params_schema=schemas.get("params_schema"),
        output_schema=schemas.get("output_schema"),
    )
    reader.secrets.add_server(plugin)
    return plugin


def read_resources(section: Node, reader: Reader) -> dict[str, Resource]:
    resources = {}
    for name, node in section.entries().items():
        file, _, attribute = reader.word(node).rpartition(":")
        if not file.endswith(".py") or not attribute.isidentifier():
            raise node.error("expected a file and a function, such as plugins/db.py:open_db")
        resources[name] = Resource(reader.origin.resolve(file), attribute)
    return resources
