"""The connection actor. It alone opens and closes a server's transport, and feeds `lifecycle`.

A failure leaves it as an `Outage`, and its supervisor restarts it, backs off, or parks it. All else
happens within one incarnation: a replacement, an expired session, a spell of idleness, a login.

Calls do not pass through it. A caller checks the live session out and makes its request in its
own task, so cancelling the caller cancels the request, and a call costs no second task.
"""

import logging
import math
from typing import Never, NoReturn, Protocol

import trio

from ..._catalog.tools import Offer
from ..._errors import RpcError, first_leaf, with_last_output
from ..._http.access import LoginNeeded
from ..._observe.source_log import SourceLog
from ..._platform.memory import memory_of
from ..._protocol.requests import ConnectionLost, WireError
from ...actors import Context, Outage
from ..services import Services
from .connection_state import ConnectionState
from .handshake import Incompatible, Negotiation
from .lifecycle import Effect, Event, State
from .listing import Listing
from .questions import Questions
from .relisting import Relisting
from .session import Session
from .utilities import login_tool

logger = logging.getLogger(__name__)

# How long new calls wait for a replaced process's last calls, before the two run side by side.
_DRAIN_SECONDS = 5
# A server that rejects a good token may think better of it.
_FIRST_RECHECK_SECONDS, _LONGEST_RECHECK_SECONDS = 2, 60
# How long a start waits for the tools of a server that has declared none.
_UNDECLARED_SECONDS = 1
# How long an instance runs that was started only for its list.
_SPARE_SECONDS = 120
# How often a process's memory is checked; and, with no limit, whether a reload has set one.
_MEMORY_SECONDS, _NEW_LIMIT_SECONDS = 1, 10


class Served(Protocol):
    """The instance that the actor works for."""

    services: Services
    log: SourceLog
    listing: Listing
    questions: Questions

    @property
    def is_spare(self) -> bool: ...

    def excuse(self, session: Session) -> None: ...


