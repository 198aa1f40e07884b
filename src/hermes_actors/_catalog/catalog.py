"""Every source's tools under one set of names, for each client.

A source publishes what it offers to its `Registration`. Each client has a `Catalog`, which names
the tools of the registrations that it sees: those that are common to all, and those of its own
instances. The `Registry` knows them all.
"""

from __future__ import annotations

import logging
import math
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import trio
from attrs import evolve, frozen

from .._addresses import project_label, source_name
from .._config.models import Config, Entry, HttpTool, Naming, OwnEntry, Plugin
from .._protocol import apps, tasks
from .._protocol.codec import Json
from .names import READ_RESULT, RUN_SCRIPT, Claim, Identity, Rank, assign_names, natural_name
from .overrides import idle_overrides, new_names, overridden
from .patterns import IdlePattern
from .tools import Offer, Tool
from .uris import alias_of, split_alias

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
    # Takes a client's id. The agent's rights are checked besides.
    is_for: Callable[[str], bool] = lambda client: True


Watcher = Callable[[ListChanged | Notice], None]


class Registry:
    """All the catalogs of one gateway, and what they have in common."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.catalogs: dict[Catalog, None] = {}
        # The sources that every catalog has, unless one of its own has the name.
        self.common: dict[str, Registration] = {}
        # The agents that may attach as sources.
        self.providers: Sequence[str] = ()
        # They are told of each offer that a source publishes, changed or not, before any client.
        self.on_offer: list[Callable[[Registration], None]] = []
        self._arrivals = trio.lowlevel.ParkingLot()

    def reconfigure(self, config: Config) -> None:
        self.config = config
        for catalog in self.catalogs:
            catalog.refresh()

    def add_common(self, source: Registration) -> None:
        self.common[source.name] = source
        for catalog in self.catalogs:
            catalog.refresh()

    def registrations(self) -> list[Registration]:
        listed = (it for catalog in self.catalogs for it in catalog.sources.values())
        return list(dict.fromkeys([*self.common.values(), *listed]))

    def tools(self) -> Iterator[Tool]:
        """Yield the tools of every catalog, so one tool may come several times."""
        return (tool for catalog in self.catalogs for tool in catalog.tools())

    @property
    def expected(self) -> set[str]:
        """The sources whose list is on its way."""
        return {it.name for it in self.registrations() if it.is_expected}

    def announce(self, change: ListChanged) -> None:
        for catalog in list(self.catalogs):
            catalog.announce(change)

    def wake_waiters(self) -> None:
        """Have the conditions of `wait_until` looked at again."""
        self._arrivals.unpark_all()

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Wait for something that only the arrival, or the failure, of a list can change."""
        while not condition():
            await self._arrivals.park()


