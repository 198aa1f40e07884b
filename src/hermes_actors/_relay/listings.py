"""Each source's resources, templates and prompts, as an agent last saw them.

Unlike tools they are fetched on demand, since many servers change them without a word. A source
that is slow or down is listed as it last was, and a list that comes late is announced.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Never
from weakref import WeakKeyDictionary

import trio
from attrs import define, field, frozen

from .._calls.background import Background
from .._calls.call import Caller, relayed
from .._calls.destination import destination_of
from .._calls.pipeline import Pipeline
from .._catalog.catalog import ListChanged, Registration
from .._catalog.definitions import admit_entries
from .._catalog.tools import Tool
from .._errors import CallError, RpcError
from .._protocol.codec import Json
from .._protocol.pages import read_pages
from ..actors import Context

logger = logging.getLogger(__name__)

_PATIENCE_SECONDS = 1.9
_FETCH_SECONDS = 60


@frozen
class Kind:
    """A kind of list: resources, their templates or prompts."""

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
    """One list of one source, as one agent last got it."""

    entries: list[Json] | None = None
    is_fetching: bool = False
    # Set by a fetch that begins after this was made, so that a waiter never gets an older list.
    wanted: trio.Event | None = None
    was_given_stale: bool = False
    problems: set[str] = field(factory=set)
    # The server's own answer to the latest fetch, if that was an error.
    error: RpcError | None = None


class Listings:
    """The lists, and the actor in which they are fetched."""

    def __init__(self, calls: Pipeline) -> None:
        self._calls = calls
        # For each source or instance, by agent and kind.
        self._listings: WeakKeyDictionary[Registration, dict[tuple[str, Kind], _Listing]]
        self._listings = WeakKeyDictionary()
        self._background = Background()

    async def run(self, ctx: Context[Never]) -> None:
        """The actor in which lists are fetched, so that a fetch can outlast its request."""
        self._listings.clear()
        async with self._background.opened():
            ctx.ready()
            await trio.sleep_forever()

    async def get(
        self, kind: Kind, readers: Sequence[Tool], caller: Caller, *, fresh: bool
    ) -> dict[Tool, list[Json]]:
        can_fetch = await self._background.wait_open(_PATIENCE_SECONDS)
        sources = {
            it: source for it in readers if (source := caller.catalog.sources.get(it.source))
        }
        listings = {
            reader: self._listings.setdefault(source, {}).setdefault(
                (caller.agent.name, kind), _Listing()
            )
            for reader, source in sources.items()
        }
        fetches = {}
        for reader, listing in listings.items():
            # Listing is no reason to wake a server, or to wait for one that is down.
            is_running = destination_of(sources[reader]).status().state == "running"
            if listing.entries is None or (fresh and is_running):
                if listing.wanted is None:
                    listing.wanted = trio.Event()
                fetches[reader] = listing.wanted
                if can_fetch and not listing.is_fetching:
                    listing.is_fetching = True
                    self._background.start_soon(
                        self._fetch, kind, reader, sources[reader], caller, listing
                    )
        # A client that has the one source is held up by no other.
        with trio.move_on_after(_FETCH_SECONDS if caller.catalog.only else _PATIENCE_SECONDS):
            for fetch in fetches.values():
                await fetch.wait()
        for reader, fetch in fetches.items():
            listings[reader].was_given_stale |= not fetch.is_set()
            if fresh and caller.catalog.only and (error := listings[reader].error):
                raise error.with_traceback(None)
        listed = {it: listings[it].entries or [] if it in listings else [] for it in readers}
        if kind is not PROMPTS:
            return listed
        return {it: self._calls.pins.prompts(source, listed[it]) for it, source in sources.items()}

    async def _fetch(
        self, kind: Kind, reader: Tool, source: Registration, asker: Caller, listing: _Listing
    ) -> None:
        caller = Caller(principal=asker.principal, client=asker.client, session_id="listing")

        async def request_page(params: Json) -> Json:
            return await self._calls.request(relayed(kind.method, params, caller, reader))

        async def read() -> None:
            listed = await read_pages(request_page, kind.key, source=reader.source)
            listing.entries, problems = admit_entries(listed, kind.handle)
            if kind is PROMPTS:
                self._calls.pins.see_prompts(source, listing.entries)
            for problem in problems - listing.problems:
                logger.warning("%s: among its %s, %s", reader.source, kind.key, problem)
            listing.problems = problems

        while (done := listing.wanted) is not None:
            listing.wanted, listing.error, before = None, None, listing.entries or []
            try:
                with trio.move_on_after(_FETCH_SECONDS), suppress(CallError):
                    await read()
            except RpcError as error:
                listing.error = error
            except Exception:  # A bug that one list runs into must cost only that list.
                logger.exception("Failed to list the %s of %s", kind.key, reader.source)
            listing.entries = listing.entries or []
            if listing.was_given_stale and listing.entries != before:
                source.announce(ListChanged(reader.source, kind.capability))
            listing.was_given_stale = False
            done.set()
        listing.is_fetching = False
