"""Finding a tool by any of its names. Each host has its own way to join a server's and a tool's."""

import re
from collections.abc import Iterator

from ..._catalog.names import name_within
from ..._catalog.tools import Tool
from ..._config.models import Config

_BETWEEN_WORDS = re.compile(r"[\W_]+")


class Search:
    """Case and punctuation do not count, and nor does what a host has put before a whole name."""

    def __init__(self, text: str) -> None:
        self._whole, self._words = _plain(text), [_plain(word) for word in text.split()]

    def fits(self, *names: str, about: str = "") -> bool:
        """Whether each word is in one of the names, or in the text `about` the tool."""
        spellings = list(map(_plain, names))
        everything = "\n".join([*spellings, _plain(about)])
        return all(word in everything for word in self._words) or any(
            self._whole.endswith(f" {it}") for it in spellings
        )


def names_of(tool: Tool, config: Config) -> Iterator[str]:
    agents = [*config.agents.values(), *(role.rights for role in config.roles.values())]
    yield from (tool.key, tool.address, tool.shown_address, tool.listed_name)
    for limit in {None, *(agent.max_name_length for agent in agents)}:
        yield name_within(tool.model_name, limit)


def _plain(text: str) -> str:
    return _BETWEEN_WORDS.sub(" ", text.casefold()).strip()
