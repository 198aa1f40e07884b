"""Where a user's bytes become text, and text becomes a name or a value for the system."""

import json
import os


class NotText(ValueError):
    """The message completes a sentence that starts with the file's name and the line."""

    def __init__(self, line: int) -> None:
        super().__init__("is not UTF-8 or UTF-16 text; save it as UTF-8")
        self.line = line


def decode_text(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or UTF-32, and make the line ends plain. Raises `NotText`."""
    try:
        return _with_plain_ends(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding)
        raise NotText(_with_plain_ends(before).count("\n") + 1) from None


def for_the_system(text: str) -> str:
    """Return `text` in a form that Python can pass as a path, an argument or a variable.

    Python refuses what the locale cannot spell, as with any accent under ASCII. The system takes
    any bytes, so such text goes as UTF-8.
    """
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def from_the_system(text: str) -> str:
    """Undo `for_the_system`. Bytes that are not UTF-8 stay as Python has escaped them."""
    return text.encode(errors="surrogateescape").decode(errors="surrogateescape")


def _with_plain_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
