"""An MCP server as a source: its instances, and the way of a call to one of them."""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from typing import Never, final

import trio
from attrs import evolve, frozen

from ..._calls.call import TOOLS_CALL, Call, Caller
from ..._calls.destination import UNRESPONSIVE, Attempt, Send, SourceStatus, ending_in
from ..._calls.outcome import Answered, Failed, Outcome, reply_of
from ..._catalog.names import Rank
from ..._config.models import Entry, Server
from ..._errors import NeedsLogin
from ..._protocol.codec import Json
from ..._store.logins import LOCK_SECONDS
from ...actors import Context, Supervisor
from ..oauth.credentials import Credentials, oauth
from ..services import Services
from ..source import Source, spawn_subtree
from .adapter import Adapter
from .connection import Connection
from .instance import DEFAULT, Common, Instance, Key, instance_key
from .keepalive import Keepalive
from .lifecycle import State
from .listing import Listing
from .questions import Questions
from .sending import after_any_login, send
from .session import Session
from .utilities import call_utility

# Longer than a child's graces put together.
_STOP_SECONDS = 10
# A change to one of these keys takes no restart.
_LIVE_KEYS = ("policy", "trust", "pin", "lazy", "screen", "tools")


@frozen
class _Running:
    """An instance with its subtree, and the two actors in that."""

    instance: Instance
    subtree: Supervisor
    connection: Connection
    keepalive: Keepalive


