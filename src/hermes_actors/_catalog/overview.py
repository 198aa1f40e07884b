"""The names of many tools in few tokens, for a model that is shown no definitions.

The text depends on the names alone, and not on their order or on any server's state, so that a
prompt cache holds.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from .._protocol.codec import encode
from .tools import Tool

_PLAIN = re.compile(r"[\w./-]+")
# Room for the line that counts the servers which are left out.
_LAST_LINE_BYTES = 64


def overview(tools: Iterable[Tool], budget: int) -> str:
    """A line for each source, in `budget` bytes of JSON. The largest are the first to be cut."""
    names = defaultdict[str, list[str]](list)
    for tool in tools:
        names[tool.source].append(_quoted(tool.shown_name))
    lines = {it: f"{_quoted(it)}: {' '.join(sorted(names[it]))}" for it in sorted(names)}
    excess = sum(map(_size, lines.values())) - budget
    for source in sorted(lines, key=lambda it: -_size(lines[it])):
        counted = f"{_quoted(source)}: ({len(names[source])} tools)"
        if excess > 0 and (saved := _size(lines[source]) - _size(counted)) > 0:
            lines[source], excess = counted, excess - saved
    if excess <= 0:
        return "\n".join(lines.values())
    while excess > -_LAST_LINE_BYTES and lines:
        excess -= _size(lines.popitem()[1])
    others = [it for source, it in names.items() if source not in lines]
    rest = f"({len(others)} more servers, with {sum(map(len, others))} tools)"
    return "\n".join([*lines.values(), rest])


def _quoted(name: str) -> str:
    return name if _PLAIN.fullmatch(name) else encode(name).decode()


def _size(line: str) -> int:
    """Its two quotes stand for the escape of its line break."""
    return len(encode(line))
