"""From a file, a text or a mapping to a document.

The content decides which parser reads it, since extensions are often missing or wrong.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from ..._errors import ConfigError
from .document import MAX_DEPTH, Bare, Data, Fault, Node, Null, Table, too_deep
from .json import parse_json
from .text import file_error, read_text
from .toml import parse_toml
from .yaml import parse_yaml

_IN_MEMORY = "<configuration>"
_MAX_VALUES = 1_000_000

_LEADING_COMMENTS = re.compile(r"(?:\s++|(?:#|//).*|/\*(?s:.*?)\*/)*+")
_JSON_MEMBER = re.compile(r'"[^"\n]*+"\s*+:\s*+\{')
_TOML_START = re.compile(r"""\[\[?[\w"'. \t-]++[^\n\]]*+\]|[\w"'.-]++[ \t]*+=""")
_FENCED = re.compile(r"(\s*+)```\w*+ *+(\n.*\n)```\s*+", re.S)
# All that stands before a line's value: indentation, dashes, a key and the spaces after it.
_LINE_START = re.compile(r"""^(?:[^\S\n]|-)*+(?:[\w"'.-]++[^\S\n]*+[:=][^\S\n]*+)?""", re.M)


def parse_file(path: Path) -> Node:
    return parse(read_text(path), path)


def parse(text: str, path: Path) -> Node:
    file, text = str(path), _undo_pasting(text)
    start = _start_of_content(text)
    if _TOML_START.match(text, start):
        return Node(parse_toml(text, file), file)
    if start == len(text):
        return Node(Null(), file)
    if _JSON_MEMBER.match(text, start):
        # Copied from a README without the outer braces.
        try:
            return Node(parse_json(f"{{{text}\n}}", file), file)
        except ConfigError:
            if path.suffix.lower().startswith(".json"):
                raise
    if text[start] not in "{[":
        return Node(parse_yaml(text, file), file)
    try:
        return Node(parse_json(text, file), file)
    except ConfigError:
        if path.suffix.lower().startswith(".json"):
            raise
    # YAML's flow style opens with a brace too.
    return Node(parse_yaml(text, file), file)


def format_of(text: str, path: Path) -> str:
    """Say in which format to add to a text that parses. A blank one goes by its extension."""
    start = _start_of_content(text := _undo_pasting(text))
    if start == len(text):
        return {".json": "json", ".jsonc": "json", ".toml": "toml"}.get(path.suffix.lower(), "yaml")
    return "toml" if _TOML_START.match(text, start) else "json" if text[start] == "{" else "yaml"


def _start_of_content(text: str) -> int:
    comments = _LEADING_COMMENTS.match(text)
    return comments.end() if comments else 0


def _undo_pasting(text: str) -> str:
    """Drop the code fence and no-break spaces that come with text from a page. No line moves."""
    if fenced := _FENCED.fullmatch(text):
        text = fenced[1] + fenced[2]
    if "\xa0" in text:
        text = _LINE_START.sub(lambda start: start[0].replace("\xa0", " "), text)
    return text


def from_mapping(document: Mapping[str, object]) -> Node:
    """Treat Python values as if they had been typed in a file."""
    count = 0

    def convert(value: object, depth: int) -> Data:
        nonlocal count
        count += 1
        if count > _MAX_VALUES:
            raise file_error(_IN_MEMORY, None, f"holds over {_MAX_VALUES:,} values")
        if not isinstance(value, Mapping | list | tuple | set | frozenset):
            return _scalar(value)
        if depth > MAX_DEPTH:
            raise too_deep(_IN_MEMORY)
        if not isinstance(value, Mapping):
            return [convert(item, depth + 1) for item in value]
        table = Table()
        for key, item in value.items():
            table.add(str(key), convert(item, depth + 1))
        return table

    return Node(convert(document, 1), _IN_MEMORY)


def _scalar(value: object) -> Data:
    match value:
        case None:
            return Null("null")
        case bool() | int() | float():
            return Bare(str(value).lower())
        case str():
            return str(value)
        case os.PathLike():
            return os.fsdecode(value)
    return Fault(f"cannot be of type {type(value).__name__}; use text, a number, a list or a dict")
