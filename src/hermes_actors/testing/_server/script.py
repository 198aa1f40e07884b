"""The options of `FaultyServer`, as they arrive on the command line."""

import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._faulty import FaultyServer as Script
else:
    # The same attributes, with paths as text, and without the cost of importing attrs.
    from types import SimpleNamespace as Script

__all__ = ["Script", "parse_arguments"]

_FLAG = "--script="


def parse_arguments(argv: list[str]) -> tuple[Script, list[str]]:
    """Split the script, which may come in several pieces, from any other arguments."""
    text = "".join(word.removeprefix(_FLAG) for word in argv if word.startswith(_FLAG))
    return Script(**json.loads(text)), [word for word in argv if not word.startswith(_FLAG)]
