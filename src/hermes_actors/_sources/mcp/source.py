"""An MCP server as a source: its subtree and its tools."""

import logging
from contextlib import nullcontext

import trio

from ..._catalog.calls import Call
from ..._catalog.catalog import ListChanged
from ..._catalog.definitions import admit_tools
from ..._catalog.names import Rank
from ..._catalog.source import SourceStatus, source_name
from ..._config.models import OWNER, Server
from ..._wire.codec import Json, as_object
from ...actors import Supervisor
from ..services import Services
from .attempt import attempt
from .connection import connection
from .keepalive import keepalive
from .link import Link
from .questions import Questions
from .session import Session
from .utilities import call_utility, utility_tools

logger = logging.getLogger(__name__)

# Longer than a child's graces put together.
_STOP_SECONDS = 8


class McpSource:
    def __init__(self, server: Server, services: Services) -> None:
        self.name = source_name(server.name)
        self.policy = server.policy
        self.timeout = server.timeout
        self.instructions: str | None = None
        self.questions = Questions(server, services)
        self._server = server
        self._services = services
        self._catalog = services.catalog
        self._link = Link(self, server, services, None)
        self._agent_links: dict[str, Link] = {}
        self._spawning = trio.Lock()
        self._warnings: set[str] = set()

    async def start(self, parent: Supervisor) -> None:
        """Add this server's subtree, without waiting for the server."""
        self._parent = parent
        await self._start_link(self._link, self.name)

    @property
    def capabilities(self) -> Json:
        wanted = self._server.tools
        hidden = {"resources": not wanted.resources, "prompts": not wanted.prompts}
        return {
            k: v for k, v in self._link.capabilities.items() if v is not None and not hidden.get(k)
        }

    def status(self) -> SourceStatus:
        link = self._link
        if link.ref is None:
            return SourceStatus(name=self.name, state="starting")
        actor = link.ref.statistics()
        session = link.session if link.session is not None and not link.session.retired else None
        state: str = actor.state
        if state in ("running", "stopping") and session is None:
            state = "idle" if link.idle else "restarting"
        return SourceStatus(
            name=self.name,
            state=state,
            pid=session.pid if session else None,
            protocol=session.version if session else None,
            tools=self._catalog.count(self.name),
            restarts=actor.restarts,
            last_error=link.why_down(),
        )

    async def perform(self, call: Call) -> Json:
        link = await self._link_for(call.caller.agent.name)
        async with nullcontext() if self._server.supports_parallel_tool_calls else link.turn:
            if call.tool is None or call.tool.offered.rank is not Rank.UTILITY:
                return await attempt(link, call, call.params)

            async def perform(method: str, params: Json) -> Json:
                call.method = method
                return await attempt(link, call, params)

            call.caller.takes_input_required = False  # It would answer to a different request.
            arguments = as_object(call.params.get("arguments"))
            return await call_utility(call.tool.name, arguments, perform, source=self.name)

    async def subscribe(self, uri: str, agent: str) -> None:
        link = await self._link_for(agent)
        await link.checkout()
        await link.subscriptions.add(uri)

    def unsubscribe(self, uri: str, agent: str) -> None:
        self._agent_links.get(agent, self._link).subscriptions.remove(uri)

    async def hear_logs(self, level: str, agent: str) -> None:
        link = self._agent_links.get(agent, self._link)
        await link.hear_logs(level)

    def on_tools(self, session: Session, listed: list[object], *, announced: bool) -> None:
        self.instructions = session.instructions
        tools, problems = admit_tools(listed, self._server.tools)
        problems += [f"tool {t.definition['name']!r}: {w}" for t in tools for w in t.warnings]
        for problem in problems:
            if problem not in self._warnings:
                logger.warning("%s: %s", self.name, session.clean(problem))
        self._warnings = set(problems)

        own_names = {tool.definition["name"] for tool in tools}
        utilities = utility_tools(self.name, session.capabilities, self._server.tools)
        tools += [tool for tool in utilities if tool.definition["name"] not in own_names]
        if not self._catalog.publish(self.name, tools) and announced:
            self._catalog.announce(ListChanged(self.name, "tools"))

    async def _link_for(self, agent: str) -> Link:
        if self._server.connection == "shared" or agent == OWNER.name:
            return self._link
        if agent not in self._agent_links:
            async with self._spawning:
                if agent not in self._agent_links:
                    link = Link(self, self._server, self._services, agent)
                    await self._start_link(link, f"{self.name}@{agent}")
                    self._agent_links[agent] = link
        return self._agent_links[agent]

    async def _start_link(self, link: Link, name: str) -> None:
        subtree = await self._parent.spawn_supervisor(name=name, strategy="rest_for_one")
        link.ref = subtree.spawn_nowait(connection, link, stop_timeout=_STOP_SECONDS)
        subtree.spawn_nowait(keepalive, link)
