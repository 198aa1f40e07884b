"""JSON as editors accept it: with comments, trailing commas, single quotes and bare keys.

The text is made strict without moving any line, and the standard parser does the rest. That is
fast on large files, and a stray backslash stays an error, where JSON5 would drop it in silence.
"""

import json
import re
from collections.abc import Iterator

from ..._errors import ConfigError
from .document import MAX_DEPTH, Bare, Data, Null, Table, too_deep
from .text import file_error

# Each branch consumes what it scans, closed or not, which keeps the passes linear.
_STRING = r"""  "(?:[^"\\\n]++|\\.)*+"?  |  '(?:[^'\\\n]++|\\.)*+'?  """
# A no-break space, which comes with text from a page, is blanked like a comment.
_COMMENT = re.compile(
    rf"{_STRING} | (?P<comment> (?://|\#).* | /\*(?s:.*?)(?:\*/|\Z) | \xa0 )", re.X
)
_TOKEN = re.compile(
    rf"(?P<word> {_STRING} | [\w$.+-]++ ) (?P<colon>\s*+:)? | ,(?=\s*+[\]}}]) | [\[\]{{}}]", re.X
)
# Such as 0755 or 1.2.3, which are not JSON's numbers.
_NUMBER_LIKE = re.compile(r"0\d.*|\d[^.]*\.[^.]*\..*")

_REMEDIES = (
    ("escape", "write each backslash twice, or use forward slashes"),
    ("',' delimiter", "add the missing comma or closing bracket, here or just above"),
    ("control character", "close the quotes on this line"),
    ("Extra data", "remove what follows the last closing brace"),
    ("", "check the quotes, commas and brackets here; quotes must be straight, not curly"),
)


def parse_json(text: str, file: str) -> Data:
    strict, key_lines = _make_strict(without_comments(text), file)
    try:
        parsed = json.loads(
            strict, object_pairs_hook=tuple, parse_int=Bare, parse_float=Bare, parse_constant=str
        )
    except json.JSONDecodeError as error:
        raise _syntax_error(error, file) from None
    return _convert(parsed, iter(key_lines))


def without_comments(text: str) -> str:
    """Put spaces in their place, so that nothing moves."""
    return _COMMENT.sub(_blank_comment, text)


def _blank_comment(match: re.Match[str]) -> str:
    return re.sub(".", " ", match[0]) if match["comment"] else match[0]


def _make_strict(text: str, file: str) -> tuple[str, list[int]]:
    """Return strict JSON, and the line of each key in order of appearance."""
    key_lines: list[int] = []
    line, counted, depth = 1, 0, 0

    def rewrite(match: re.Match[str]) -> str:
        nonlocal line, counted, depth
        if match[0] in ("[", "{", "]", "}"):
            depth += 1 if match[0] in "[{" else -1
            if depth > MAX_DEPTH:
                raise too_deep(file, text.count("\n", 0, match.start()) + 1)
            return match[0]
        word, colon = match.groups("")
        if colon:
            line += text.count("\n", counted, match.start())
            counted = match.start()
            key_lines.append(line)
        if not word:
            return " "
        if word[0] == "'" and word[-1] == "'":
            word = '"' + re.sub(r'\\.|"', _requote, word[1:-1]) + '"'
        elif (colon and word[0] != '"') or _NUMBER_LIKE.fullmatch(word):
            word = f'"{word}"'
        elif word.lower() in ("true", "false", "null"):
            word = word.lower()
        return word + colon

    return _TOKEN.sub(rewrite, text), key_lines


def _requote(match: re.Match[str]) -> str:
    return {'"': '\\"', "\\'": "'"}.get(match[0], match[0])


def _convert(value: object, key_lines: Iterator[int]) -> Data:
    if isinstance(value, str):
        return value
    if not isinstance(value, list | tuple):
        return Null("null") if value is None else Bare(json.dumps(value))
    if isinstance(value, list):
        return [_convert(item, key_lines) for item in value]
    table = Table()
    for key, item in value:
        line = next(key_lines, None)
        table.add(key, _convert(item, key_lines), line)
    return table


def _syntax_error(error: json.JSONDecodeError, file: str) -> ConfigError:
    remedy = next(remedy for problem, remedy in _REMEDIES if problem in error.msg)
    problem = error.msg.removesuffix(" at")
    message = f"invalid JSON at column {error.colno} ({problem}): {remedy}"
    return file_error(file, error.lineno, message)
