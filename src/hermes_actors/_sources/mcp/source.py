"""An MCP server as a source: its subtrees and its tools."""

import logging
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Never

import trio
from attrs import evolve

from ..._addresses import source_name
from ..._catalog.calls import Call
from ..._catalog.catalog import ListChanged
from ..._catalog.definitions import admit_tools
from ..._catalog.names import Rank, without_source
from ..._catalog.patterns import covers_loosely
from ..._catalog.source import UNRESPONSIVE, OfferedTool, SourceStatus
from ..._config.models import OWNER, Policy, Server, SourceEntry
from ..._in_flight import InFlight
from ..._protocol.codec import Json, as_object
from ..._protocol.requests import Looped
from ..._store.logins import LOCK_SECONDS
from ...actors import Context, Supervisor
from ..oauth.actor import oauth
from ..oauth.credentials import Credentials
from ..services import Services, spawn_subtree
from .attempt import attempt
from .connection import connection
from .keepalive import keepalive
from .link import Link
from .questions import Questions
from .remembered import recall, remember
from .session import Session
from .transports import open_transport
from .utilities import call_utility, utility_tools

logger = logging.getLogger(__name__)

# Longer than a child's graces put together.
_STOP_SECONDS = 10
_LIVE_KEYS = ("policy", "trust", "pin", "lazy", "screen", "tools")


