"""A plugin as a source. Wherever its code runs, it is an MCP server to us."""

import hashlib
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import trio

from ..._catalog.calls import Call
from ..._catalog.names import Rank
from ..._catalog.source import Unfit
from ..._config.models import Plugin, SourceEntry
from ..._errors import RpcError
from ..._observe.logfile import log_path
from ..._observe.source_log import SourceLog
from ..._params import object_schema
from ..._platform.child import Child
from ..._platform.code_files import code_files, syntax_error_in
from ..._protocol import eras
from ..._protocol.codec import as_object, decode_own
from ..._protocol.framing import bounded
from ..._protocol.outbox import Outbox
from ..._protocol.peer import Peer
from ..._protocol.requests import WireError
from ..._toolbox.toolbox import LoadFailed, Toolbox, ToolServer, load_toolbox
from ...actors import Outage, Supervisor
from ..mcp.session import Session
from ..mcp.transports.stdio import open_pipes, open_program
from ..services import Services
from ..toolbox_source import ToolboxSource
from .workers import worker_launch, worker_resources

logger = logging.getLogger(__name__)

# How long a cancelled tool has to end by itself, and its worker to say whether it has.
_GRACE_SECONDS, _ANSWER_SECONDS = 0.25, 1
# How long the other calls of a worker that must be killed have to end.
_BYSTANDER_SECONDS = 2


class PluginSource(ToolboxSource):
    server: Plugin
    rank = Rank.LOCAL

    def __init__(self, plugin: Plugin, services: Services, parent: Supervisor) -> None:
        super().__init__(plugin, services, parent)
        self._toolbox: Toolbox | None = None
        self._digest: str | None = None
        self._wants_fresh_code = False

    async def prepare(self, entry: SourceEntry) -> bool:
        """Try edited code before the version that is serving makes way for it."""
        if not isinstance(entry, Plugin) or entry.entry is None:
            return False
        digest = await self._digest_of(entry)
        is_edited = digest != self._digest
        if is_edited or self._differs_at_start(entry):
            with trio.move_on_after(entry.connect_timeout) as waiting:
                toolbox = await self._try(entry)
            if waiting.cancelled_caught:
                raise Unfit(f"It did not load within {entry.connect_timeout:g} s")
            is_our_python = entry.isolation.type != "container"
            if is_our_python and (
                flaw := await trio.to_thread.run_sync(syntax_error_in, entry.entry)
            ):
                raise Unfit(f"It does not load: {flaw}")
            self._toolbox, self._digest = toolbox, digest
        return is_edited

    def restart(self, why: str, *, drain: bool) -> None:
        self._wants_fresh_code = not drain  # A reload has loaded it already.
        super().restart(why, drain=drain)

    def open_transport(self, session: Session) -> AbstractAsyncContextManager[None]:
        is_inline = self.server.isolation.type == "inline"
        return self._open_inline(session) if is_inline else self._open_worker(session)

    def on_abandoned(self, session: Session, call: Call) -> None:
        if session.pid is not None and not session.closed:
            session.nursery.start_soon(self._stop_if_lingering, session, call.record.request_id)

    def _definitions(self, listed: list[object]) -> list[object]:
        """The entry can describe the tool that has its name."""
        plugin, definitions = self.server, [dict(as_object(each)) for each in listed]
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
        log = SourceLog(log_path(self._services.home, self.name), self._services.redactor)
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
            plugin = self.server
            if plugin.function is not None:
                self._toolbox = Toolbox([plugin.function])
            elif self._toolbox is None or self._wants_fresh_code:
                await self._load_afresh(session.log)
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
        self._digest = await self._digest_of(self.server)
        async with (
            self._start_worker(self.server, session.log) as child,
            open_pipes(session, child),
        ):
            yield

    async def _load_afresh(self, log: SourceLog) -> None:
        self._wants_fresh_code = False
        digest = await self._digest_of(self.server)
        try:
            with trio.move_on_after(self.server.connect_timeout):
                self._toolbox, self._digest = await self._load(self.server, log), digest
        except Outage as error:
            if self._toolbox is None:
                raise
            logger.warning("%s keeps its old code. The new %s", self.name, error)

    async def _digest_of(self, plugin: Plugin) -> str:
        def digest() -> str:
            assert plugin.entry is not None
            own = {} if plugin.isolation.type == "inline" else worker_resources(plugin, shared)
            parts = sorted(code_files(plugin.entry).items()), own
            return hashlib.sha256(ascii(parts).encode()).hexdigest()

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

    async def _stop_if_lingering(self, session: Session, request_id: str) -> None:
        """Neither a thread nor a busy loop can be cancelled, but their process can be killed."""

        async def lingers() -> bool:
            with trio.move_on_after(_ANSWER_SECONDS), suppress(RpcError, WireError):
                answer = await session.request(eras.LINGERING, {"request_id": request_id})
                return answer.get("lingers") is not False
            return not session.closed

        await trio.sleep(_GRACE_SECONDS)
        if not await lingers():
            return
        if not session.retired:
            self._link.restart("a cancelled call would not stop", drain=True)
        with trio.move_on_after(_BYSTANDER_SECONDS):
            await session.wait_idle()
        session.kill("was killed, because a cancelled call would not stop")


async def _carry(outbox: Outbox, receive: Callable[[bytes], None]) -> None:
    while await outbox.wait_for_messages():
        for data in outbox.take()[0]:
            receive(data)
