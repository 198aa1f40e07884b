"""`type: bridge` and `type: hermes`."""

from attrs import evolve

from .dialects import Entry
from .document import Node
from .models import Bridge, Surface
from .stdio import read_environment
from .structuring import Reader
from .variables import literal

_SHARED_KEYS = ("home", "command", "env")
_PLAIN_BRIDGE_KEYS = ("platforms", "conversations", "read_only", "send_timeout")
_PLAIN_SURFACE_KEYS = ("tools", "cwd", "lazy", "connect_timeout", "idle_timeout_seconds")
BRIDGE_KEYS = (*_SHARED_KEYS, *_PLAIN_BRIDGE_KEYS, "media_folders")
SURFACE_KEYS = (*_SHARED_KEYS, *_PLAIN_SURFACE_KEYS, "python")


def read_bridge(entry: Entry, table: Node, reader: Reader) -> Bridge:
    for key, node in table.entries().items():
        if node.is_null and key in (*_PLAIN_BRIDGE_KEYS, "media_folders"):
            raise node.error("has no value; give one or remove the key")
    folders = entry.get("media_folders")
    return evolve(
        reader.build(Bridge, _plain(entry, table, reader, _PLAIN_BRIDGE_KEYS)),
        command=_program(entry.get("command"), reader),
        env=_environment(entry, reader),
        media_folders=None if folders is None else tuple(map(reader.path, folders.items())),
    )


def read_surface(entry: Entry, table: Node, reader: Reader) -> Surface:
    return evolve(
        reader.build(Surface, _plain(entry, table, reader, _PLAIN_SURFACE_KEYS)),
        command=_program(entry.get("command"), reader),
        python=_program(entry.get("python"), reader),
        env=_environment(entry, reader),
    )


def _plain(entry: Entry, table: Node, reader: Reader, keys: tuple[str, ...]) -> Entry:
    given = {key: entry[key] for key in entry.keys() & {"name", "home", "trust", "pin", *keys}}
    return {"home": table.holding(literal(str(reader.hermes_home))), **given}


def _program(node: Node | None, reader: Reader) -> str | None:
    if node is None:
        return None
    return str(reader.path(node)) if "/" in reader.word(node) else reader.word(node)


def _environment(entry: Entry, reader: Reader) -> dict[str, str]:
    env = read_environment(entry["env"].entries() if "env" in entry else {}, reader)
    for name, value in env.items():
        reader.secrets.add_named(name, value)
    return env
