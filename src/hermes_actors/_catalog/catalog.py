"""Every source's tools under one set of names."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import trio
from attrs import frozen

from .._addresses import source_name
from .._config.models import Config, Entry, HttpTool, Plugin
from .._protocol.codec import Json
from .names import Claim, Identity, Rank, assign_names, natural_name
from .tools import Offer, Tool

logger = logging.getLogger(__name__)

# How long a list that is on its way may hold up the others: just under the promised 2 s.
_STRAGGLER_SECONDS = 1.9
# With nothing to list yet, a longer wait holds up nobody.
_FIRST_TOOLS_SECONDS = 10

_MODEL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@frozen
class ListChanged:
    """A source's tools, prompts or resources may be other than they were."""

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
    """The sources that are listed, what each offers, and the names of all their tools."""

    def __init__(self, config: Config) -> None:
        self.sources: dict[str, Registration] = {}
        # The agents that may attach as sources.
        self.providers: Sequence[str] = ()
        # They are told of each offer that a source publishes, changed or not, before any client.
        self.on_offer: list[Callable[[Registration], None]] = []
        # Sources whose list is on its way, and since when.
        self._expected: dict[str, float] = {}
        self._first_tools_at: float | None = None
        self._arrivals = trio.lowlevel.ParkingLot()
        self._watchers: dict[Watcher, None] = {}
        self._reported: set[str] = set()
        # Built on demand, so that a hundred sources starting cost one build and not a hundred.
        self._index: tuple[list[Tool], dict[str, Tool]] | None = None
        self.reconfigure(config)

    def reconfigure(self, config: Config) -> None:
        self.naming, self.refused = config.settings.naming, config.refused
        self._config, self._index = config, None
        written = (*config.agents, *config.refused, *(entry.name for entry in config.entries))
        self._entry_names = {source_name(name): name for name in written}

    def identity(self, source: str, name: str = "") -> Identity:
        """That of a tool which is not listed. With no `name`, it stands for any of the source's."""
        return Identity(self._entry_names.get(source, source), name)

    def wake_waiters(self) -> None:
        """Have the conditions of `wait_until` looked at again."""
        self._arrivals.unpark_all()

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
        return source in self.sources and self.sources[source].has_listed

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
            for source, registration in self.sources.items()
            for tool in registration.offer.tools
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
            entry = self.sources[claim.source].entry
            natural = natural_name(claim, self.naming)
            tool = Tool(
                source=claim.source,
                entry=entry,
                config=self._config,
                offered=offered,
                identity=Identity(entry.name, claim.name, natural, name, claim.rank),
                name=claim.name,
                address=f"{claim.source}.{claim.name}",
                listed_name=name,
                model_name=name if _MODEL_NAME.fullmatch(name) or fallback in taken else fallback,
                definition={**offered.definition, "name": name},
            )
            tools.append(tool)
        return tools


class Registration:
    """A source's place in the catalog, which only that source and the reload write to.

    A source that was removed goes on for a while, to finish its calls. What it then says is
    ignored, since its name may be another's.
    """

    def __init__(self, catalog: Catalog, entry: Entry) -> None:
        self.name = source_name(entry.name)
        self.entry = entry
        self.offer = Offer()
        self.has_listed = False
        # The gateways behind it, if it is one.
        self.gateways: frozenset[str] = frozenset()
        self._catalog = catalog
        catalog.sources[self.name] = self
        self.expect()

    @property
    def is_local(self) -> bool:
        """Whether its tools go by their own names, which could be any."""
        return isinstance(self.entry, Plugin | HttpTool)

    @property
    def is_expected(self) -> bool:
        return self._is_current and self.name in self._catalog._expected

    def reconfigure(self, entry: Entry) -> None:
        self.entry, self._catalog._index = entry, None

    def expect(self) -> None:
        """Note that a new list is on its way, to be ended by `publish` or `stop_expecting`."""
        if self._is_current:
            self._catalog._expected.setdefault(self.name, trio.current_time())

    def stop_expecting(self) -> None:
        if self._is_current:
            self._catalog._expected.pop(self.name, None)
            self._catalog.wake_waiters()

    def publish(self, offer: Offer, *, is_news: bool = False) -> None:
        """Replace what it offers. Clients are told if the tools differ, or if it `is_news`."""
        if not self._is_current:
            return
        catalog, is_arrival = self._catalog, not self.has_listed
        has_changed = list(offer.tools) != list(self.offer.tools)
        self.offer, self.has_listed = offer, True
        self.stop_expecting()
        if offer.tools and not offer.tools[0].is_built_in and catalog._first_tools_at is None:
            catalog._first_tools_at = trio.current_time()
        if has_changed:
            catalog._index = None
        for listener in catalog.on_offer:
            listener(self)
        if has_changed or is_news:
            catalog.announce(ListChanged(self.name, "tools", is_arrival))

    def note_gateways(self, gateways: frozenset[str]) -> None:
        """A gateway in front of this one learns of them from our list of tools."""
        if gateways != self.gateways:
            self.gateways = gateways
            self.announce(ListChanged(self.name, "tools", not self.has_listed))

    def announce(self, news: ListChanged | Notice) -> None:
        if self._is_current:
            self._catalog.announce(news)

    def withdraw(self) -> None:
        """Take it as never having listed."""
        if self._is_current:
            self._clear()

    def remove(self) -> None:
        self.stop_expecting()
        del self._catalog.sources[self.name]
        self._clear()

    @property
    def is_removed(self) -> bool:
        return not self._is_current

    @property
    def _is_current(self) -> bool:
        return self._catalog.sources.get(self.name) is self

    def _clear(self) -> None:
        kinds = self.offer.capabilities.keys() & {"prompts", "resources"}
        self.offer, self.has_listed, self.gateways = Offer(), False, frozenset()
        self._catalog._index = None
        self.stop_expecting()
        for kind in ("tools", *kinds):
            self._catalog.announce(ListChanged(None, kind))
