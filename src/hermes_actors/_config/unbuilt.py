"""Keys that are read, but that the gateway does not act on yet.

One that restricts is never ignored: its entry is refused, which in `gateway`, `agents` and
`policies` stops the whole configuration. The others give a warning.
"""

from collections.abc import Collection, Mapping
from typing import Literal

from attrs import frozen

from .document import Node
from .structuring import Reader

Scope = Literal["agent", "gateway"]


@frozen
class Unbuilt:
    scopes: Collection[Scope]
    key: str
    feature: str
    harmless: bool = False


UNBUILT = (
    Unbuilt(["agent"], "discovery", "tool search", harmless=True),
    Unbuilt(["gateway"], "store", "a shared store", harmless=True),
)


def check_built(scope: Scope, entry: Mapping[str, Node], reader: Reader) -> None:
    for row in UNBUILT:
        node = entry.get(row.key)
        if scope not in row.scopes or node is None or node.is_empty:
            continue
        problem = f"{row.feature} is not supported yet"
        if not row.harmless:
            raise node.error(f"{problem}, and cannot safely be ignored; remove it for now")
        reader.warn(node, f"ignored: {problem}")
