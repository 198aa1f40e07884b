"""`tools.override`. A mistake refuses its entry, since an argument would otherwise stay open."""

import re
from typing import Any

from ..models import Override, Overrides
from ..reader import Reader, keys_of
from ..syntax.document import Node, table_of
from ..syntax.spelling import sort_keys

_NAME = re.compile(r"[\w.-]{1,128}", re.ASCII)
_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")


def split_off_overrides(
    entry: dict[str, Node], reader: Reader
) -> tuple[dict[str, Node], Overrides]:
    """Return the entry without its `tools.override`, and the overrides that were there."""
    if "tools" not in entry:
        return entry, {}
    found, rest = sort_keys(entry["tools"], ["override"])
    if "override" not in found:
        return entry, {}
    overrides: dict[str, Override] = {}
    for tool, table in found["override"].entries().items():
        overrides[tool] = override = _read_override(table, reader)
        if override.name and sum(it.name == override.name for it in overrides.values()) > 1:
            raise table.error(f"another tool is renamed to {override.name} too; choose another")
    return entry | {"tools": entry["tools"].holding(table_of(rest))}, overrides


def _read_override(table: Node, reader: Reader) -> Override:
    keys = {
        k: it for k, it in reader.known_keys(table, keys_of(Override)).items() if not it.is_null
    }
    name = reader.word(keys["name"]) if "name" in keys else None
    if name is not None and not _NAME.fullmatch(name):
        raise keys["name"].error("must be 1 to 128 letters, digits, and _ - or .")
    hints = (
        reader.known_keys(keys["annotations"], ("title", *_HINTS)) if "annotations" in keys else {}
    )
    fixed = keys["arguments"].entries() if "arguments" in keys else {}
    return Override(
        name=name,
        description=reader.text(keys["description"]) if "description" in keys else None,
        annotations={
            key: reader.boolean(it) if key in _HINTS else reader.word(it)
            for key, it in hints.items()
        },
        arguments={key: _filled_in(key, node, reader) for key, node in fixed.items()},
    )


def _filled_in(key: str, node: Node, reader: Reader) -> Any:
    """JSON, with the variables in its texts filled in."""
    if node.is_table:
        return {name: _filled_in(name, it, reader) for name, it in node.entries().items()}
    if node.is_list:
        return [_filled_in(key, it, reader) for it in node.items()]
    if not isinstance(value := node.value(), str):
        return value
    reader.secrets.add_named(key, text := reader.text(node))
    return text
