"""The options of `FaultyServer` and its `listening`, as they arrive on the command line."""

import json
from typing import TYPE_CHECKING

from .protocol import Json

if TYPE_CHECKING:
    from .._faulty import FaultyServer as Script
    from .._listening import Listening
else:
    # The same attributes, with paths as text, and without the cost of importing attrs.
    from types import SimpleNamespace

    Script = Listening = SimpleNamespace

__all__ = ["Listening", "Script", "parse_arguments"]

_FLAGS = ("--script=", "--listen=")


def parse_arguments(argv: list[str]) -> tuple[Script, Json | None, list[str]]:
    """The script, which may come in pieces, where and how to listen, and any other arguments."""
    script, listen = (
        "".join(word.removeprefix(flag) for word in argv if word.startswith(flag))
        for flag in _FLAGS
    )
    others = [word for word in argv if not word.startswith(_FLAGS)]
    return Script(**json.loads(script)), json.loads(listen or "null"), others
