"""Reading a server's tools, turning them into the source's offer, and remembering them."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import trio
from attrs import evolve

from ..._catalog.catalog import Registration
from ..._catalog.definitions import admit_tools
from ..._catalog.names import without_source
from ..._catalog.patterns import covers_loosely
from ..._catalog.tools import Offer
from ..._config.models import Server
from ..._errors import RpcError
from ..._protocol import eras
from ..._protocol.codec import Json, as_object
from ..._protocol.headers import argument_rules, marks_arguments
from ..._protocol.jsonrpc import METHOD_NOT_FOUND
from ..._protocol.pages import read_pages, starts_over
from ..._protocol.requests import ConnectionLost, Looped, WireError
from ..._store.engines.connection import StoreError
from ..._store.tables import listings
from ..services import Services
from .adapter import Adapter
from .session import Session
from .spec import Spec
from .utilities import utility_tools

logger = logging.getLogger(__name__)

# A first use of the store includes connecting to it, and perhaps making its tables.
_STORE_SECONDS = 5
_LONGEST_TTL_MS = 24 * 3600 * 1000


class Listing:
    """What an instance's server last listed. It can be kept in the store for the next start."""

    def __init__(self, registration: Registration, services: Services, adapter: Adapter) -> None:
        # Whether the list is stored even if its server is not lazy.
        self.is_kept = False
        # From its first call on, what the server lists may depend on that client's doings.
        self.is_private = False
        # The fingerprint of a spec, and what a new instance with that spec would list.
        self.pristine: tuple[str, Json] | None = None
        self.on_pristine: Callable[[], None] = lambda: None
        # For how long the server has called its latest list fresh, if it announces no changes.
        self.fresh_seconds = math.inf
        self._registration = registration
        self._services = services
        self._adapter = adapter
        # As it is stored: `tools`, what its greeting had, and its other `lists`.
        self._known: Json = {}
        self._warnings: set[str] = set()

    @property
    def is_stateless(self) -> bool:
        return bool(self._known.get("stateless"))

    def is_for(self, spec: Spec) -> bool:
        return self.pristine is not None and self.pristine[0] == spec.fingerprint

    @property
    def _server(self) -> Server:
        return cast(Server, self._registration.entry)

    @property
    def tools(self) -> list[object] | None:
        return self._known.get("tools")

    def greet(self, session: Session) -> None:
        greeting = session.greeting
        self._registration.greet(
            Offer(
                (), greeting.capabilities, greeting.instructions, greeting.info, not session.modern
            )
        )

    async def read(self, session: Session) -> list[object]:
        """Ask the server for its tools. Raises `RpcError` or `WireError`."""

        async def request_page(params: Json) -> Json:
            page = await session.request("tools/list", params)
            ttls.append(ttl if isinstance(ttl := page.get("ttlMs"), int | float) else 0)
            behind = as_object(page.get("_meta")).get(eras.GATEWAYS_KEY)
            self._note_gateways(frozenset(map(str, behind) if isinstance(behind, list) else ()))
            return page

        ttls: list[float] = []
        declared = session.greeting.capabilities.get("tools")
        try:
            tools = await read_pages(request_page, "tools", source=session.server.name)
        except ConnectionLost:
            raise
        except (RpcError, WireError) as error:
            # A server that has declared no tools may refuse in any way, unless it has had some.
            has_none = declared is None and not self.tools
            if not has_none and not (
                isinstance(error, RpcError) and error.code == METHOD_NOT_FOUND
            ):
                raise
            self.fresh_seconds = math.inf
            return []
        goes_stale = session.modern and not as_object(declared).get("listChanged")
        self.fresh_seconds = max(0, min(*ttls, _LONGEST_TTL_MS)) / 1000 if goes_stale else math.inf
        if session.modern and session.transport.has_own_streams and marks_arguments(tools):
            return await _without_bad_marks(session, tools)
        return tools

    def take(
        self,
        session: Session,
        tools: list[object],
        *,
        is_first: bool = False,
        is_news: bool = False,
    ) -> None:
        """Make these the instance's tools.

        A session's first list is always remembered, since no call can have changed it.
        """
        greeting = session.greeting
        self._known = self._known | {
            "tools": tools,
            "capabilities": greeting.capabilities,
            "instructions": greeting.instructions,
            "info": greeting.info,
            "legacy": not session.modern,
            "stateless": session.is_stateless,
        }
        self.publish(is_news=is_news)
        if is_first or not self.is_private:
            self._remember(session)

    def copy(self, other: "Listing") -> None:
        """Offer what an instance with the same fingerprint has listed, and repeat no warning."""
        assert other.pristine is not None
        if self.pristine is None or self.pristine[1] != other.pristine[1]:
            self._known, self._warnings = other.pristine[1], other._warnings
            self.publish()
        self.pristine = other.pristine

    def borrow(self, other: "Listing") -> None:
        """Offer what `other` does, until there is a list of its own."""
        if not self._known:
            self._known, self._warnings = other._known, other._warnings
            self.forget_other_lists()
            self.publish()

    def publish(self, *, is_news: bool = False) -> None:
        """Offer what is known, as the entry now filters it."""
        if (listed := self._known.get("tools")) is None:
            return
        server, adapter, name = self._server, self._adapter, self._registration.name
        wanted = evolve(
            server.tools, exclude=tuple(without_source(server.name, server.tools.exclude))
        )
        tools, problems = admit_tools(adapter.describe(server, listed), wanted)
        tools = list(map(adapter.adapt, tools))
        problems += [f"tool {t.definition['name']!r}: {w}" for t in tools for w in t.warnings]
        for problem in problems:
            if problem not in self._warnings:
                logger.warning("%s: %s", name, self._services.clean(problem))
        self._warnings = set(problems)

        own_names, declared = (
            {tool.definition["name"] for tool in tools},
            self._known["capabilities"],
        )
        utilities = utility_tools(name, declared, wanted)
        tools += [tool for tool in utilities if tool.definition["name"] not in own_names]
        hidden = {"resources": not wanted.resources, "prompts": not wanted.prompts}
        names = [str(as_object(tool).get("name")) for tool in listed]
        left_out = set(names) - {tool.definition["name"] for tool in tools}
        offer = Offer(
            tools,
            {key: it for key, it in declared.items() if it is not None and not hidden.get(key)},
            self._known.get("instructions"),
            self._known.get("info", {}),
            self._known.get("legacy", False),
            withheld=dict.fromkeys(left_out, "left out by its entry's `tools`, or malformed")
            | dict(adapter.withheld(listed)),
            idle_excludes=[
                pattern
                for pattern in server.tools.exclude
                if not covers_loosely(without_source(server.name, [pattern]), *names)
            ],
        )
        self._registration.publish(offer, is_news=is_news)

    async def recall(self, spec: Spec) -> None:
        """Offer what the store remembers, if anything."""
        with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
            reader = self._services.store.reader
            known = await reader.run(listings.load, _row_of(spec), spec.fingerprint)
            if not known and spec.server.lazy and spec.project is None:
                # Rather than be woken, it lists what it has listed for the gateway itself.
                plain = evolve(spec, folder=None, features=None, is_legacy=False)
                known = await reader.run(listings.load, _row_of(plain), plain.fingerprint)
            if known and not self.is_for(spec):
                self._known, self.pristine = known, (spec.fingerprint, known)
                self.publish()

    def other_list(self, key: str) -> Json | None:
        """A list of resources or prompts that is remembered, so that no server is woken for it."""
        return as_object(self._known.get("lists")).get(key)

    def keep_other_list(self, session: Session, key: str, result: Json) -> None:
        if (self._server.lazy or self.is_kept) and result != self.other_list(key):
            lists = {**self._known.get("lists", {}), key: result}
            self._known = self._known | {"lists": lists}
            if not self.is_private:
                self._remember(session)

    def note_second_page(self, session: Session, key: str, result: Json) -> None:
        """A list that ended in an empty cursor was kept as whole, which this page may disprove."""
        kept = self.other_list(key) or {}
        for name, items in result.items():
            is_more = isinstance(items, list) and items and isinstance(kept.get(name), list)
            if is_more and not starts_over(result, name, kept[name]):
                self.keep_other_list(session, key, {})

    def forget_other_lists(self) -> None:
        self._known = {key: it for key, it in self._known.items() if key != "lists"}

    def _remember(self, session: Session) -> None:
        async def save() -> None:
            # The shield is for a command that lists and ends at once.
            with trio.move_on_after(_STORE_SECONDS, shield=True), suppress(StoreError):
                writer = self._services.store.writer
                await writer.run(listings.save, _row_of(spec), spec.fingerprint, known)

        spec, known = session.spec, dict(self._known)
        if self.is_private:  # Its other lists may hold what its client has made.
            before = self.pristine[1] if self.pristine and self.is_for(spec) else {}
            known["lists"] = before.get("lists", {})
        self.pristine = spec.fingerprint, known
        self.on_pristine()
        if self.is_kept or session.server.lazy or self._server.lazy:
            session.nursery.start_soon(save)

    def _note_gateways(self, gateways: frozenset[str]) -> None:
        """Each gateway tells the next of all that are behind it, so a loop shows in one round."""
        if self._services.store.lease.id not in gateways:
            self._registration.note_gateways(gateways)
            return
        if self._registration.has_listed:
            self._known, self.pristine = {}, None
            self._registration.withdraw()
        raise Looped("is refused, since it leads back to this gateway, which makes a loop")


async def _without_bad_marks(session: Session, tools: list[object]) -> list[object]:
    rules = await argument_rules()
    kept = []
    for tool in tools:
        if problem := rules.find_invalid_x_mcp_header(as_object(tool).get("inputSchema")):
            report = f"tool {as_object(tool).get('name')!r} is left out: {problem}"
            logger.warning("%s: %s", session.server.name, session.clean(report))
        else:
            kept.append(tool)
    return kept


def _row_of(spec: Spec) -> str:
    """Return a list's key in the store: one for the gateway, and one for each kind of client."""
    is_local = spec.folder or spec.features or spec.project or spec.is_legacy or spec.server.holder
    return f"{spec.server.name} {spec.fingerprint}" if is_local else spec.server.name
