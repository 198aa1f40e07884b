"""Changing a few keys in a file's text, with all the rest left as it was typed.

Each format has its own crude handle on the text. None of them is trusted: the result is parsed
again, and is refused unless it reads as exactly what was meant.
"""

import json
import re
from collections import Counter
from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import tomlkit
import yaml
from tomlkit.exceptions import TOMLKitError

from ..._errors import ConfigError
from .document import Data, Fault, Keys, Node, Null, Table
from .files import format_of, from_mapping, parse
from .json import without_comments
from .yaml import parse_yaml

Changes = Mapping[str, Any]

_QUOTED = r"""  "(?:[^"\\\n]++|\\.)*+"  |  '[^'\n]*+'  """
_COMMENTS = {
    "json": re.compile(rf"{_QUOTED} | (?P<comment> (?://|\#).* | /\*(?s:.*?)\*/ )", re.X),
    "toml": re.compile(
        rf"""(?s:"{{3}}.*?"{{3}}|'{{3}}.*?'{{3}})|{_QUOTED}|(?P<comment>\#.*)""", re.X
    ),
    "yaml": re.compile(rf"(?<!\w)(?:{_QUOTED}) | (?<!\S)(?P<comment>\#.*)", re.X),
}
_JSON_TOKEN = re.compile(rf"""{_QUOTED} | [\[\]{{}},:] | [^\s\[\]{{}},:]++""", re.X)
_OPENS_BLOCK = re.compile(r".*?:\s*+(&\S++\s*+)?(#.*)?")


def edit(text: str, path: Path, *edits: tuple[Keys, Changes], keep_comments: bool = True) -> str:
    """For each edit, set keys in the mapping at `Keys`, which is made if need be. `None` removes.

    With `keep_comments`, those within a value that is replaced or removed stay in its place.
    """
    edited, kind, wanted = text, format_of(text, path), _comparable(parse(text, path).data)
    try:
        for keys, changes in edits:
            while keys and not _has(wanted, keys):
                keys, changes = keys[:-1], {keys[-1]: _changed({}, (), changes)}
            wanted, edited = _changed(wanted, keys, changes), _EDITORS[kind](edited, keys, changes)
        if keep_comments:
            edited = _with_comments_of(text, edited, _COMMENTS[kind])
        if _comparable(parse(edited, path).data) == _comparable(from_mapping(wanted).data):
            return edited
    except (ConfigError, TOMLKitError, LookupError, TypeError, ValueError):
        pass
    raise ConfigError(
        f"{path} is unchanged; edit it by hand. The file must be valid in its own format, and "
        "the entry must stand under its name and share no text with another by a YAML anchor"
    )


def as_yaml(entries: Changes, indent: int = 0) -> list[str]:
    return [" " * indent + line for line in _dump(entries).split("\n")]


def _has(table: Any, keys: Keys) -> bool:
    return not keys or (
        isinstance(table, dict) and keys[0] in table and _has(table[keys[0]], keys[1:])
    )


def _changed(table: Any, keys: Keys, changes: Changes) -> dict[str, Any]:
    table = table or {}
    if keys:
        return {**table, keys[0]: _changed(table[keys[0]], keys[1:], changes)}
    return {key: it for key, it in {**table, **changes}.items() if changes.get(key, 0) is not None}


def _comparable(data: "Data | None") -> Any:
    """YAML cannot tell an empty mapping from no value, so both count as None."""
    if isinstance(data, Fault):
        return _comparable(data.instead)
    if isinstance(data, Table):
        return {key: _comparable(value) for key, value in data.items()} or None
    if isinstance(data, list):
        return list(map(_comparable, data))
    return None if data is None or isinstance(data, Null) else str(data)


def _with_comments_of(old: str, new: str, pattern: re.Pattern[str]) -> str:
    def comments(text: str) -> list[re.Match[str]]:
        return [match for match in pattern.finditer(text) if match["comment"]]

    lost = Counter(it[0] for it in comments(old)) - Counter(it[0] for it in comments(new))
    if not lost:
        return new
    by_line: dict[int, list[str]] = {}
    for match in comments(old):
        by_line.setdefault(old.count("\n", 0, match.start()), []).append(match[0])
    before, after, lines = old.split("\n"), new.split("\n"), []
    for tag, start, end, new_start, new_end in SequenceMatcher(None, before, after).get_opcodes():
        for number in range(start, end) if tag != "equal" else ():
            for comment in by_line.get(number, ()):
                if lost[comment] > 0:
                    lost[comment] -= 1
                    lines.append(_margin(before[start]) + comment)
        lines += after[new_start:new_end]
    return "\n".join(lines)


def _margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _edit_json(text: str, keys: Keys, changes: Changes) -> str:
    if not (code := without_comments(text)).strip():
        text, code = text + "{}\n", code + "{}\n"
    start = code.index("{")
    for key in keys:
        start = _members(code, start, until=key)[0][key][1]
    end = _members(code, start)[1] + 1
    table, margin = text[start:end], _margin(text[text.rfind("\n", 0, start) + 1 : end])
    for key, value in sorted(changes.items(), key=lambda change: change[1] is None):
        table = (
            _without_member(table, key)
            if value is None
            else _with_member(table, key, value, margin)
        )
    return text[:start] + table + text[end:]


def _members(
    code: str, start: int, until: str | None = None
) -> tuple[dict[str, tuple[int, int, int]], int]:
    """Return where each member starts, and its value starts and ends; and where the object ends."""
    if code[start] != "{":
        raise ValueError("not an object")
    members, depth = {}, 0
    tokens: list[re.Match[str]] = []
    for token in _JSON_TOKEN.finditer(code, start + 1):
        if depth or token[0] not in (",", "}"):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            tokens = [*tokens[:3], token]
            continue
        if tokens:
            key = json.loads(typed) if (typed := tokens[0][0])[0] == '"' else typed.strip("'")
            members[key], tokens = (tokens[0].start(), tokens[2].start(), tokens[-1].end()), []
        if token[0] == "}" or until in members:
            return members, token.start()
    raise ValueError("not closed")


