"""A source as the one who starts, reloads and stops it sees it."""

from collections.abc import Collection
from typing import Protocol

from .._catalog.source import Source
from .._config.models import SourceEntry
from .mcp.oauth.credentials import Credentials


class Runner(Source, Protocol):
    @property
    def entry(self) -> SourceEntry: ...

    @property
    def credentials(self) -> Credentials | None: ...

    @property
    def is_busy(self) -> bool: ...

    async def start(self) -> None:
        """Add its actors to the tree, without waiting for them."""

    async def stop_when_drained(self) -> None: ...

    async def prepare(self, entry: SourceEntry) -> bool:
        """Try the files that `entry` names, and return whether they have been edited.

        Raises:
            Unfit: if they cannot be used. The source is then left as it is.
        """

    def can_become(self, entry: SourceEntry, /) -> bool:
        """If not, a new source takes its place."""

    def reconfigure(self, entry: SourceEntry, /, *, is_edited: bool) -> bool:
        """Take up a prepared entry, and return whether that takes a restart."""

    def keep_agents(self, agents: Collection[str]) -> None:
        """Let go of what it holds for any others."""

    def restart(self, why: str, *, drain: bool) -> None: ...

    def pids(self) -> dict[str, int | None]:
        """By the path of the actor that owns the process."""
