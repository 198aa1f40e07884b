"""A source as the one who starts, reloads and stops it sees it."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, Generic, Protocol, TypeVar

from .._addresses import source_name
from .._catalog.source import OfferedTool, PlainSource, Source, SourceStatus
from .._config.models import OwnEntry, SourceEntry
from .._in_flight import InFlight
from .._observe.logfile import log_path
from .._observe.source_log import SourceLog
from ..actors import Ref, Supervisor
from .oauth.credentials import Credentials
from .services import Services, spawn_subtree

E = TypeVar("E", bound=OwnEntry)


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


class OwnSource(PlainSource, ABC, Generic[E]):
    """What the runners that are not MCP servers to us have in common."""

    credentials = None

    def __init__(self, entry: E, services: Services, parent: Supervisor) -> None:
        super().__init__(source_name(entry.name))
        self._services = services
        self._parent = parent
        self._log = SourceLog(log_path(services.home, self.name), services.redactor)
        self._calls = InFlight()
        self._subtree: Supervisor | None = None
        self._take_up(entry)

    @property
    def is_busy(self) -> bool:
        return self._calls.count > 0

    async def start(self) -> None:
        self._subtree = await spawn_subtree(self._parent, self.name)
        self._spawn(self._subtree)

    async def stop_when_drained(self) -> None:
        await self._calls.wait_idle()
        if self._subtree is not None:
            await self._subtree.stop()

    async def prepare(self, entry: SourceEntry) -> bool:
        return False

    def keep_agents(self, agents: Collection[str]) -> None:
        pass

    def pids(self) -> dict[str, int | None]:
        return {}

    @abstractmethod
    def _spawn(self, subtree: Supervisor) -> None:
        """Add its actors to the supervisor that it has to itself."""

    def _take_up(self, entry: E) -> None:
        self.entry, self.policy, self.is_pinned = entry, entry.policy, entry.pin
        self.is_trusted = entry.trust == "full"

    def _publish(self, tools: Sequence[OfferedTool]) -> None:
        listed: object = self._services.catalog.sources.get(self.name)
        if listed is self:  # It may be draining.
            self._services.catalog.publish(self.name, tools)

    def _status_of(self, ref: Ref[Any] | None, trouble: str | None = None) -> SourceStatus:
        if ref is None:
            return SourceStatus(name=self.name, state="starting")
        actor = ref.statistics()
        trouble = trouble or actor.last_error
        return SourceStatus(
            name=self.name,
            state="restarting" if actor.state == "stopping" else actor.state,
            tools=self._services.catalog.count(self.name),
            restarts=actor.restarts,
            last_error=trouble and self._services.clean(trouble),
        )