def _with_member(table: str, key: str, value: object, margin: str) -> str:
    members, close = _members(code := without_comments(table), 0)
    inner = re.search(r"\n([ \t]*)[^\s}]", code)
    indent = inner[1] if inner else f"{margin}  "
    is_on_lines = "\n" in table or not members
    step = indent.removeprefix(margin) if is_on_lines and isinstance(value, dict) else None
    typed = json.dumps(value, ensure_ascii=False, indent=step).replace("\n", f"\n{indent}")
    if key in members:
        return table[: members[key][1]] + typed + table[members[key][2] :]
    last = max((end for _, _, end in members.values()), default=1)
    comma = "," if members and "," not in code[last:] else ""
    between = table[last:close].rstrip()
    closing = table[last + len(between) :] if members else f"\n{margin}}}"
    gap = f"\n{indent}" if is_on_lines else " "
    member = f"{json.dumps(key, ensure_ascii=False)}: {typed}"
    return f"{table[:last]}{comma}{between}{gap}{member}{closing}"


def _without_member(table: str, key: str) -> str:
    members, _ = _members(code := without_comments(table), 0)
    if key not in members:
        return table
    start, _, end = members[key]
    head, tail = table[:start], table[end:]
    if (comma := code.find(",", end)) >= 0:
        tail = table[end:comma] + table[comma + 1 :]
    elif (comma := code.rfind(",", 0, start)) >= 0:
        head = table[:comma] + table[comma + 1 : start]
    if re.match(r"[ \t]*\n", tail):
        return head.rstrip(" \t").removesuffix("\n") + tail.lstrip(" \t")
    return head + tail.lstrip(" \t")


def _edit_toml(text: str, keys: Keys, changes: Changes) -> str:
    document = tomlkit.parse(text)
    for key, value in changes.items():
        table: Any = document
        for each in keys:  # The handle on a table that stands in several places goes stale.
            table = table[each]
        if key in table and (value is None or isinstance(table[key], dict)):
            del table[key]
        if isinstance(value, dict) and keys:
            table[key] = _inline(value)
        elif value is not None:
            table[key] = value
    return tomlkit.dumps(document)


def _inline(values: dict[str, Any]) -> object:
    table = tomlkit.inline_table()
    table.update({key: _inline(it) if isinstance(it, dict) else it for key, it in values.items()})
    return table


def _edit_yaml(text: str, keys: Keys, changes: Changes) -> str:
    root, lines = (
        Node(parse_yaml(text, ""), ""),
        text.removesuffix("\n").split("\n") if text else [],
    )
    for depth in range(1, len(keys) + 1):
        node = root.at(*keys[:depth])
        start, end = _extent(node, lines)
        if (
            not _OPENS_BLOCK.fullmatch(lines[start])
            or lines[start].partition(":")[2].strip()[:1] == "{"
        ):
            # A value in flow style is written again whole.
            value = _changed(node.as_typed(), keys[depth:], changes)
            is_flow = end == start + 1 and not node.is_empty
            key, margin = keys[depth - 1], _margin(lines[start])
            flow = f"{margin}{_dump({key: 0})[:-1]}{_dump(value, flow=True)}"
            lines[start:end] = [flow] if is_flow else as_yaml({key: value}, len(margin))
            return "\n".join([*lines, ""])
    table = root.at(*keys)
    start, end = _extent(table, lines) if keys else (0, len(lines))
    spans = {key: _extent(node, lines) for key, node in table.entries().items()}
    inside = [first for first, _ in spans.values() if start <= first < end]
    indent = (
        len(_margin(lines[min(inside)]))
        if inside
        else len(_margin(lines[start])) + 2
        if keys
        else 0
    )
    if new := {key: it for key, it in changes.items() if key not in spans and it is not None}:
        lines[end:end] = as_yaml(new, indent)
    for key in sorted(changes.keys() & spans.keys(), key=spans.__getitem__, reverse=True):
        typed = [] if changes[key] is None else as_yaml({key: changes[key]}, indent)
        lines[slice(*spans[key])] = typed
    return "\n".join([*lines, ""])


def _extent(node: Node, lines: list[str]) -> tuple[int, int]:
    """The lines of a key and its value. Of the comments after it, only those right beneath it."""
    if node.line is None:
        raise ValueError("no line")
    start, end = node.line - 1, node.line
    depth = len(_margin(lines[start]))
    for number, line in enumerate(lines[end:], end + 1):
        # A list's dashes and a closing bracket may stand right under the key.
        hangs = len(_margin(line)) == depth and re.match(r"\s*(-(\s|$)|[\]}])", line) is not None
        is_beneath, is_comment = len(_margin(line)) > depth or hangs, line.lstrip()[:1] == "#"
        if line.strip() and not (is_beneath or is_comment):
            break
        if line.strip() and is_beneath and (not is_comment or number == end + 1):
            end = number
    return start, end


class _Dumper(yaml.SafeDumper):
    """Writes no anchors, and no text over several lines, since either would hinder a later edit."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, style if value.isprintable() else '"')


def _dump(value: Changes, *, flow: bool = False) -> str:
    return yaml.dump(
        dict(value),
        Dumper=_Dumper,
        default_flow_style=flow,
        sort_keys=False,
        allow_unicode=True,
        width=2**30,
    ).removesuffix("\n")


_EDITORS = {"json": _edit_json, "toml": _edit_toml, "yaml": _edit_yaml}