class Catalog:
    """The sources that one client sees, and the names of all their tools.

    With `only`, it has that one source, as itself: each tool keeps its own name. A list that has
    never been seen is waited for `patience` seconds, even if the others are there.
    """

    def __init__(self, registry: Registry, *, only: str | None = None, patience: float = 0) -> None:
        self.registry, self.only = registry, only
        self.sources: dict[str, Registration] = {}
        # The entries that cannot be started for this client, each with the reason.
        self.refused: Mapping[str, str] = {}
        # The label of its client's project, if that is a local one.
        self.project = ""
        self._patience = patience
        self._own: dict[str, Registration] = {}
        self._first_tools_at: float | None = None
        self._watchers: dict[Watcher, None] = {}
        self._reported: set[str] = set()
        # Built on demand, so that a hundred sources starting cost one build and not a hundred.
        self._index: tuple[list[Tool], dict[str, Tool]] | None = None
        registry.catalogs[self] = None
        self.refresh()

    def close(self) -> None:
        del self.registry.catalogs[self]
        self.sources, self._index = {}, None

    @property
    def naming(self) -> Naming:
        return "bare" if self.only else self.registry.config.settings.naming

    def set_own(self, name: str, source: Registration | None) -> None:
        """Give it an instance of its own under this name, or another one, or none."""
        before = self.sources.get(name)
        if source is None:
            del self._own[name]
        else:
            self._own[name] = source
        self.refresh()
        old, new = (it.offer if it else Offer() for it in (before, self.sources.get(name)))
        if list(old.tools) != list(new.tools):
            kinds = (old.capabilities | new.capabilities).keys() & {"prompts", "resources"}
            for kind in ("tools", *kinds):
                self.announce(ListChanged(None, kind, is_arrival=before is None))

    def refresh(self) -> None:
        """Take up a change in its sources, in what they offer or in the configuration."""
        common = {name: it for name, it in self.registry.common.items() if name not in self._own}
        self.sources = {
            name: it
            for name, it in (self._own | common).items()
            if self.only in (None, name) or it.is_built_in
        }
        has_tools = any(it.offer.tools and not it.is_built_in for it in self.sources.values())
        if has_tools and self._first_tools_at is None:
            self._first_tools_at = trio.current_time()
        self._index = None
        self.registry.wake_waiters()

    def identity(self, source: str, name: str = "") -> Identity:
        """Identify a tool that is not listed. With no `name`, it stands for any of the source's."""
        if source in self.sources:
            return Identity(self.sources[source].entry.name, name)
        written = (*self.registry.config.agents, *self.refused)
        return Identity(next((it for it in written if source_name(it) == source), source), name)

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
        return [name for name, source in self.sources.items() if source.is_expected]

    async def wait_settled(
        self, *, is_brisk: bool = False, suffices: Callable[[Registration], bool] = lambda _: False
    ) -> None:
        """Wait a while for the lists that are on their way. A source that `suffices` is skipped."""

        def deadline() -> float:
            awaited = [it for it in self.sources.values() if it.is_expected and not suffices(it)]
            return max((self._awaited_until(it, is_brisk) for it in awaited), default=-math.inf)

        while (until := deadline()) > trio.current_time():
            with trio.move_on_at(until):
                await self.registry.wait_until(lambda: deadline() != until)

    def refresh_stale(self) -> None:
        """Have the lists that have gone stale read again, which makes them expected."""
        for source in self.sources.values():
            source.on_needed()

    async def look_for_logins(self) -> None:
        """A login that another replica has just finished makes its server's list expected."""
        for source in list(self.sources.values()):
            if source.look_for_login is not None and not source.has_listed:
                await source.look_for_login()

    def tools(self) -> Sequence[Tool]:
        return self._indexed()[0]

    def find(self, name: str) -> Tool | None:
        """Look a tool up by its listed name, its address, or its name for model APIs."""
        return self._indexed()[1].get(name)

    def _awaited_until(self, source: Registration, is_brisk: bool) -> float:
        since = source.expected_since or 0
        patience = 0 if is_brisk or source.has_listed else self._patience
        if self._first_tools_at is None:
            return since + max(patience, _FIRST_TOOLS_SECONDS)
        return max(since + patience, max(since, self._first_tools_at) + _STRAGGLER_SECONDS)

    def _indexed(self) -> tuple[list[Tool], dict[str, Tool]]:
        if self._index is None:
            tools = self._name_tools()
            by_name = {tool.shown_address: tool for tool in tools}
            by_name |= {tool.model_name: tool for tool in tools}
            by_name |= {tool.listed_name: tool for tool in tools}
            by_name |= {tool.address: tool for tool in tools}
            # An agent with our built-in tool of this name reaches the source's by its hashed name.
            for name in by_name.keys() & {READ_RESULT, RUN_SCRIPT}:
                by_name[by_name[name].identity.hashed_name] = by_name[name]
            self._index = tools, by_name
        return self._index

    def _name_tools(self) -> list[Tool]:
        config = self.registry.config
        offers = {
            Claim(source, tool.definition["name"], tool.rank, tool.rank is Rank.LOCAL): tool
            for source, registration in self.sources.items()
            for tool in registration.offer.tools
        }
        renamed = dict(self._renamed_claims(offers))
        claims = [renamed.get(it, it) for it in offers]
        listed, clashes = assign_names(claims, self.naming, sources=self.sources)
        fallbacks = listed if self.naming == "hermes" else assign_names(claims, "hermes")[0]
        unrenamed = assign_names(offers, self.naming, sources=self.sources)[0] if renamed else {}
        known = set().union(*(catalog._reported for catalog in self.registry.catalogs))
        idle = (it for source in self.sources.values() for it in source.idle_overrides())
        for report in (reports := set(map(str, (*clashes, *idle)))) - known:
            logger.warning("%s", report)
        self._reported = reports

        taken = set(listed.values())
        pages = {claim: apps.page_of(offered.definition) for claim, offered in offers.items()}
        hosts = Counter(page for _, page in {(claim.source, page) for claim, page in pages.items()})
        tools = []
        for claim, offered in offers.items():
            shown, source = renamed.get(claim, claim), self.sources[claim.source]
            name, fallback, alias = listed[shown], fallbacks[shown], shown.name * (shown != claim)
            # A rule means the same if a client sees the source as itself, or the tool is renamed.
            natural = natural_name(claim, config.settings.naming)
            ruled = natural if self.only else unrenamed[claim] if alias else name
            definition = {**offered.definition, "name": name}
            if override := source.entry.overrides.get(claim.name):
                definition = overridden(definition, override)
            if (page := pages[claim]) and not self.only and (hosts[page] > 1 or split_alias(page)):
                definition = apps.with_page(definition, alias_of(claim.source, page))
            if tasks.support_of(definition) == "required":  # We follow the task for any client.
                definition = tasks.as_optional(definition)
            tool = Tool(
                source=claim.source,
                scope=source.scope,
                entry=source.entry,
                config=config,
                offered=offered,
                identity=Identity(source.entry.name, claim.name, natural, ruled, claim.rank, alias),
                name=claim.name,
                address=f"{claim.source}.{claim.name}",
                listed_name=name,
                model_name=name if _MODEL_NAME.fullmatch(name) or fallback in taken else fallback,
                definition=definition,
                page=page,
                override=override,
            )
            tools.append(tool)
        return tools

    def _renamed_claims(self, claims: Collection[Claim]) -> Iterator[tuple[Claim, Claim]]:
        for name, source in self.sources.items():
            if overrides := source.entry.overrides:
                own = {claim.name: claim for claim in claims if claim.source == name}
                for old, new in new_names(overrides, own).items():
                    yield own[old], evolve(own[old], name=new)


