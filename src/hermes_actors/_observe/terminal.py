"""Make text from outside safe to show in a terminal or keep in a log."""

import json
import re

# An unfinished sequence matches nothing here: its ESC is then shown, and the rest stays as text.
_SEQUENCE = re.compile(
    r"""
      (?:\x1b\[|\x9b) [0-?]*+ [ -/]*+ [@-~]                 # colours and cursor movement
    | (?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])                  # titles, links and other strings
      [^\x07\x1b\n\x90-\x9f]*+ (?:\x07|\x1b\\|\x9c)
    | \x1b (?![\[\]PX^_]) [ -/]*+ [0-~]                     # short ones, such as a reset
    """,
    re.VERBOSE,
)
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f"  # controls, but for tab and newline
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # changes of direction
    r"\u2028\u2029"  # line breaks to some readers and not to others
    r"\ud800-\udfff"  # cannot be encoded
    r"\U000e0000-\U000e007f]"  # invisible copies of ASCII
)
# Python calls these printable, but they leave no mark: joiners, fillers and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Drop terminal sequences and show other unsafe characters as escapes.

    Newlines and tabs stay, and CRLF becomes a newline. Call this before redacting: dropping a
    sequence can join the two halves of a secret.
    """
    if not _UNSAFE.search(text):
        return text
    return _UNSAFE.sub(_escape, _SEQUENCE.sub("", text).replace("\r\n", "\n"))


def spelled_out(json_text: str) -> str:
    """Write invisible characters as escapes and drop nothing, for a person who must approve it."""

    def shown(match: re.Match[str]) -> str:
        is_invisible = not match[0].isprintable() or _BLANK.match(match[0])
        return json.dumps(match[0])[1:-1] if is_invisible else match[0]

    return re.sub(r"[^\n -~]", shown, json_text)


def _escape(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def first_line(text: object, width: int = 100) -> str:
    line = str(text or "").strip().partition("\n")[0]
    return line if len(line) <= width else f"{line[: width - 1]}…"