@final
class McpSource(Source[Server]):
    """Any entry that speaks MCP. Its `Adapter` has what is particular to the kind of entry."""

    _supervisor: Supervisor

    def __init__(self, server: Server, services: Services, adapter: Adapter) -> None:
        super().__init__(server, services)
        if server.oauth:
            self.credentials = Credentials(
                server, services, self._on_login_changed, self._on_new_token
            )
        self._adapter = adapter
        self._listing = Listing(self.registration, services, adapter)
        self._common = Common(
            registration=self.registration,
            services=services,
            adapter=adapter,
            listing=self._listing,
            questions=Questions(lambda: self.entry, services),
            credentials=self.credentials,
        )
        self._running: dict[Key, _Running] = {}
        self._spawning = trio.Lock()

    # Calls

    @asynccontextmanager
    async def checkout(self, call: Call) -> AsyncIterator[Send]:
        key = instance_key(self.entry, call.caller)
        if call.method != TOOLS_CALL and (remembered := self._remembered_list(key, call)):
            yield ending_in(Answered(dict(remembered)))
            return
        with self.calls:
            running = self._running.get(key) or await self._find(key)
            turn = None if self.entry.supports_parallel_tool_calls else running.instance.turn
            if turn is not None:
                with call.clock.queued():
                    await turn.acquire()
            try:
                yield await self._wait_to_send(running, call)
            finally:
                if turn is not None:
                    turn.release()

    async def subscribe(self, uri: str, caller: Caller) -> Callable[[], None]:
        instance = (await self._find(instance_key(self.entry, caller))).instance
        if isinstance(found := instance.live_session() or await instance.wait_ready(), Failed):
            reply_of(found)
        await instance.notices.subscriptions.add(uri)
        return partial(instance.notices.subscriptions.remove, uri)

    async def hear_logs(self, level: str, caller: Caller) -> None:
        key = instance_key(self.entry, caller)
        if running := self._running.get(key) or self._running.get(DEFAULT):
            running.instance.notices.want_logs(level)
            if session := running.instance.ready_session():
                await session.hear_logs(level)

    async def _wait_to_send(self, running: _Running, call: Call) -> Send:
        instance = running.instance
        if (session := instance.live_session()) is None:
            with call.clock.queued() if instance.is_expected else nullcontext():
                found = await instance.wait_ready()
            if isinstance(found, Failed):
                if isinstance(found.reply, NeedsLogin):
                    return ending_in(await after_any_login(self.credentials, found, call))
                return ending_in(found)
            session = found
        if call.caller.log_level is not None:
            await session.hear_logs(call.caller.log_level)
        # A pin must hold against what will really run, and an idle default learns nothing new.
        matters = instance.key != DEFAULT and (self.entry.pin or self._is_idle)
        if matters and (tools := running.connection.tools) != self._listing.tools:
            self._listing.take(session, tools or [])
        return partial(self._adapter.send, partial(self._send, running, session))

    async def _send(
        self, running: _Running, session: Session, call: Call, attempt: Attempt
    ) -> Outcome:
        if call.method == TOOLS_CALL and call.tool.offered.rank is Rank.UTILITY:
            return await call_utility(call, lambda it: self._send(running, session, it, attempt))
        # The server has started well, so a call that crashes it must not get it parked. A list
        # must be answered to count, since each restart makes clients ask for one again.
        if not (is_list := call.method.endswith("/list")):
            running.connection.mark_healthy()
        outcome = await send(running.instance, session, call, attempt)
        if is_list and not isinstance(outcome, Failed):
            running.connection.mark_healthy()
            result, is_first_page = outcome.reply, not call.params
            if isinstance(result, dict) and is_first_page and not result.get("nextCursor"):
                self._listing.keep_other_list(session, self._list_key(call), result)
        return outcome

    def _remembered_list(self, key: Key, call: Call) -> Json | None:
        """A list is no reason to wake a lazy server."""
        is_asleep = self._is_idle and (key == DEFAULT or key not in self._running)
        return self._listing.other_list(self._list_key(call)) if is_asleep else None

    def _list_key(self, call: Call) -> str:
        is_shared = self.entry.connection == "shared"
        return call.method if is_shared else f"{call.method} {call.record.agent}"

    # Its life

    async def start(self, parent: Supervisor) -> None:
        async with self._spawning:  # A call can come as soon as the tools are recalled.
            await super().start(parent)

    async def spawn(self, subtree: Supervisor) -> None:
        self._supervisor = subtree
        if self.credentials is not None:
            # A refresh is never cut off, so a stop waits for as long as the lock may be held.
            self.credentials.ref = subtree.spawn_nowait(
                oauth, self.credentials, stop_timeout=LOCK_SECONDS
            )
        is_remembered = self.entry.lazy and await self._listing.recall()
        await self._add(DEFAULT, State.IDLE if is_remembered else State.STARTING)

    def restart(self, why: str, *, drain: bool) -> None:
        self.registration.expect()
        if not drain:
            self._adapter.want_fresh_code()
        if self.credentials is not None:
            self.credentials.resume_offering()
        for running in self._running.values():
            running.instance.restart(why, drain=drain)

    async def stop(self) -> None:
        if self.credentials is not None:
            self.credentials.stop_offering()
        await super().stop()

    def status(self) -> SourceStatus:
        if DEFAULT not in self._running:
            return super().status()
        status = self._running[DEFAULT].instance.status()
        status = evolve(status, tools=len(self.registration.offer.tools))
        if any(running.keepalive.is_unresponsive for running in self._running.values()):
            why = "does not answer a probe. It is hung, or busy with a call that blocks it"
            return evolve(status, state=UNRESPONSIVE, last_error=why)
        return status

    def pids(self) -> dict[str, int | None]:
        instances = (running.instance for running in self._running.values())
        return {instance.actor.path: instance.status().pid for instance in instances}

    @property
    def _is_idle(self) -> bool:
        return DEFAULT in self._running and self._running[DEFAULT].instance.is_idle

    async def _find(self, key: Key) -> _Running:
        async with self._spawning:
            return self._running.get(key) or await self._add(key, State.STARTING)

    async def _add(self, key: Key, state: State) -> _Running:
        subtree = await spawn_subtree(self._supervisor, str(key), is_chain=True)
        instance = Instance(key, self._common, state)
        running = _Running(instance, subtree, Connection(instance), Keepalive(instance))
        instance.actor = subtree.spawn_nowait(
            running.connection.run, name="connection", stop_timeout=_STOP_SECONDS
        )
        subtree.spawn_nowait(running.keepalive.run, name="keepalive")
        self._running[key] = running
        return running

    def _on_login_changed(self) -> None:
        if not self._is_idle:
            self.registration.expect()
        for running in self._running.values():
            running.instance.on_login_changed()

    def _on_new_token(self) -> None:
        for running in self._running.values():
            running.instance.on_new_token()

    # Reloads

    async def prepare(self, entry: Entry) -> bool:
        if not isinstance(entry, Server):
            return False
        return await self._adapter.prepare(entry, is_changed=self._differs_at_start(entry))

    def can_become(self, entry: Entry) -> bool:
        if not isinstance(entry, Server) or type(entry) is not type(self.entry):
            return False
        # A login is bound to the place, and the manner, in which it was made.
        keys = ("oauth", "url", "headers", "ssl_verify", "client_cert")
        is_same = all(getattr(self.entry, key) == getattr(entry, key) for key in keys)
        return is_same or self.entry.oauth is entry.oauth is None

    def reconfigure(self, entry: Server, *, is_edited: bool) -> bool:
        old, needs_restart = self.entry, is_edited or self._differs_at_start(entry)
        self.registration.reconfigure(entry)
        if entry.connection == "shared":
            self.keep_agents(())
        self._listing.publish(is_news=old.pin != entry.pin)
        if needs_restart:
            self._listing.forget_other_lists()
            self.restart("its code changed" if is_edited else "its entry changed", drain=True)
        elif old.lazy and not entry.lazy and self._is_idle:
            self._running[DEFAULT].instance.restart("it is no longer lazy", drain=True)
        return needs_restart

    def keep_agents(self, agents: Collection[str]) -> None:
        for key in [key for key in self._running if key != DEFAULT and key.agent not in agents]:
            self._supervisor.spawn_nowait(_retire, self._running.pop(key), restart="transient")

    def _differs_at_start(self, server: Server) -> bool:
        """Whether it differs in what a running server has been started with, or told."""
        live: Json = {key: getattr(server, key) for key in _LIVE_KEYS}
        return evolve(self.entry, **live) != server


async def _retire(ctx: Context[Never], running: _Running) -> None:
    """Stop an instance when its calls have ended."""
    ctx.ready()
    if (session := running.instance.snapshot.session) is not None:
        await session.workload.wait_idle()
    await running.subtree.stop()
