"""Every source's tools under one set of names."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import trio
from attrs import frozen

from .._addresses import source_name
from .._config.models import Config
from .._protocol.codec import Json
from .names import Claim, Identity, Rank, assign_names, natural_name
from .source import OfferedTool, Source, Tool

logger = logging.getLogger(__name__)

# How long a list that is on its way may hold up the others: just under the promised 2 s.
_STRAGGLER_SECONDS = 1.9
# With nothing to list yet, a longer wait holds up nobody.
_FIRST_TOOLS_SECONDS = 10

_MODEL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@frozen
class ListChanged:
    # `None` if the rules have changed, which may concern anyone.
    source: str | None
    kind: str
    # The source has just come up. That is news only to those who have listed without it.
    is_arrival: bool = False


@frozen
class Notice:
    """A source's notification that belongs to no call."""

    source: str
    method: str
    params: Json
    # Takes an agent's name. The agent's rights are checked besides.
    is_for: Callable[[str], bool]


Watcher = Callable[[ListChanged | Notice], None]


class Catalog:
    def __init__(self, config: Config) -> None:
        # The agents that may attach as sources.
        self.providers: Sequence[str] = ()
        # The sources whose tools go by their own names, which could be any.
        self.local: set[str] = set()
        # The gateways behind each source that is one.
        self.gateways: dict[str, frozenset[str]] = {}
        # The policies decide this, and put their answer here for all who check rights.
        self.exposure_of: Callable[[Tool], str] = lambda tool: "stateless"
        # They are told of each list that a source publishes, changed or not, before any client.
        self.on_listing: list[Callable[[Source], None]] = []
        self.sources: dict[str, Source] = {}
        self._offers: dict[str, Sequence[OfferedTool]] = {}
        # Sources whose list is on its way, and since when.
        self._expected: dict[str, float] = {}
        self._first_tools_at: float | None = None
        self._arrivals = trio.lowlevel.ParkingLot()
        self._watchers: dict[Watcher, None] = {}
        self._reported: set[str] = set()
        # Built on demand, so that a hundred sources starting cost one build and not a hundred.
        self._index: tuple[list[Tool], dict[str, Tool]] | None = None
        self.reconfigure(config)

    def add(self, source: Source, *, is_local: bool = False) -> None:
        if is_local:
            self.local.add(source.name)
        self.sources[source.name] = source
        self.expect(source.name)

    def remove(self, source: str) -> None:
        kinds = self.sources.pop(source).capabilities.keys() & {"prompts", "resources"}
        self.local.discard(source)
        self.withdraw(source, kinds)

    def withdraw(self, source: str, kinds: Iterable[str] = ()) -> None:
        """Take it as never having listed its tools."""
        self._offers.pop(source, None)
        self.gateways.pop(source, None)
        self._index = None
        self.stop_expecting(source)
        for kind in ("tools", *kinds):
            self.announce(ListChanged(None, kind))

    def reconfigure(self, config: Config) -> None:
        self.naming, self.refused, self._index = config.settings.naming, config.refused, None
        written = (*config.agents, *config.refused, *(entry.name for entry in config.entries))
        self._entry_names = {source_name(name): name for name in written}

    def identity(self, source: str, name: str = "") -> Identity:
        """That of a tool which is not listed. With no `name`, it stands for any of the source's."""
        return Identity(self._entry_names.get(source, source), name)

    def expect(self, source: str) -> None:
        """Note that a new list is on its way, to be ended by `publish` or `stop_expecting`."""
        if source in self.sources:
            self._expected.setdefault(source, trio.current_time())

    def stop_expecting(self, source: str) -> None:
        self._expected.pop(source, None)
        self.wake_waiters()

    def wake_waiters(self) -> None:
        """Have the conditions of `wait_until` looked at again."""
        self._arrivals.unpark_all()

    def publish(self, source: str, tools: Sequence[OfferedTool]) -> bool:
        """Replace a source's tools, and return whether that changed anything."""
        changed = list(tools) != list(self._offers.get(source, ()))
        is_arrival = not self.has_listed(source)
        self._offers[source] = tools
        self.stop_expecting(source)
        if tools and not tools[0].is_built_in and self._first_tools_at is None:
            self._first_tools_at = trio.current_time()
        if changed:
            self._index = None
        for listener in self.on_listing if source in self.sources else ():
            listener(self.sources[source])
        if changed:
            self.announce(ListChanged(source, "tools", is_arrival))
        return changed

    def announce(self, change: ListChanged | Notice) -> None:
        for watcher in list(self._watchers):
            watcher(change)

    @contextmanager
    def watching(self, watcher: Watcher) -> Iterator[None]:
        self._watchers[watcher] = None
        try:
            yield
        finally:
            del self._watchers[watcher]

    def has_listed(self, source: str) -> bool:
        return source in self._offers

    def offers(self, source: str) -> Sequence[OfferedTool]:
        return self._offers.get(source, ())

    def count(self, source: str) -> int:
        return len(self._offers.get(source, ()))

    @property
    def expected(self) -> Sequence[str]:
        return list(self._expected)

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for something that only the arrival, or the failure, of a list can change."""
        while not condition():
            await self._arrivals.park()

    async def wait_settled(self) -> None:
        """Give the lists that are on their way a short while to come."""
        while self._expected and (deadline := self._settling_deadline()) > trio.current_time():
            with trio.move_on_at(deadline):
                await self._arrivals.park()

    def tools(self) -> Sequence[Tool]:
        return self._indexed()[0]

    def find(self, name: str) -> Tool | None:
        """Look a tool up by its listed name, its address, or its name for model APIs."""
        return self._indexed()[1].get(name)

    def _settling_deadline(self) -> float:
        since = max(self._expected.values())
        if self._first_tools_at is None:
            return since + _FIRST_TOOLS_SECONDS
        return max(since, self._first_tools_at) + _STRAGGLER_SECONDS

    def _indexed(self) -> tuple[list[Tool], dict[str, Tool]]:
        if self._index is None:
            tools = self._name_tools()
            by_name = {tool.model_name: tool for tool in tools}
            by_name |= {tool.listed_name: tool for tool in tools}
            by_name |= {tool.address: tool for tool in tools}
            self._index = tools, by_name
        return self._index

    def _name_tools(self) -> list[Tool]:
        offers = {
            Claim(source, tool.definition["name"], tool.rank, tool.rank is Rank.LOCAL): tool
            for source in self.sources
            for tool in self._offers.get(source, ())
        }
        listed, clashes = assign_names(offers, self.naming, sources=self.sources)
        fallbacks = listed if self.naming == "hermes" else assign_names(offers, "hermes")[0]
        for report in (reports := set(map(str, clashes))) - self._reported:
            logger.warning("%s", report)
        self._reported = reports

        taken = set(listed.values())
        tools = []
        for claim, offered in offers.items():
            name, fallback = listed[claim], fallbacks[claim]
            entry = self._entry_names.get(claim.source, claim.source)
            natural = natural_name(claim, self.naming)
            tool = Tool(
                source=self.sources[claim.source],
                offered=offered,
                identity=Identity(entry, claim.name, natural, name, claim.rank),
                name=claim.name,
                address=f"{claim.source}.{claim.name}",
                listed_name=name,
                model_name=name if _MODEL_NAME.fullmatch(name) or fallback in taken else fallback,
                definition={**offered.definition, "name": name},
            )
            tools.append(tool)
        return tools
