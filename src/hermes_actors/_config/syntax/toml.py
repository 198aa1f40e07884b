"""TOML. `tomllib` reads the text as it is.

It reports neither a key's line nor how a number was spelled, so a scan of the text adds those.
"""

import re
import tomllib
from collections import Counter
from contextlib import suppress

from ..._errors import ConfigError
from .document import MAX_DEPTH, Bare, Data, Table, shown, too_deep
from .text import file_error

_Path = tuple[str | int, ...]

_PART = r"""(?: [\w-]++ | "(?:[^"\\\n]++|\\.)*+" | '[^'\n]*+' )"""
_KEY = rf"{_PART} (?: [ \t]*+ \. [ \t]*+ {_PART} )*+"
_TOKEN = re.compile(
    rf"""
      ^[ \t]*+ (?P<bracket>\[\[?)? [ \t]*+ (?P<key>{_KEY}) [ \t]*+ (?(bracket) \](?!\]?,) | = )
    | "{{3}} (?s:\\.|.)*? (?:"{{3,5}}|\Z) | '{{3}} (?s:.*?) (?:'{{3,5}}|\Z)
    | (?<=[\s=\[,]) (?P<number> [+-]?\d [\w:.+-]*+ (?:\ \d\d:[\w:.+-]++)? ) (?![ \t]*+=)
    | (?P<inline>{_KEY}) | [\#"'].*
    """,
    re.X | re.M,
)


def parse_toml(text: str, file: str) -> Data:
    layout = _Layout(text, file)
    try:
        return layout.convert(tomllib.loads(text, parse_float=Bare), (), None)
    except RecursionError:
        raise too_deep(file) from None
    except ValueError as error:
        raise layout.syntax_error(str(error)) from None


class _Layout:
    """Where the keys of a file stand, and how its numbers and dates were typed."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._last_line = text.count("\n") + 1
        self._lines: dict[_Path, int] = {}
        self._keys: dict[int, _Path] = {}
        # By the line of the key and the value. Without this, 0o755 would reach a child as 493.
        self._spellings: dict[tuple[int | None, object], str] = {}
        arrays: Counter[_Path] = Counter()
        section: _Path = ()
        line, counted = 1, 0
        for match in _TOKEN.finditer(text):
            parts = re.findall(
                _PART, match["key"] or match["inline"] or match["number"] or "", re.X
            )
            # This comes before parsing, because `tomllib` takes quadratic time over a long key.
            if len(parts) > MAX_DEPTH:
                raise too_deep(file, text.count("\n", 0, match.start()) + 1)
            if (typed := match["number"]) and not typed.isdecimal():
                with suppress(ValueError):
                    self._spellings[line, tomllib.loads(f"v={typed}", parse_float=str)["v"]] = typed
            if not match["key"]:
                continue
            line, counted = line + text.count("\n", counted, match.start()), match.start()
            path = () if match["bracket"] else section
            for part in parts:
                index = (arrays[path] - 1,) if path in arrays else ()
                path = (*path, *index, part.strip("\"'"))
                self._lines.setdefault(path, line)
            self._keys[line] = path
            if match["bracket"] == "[[":
                arrays[path] += 1
                section = (*path, arrays[path] - 1)
            elif match["bracket"]:
                section = path

    def convert(self, value: object, path: _Path, line: int | None) -> Data:
        if isinstance(value, str):
            return value
        if isinstance(value, bool):
            return Bare(str(value).lower())
        if not isinstance(value, dict | list):
            return Bare(self._spellings.get((line, value), value))
        if len(path) >= MAX_DEPTH:
            raise too_deep(self._file, line)
        if isinstance(value, list):
            return [self.convert(item, (*path, index), line) for index, item in enumerate(value)]
        table = Table()
        for key, item in value.items():
            own_line = self._lines.get((*path, key), line)
            table.add(key, self.convert(item, (*path, key), own_line), own_line)
        return table

    def syntax_error(self, problem: str) -> ConfigError:
        line, place = self._last_line, ""
        if found := re.search(r" \(at line (\d+), (column \d+)\)$", problem):
            line, place, problem = int(found[1]), f" at {found[2]}", problem[: found.start()]
        if line in self._keys:
            place += f" in `{shown('.'.join(map(str, self._keys[line])))}`"
        remedy = "put text in quotes, write true and false in lower case, and give each key once"
        return file_error(self._file, line, f"invalid TOML{place} ({problem}): {remedy}")
