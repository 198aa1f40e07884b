"""Splitting a line as a shell would, without ever running one."""

import re

from .document import Node
from .variables import PLACEHOLDER

# Unlike a shell, we keep a backslash before a letter: it is a Windows path's or a pattern's.
_PIECE = re.compile(
    rf"""  '(?P<single>[^']*+)'  |  "(?P<double>(?:[^"\\]++|\\.)*+)"  |  \\(?P<escaped>\W)
         | {PLACEHOLDER}  |  \$\$\{{  |  [$\\]\w++  |  \$  |  [^\s'"\\$]++""",
    re.X | re.S,
)
_WORD = re.compile(rf"""(?:{re.sub(r"P<[a-z]+>", ":", _PIECE.pattern)})++ | \S""", re.X | re.S)
# Inside a word, `&`, `|` and `>` are far more often a URL's, a pattern's or a version's.
_OPERATOR = re.compile(r"^(?:[|&]|\d?[<>])|;$|&&|\$\(|`")
_BARE_VARIABLE = re.compile(r"(?<!\$)\$([A-Za-z_]\w*)")


def split_words(line: str, node: Node) -> list[str]:
    """Return the words of a line. Placeholders stay in them, so a value never splits a word."""
    if re.search("(?:^|\\s)[\u201c\u2018]", line):
        raise node.error("has curly quotes; replace them with straight ones")
    words = []
    for word in _WORD.findall(line.replace("\\\n", "")):
        if word in ("'", '"', "\\"):
            raise node.error("has a quote or backslash left open; close it, or use an `args` list")
        if word == "#":
            raise node.error("holds a # that could start a comment; remove it, or put it in quotes")
        unquoted = _PIECE.sub(lambda piece: "_" if piece.lastgroup else piece[0], word)
        if _OPERATOR.search(unquoted):
            raise node.error(
                "holds a shell operator (such as |, &&, ; or >), but no shell is used; put the "
                "line in a script, or write `command: sh` with `args: [-c, 'the line']`"
            )
        words.append(_PIECE.sub(_unquote, word))
    return words


def _unquote(piece: re.Match[str]) -> str:
    if piece["double"] is not None:
        text = re.sub(r'\\(["\\$`])', r"\1", piece["double"])
        # With a space in it, it is likely a script whose variables are its own.
        is_script = re.search(r"\s|\\\$", piece["double"])
        return text if is_script else _BARE_VARIABLE.sub(r"${\1}", text)
    if piece.lastgroup:
        return piece[piece.lastgroup]
    return _BARE_VARIABLE.sub(r"${\1}", piece[0])
