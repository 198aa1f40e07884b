"""An MCP server as a source: its subtree, its tools, and what a failed request is called."""

import logging
from contextlib import nullcontext

import trio
from attrs import evolve

from ..._catalog.catalog import ListChanged
from ..._catalog.definitions import admit_tools
from ..._catalog.names import Rank
from ..._catalog.source import Call, SourceStatus, source_name
from ..._config.models import Server
from ..._errors import CallError, OutcomeUnknown, Overloaded, RpcError, TooLarge
from ..._observe.source_log import SourceLog, log_path
from ..._wire.codec import Json, as_object
from ..._wire.requests import Congested, ConnectionLost, MessageTooLarge, WireError
from ...actors import Supervisor
from ..services import Services
from .connection import connection
from .keepalive import keepalive
from .link import Link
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
        self._server = server
        self._catalog = services.catalog
        log = SourceLog(log_path(services.home, self.name), services.redactor)
        self._link = Link(self, server, services, log)
        self._turn = nullcontext() if server.supports_parallel_tool_calls else trio.StrictFIFOLock()
        self._warnings: set[str] = set()

    async def start(self, parent: Supervisor) -> None:
        """Add this server's subtree, without waiting for the server."""
        subtree = await parent.spawn_supervisor(name=self.name, strategy="rest_for_one")
        self._link.ref = subtree.spawn_nowait(connection, self._link, stop_timeout=_STOP_SECONDS)
        subtree.spawn_nowait(keepalive, self._link)

    def status(self) -> SourceStatus:
        link = self._link
        if link.ref is None:
            return SourceStatus(name=self.name, state="starting")
        actor = link.ref.statistics()
        session = link.session if link.session is not None and not link.session.closed else None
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
        if call.tool is not None and call.tool.offered.rank is Rank.UTILITY:
            return await self._call_utility(call.tool.name, call)
        async with self._turn:
            while True:
                session = await self._link.checkout()
                try:
                    result = await session.perform(call)
                except RpcError:
                    self._link.mark_healthy()
                    raise
                except WireError as error:
                    # A request that a dead connection never took loses nothing by waiting.
                    if call.may_have_run or not isinstance(error, ConnectionLost):
                        raise self._explain(error, call) from error
                else:
                    self._link.mark_healthy()
                    return result

    def on_tools(self, session: Session, listed: list[object], *, announced: bool) -> None:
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

    def on_notice(self, method: str, params: Json) -> None:
        if method == "notifications/tools/list_changed":
            self._catalog.expect(self.name)

    def on_outage(self, reason: str) -> None:
        logger.warning("%s %s", self.name, reason)
        self._catalog.stop_expecting(self.name)

    async def _call_utility(self, name: str, call: Call) -> Json:
        async def perform(method: str, params: Json) -> Json:
            return await self.perform(evolve(call, method=method, params=params, tool=None))

        arguments = as_object(call.params.get("arguments"))
        return await call_utility(name, arguments, perform, source=self.name)

    def _explain(self, error: WireError, call: Call) -> CallError:
        advice = "It may have run, so check its effect before you repeat it."
        match error:
            case MessageTooLarge():
                what = "answer" if call.may_have_run else "request"
                return TooLarge(
                    f"The {what} is {error}. Ask for less, or raise max_message_bytes.",
                    may_have_run=call.may_have_run,
                )
            case Congested():
                return Overloaded(
                    f"The server {self.name} is not reading its input, so the call was not sent. "
                    "Try again later."
                )
            case ConnectionLost():
                return OutcomeUnknown(
                    f"The call got no answer. {advice} The server {self.name} {error}"
                )
        return OutcomeUnknown(f"The answer of {self.name} cannot be read: {error}. {advice}")
