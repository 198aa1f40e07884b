"""A plugin as a source. Wherever its code runs, it is an MCP server to us."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import cast

import trio
from attrs import evolve

from ..._addresses import source_name
from ..._calls.call import Call
from ..._calls.destination import Attempt, Send
from ..._calls.outcome import Outcome
from ..._catalog.definitions import OfferedTool
from ..._catalog.names import Rank
from ..._config.models import Plugin, Server
from ..._errors import RpcError
from ..._observe.logfile import log_path
from ..._observe.source_log import SourceLog
from ..._params import object_schema
from ..._platform.child import Child
from ..._platform.code_files import digest_of_code, syntax_error_in
from ..._protocol import eras
from ..._protocol.codec import as_object, decode_own
from ..._protocol.framing import bounded
from ..._protocol.outbox import Outbox
from ..._protocol.peer import Peer
from ..._protocol.requests import WireError
from ..._toolbox.toolbox import LoadFailed, Toolbox, ToolServer, load_toolbox
from ...actors import Outage
from ..mcp.adapter import Adapter
from ..mcp.lifecycle import Event
from ..mcp.session import Session, Transport
from ..mcp.transports.stdio import open_pipes, open_program
from ..own_tools import send_to_toolbox, with_own_policy
from ..services import Services
from ..source import Unfit
from .workers import worker_launch, worker_resources

logger = logging.getLogger(__name__)

# How long a cancelled tool has to end by itself, and its worker to say whether it has.
_GRACE_SECONDS, _ANSWER_SECONDS = 0.25, 1
# How long the other calls of a worker that must be killed have to end.
_BYSTANDER_SECONDS = 2


class PluginAdapter(Adapter):
    """Runs a plugin's code inline or in a worker, and keeps the version that last loaded."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._toolbox: Toolbox | None = None
        self._digest: str | None = None
        self._wants_fresh_code = False

    def transport(self, server: Server) -> Transport:
        if server.isolation.type == "inline":
            return Transport(open=self._open_inline)
        return Transport(open=self._open_worker, on_abandoned=_on_abandoned)

    async def prepare(self, server: Server, *, is_changed: bool) -> bool:
        """Try edited code before the version that is serving makes way for it."""
        if not isinstance(server, Plugin) or server.entry is None:
            return False
        digest = await self._digest_of(server)
        is_edited = digest != self._digest
        if is_edited or is_changed:
            with trio.move_on_after(server.connect_timeout) as waiting:
                toolbox = await self._try(server)
            if waiting.cancelled_caught:
                raise Unfit(f"It did not load within {server.connect_timeout:g} s")
            is_our_python = server.isolation.type != "container"
            if is_our_python and (
                flaw := await trio.to_thread.run_sync(syntax_error_in, server.entry)
            ):
                raise Unfit(f"It does not load: {flaw}")
            self._toolbox, self._digest, self._wants_fresh_code = toolbox, digest, False
        return is_edited

    def want_fresh_code(self) -> None:
        self._wants_fresh_code = True

    def adapt(self, tool: OfferedTool) -> OfferedTool:
        return evolve(with_own_policy(tool), rank=Rank.LOCAL)

    def send(self, send: Send, call: Call, attempt: Attempt) -> Awaitable[Outcome]:
        return send_to_toolbox(send, call, attempt)

    def describe(self, server: Server, listed: list[object]) -> list[object]:
        """The entry can describe the tool that has its name."""
        plugin, definitions = cast(Plugin, server), [dict(as_object(each)) for each in listed]
        for tool in definitions:
            meta = tool["_meta"] = dict(as_object(tool.get("_meta")))
            if params := as_object(meta.pop("hermes-actors/params", None)):
                with suppress(TypeError):
                    tool["inputSchema"] = object_schema(params)
            if output := as_object(tool.get("outputSchema")):
                tool["outputSchema"] = object_schema(output, is_open=True)
            if tool.get("name") == plugin.name:
                given = plugin.description, plugin.params_schema, plugin.output_schema
                keys = "description", "inputSchema", "outputSchema"
                tool |= {key: value for key, value in zip(keys, given, strict=True) if value}
        return list(definitions)

    async def _try(self, plugin: Plugin) -> Toolbox | None:
        log = SourceLog(
            log_path(self._services.home, source_name(plugin.name)), self._services.redactor
        )
        try:
            if plugin.isolation.type == "inline":
                async with log.writing():
                    return await self._load(plugin, log)
            async with self._start_worker(plugin, log, check=True) as child:
                if await child.process.wait() == 0:
                    return None
                last_line = child.last_words().rpartition("\n")[2]
        except* Outage as outages:
            last_line = str(outages.exceptions[0]).removeprefix("could not be loaded: ")
        raise Unfit(f"It does not load: {last_line or 'its process ended'}")

    async def _load(self, plugin: Plugin, log: SourceLog) -> Toolbox:
        assert plugin.entry is not None
        self._services.families.adopt_strays()
        try:
            return await trio.to_thread.run_sync(load_toolbox, plugin.entry, abandon_on_cancel=True)
        except LoadFailed as failure:
            log.write(failure.details.encode(errors="replace"))
            raise Outage(self._services.clean(f"could not be loaded: {failure}")) from None

    @asynccontextmanager
    async def _open_inline(self, session: Session) -> AsyncIterator[None]:
        def log(text: str) -> None:
            session.log.write(text.encode(errors="replace"))

        def receive(data: bytes) -> None:
            session.receive(bounded(data, session.max_message_bytes))

        async with session.log.writing():
            plugin = cast(Plugin, session.server)
            if plugin.function is not None:
                self._toolbox = Toolbox([plugin.function])
            elif self._toolbox is None or self._wants_fresh_code:
                await self._load_afresh(plugin, session.log)
            if self._toolbox is None:
                raise Outage(f"did not load within {plugin.connect_timeout:g} s")
            server = ToolServer(self._toolbox, await self._services.open_resources(), log)
            requests, answers = Outbox(session.max_message_bytes), Outbox()
            session.attach(requests)
            async with trio.open_nursery() as nursery:
                peer = Peer(server, answers, nursery)
                nursery.start_soon(_carry, requests, lambda data: peer.receive(decode_own(data)))
                nursery.start_soon(_carry, answers, receive)
                yield
                nursery.cancel_scope.cancel()

    @asynccontextmanager
    async def _open_worker(self, session: Session) -> AsyncIterator[None]:
        plugin = cast(Plugin, session.server)
        self._digest = await self._digest_of(plugin)
        async with (
            self._start_worker(plugin, session.log) as child,
            open_pipes(session, child),
        ):
            yield

    async def _load_afresh(self, plugin: Plugin, log: SourceLog) -> None:
        self._wants_fresh_code = False
        digest = await self._digest_of(plugin)
        try:
            with trio.move_on_after(plugin.connect_timeout):
                self._toolbox, self._digest = await self._load(plugin, log), digest
        except Outage as error:
            if self._toolbox is None:
                raise
            logger.warning("%s keeps its old code. The new %s", source_name(plugin.name), error)

    async def _digest_of(self, plugin: Plugin) -> str:
        def digest() -> str:
            assert plugin.entry is not None
            own = {} if plugin.isolation.type == "inline" else worker_resources(plugin, shared)
            return digest_of_code(plugin.entry, own)

        shared = self._services.config.resources
        return await trio.to_thread.run_sync(digest)

    @asynccontextmanager
    async def _start_worker(
        self, plugin: Plugin, log: SourceLog, *, check: bool = False
    ) -> AsyncIterator[Child]:
        launch = await trio.to_thread.run_sync(
            worker_launch, plugin, self._services.config.resources, check
        )
        async with open_program(launch, plugin.isolation, log, self._services) as child:
            yield child


def _on_abandoned(session: Session, call: Call) -> None:
    if not session.closed:
        session.nursery.start_soon(_stop_if_lingering, session, call.record.request_id)


async def _stop_if_lingering(session: Session, request_id: str) -> None:
    """Neither a thread nor a busy loop can be cancelled, but their process can be killed."""

    async def lingers() -> bool:
        with trio.move_on_after(_ANSWER_SECONDS), suppress(RpcError, WireError):
            answer = await session.request(eras.LINGERING, {"request_id": request_id})
            return answer.get("lingers") is not False
        return not session.closed

    await trio.sleep(_GRACE_SECONDS)
    if not await lingers():
        return
    session.log.note("restarting: a cancelled call would not stop")
    session.retire(Event.REPLACED)
    with trio.move_on_after(_BYSTANDER_SECONDS):
        await session.workload.wait_idle()
    session.kill("was killed, because a cancelled call would not stop")


async def _carry(outbox: Outbox, receive: Callable[[bytes], None]) -> None:
    while await outbox.wait_for_messages():
        for data in outbox.take()[0]:
            receive(data)
