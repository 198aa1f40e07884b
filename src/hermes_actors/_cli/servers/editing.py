"""Adding and removing a server in YAML text, with every other line left as it was typed."""

import re
from collections.abc import Mapping
from pathlib import Path

import yaml

from ..._addresses import source_name
from ..._config.syntax.document import Data, Node, Table
from ..._config.syntax.files import parse
from ..._config.syntax.spelling import fold
from ..._config.syntax.yaml import parse_yaml
from ..._errors import ConfigError

_SECTIONS = ("mcpservers", "servers")
_EMPTY_VALUE = re.compile(r":[ \t]*(\{ *\}|\[ *\]|~|null)?(?=[ \t]*(#.*)?$)")


def as_yaml(entries: Mapping[str, object], indent: int = 0) -> list[str]:
    text = yaml.safe_dump(dict(entries), sort_keys=False, allow_unicode=True, width=2**30)
    return [" " * indent + line for line in text.rstrip("\n").split("\n")]


def with_servers(text: str, path: Path, entries: Mapping[str, object]) -> str:
    root, lines = parse(text, path), text.removesuffix("\n").split("\n") if text else []
    section = next(iter(_sections(root)), None)
    if section is None:
        lines += ["mcp_servers:", *as_yaml(entries, 2)]
    else:
        start, end = _extent(section, lines)
        first = next(iter(section.entries().values()), None) if section.is_table else None
        indent = _indent(lines[_extent(first, lines)[0]]) if first else _indent(lines[start]) + 2
        if section.is_empty:
            lines[start] = _EMPTY_VALUE.sub(":", lines[start], count=1)
        lines[end:end] = as_yaml(entries, indent)
    edited = "\n".join([*lines, ""])
    added = parse_yaml("\n".join([*as_yaml(entries), ""]), str(path))
    assert isinstance(added, Table)
    return _verified(edited, path, root, _servers(root) | added)


def without_server(text: str, path: Path, name: str) -> str:
    root, lines = parse(text, path), text.split("\n")
    servers = _servers(root)
    if name not in servers:  # Reports show a dot as `_`.
        name = next((each for each in servers if source_name(each) == name), name)
    if name not in servers:
        if any(section.is_list and section.data for section in _sections(root)):
            raise _cannot_edit(path)
        known = ", ".join(servers) or "none"
        raise ConfigError(f"{path} has no server named {name!r}. It has: {known}")
    node = next(it.entries()[name] for it in _sections(root) if name in it.entries())
    start, end = _extent(node, lines)
    del lines[start:end], servers[name]
    return _verified("\n".join(lines), path, root, servers)


def _sections(root: Node) -> list[Node]:
    found = []
    for key, node in root.entries().items():
        if fold(key) in _SECTIONS:
            found.append(node)
        elif key in ("gateway", "mcp") and node.is_table:
            found += _sections(node)
    return found


def _servers(root: Node) -> dict[str, Data]:
    tables = [section.data for section in _sections(root) if isinstance(section.data, Table)]
    return {name: entry for table in tables for name, entry in table.items()}


def _extent(node: Node, lines: list[str]) -> tuple[int, int]:
    """The lines of a key and its value. Of the comments after it, only those right beneath it."""
    if node.line is None:
        raise _cannot_edit(Path(node.file))
    start, end = node.line - 1, node.line
    for number, line in enumerate(lines[end:], end + 1):
        is_beneath, is_comment = _indent(line) > _indent(lines[start]), line.lstrip()[:1] == "#"
        if line.strip() and not (is_beneath or is_comment):
            break
        if line.strip() and is_beneath and (not is_comment or number == end + 1):
            end = number
    return start, end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _verified(edited: str, path: Path, before: Node, servers: dict[str, Data]) -> str:
    """Lines are a crude handle on YAML, so the result must read as exactly what was meant."""
    try:
        after = parse(edited, path)
        if _servers(after) == servers and _all_but_servers(after) == _all_but_servers(before):
            return edited
    except ConfigError:
        pass
    raise _cannot_edit(path)


def _all_but_servers(root: Node) -> dict[str, object]:
    def pruned(data: Data) -> dict[str, object]:
        return {
            key: pruned(value) if key in ("gateway", "mcp") and isinstance(value, Table) else value
            for key, value in (data.items() if isinstance(data, Table) else ())
            if fold(key) not in _SECTIONS
        }

    return pruned(root.data)


def _cannot_edit(path: Path) -> ConfigError:
    return ConfigError(
        f"{path} is unchanged; edit it by hand. Only YAML with each server indented under its "
        "name can be edited, and no entry can be removed whose anchor is used by another"
    )
