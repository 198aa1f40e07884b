"""Each source's resources, templates and prompts, as an agent last saw them.

Unlike tools they are fetched on demand, since many servers change them without a word. A source
that is slow or down is listed as it last was, and a list that comes late is announced.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Never

import trio
from attrs import define, field, frozen

from .._calls.background import Background
from .._calls.pins import Pins, changed
from .._catalog.calls import Call, Caller
from .._catalog.catalog import Catalog, ListChanged
from .._catalog.definitions import admit_entries
from .._catalog.source import Source
from .._config.live import LiveConfig, Principal
from .._config.models import Agent
from .._errors import CallError, RpcError
from .._protocol.codec import Json
from .._protocol.pages import read_pages
from ..actors import Context

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.9
_FETCH_SECONDS = 60


@frozen
class Kind:
    method: str
    key: str
    capability: str
    # The field that a request names an entry by.
    handle: str


RESOURCES = Kind("resources/list", "resources", "resources", "uri")
TEMPLATES = Kind("resources/templates/list", "resourceTemplates", "resources", "uriTemplate")
PROMPTS = Kind("prompts/list", "prompts", "prompts", "name")


@define
class _Listing:
    entries: list[Json] | None = None
    is_fetching: bool = False
    # Set by a fetch that begins after this was made, so that a waiter never gets an older list.
    wanted: trio.Event | None = None
    was_given_stale: bool = False
    problems: set[str] = field(factory=set)


class Listings:
    def __init__(self, live: LiveConfig, catalog: Catalog, pins: Pins) -> None:
        self._pins = pins
        self._live = live
        self._catalog = catalog
        self._listings: dict[tuple[str, str, Kind], _Listing] = {}
        self._background = Background()

    async def run(self, ctx: Context[Never]) -> None:
        """The actor in which lists are fetched, so that a fetch can outlast its request."""
        self._listings.clear()
        async with self._background.opened():
            ctx.ready()
            await trio.sleep_forever()

    async def get(
        self,
        kind: Kind,
        sources: Sequence[Source],
        agent: Agent,
        *,
        fresh: bool,
    ) -> dict[Source, list[Json]]:
        can_fetch = await self._background.wait_open(_PATIENCE_SECONDS)
        listings = {
            source: self._listings.setdefault((agent.name, source.name, kind), _Listing())
            for source in sources
        }
        fetches = {}
        for source, listing in listings.items():
            # Listing is no reason to wake a server, or to wait for one that is down.
            if listing.entries is None or (fresh and source.status().state == "running"):
                if listing.wanted is None:
                    listing.wanted = trio.Event()
                fetches[source] = listing.wanted
                if can_fetch and not listing.is_fetching:
                    listing.is_fetching = True
                    self._background.start_soon(self._fetch, kind, source, agent, listing)
        with trio.move_on_after(_PATIENCE_SECONDS):
            for fetch in fetches.values():
                await fetch.wait()
        for source, fetch in fetches.items():
            listings[source].was_given_stale |= not fetch.is_set()
        listed = {source: listing.entries or [] for source, listing in listings.items()}
        if kind is PROMPTS:
            return {source: self._pins.prompts(source, it) for source, it in listed.items()}
        return listed

    async def check_prompt(self, source: Source, name: str, agent: Agent) -> None:
        """Raise unless a pinned source lists this prompt now as it was accepted."""
        if source.is_pinned:
            listed = await self.get(PROMPTS, [source], agent, fresh=True)
            if all(entry["name"] != name for entry in listed[source]):
                raise changed(f"The prompt {name[:200]!r} of {source.name}")

    def screen_prompts(self, source: Source, listed: list[object]) -> list[Json]:
        """For a list that was fetched in another way: leave out what is held back."""
        entries, _ = admit_entries(listed, PROMPTS.handle)
        self._pins.see_prompts(source, entries)
        return self._pins.prompts(source, entries)

    async def _fetch(self, kind: Kind, source: Source, agent: Agent, listing: _Listing) -> None:
        async def request_page(params: Json) -> Json:
            caller = Caller(principal=Principal(self._live, agent), session_id="listing")
            deadline = trio.current_effective_deadline()
            return await source.perform(Call(kind.method, params, caller, deadline))

        async def read() -> None:
            listed = await read_pages(request_page, kind.key, source=source.name)
            listing.entries, problems = admit_entries(listed, kind.handle)
            if kind is PROMPTS:
                self._pins.see_prompts(source, listing.entries)
            for problem in problems - listing.problems:
                logger.warning("%s: among its %s, %s", source.name, kind.key, problem)
            listing.problems = problems

        while (done := listing.wanted) is not None:
            listing.wanted, before = None, listing.entries or []
            try:
                with trio.move_on_after(_FETCH_SECONDS), suppress(CallError, RpcError):
                    await read()
            except Exception:  # A bug that one list runs into must cost only that list.
                logger.exception("Failed to list the %s of %s", kind.key, source.name)
            listing.entries = listing.entries or []
            if listing.was_given_stale and listing.entries != before:
                self._catalog.announce(ListChanged(source.name, kind.capability))
            listing.was_given_stale = False
            done.set()
        listing.is_fetching = False
