"""JSON pointers, as they stand after the `#` of a `$ref`."""

from typing import Any
from urllib.parse import quote, unquote

Pointer = tuple[str, ...]


def parse_pointer(fragment: str) -> Pointer:
    steps = unquote(fragment).split("/")[1:]
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in steps)


def format_pointer(pointer: Pointer) -> str:
    path = "".join("/" + step.replace("~", "~0").replace("/", "~1") for step in pointer)
    return "#" + quote(path, safe="/$", errors="surrogatepass")


def look_up(value: Any, pointer: Pointer) -> Any:
    """Return `None` if it points to nothing."""
    for step in pointer:
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        value = value.get(step) if isinstance(value, dict) else None
    return value