class Connection:
    """The actor's own state, which outlives its incarnations."""

    _ctx: Context[Never]

    def __init__(self, state: ConnectionState, instance: Served) -> None:
        self._state = state
        self._instance = instance
        self._has_connected = False
        self._negotiation = self._new_negotiation()
        self._recheck_seconds = _FIRST_RECHECK_SECONDS
        self._reported: str | None = None

    def mark_healthy(self) -> None:
        """Say that the server has done real work, so that its next failure counts as the first."""
        self._ctx.healthy()

    async def run(self, ctx: Context[Never]) -> None:
        self._ctx = ctx
        if self._negotiation.transport.is_remote:  # Another kind of server may have its place now.
            self._negotiation = self._new_negotiation()
        try:
            async with trio.open_nursery() as sessions:
                while True:
                    await sessions.start(self._run_session)
        except* Outage:
            raise
        except* Exception as bugs:
            reason = f"met a bug in the gateway: {first_leaf(bugs)!r}"
            self._feed(Event.FAILED, reason=self._instance.services.clean(reason))
            raise
        finally:
            self._feed(Event.ENDED)

    async def _run_session(self, *, task_status: trio.TaskStatus[None]) -> None:
        """Run one session. It reports `started` once the next may open, even while it drains."""
        async with trio.open_nursery() as nursery:
            await self._wait_for_cause()
            self._feed(Event.OPENED, session := self._new_session(nursery))
            try:
                async with session.transport.open(session):
                    try:
                        if await self._start(session) and await self._serve(session):
                            task_status.started()
                            task_status = trio.TASK_STATUS_IGNORED
                            await session.workload.wait_idle()
                    finally:  # Callers hear of it now, and not when the cleanup is over.
                        session.close("was stopped", Event.REPLACED)
            except* Outage as outages:
                # The failure of a session that was about to be replaced anyway counts for nothing.
                if not self._state.posted:
                    self._fail(str(first_leaf(outages)))
            nursery.cancel_scope.cancel()
        task_status.started()

    async def _wait_for_cause(self) -> None:
        """Feed what has been posted, and return once a session is called for."""
        is_due = False
        while True:
            for event in self._state.take_posted():
                self._feed(event)
                is_due = True
            state = self._state.snapshot.state
            if state is State.IDLE and self._state.notices.subscriptions.uris:
                self._feed(Event.WANTED)
            elif state is State.IDLE:
                self._ctx.ready()
                await self._state.wait_posted()
            elif state is State.NEEDS_LOGIN and not is_due:
                with trio.move_on_after(self._recheck_seconds):
                    await self._state.wait_posted()
                self._recheck_seconds = min(2 * self._recheck_seconds, _LONGEST_RECHECK_SECONDS)
                is_due = True
            else:
                return

    def _new_session(self, nursery: trio.Nursery) -> Session:
        state, instance = self._state, self._instance
        if self._negotiation.spec is not state.spec:
            self._negotiation = self._new_negotiation()
        return Session(
            state.spec,
            self._negotiation.transport,
            nursery,
            services=instance.services,
            log=instance.log,
            questions=instance.questions,
            credentials=state.credentials,
            listener=state.notices,
        )

    async def _start(self, session: Session) -> bool:
        """Shake hands and list the tools. Return false to start over with another session."""
        notices, seconds = self._state.notices, session.server.connect_timeout
        notices.trust_tools()
        tools, failure = None, None
        try:
            with trio.move_on_after(seconds):
                await self._negotiation.shake_hands(session)
                self._instance.listing.greet(session)
                await session.nursery.start(notices.subscriptions.keep, session)
                if notices.log_level is not None:
                    await session.hear_logs(notices.log_level)
                tools = await self._read_first_list(session)
        except* (Incompatible, RpcError, WireError) as failures:
            failure = first_leaf(failures)

        if session.ending in (Event.REPLACED, Event.LOGIN_CHANGED):
            return False
        if tools is not None:
            self._on_connected(session, tools)
            return True
        if session.login_need is not None:
            self._on_login_needed(session.login_need)
            return False
        if failure is None or not self._negotiation.try_another_way(session, failure):
            self._fail(_why_not_started(session, failure))
        return False

    async def _read_first_list(self, session: Session) -> list[object]:
        """Some servers declare no tools and have some, since most clients ask for them anyway."""
        listing = self._instance.listing
        if session.greeting.capabilities.get("tools") is not None or listing.tools:
            return await listing.read(session)
        if self._negotiation.may_ask_undeclared:
            with trio.move_on_after(min(_UNDECLARED_SECONDS, session.server.connect_timeout / 2)):
                return await listing.read(session)
            # It may only be slow, so it is asked once more, and nobody waits for that.
            self._negotiation.may_ask_undeclared = False
            self._state.notices.doubt_tools()
        return []

    def _on_connected(self, session: Session, tools: list[object]) -> None:
        is_first, self._has_connected = not self._has_connected, True
        self._reported, self._recheck_seconds = None, _FIRST_RECHECK_SECONDS
        self._ctx.ready()
        # What a server is remembered to have listed may be out of date too.
        if Effect.CATCH_UP in self._feed(Event.CONNECTED) or is_first:
            self._state.notices.catch_up(session.greeting.capabilities)
        self._instance.listing.take(session, tools, is_first=True)

    def _on_login_needed(self, need: LoginNeeded) -> None:
        credentials = self._state.credentials
        assert credentials is not None
        if not need.is_futile:
            credentials.offer_login()
        if credentials.server.login_holder is not None:
            source = self._state.registration
            source.await_login(Offer([login_tool(source.name)]), credentials.look)
        advice = credentials.advice(need)
        if credentials.is_offering:
            self._reported = advice  # The offer says it better.
        self._ctx.ready()
        self._feed(Event.LOGIN_NEEDED, reason=advice)

    async def _serve(self, session: Session) -> bool:
        """Wait for the session's end. Return whether calls are still finishing in it."""
        state, listing = self._state, self._instance.listing
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Relisting(session, listing, state.notices, state.registration).run)
            nursery.start_soon(self._recycle_when_due, session)
            nursery.start_soon(self._replace_when_grown, session)
            ending = await session.wait_retired()
            nursery.cancel_scope.cancel()
        if ending is Event.FAILED:
            self._fail(str(session.peer.close_reason))
        self._feed(ending)
        if ending is not Event.REPLACED:
            self._instance.excuse(session)
        if ending is Event.REPLACED and not session.transport.is_remote:
            # The next process may need a port or a lock that this one holds.
            with trio.move_on_after(_DRAIN_SECONDS):
                await session.workload.wait_idle()
        return bool(session.workload.calls) and not session.closed

    async def _recycle_when_due(self, session: Session) -> None:
        state, workload, used_at = self._state, session.workload, trio.current_time()
        while True:
            await workload.wait_idle()
            idle_seconds = session.server.idle_timeout_seconds or math.inf
            if self._instance.is_spare:
                idle_seconds = min(idle_seconds, _SPARE_SECONDS)
            is_listened_to = bool(state.notices.subscriptions.uris)
            used_at = trio.current_time() if is_listened_to else max(used_at, workload.used_at)
            if (due := min(state.too_old_at, used_at + idle_seconds)) <= trio.current_time():
                return session.close("was recycled", Event.RECYCLED)
            await trio.sleep_until(due)

    async def _replace_when_grown(self, session: Session) -> None:
        """Replace a process that is over `max_memory_mb`, once its calls in flight have ended.

        One that has had no call is left alone, since its successor would be just as large.
        """
        started_at = session.workload.used_at
        while session.pid is not None:
            limit = self._state.spec.server.max_memory_mb
            await trio.sleep(_MEMORY_SECONDS if limit else _NEW_LIMIT_SECONDS)
            is_used = session.workload.used_at > started_at
            if limit and is_used and (size := math.ceil(memory_of(session.pid) / 2**20)) > limit:
                why = f"has grown to {size:,} MB, which is over its max_memory_mb"
                logger.warning("%s %s, and is restarted", self._state.registration.name, why)
                self._instance.log.note(f"restarting: it {why}")
                return self._state.restart(why, drain=True)
        return None

    def _fail(self, reason: str) -> NoReturn:
        if not self._state.posted:
            self._feed(Event.FAILED, reason=self._negotiation.explain(reason))
        raise Outage(reason) from None

    def _feed(
        self, event: Event, session: Session | None = None, reason: str | None = None
    ) -> Effect:
        effects, source = self._state.feed(event, session, reason), self._state.registration
        if Effect.RENEGOTIATE in effects:
            self._negotiation = self._new_negotiation()
        if Effect.REPORT in effects:
            # A remote server that stays away is tried often, and is reported only once.
            if reason != self._reported or not self._negotiation.transport.is_remote:
                logger.warning("%s %s", source.name, reason)
            self._reported = reason
            source.stop_expecting()
        return effects

    def _new_negotiation(self) -> Negotiation:
        spec = self._state.spec
        return Negotiation(spec, self._state.adapter.transport(spec.server))


def _why_not_started(session: Session, failure: BaseException | None) -> str:
    if failure is None:
        reason = f"did not finish starting within {session.server.connect_timeout:g} s"
        return with_last_output(reason, session.log.tail())
    if isinstance(failure, ConnectionLost):
        return str(failure)
    doing = "" if isinstance(failure, Incompatible) else "could not be connected: "
    return session.clean(f"{doing}{failure}")
