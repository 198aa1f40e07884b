"""Words as people type them: keys, choices and booleans."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping

from .document import Node

TRUE = frozenset({"true", "1", "yes", "y", "on"})
FALSE = frozenset({"false", "0", "no", "n", "off"})


def fold(word: str) -> str:
    """Make `mcpServers`, `MCP_SERVERS` and `mcp-servers` one word."""
    return re.sub(r"[\s_-]", "", word).lower()


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is probably a slip for."""
    typed, folded = fold(word[:64]), {fold(name): name for name in known}
    # Two swapped letters weigh too much in a short word for difflib to see the likeness.
    swaps = (typed[:i] + typed[i + 1] + typed[i] + typed[i + 2 :] for i in range(len(typed) - 1))
    matches = [swap for swap in swaps if swap in folded]
    matches = matches or difflib.get_close_matches(typed, folded, n=1, cutoff=0.75)
    return folded[matches[0]] if matches else None


def did_you_mean(word: str, known: Collection[str]) -> str:
    guess = closest(word, known)
    return f"did you mean `{guess}`?" if guess else f"use one of: {', '.join(known)}"


def sort_keys(
    table: Node, known: Iterable[str], aliases: Mapping[str, str] | None = None
) -> tuple[dict[str, Node], dict[str, Node]]:
    """Return the known entries, under our spelling of their keys, and the unknown ones."""
    spellings = {fold(key): key for key in known}
    spellings |= {fold(alias): key for alias, key in (aliases or {}).items()}
    found: dict[str, Node] = {}
    unknown: dict[str, Node] = {}
    for typed, node in table.entries().items():
        if key := spellings.get(fold(typed)):
            put(found, key, node)
        else:
            unknown[typed] = node
    return found, unknown


def put(entries: dict[str, Node], key: str, node: Node) -> None:
    """Add an entry, unless another spelling has already given it another value."""
    if key in entries and entries[key].data != node.data:
        raise node.error(f"sets the same thing as {entries[key].key}; keep one of the two")
    entries[key] = node
