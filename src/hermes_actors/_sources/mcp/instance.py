"""One instance of an MCP server: a subtree with one process or upstream session."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from typing import final

import trio
from attrs import evolve

from ..._calls.call import TOOLS_CALL, Call, Caller
from ..._calls.client import Client
from ..._calls.destination import UNRESPONSIVE, AtOnce, Attempt, Send, SourceStatus, ending_in
from ..._calls.outcome import Answered, Failed, NeverSent, Outcome, reply_of
from ..._catalog.names import Rank
from ..._config.models import OWNER, Agent, Entry, Server
from ..._errors import LAST_OUTPUT, CallError, NeedsLogin, StateReset
from ...actors import Supervisor
from ..oauth.credentials import Credentials
from ..services import Services
from ..source import Source, spawn_subtree
from .adapter import Adapter
from .connection import Connection
from .connection_state import ConnectionState
from .keepalive import Keepalive
from .lifecycle import Event, State
from .listing import Listing
from .questions import Questions
from .sending import after_any_login, send
from .session import Session
from .spec import EVERYONE, Key, Spec
from .utilities import call_utility

# Longer than a child's graces put together.
_STOP_SECONDS = 10
_STATE_RESET = (
    "The server {} has been restarted since your last write. What it held only in memory is gone, "
    "such as an open transaction, page or session. This call was not sent. Set that up again if "
    "you need it, and then repeat the call."
)


@final
class Instance(Source[Server]):
    """A plugin or an attached agent is one of these. A server has a `Pool` of them.

    Its `Adapter` has what is particular to the kind of entry.
    """

    def __init__(
        self,
        spec: Spec,
        services: Services,
        adapter: Adapter,
        credentials: Credentials | None = None,
    ) -> None:
        super().__init__(spec.server, services, spec.project)
        self.credentials = credentials
        # Whether it has had a call, as opposed to a request for a list.
        self.is_used = False
        # Its pool keeps these two: the key that has claimed it, and the clients that list it.
        self.key: Key | None = None
        self.clients: dict[Client, None] = {}
        # Why its pool did not start it for its list, if it did not.
        self.refusal: str | None = None
        # It is given each request first, and may refuse it with a `CallError`.
        self.admit: Callable[[Instance, Client, bool], None] = lambda *_: None
        self.listing = Listing(self.registration, services, adapter)
        self.questions = Questions(lambda: self.entry, self._own_client, services)
        self.state = ConnectionState(spec, self.registration, adapter, credentials)
        self._connection = Connection(self.state, self)
        self._keepalive = Keepalive(self.state)
        self._place_in_tree: tuple[Supervisor, str] | None = None
        self._given: tuple[Spec, frozenset[str]] | None = None
        # Held for each call to a server that takes one at a time.
        self._turn = trio.StrictFIFOLock()

    @property
    def spec(self) -> Spec:
        return self.state.spec

    @property
    def is_running(self) -> bool:
        """Whether it has a process or a connection, or is about to."""
        return self.calls.count > 0 or not self.state.is_asleep

    @property
    def is_starting(self) -> bool:
        """Whether it is about to read its server's list."""
        state = self.state
        return bool(state.posted) or state.snapshot.state in (State.STARTING, State.WAKING)

    @property
    def is_stateless(self) -> bool:
        """Whether its server kept no session, when it was last reached with this spec."""
        return self.listing.is_stateless and self.listing.is_for(self.spec)

    @property
    def is_spare(self) -> bool:
        """Whether it runs only for its list, which none of its clients needs it to keep fresh."""
        is_thrifty = self.entry.holder is not None or all(it.is_thrifty for it in self.clients)
        return not self.is_used and bool(self.clients) and is_thrifty

    @property
    def may_give_way(self) -> bool:
        """An agent on the network never says that it has gone, so long disuse stands for that."""
        if (session := self.state.ready_session()) is None or self.calls.count:
            return False
        idle_ms = 1000 * (trio.current_time() - session.workload.used_at)
        is_agents = self.key not in (None, EVERYONE) and not any(it.place for it in self.clients)
        is_left = idle_ms > self.services.config.settings.limits.session_idle_ms
        return self.is_spare or (
            is_agents and is_left and not self.state.notices.subscriptions.uris
        )

    def given_keys(self, agent: Agent) -> frozenset[str]:
        spec, config = self.spec, self.services.config
        if self._given is None or self._given[0] is not spec:
            self._given = spec, spec.credentials_among(config.credentials)
        token = self.credentials and self.credentials.accepted
        return self._given[1] | {token} if token else self._given[1]

    # Calls

    def checkout(self, call: Call) -> AbstractAsyncContextManager[Send]:
        state = self.state
        is_plain = self.is_used and state.spec.server.supports_parallel_tool_calls
        is_plain = is_plain and call.caller.log_level is None and self.questions.is_settled
        session = state.live_session() if is_plain else None
        if session and (self.key or session.is_stateless):
            return AtOnce(self.calls, partial(state.adapter.send, partial(self._send, session)))
        return self._checkout_in_turn(call)

    @asynccontextmanager
    async def _checkout_in_turn(self, call: Call) -> AsyncIterator[Send]:
        is_list = call.method.endswith("/list")
        if is_list and self.state.is_idle and (known := self.listing.other_list(call.method)):
            yield ending_in(Answered(dict(known)))  # A list is no reason to wake a server.
            return
        self.admit(self, call.caller.client, not is_list)
        self.is_used |= not is_list
        with self.calls:
            turn = None if self.entry.supports_parallel_tool_calls else self._turn
            if turn is not None:
                with call.clock.queued(), call.waiting_for(f"its turn at {self.name}"):
                    await turn.acquire()
            try:
                yield await self._wait_to_send(call)
            finally:
                if turn is not None:
                    turn.release()

    def check_state(self, call: Call) -> None:
        session, writes = self.state.live_session(), call.caller.client.writes
        if session is not None and self._may_leave_state(call, session):
            if not writes.begin(self.name, session):
                raise StateReset(_STATE_RESET.format(self.name))
            writes.take_back(self.name, session)

    async def subscribe(self, uri: str, caller: Caller) -> Callable[[], None]:
        self.admit(self, caller.client, True)
        self.is_used = True
        if isinstance(found := self.state.live_session() or await self._wait_ready(), Failed):
            reply_of(self._screened(found, caller))
        await self.state.notices.subscriptions.add(uri)
        return partial(self.state.notices.subscriptions.remove, uri)

    async def hear_logs(self, level: str, caller: Caller) -> None:
        self.state.notices.want_logs(level)
        if session := self.state.ready_session():
            await session.hear_logs(level)

    def on_roots_changed(self) -> None:
        session = self.state.snapshot.session
        if self.spec.roots_of and session and session.version and not session.modern:
            session.peer.notify("notifications/roots/list_changed")

    def excuse(self, session: Session) -> None:
        """It was recycled, or let go by its server, and no client is to be told of that."""
        for client in self.clients:
            client.writes.excuse(self.name, session)

    async def _wait_ready(self) -> Session | NeverSent:
        self.spawn_actors()
        return await self.state.wait_ready()

    async def _wait_to_send(self, call: Call) -> Send:
        if (session := self.state.live_session()) is None:
            start = f"{self.name} to start. See `hermes-actors logs {self.name}`"
            with (
                call.waiting_for(start),
                call.clock.queued() if self.state.is_expected else nullcontext(),
            ):
                found = await self._wait_ready()
            if isinstance(found, Failed):
                if isinstance(found.reply, NeedsLogin):
                    return ending_in(await after_any_login(self.credentials, found, call))
                return ending_in(self._screened(found, call.caller))
            session = found
            if self.key is None:  # A server that kept no sessions may have begun to.
                self.admit(self, call.caller.client, not call.method.endswith("/list"))
        if call.caller.log_level is not None:
            await session.hear_logs(call.caller.log_level)
        if call.method == TOOLS_CALL:
            await self.questions.wait_settled(session.probe)
        return partial(self.state.adapter.send, partial(self._send, session))

    async def _send(self, session: Session, call: Call, attempt: Attempt) -> Outcome:
        writes = call.caller.client.writes
        if call.method == TOOLS_CALL and call.tool.offered.rank is Rank.UTILITY:
            return await call_utility(call, lambda it: self._send(session, it, attempt))
        # The server has started well, so a call that crashes it must not get it parked. A list
        # must be answered to count, since each restart makes clients ask for one again.
        if not (is_list := call.method.endswith("/list")):
            self._connection.mark_healthy()
        may_leave_state = self._may_leave_state(call, session)
        if may_leave_state and not writes.begin(self.name, session):
            return NeverSent(StateReset(_STATE_RESET.format(self.name)))
        try:
            outcome = await send(self.state, session, call, attempt)
        finally:
            if may_leave_state and not attempt.is_sent:
                writes.take_back(self.name, session)
        if isinstance(outcome, Failed):
            return self._screened(outcome, call.caller)
        if is_list:
            self._connection.mark_healthy()
            result, is_first_page = outcome.reply, not call.params
            if isinstance(result, dict) and is_first_page and not result.get("nextCursor"):
                self.listing.keep_other_list(session, call.method, result)
            elif isinstance(result, dict) and call.params == {"cursor": ""}:
                self.listing.note_second_page(session, call.method, result)
        return outcome

    def _may_leave_state(self, call: Call, session: Session) -> bool:
        is_write = call.method == TOOLS_CALL and not call.plan.is_idempotent
        return is_write and self.entry.keeps_state and not (session.retired or session.is_stateless)

    def _screened(self, failure: Failed, caller: Caller) -> Failed:
        """What a server has written to stderr may be about another agent's call."""
        is_common = self.entry.connection in ("shared", "per_project")
        if (
            is_common
            and caller.agent is not OWNER
            and isinstance(error := failure.reply, CallError)
        ):
            error.message = error.message.partition(LAST_OUTPUT)[0]
        return failure

    def _own_client(self) -> Client | None:
        is_own = self.spec.features is not None and len(self.clients) == 1
        return next(iter(self.clients)) if is_own else None

    # Its life

    async def start(self, parent: Supervisor) -> None:
        """Start one that has no pool."""
        self.key = EVERYONE
        self.place_under(parent, self.name)
        if self.entry.lazy:
            await self.listing.recall(self.spec)
        if not self.listing.is_for(self.spec):
            self.state.restart("is starting", drain=True)
        self.spawn_actors()

    def place_under(self, parent: Supervisor, name: str) -> None:
        self._place_in_tree = parent, name

    def spawn_actors(self) -> None:
        """Until this is first called, it has no part in the tree."""
        if self._subtree is None and self._place_in_tree is not None:
            self._subtree = subtree = spawn_subtree(*self._place_in_tree, is_chain=True)
            self.state.actor = subtree.spawn_nowait(
                self._connection.run, name="connection", stop_timeout=_STOP_SECONDS
            )
            subtree.spawn_nowait(self._keepalive.run, name="keepalive")

    async def stop(self) -> None:
        await self.calls.wait_idle()
        self._place_in_tree = None  # No subtree is made after this.
        await super().stop()

    def restart(self, why: str, *, drain: bool) -> None:
        self.log.note(f"restarting: {why}")
        self.registration.expect()
        if not drain:
            self.state.adapter.want_fresh_code()
        if self.credentials is not None:
            self.credentials.resume_offering()
        self.state.restart(why, drain=drain)

    def recycle(self) -> None:
        if session := self.state.ready_session():
            session.close("was recycled", Event.RECYCLED)

    def on_login_changed(self) -> None:
        if not self.state.is_idle:
            self.registration.expect()
        self.state.on_login_changed()

    def status(self) -> SourceStatus:
        status = evolve(self.state.status(), tools=len(self.registration.offer.tools))
        if self._keepalive.is_unresponsive:
            why = "does not answer a probe. It is hung, or busy with a call that blocks it"
            return evolve(status, state=UNRESPONSIVE, last_error=why)
        return (
            evolve(status, last_error=self.refusal)
            if self.state.is_asleep and self.refusal
            else status
        )

    def pids(self) -> dict[str, int | None]:
        return {self.state.actor.path: self.status().pid} if self.state.actor else {}

    # Reloads

    async def prepare(self, entry: Entry) -> bool:
        if not isinstance(entry, Server):
            return False
        is_changed = type(entry) is not type(self.entry) or self.entry.differs_at_start(entry)
        return await self.state.adapter.prepare(entry, is_changed=is_changed)

    def can_become(self, entry: Entry) -> bool:
        return type(entry) is type(self.entry)

    def reconfigure(self, entry: Server, *, is_edited: bool) -> bool:
        is_no_longer_lazy = self.entry.lazy and not entry.lazy
        needs_restart = self.take_up(evolve(self.spec, server=entry)) or is_edited
        if needs_restart or (is_no_longer_lazy and self.state.is_idle):
            self.restart("its code changed" if is_edited else "its entry changed", drain=True)
        return needs_restart

    def take_up(self, spec: Spec) -> bool:
        """Use `spec` from the next session on. Return whether that should come at once."""
        old, self.state.spec = self.entry, spec
        self.registration.reconfigure(spec.server)
        self.listing.publish(is_news=old.pin != spec.server.pin)
        if needs_restart := old.differs_at_start(spec.server):
            self.listing.forget_other_lists()
        return needs_restart