class McpSource:
    def __init__(self, server: Server, services: Services, parent: Supervisor) -> None:
        self.name = source_name(server.name)
        self.server = server
        self.questions = Questions(server, services)
        self._services = services
        self._catalog = services.catalog
        self._parent = parent
        self.credentials = (
            Credentials(server, services, self._on_login_changed, self._on_new_token)
            if server.oauth
            else None
        )
        self._link = Link(self, server, services, None)
        self._agent_links: dict[str, Link] = {}
        self._subtrees: dict[Link, Supervisor] = {}
        self._spawning = trio.Lock()
        self._listing: Json = {}
        self._warnings: set[str] = set()
        self._calls = InFlight()

    @property
    def entry(self) -> Server:
        return self.server

    @property
    def policy(self) -> Policy:
        return self.server.policy

    @property
    def is_trusted(self) -> bool:
        return self.server.trust == "full"

    @property
    def is_pinned(self) -> bool:
        return self.server.pin

    @property
    def instructions(self) -> str | None:
        return self._listing.get("instructions")

    @property
    def withheld(self) -> Mapping[str, str]:
        offered = {tool.definition["name"] for tool in self._catalog.offers(self.name)}
        names = (str(as_object(tool).get("name")) for tool in self._listing.get("tools", ()))
        why = "left out by its entry's `tools`, or malformed"
        return {name: why for name in names if name not in offered}

    @property
    def idle_excludes(self) -> list[str]:
        names = [str(as_object(tool).get("name")) for tool in self._listing.get("tools", ())]
        patterns = self.server.tools.exclude if self._listing else ()
        entry = self.server.name
        return [it for it in patterns if not covers_loosely(without_source(entry, [it]), *names)]

    @property
    def capabilities(self) -> Json:
        wanted = self.server.tools
        hidden = {"resources": not wanted.resources, "prompts": not wanted.prompts}
        declared = self._listing.get("capabilities", {})
        return {k: v for k, v in declared.items() if v is not None and not hidden.get(k)}

    async def start(self) -> None:
        """Add this server's subtree, without waiting for the server."""
        if self.server.lazy and (listing := await recall(self._services.store, self.server)):
            self._link.idle, self._listing = True, listing
            self._publish()
        await self._start_link(self._link, self.name)

    async def stop_when_drained(self) -> None:
        if self.credentials is not None:
            self.credentials.stop_offering()
        await self._calls.wait_idle()
        await self.stop()

    async def stop(self) -> None:
        for subtree in reversed(list(self._subtrees.values())):
            await subtree.stop()

    @property
    def is_busy(self) -> bool:
        return self._calls.count > 0

    async def prepare(self, entry: SourceEntry) -> bool:
        return False

    def can_become(self, server: SourceEntry) -> bool:
        if not isinstance(server, Server) or type(server) is not type(self.server):
            return False
        # A login is bound to the place, and the manner, in which it was made.
        keys = ("oauth", "url", "headers", "ssl_verify", "client_cert")
        is_same = all(getattr(self.server, key) == getattr(server, key) for key in keys)
        return is_same or self.server.oauth is server.oauth is None

    def reconfigure(self, server: SourceEntry, *, is_edited: bool) -> bool:
        assert isinstance(server, Server)
        needs_restart = is_edited or self._differs_at_start(server)
        old, self.server = self.server, server
        if needs_restart:
            self.questions = Questions(server, self._services)
        if server.connection == "shared":
            self.keep_agents(())
        for link in self._subtrees:
            link.server = server
        if self._listing:
            self._publish(announced=old.pin != server.pin)
        if needs_restart:
            self._listing.pop("lists", None)
            self.restart("its code changed" if is_edited else "its entry changed", drain=True)
        elif old.lazy and not server.lazy and self._link.idle:
            self._link.restart("it is no longer lazy", drain=True)
        return needs_restart

    def keep_agents(self, agents: Collection[str]) -> None:
        """End the connections of all others, each when its calls have ended."""
        for agent in self._agent_links.keys() - agents:
            link = self._agent_links.pop(agent)
            self._parent.spawn_nowait(_retire, link, self._subtrees.pop(link), restart="transient")

    def restart(self, why: str, *, drain: bool) -> None:
        self._catalog.expect(self.name)
        if self.credentials is not None:
            self.credentials.is_declined = False
        for link in self._subtrees:
            link.restart(why, drain=drain)

    def status(self) -> SourceStatus:
        status = evolve(self._link.status(), tools=self._catalog.count(self.name))
        if any(link.session and link.session.is_unresponsive for link in self._subtrees):
            why = "does not answer a probe. It is hung, or busy with a call that blocks it"
            return evolve(status, state=UNRESPONSIVE, last_error=why)
        return status

    def pids(self) -> dict[str, int | None]:
        """By the path of the actor that owns the process."""
        return {link.ref.path: link.status().pid for link in self._subtrees if link.ref}

    async def perform(self, call: Call) -> Json:
        if call.tool is None and self._link.idle:  # Listing is no reason to wake a lazy server.
            remembered = self._listing.get("lists", {}).get(self._list_key(call))
            if remembered is not None and call.caller.agent.name not in self._agent_links:
                return dict(remembered)
        with self._calls:
            link = await self._link_for(call.caller.agent.name)
            if self.server.supports_parallel_tool_calls:
                return await self._perform(link, call)
            with call.waiting_its_turn():
                await link.turn.acquire()
            try:
                return await self._perform(link, call)
            finally:
                link.turn.release()

    async def subscribe(self, uri: str, agent: str) -> None:
        link = await self._link_for(agent)
        await link.checkout()
        await link.subscriptions.add(uri)

    def unsubscribe(self, uri: str, agent: str) -> None:
        if link := self._existing_link(agent):
            link.subscriptions.remove(uri)

    async def hear_logs(self, level: str, agent: str) -> None:
        await self._agent_links.get(agent, self._link).hear_logs(level)

    def open_transport(self, session: Session) -> AbstractAsyncContextManager[None]:
        return open_transport(session)

    def on_abandoned(self, session: Session, call: Call) -> None:
        pass

    def on_gateways(self, gateways: frozenset[str]) -> None:
        """Each gateway tells the next of all that are behind it, so a loop shows in one round."""
        catalog, is_listed = self._catalog, self._catalog.sources.get(self.name) is self
        if self._services.store.lease.id in gateways:
            if is_listed and catalog.has_listed(self.name):
                kinds, self._listing = self.capabilities.keys() & {"prompts", "resources"}, {}
                catalog.withdraw(self.name, kinds)
            raise Looped("is refused, since it leads back to this gateway, which makes a loop")
        if is_listed and gateways != catalog.gateways.get(self.name, frozenset()):
            catalog.gateways[self.name] = gateways
            catalog.announce(ListChanged(self.name, "tools", not catalog.has_listed(self.name)))

    def on_tools(self, session: Session, listed: list[object], *, announced: bool) -> None:
        self._listing = self._listing | {
            "tools": listed,
            "capabilities": session.capabilities,
            "instructions": session.instructions,
        }
        self._remember(session)
        self._publish(announced=announced)

    def adopt_listing(self, link: Link, session: Session) -> bool:
        """List the tools of the connection that a call is about to use, where that matters.

        A pin must hold against what will really run, and an idle first link learns nothing new.
        """
        matters = self.server.pin or self._link.idle
        if not matters or link.listed == self._listing.get("tools"):
            return False
        self.on_tools(session, link.listed, announced=False)
        return True

    def _differs_at_start(self, server: Server) -> bool:
        """In what a running server has been started with, or told."""
        live: Json = {key: getattr(server, key) for key in _LIVE_KEYS}
        return evolve(self.server, **live) != server

    def _definitions(self, listed: list[object]) -> list[object]:
        return listed

    def _adapt(self, tool: OfferedTool) -> OfferedTool:
        return tool

    def _on_login_changed(self) -> None:
        if not self._link.idle and self._catalog.sources.get(self.name) is self:
            self._catalog.expect(self.name)
        for link in self._subtrees:
            link.on_login_changed()

    def _on_new_token(self) -> None:
        for link in self._subtrees:
            link.login_wait.cancel()

    def _remember(self, session: Session) -> None:
        if session.server.lazy or self.server.lazy:
            session.nursery.start_soon(
                remember, self._services.store, session.server, self._listing
            )

    async def _perform(self, link: Link, call: Call) -> Json:
        if call.tool is not None and call.tool.offered.rank is Rank.UTILITY:
            return await self._call_utility(link, call, call.tool.name)
        result = await attempt(link, call, call.params)
        is_whole_list = call.method.endswith("/list") and not (
            call.params or result.get("nextCursor")
        )
        if self.server.lazy and is_whole_list and (session := link.live_session()):
            lists = {**self._listing.get("lists", {}), self._list_key(call): result}
            if lists != self._listing.get("lists"):
                self._listing = self._listing | {"lists": lists}
                self._remember(session)
        return result

    def _list_key(self, call: Call) -> str:
        is_shared = self.server.connection == "shared"
        return call.method if is_shared else f"{call.method} {call.caller.agent.name}"

    def _publish(self, *, announced: bool = False) -> None:
        exclude = tuple(without_source(self.server.name, self.server.tools.exclude))
        wanted = evolve(self.server.tools, exclude=exclude)
        tools, problems = admit_tools(self._definitions(self._listing["tools"]), wanted)
        tools = list(map(self._adapt, tools))
        problems += [f"tool {t.definition['name']!r}: {w}" for t in tools for w in t.warnings]
        for problem in problems:
            if problem not in self._warnings:
                logger.warning("%s: %s", self.name, self._services.clean(problem))
        self._warnings = set(problems)

        own_names = {tool.definition["name"] for tool in tools}
        utilities = utility_tools(self.name, self._listing["capabilities"], self.server.tools)
        tools += [tool for tool in utilities if tool.definition["name"] not in own_names]
        is_listed = self._catalog.sources.get(self.name) is self  # It may be draining.
        if is_listed and not self._catalog.publish(self.name, tools) and announced:
            self._catalog.announce(ListChanged(self.name, "tools"))

    async def _call_utility(self, link: Link, call: Call, name: str) -> Json:
        async def perform(method: str, params: Json) -> Json:
            call.method = method
            return await attempt(link, call, params)

        call.caller.takes_input_required = False  # It would answer to a different request.
        arguments = as_object(call.params.get("arguments"))
        return await call_utility(name, arguments, perform, source=self.name)

    def _existing_link(self, agent: str) -> Link | None:
        if self.server.connection == "shared" or agent == OWNER.name:
            return self._link
        return self._agent_links.get(agent)

    async def _link_for(self, agent: str) -> Link:
        if link := self._existing_link(agent):
            return link
        async with self._spawning:
            if agent not in self._agent_links:
                link = Link(self, self.server, self._services, agent)
                await self._start_link(link, f"{self.name}@{agent}")
                self._agent_links[agent] = link
        return self._agent_links[agent]

    async def _start_link(self, link: Link, name: str) -> None:
        subtree = await spawn_subtree(self._parent, name, "rest_for_one")
        if self.credentials is not None and link is self._link:
            # A refresh is never cut off, so a stop waits for as long as the lock may be held.
            self.credentials.ref = subtree.spawn_nowait(
                oauth, self.credentials, stop_timeout=LOCK_SECONDS
            )
        link.ref = subtree.spawn_nowait(connection, link, stop_timeout=_STOP_SECONDS)
        subtree.spawn_nowait(keepalive, link)
        self._subtrees[link] = subtree


async def _retire(ctx: Context[Never], link: Link, subtree: Supervisor) -> None:
    ctx.ready()
    if link.session is not None:
        await link.session.wait_idle()
    await subtree.stop()