class Registration:
    """What one source, or one instance of a server, offers. It alone writes here.

    A source that was removed goes on for a while, to finish its calls. What it then says is
    ignored, since its name may be another's.
    """

    def __init__(self, registry: Registry, entry: Entry, source: Any, project: Path | None) -> None:
        self.name = source_name(entry.name)
        self.entry = entry
        # What takes its calls, which is a `Destination`.
        self.source = source
        # Its name in the store, where the servers that two projects call by one name must differ.
        self.scope = self.name if project is None else f"{self.name}@{project_label(project)}"
        self.offer = Offer()
        self.has_listed = False
        # What it has said of itself while its first list is still on its way.
        self.greeting: Offer | None = None
        self.expected_since: float | None = trio.current_time()
        # Its list is a remembered one, and its server has been started to check that.
        self.is_being_checked = False
        # Called when a client needs its list.
        self.on_needed: Callable[[], None] = lambda: None
        self.look_for_login: Callable[[], Awaitable[None]] | None = None
        # The gateways behind it, if it is one.
        self.gateways: frozenset[str] = frozenset()
        self._registry = registry
        self.is_removed = False

    @property
    def is_local(self) -> bool:
        """Whether its tools go by their own names, which could be any."""
        return isinstance(self.entry, Plugin | HttpTool)

    @property
    def is_built_in(self) -> bool:
        return type(self.entry) is OwnEntry

    @property
    def is_expected(self) -> bool:
        return self.expected_since is not None

    def idle_overrides(self) -> Iterator[IdlePattern]:
        if self.has_listed and (overrides := self.entry.overrides):
            yield from idle_overrides(self.name, overrides, self.offer.tools, self.offer.withheld)

    def reconfigure(self, entry: Entry) -> None:
        looks_other, self.entry = entry.overrides != self.entry.overrides, entry
        self._refresh()
        if looks_other:
            self.announce(ListChanged(self.name, "tools"))

    def expect(self) -> None:
        """Note that a new list is on its way, to be ended by `publish` or `stop_expecting`."""
        if self.expected_since is None:
            self.expected_since = trio.current_time()

    def stop_expecting(self) -> None:
        self.expected_since, self.is_being_checked = None, False
        self._registry.wake_waiters()

    def greet(self, greeting: Offer) -> None:
        self.greeting = greeting
        self._registry.wake_waiters()

    def publish(self, offer: Offer, *, is_news: bool = False) -> None:
        """Replace what it offers. Clients are told if the tools differ, or if it `is_news`."""
        if self.is_removed:
            return
        is_arrival, has_changed = not self.has_listed, list(offer.tools) != list(self.offer.tools)
        self.offer, self.has_listed = offer, True
        self.stop_expecting()
        if has_changed:
            self._refresh()
        for listener in self._registry.on_offer:
            listener(self)
        if has_changed or is_news:
            self.announce(ListChanged(self.name, "tools", is_arrival))

    def await_login(self, offer: Offer, look: Callable[[], Awaitable[None]]) -> None:
        """Offer the tool for logging in, until the source has listed its own tools."""
        if not (self.has_listed or self.is_removed or self.offer.tools):
            self.offer, self.look_for_login = offer, look
            self._refresh()
            self.announce(ListChanged(self.name, "tools", is_arrival=True))

    def note_gateways(self, gateways: frozenset[str]) -> None:
        """A gateway in front of this one learns of them from our list of tools."""
        if gateways != self.gateways:
            self.gateways = gateways
            self.announce(ListChanged(self.name, "tools", not self.has_listed))

    def announce(self, news: ListChanged | Notice) -> None:
        for catalog in self._catalogs():
            catalog.announce(news)

    def withdraw(self) -> None:
        """Take back all that it offers, as if it had never listed."""
        catalogs, kinds = (
            self._catalogs(),
            self.offer.capabilities.keys() & {"prompts", "resources"},
        )
        self.offer, self.has_listed, self.gateways = Offer(), False, frozenset()
        self.stop_expecting()
        for catalog in catalogs:
            catalog.refresh()
            for kind in ("tools", *kinds):
                catalog.announce(ListChanged(None, kind))

    def remove(self) -> None:
        self.is_removed = True
        if self._registry.common.get(self.name) is self:
            del self._registry.common[self.name]
        self.withdraw()

    def _catalogs(self) -> list[Catalog]:
        return [it for it in self._registry.catalogs if it.sources.get(self.name) is self]

    def _refresh(self) -> None:
        for catalog in self._catalogs():
            catalog.refresh()
