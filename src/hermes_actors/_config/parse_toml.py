"""TOML. The standard parser gives the values, and a scan of the text gives each key's line."""

import re
import tomllib
from collections import Counter
from typing import Any

from .document import MAX_DEPTH, Bare, Data, Table, file_error, too_deep

_Path = tuple[str | int, ...]

_PART = r"""(?: [\w-]++ | "(?:[^"\\\n]++|\\.)*+" | '[^'\n]*+' )"""
_KEY = rf"{_PART} (?: [ \t]*+ \. [ \t]*+ {_PART} )*+"
_TOKEN = re.compile(
    rf"""
      ^[ \t]*+ (?P<bracket>\[\[?)? [ \t]*+ (?P<key>{_KEY}) [ \t]*+ (?(bracket) \](?!\]?,) | = )
    | "{{3}} (?s:\\.|.)*? (?:"{{3}}|\Z) | '{{3}} (?s:.*?) (?:'{{3}}|\Z)
    | (?P<inline>{_KEY}) | [\#"'].*
    """,
    re.X | re.M,
)
# The parser would turn 0o755 into 493, and refuse the whole file for `True` or 1.2.3.
_UNQUOTED_VALUE = re.compile(
    r"""
      "{3} (?s:\\.|.)*? (?:"{3,5}|\Z) | '{3} (?s:.*?) (?:'{3,5}|\Z)
    | "(?:[^"\\\n]++|\\.)*+"? | '[^'\n]*+'? | \#.*
    | (?<=[\s=\[,]) (?P<value> (?:[+-]?\d|(?i:true|false)\b) [\w:.+-]*+ (?:\ \d\d:[\w:.+-]++)? )
      (?= [ \t]*+ (?:[,\]}\#\n]|\Z) )
    """,
    re.X,
)
# These two marks are halves of surrogate pairs, which no TOML can hold or spell.
# Joins a repeated key to its line number, so that the parser takes it for another key.
_REPEAT = "\ud800"
# Starts a value that had no quotes until we gave it some.
_UNQUOTED = "\ud801"


def parse_toml(text: str, file: str) -> Data:
    text = _UNQUOTED_VALUE.sub(_quote_value, text)
    lines, without_repeats = _scan(text, file)
    try:
        parsed = _load(text, without_repeats)
    except RecursionError:
        raise too_deep(file) from None
    except ValueError as error:
        place = re.search(r" \(at line (\d+), (column \d+)\)$", str(error))
        problem = f"at {place[2]} ({str(error)[: place.start()]})" if place else f"({error})"
        message = f"invalid TOML {problem}: put text in quotes, and give each key once"
        raise file_error(file, int(place[1]) if place else text.count("\n") + 1, message) from None
    return _convert(parsed, (), lines, file)


def _quote_value(match: re.Match[str]) -> str:
    is_plain = not match["value"] or re.fullmatch(r"true|false|0|[1-9]\d{0,17}", match["value"])
    return match[0] if is_plain else f'"{_UNQUOTED}{match[0]}"'


def _load(text: str, without_repeats: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError:
        if without_repeats == text:
            raise
    return tomllib.loads(without_repeats, parse_float=str)


def _scan(text: str, file: str) -> tuple[dict[_Path, int], str]:
    """Return the line of each key, and the text with repeated keys renamed."""
    lines: dict[_Path, int] = {}
    defined: Counter[_Path] = Counter()
    arrays: set[_Path] = set()
    section: _Path = ()
    line, counted = 1, 0

    def visit(match: re.Match[str]) -> str:
        nonlocal section, line, counted
        line += text.count("\n", counted, match.start())
        counted = match.start()
        typed = re.findall(_PART, match["key"] or match["inline"] or "", re.X)
        if len(typed) > MAX_DEPTH:
            raise too_deep(file, line)
        if not match["key"]:
            return match[0]
        path = () if match["bracket"] else section
        for part in typed:
            index = (defined[path] - 1,) if path in arrays else ()
            path = (*path, *index, part.strip("\"'"))
            lines.setdefault(path, line)
        defined[path] += 1
        key = match["key"]
        if match["bracket"] == "[[":
            arrays.add(path)
            path = (*path, defined[path] - 1)
        elif defined[path] > 1:
            path = (*path[:-1], f"{path[-1]}{_REPEAT}{line}")
            lines[path] = line
            key = ".".join([*typed[:-1], f'"{path[-1]}"'])
        if match["bracket"]:
            section = path
        return match[0].replace(match["key"], key, 1)

    return lines, _TOKEN.sub(visit, text)


def _convert(value: object, path: _Path, lines: dict[_Path, int], file: str) -> Data:
    if isinstance(value, str):
        return Bare(value[1:]) if value.startswith(_UNQUOTED) else value
    if not isinstance(value, dict | list):
        return Bare(str(value).lower())
    if len(path) >= MAX_DEPTH:
        raise too_deep(file)
    if isinstance(value, list):
        return [_convert(item, (*path, index), lines, file) for index, item in enumerate(value)]
    table = Table()
    for key, item in value.items():
        data = _convert(item, (*path, key), lines, file)
        table.add(key.partition(_REPEAT)[0], data, lines.get((*path, key)))
    return table
