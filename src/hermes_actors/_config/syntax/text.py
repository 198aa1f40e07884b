"""A file's text, and errors that name a place in it. It needs none of the parsers."""

from pathlib import Path

from ..._errors import ConfigError
from ..._text import NotText, decode_text

MAX_BYTES = 5 * 1024 * 1024


def read_text(path: Path) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file, with plain line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        name = str(path)[:1000]  # One that is too long to open may be a pasted certificate.
        raise file_error(name, None, f"cannot be read: {error.strerror}") from error
    except ValueError as error:
        raise file_error(str(path), None, "is not a valid file name") from error
    if len(raw) > MAX_BYTES:
        raise file_error(str(path), None, "is over the limit of 5 MB; is this the right file?")
    try:
        return decode_text(raw)
    except NotText as error:
        raise file_error(str(path), error.line, str(error)) from None


def file_error(file: str, line: int | None, message: str) -> ConfigError:
    return ConfigError(placed(file, line, message))


def placed(file: str, line: int | None, message: str) -> str:
    place = f"{file}, line {line}" if line else file
    return spelt_out(": ".join(filter(None, [place, message])))


def spelt_out(text: str) -> str:
    """Spell out control characters, so that a file cannot control a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
