"""Reading a file as text."""

import json
from pathlib import Path

from .._errors import ConfigError
from .document import file_error

MAX_BYTES = 5 * 1024 * 1024


def read_text(path: Path, *, or_latin1: bool = False) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file, with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise file_error(str(path), None, f"cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise file_error(str(path), None, "is not a valid file name") from error
    if len(raw) > MAX_BYTES:
        raise file_error(str(path), None, "is over the limit of 5 MB; is this the right file?")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        if not or_latin1:
            raise _not_unicode(path, raw.count(b"\n", 0, error.start) + 1) from None
        text = raw.decode("latin-1")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_unicode(path: Path, line: int) -> ConfigError:
    return file_error(str(path), line, "is not UTF-8 or UTF-16 text; save the file as UTF-8")
