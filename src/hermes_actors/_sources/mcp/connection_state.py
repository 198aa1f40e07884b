"""An instance's connection as those outside its actor see it, and how a caller waits for it."""

import math
from contextlib import suppress
from typing import Never

import trio

from ..._calls.destination import NEEDS_LOGIN, SourceStatus
from ..._calls.outcome import Fault, NeverSent
from ..._catalog.catalog import Registration
from ..._errors import Unavailable
from ...actors import ActorUnavailable, Ref
from ..oauth.credentials import Credentials, needs_login
from .adapter import Adapter
from .lifecycle import Effect, Event, Snapshot, State, advance
from .session import Session
from .spec import Spec
from .subscriptions import Notices

# How long a call waits for a restart, beyond the time that the server is known to need.
_RESTART_PATIENCE = 5
# How often calls may cut short the backoff of a remote server.
_NUDGE_SECONDS = 0.5


class ConnectionState:
    """A connection's latest snapshot, and the events that wait for its actor."""

    # The connection actor. It is spawned when the instance is first needed.
    actor: Ref[Never] | None = None

    def __init__(
        self,
        spec: Spec,
        registration: Registration,
        adapter: Adapter,
        credentials: Credentials | None,
    ) -> None:
        # What the next session will be opened with.
        self.spec = spec
        self.registration, self.adapter, self.credentials = registration, adapter, credentials
        self.notices = Notices(registration)
        self.snapshot = Snapshot[Session](State.IDLE)
        self.posted: list[Event] = []
        self._changes = trio.lowlevel.ParkingLot()
        self._start_seconds = 0.0
        self._opened_at = self._ready_at = self._nudged_at = -math.inf

    # For the connection actor

    def feed(
        self, event: Event, session: Session | None = None, reason: str | None = None
    ) -> Effect:
        self.snapshot, effects = advance(self.snapshot, event, session=session, reason=reason)
        if event is Event.OPENED:
            self._opened_at = trio.current_time()
        elif event is Event.CONNECTED:
            self._ready_at = trio.current_time()
            self._start_seconds = self._ready_at - self._opened_at
        self._changes.unpark_all()
        return effects

    def take_posted(self) -> list[Event]:
        posted, self.posted = self.posted, []
        return posted

    async def wait_posted(self) -> None:
        while not self.posted:
            await self._changes.park()

    @property
    def too_old_at(self) -> float:
        return self._ready_at + (self.spec.server.max_lifetime_seconds or math.inf)

    # For the instance

    def wake(self) -> None:
        if self.snapshot.state is State.IDLE:
            self._post(Event.WANTED)

    def restart(self, why: str, *, drain: bool) -> None:
        """New calls wait for the next session. With `drain`, those in flight can finish."""
        state, session = self.snapshot.state, self.snapshot.session
        if session is not None and state is State.READY and drain:
            session.retire(Event.REPLACED)
        elif session is not None:
            session.close(why, Event.REPLACED)
        self._post(Event.REPLACED, interrupt=state is State.DRAINING and not drain)

    def on_login_changed(self) -> None:
        if self.snapshot.session is not None:
            self.snapshot.session.retire(Event.LOGIN_CHANGED)
        self._post(Event.LOGIN_CHANGED)

    def on_new_token(self) -> None:
        if self.snapshot.state is State.NEEDS_LOGIN and self.snapshot.session is None:
            self._post(Event.WANTED)

    def status(self) -> SourceStatus:
        if self.actor is None:
            return SourceStatus(name=self.registration.name, state="idle")
        actor, state, session = self.actor.statistics(), self.snapshot.state, self.ready_session()
        if actor.state in ("parked", "stopped") or session is not None:
            word: str = actor.state
        elif state is State.NEEDS_LOGIN and not self._is_ordered:
            word = NEEDS_LOGIN
        elif self.is_idle:
            word = "idle"
        else:
            word = "starting" if actor.state == "starting" else "restarting"
        return SourceStatus(
            name=self.registration.name,
            state=word,
            pid=session.pid if session else None,
            protocol=session.version if session else None,
            restarts=actor.restarts + self.snapshot.replacements,
            last_error=self._trouble(),
        )

    # For callers

    @property
    def is_recycled(self) -> bool:
        session = self.snapshot.session
        return session is not None and session.ending is Event.RECYCLED

    @property
    def is_idle(self) -> bool:
        """Whether it has no session, for no other reason than that none was needed."""
        state, is_recycled = self.snapshot.state, self.is_recycled
        return (
            is_recycled or state in (State.IDLE, State.WAKING)
        ) and Event.REPLACED not in self.posted

    @property
    def is_asleep(self) -> bool:
        """Whether it has no process, and none is on its way."""
        return self.snapshot.state is State.IDLE and not self.posted

    @property
    def is_expected(self) -> bool:
        """Whether it is starting for some other reason than a failure."""
        return self.is_idle or self._trouble() is None

    def live_session(self) -> Session | None:
        """Return the session if it takes calls now."""
        session = self.ready_session()
        may_be_old = session and session.server.max_lifetime_seconds and not session.workload.calls
        if session and may_be_old and trio.current_time() >= self.too_old_at:
            # Under one call after another, the actor might never find it unused.
            session.close("was recycled", Event.RECYCLED)
            return None
        return session

    async def wait_ready(self) -> Session | NeverSent:
        """Wait a while for a session that takes calls. If none comes, say why."""
        server, credentials = self.spec.server, self.credentials
        if self.snapshot.state is State.NEEDS_LOGIN and credentials is not None:
            with trio.move_on_after(_RESTART_PATIENCE):  # Its actor may be busy with a refresh.
                await credentials.look()
        patience = max(server.connect_timeout + _RESTART_PATIENCE, self._restart_patience)
        with trio.move_on_after(patience) as waiting:
            if session := await self._wait_for_session(waiting):
                return session
        if self.snapshot.state is State.NEEDS_LOGIN and (advice := self._trouble()):
            return NeverSent(needs_login(self.registration.name, advice))
        if self._trouble() is None and self._actor_state in ("stopping", "stopped"):
            stopped = f"The call was not sent, because {server.name} has been stopped."
            return NeverSent(Unavailable(stopped), Fault.DOWN)
        return NeverSent(self.unavailable(self._trouble() or "did not start in time"), Fault.DOWN)

    def unavailable(self, reason: str) -> Unavailable:
        remedy = "reconnected" if self._is_remote else "restarted"
        return Unavailable(
            f"The call was not sent, because the server {self.spec.server.name} is down. It is "
            f"being {remedy}; try again later. It {reason}"
        )

    async def _wait_for_session(self, waiting: trio.CancelScope) -> Session | None:
        began = trio.current_time()
        while (session := self.live_session()) is None:
            state, actor, now = (
                self.snapshot.state,
                self._actor_state,
                trio.current_time(),
            )
            is_resting = state is State.DOWN and actor in ("restarting", "parked")
            if actor == "stopped" or self.registration.is_removed:
                break
            if not self.is_expected:  # It may have failed since the wait began.
                waiting.deadline = min(waiting.deadline, now + self._restart_patience)
            if self.posted:
                pass  # The snapshot is about to change.
            elif state is State.NEEDS_LOGIN:
                break
            elif state is State.IDLE:
                self._post(Event.WANTED)
            elif actor == "parked" and self._trouble() is not None:
                # A call gives a parked server no time, unless it is remote: then one short try.
                if not self._is_remote or (is_resting and self._nudged_at >= began):
                    break
                try_ends = now + _NUDGE_SECONDS + 1 + 2 * self._start_seconds
                waiting.deadline = min(waiting.deadline, try_ends)
            if is_resting and self._is_remote and now >= self._nudged_at + _NUDGE_SECONDS:
                self._nudged_at = now  # It comes back by itself, so the backoff only delays us.
                self._post(Event.WANTED)
            with trio.move_on_after(_NUDGE_SECONDS / 2):  # The supervisor's changes wake nobody.
                await self._changes.park()
        return session

    def _post(self, event: Event, *, interrupt: bool = False) -> None:
        if event not in self.posted:
            self.posted.append(event)
        self._changes.unpark_all()
        # An actor that is down is in its cleanup or its backoff, and would not look for a while.
        if self.actor is not None and (interrupt or self.snapshot.state is State.DOWN):
            with suppress(ActorUnavailable):
                self.actor.restart_soon()

    def ready_session(self) -> Session | None:
        session = self.snapshot.session
        is_ready = self.snapshot.state is State.READY and session and session.ending is None
        return session if is_ready else None

    def _trouble(self) -> str | None:
        """Return the snapshot's trouble, corrected for events that the actor has yet to feed."""
        state, session = self.snapshot.state, self.snapshot.session
        if Event.REPLACED in self.posted or (state is State.NEEDS_LOGIN and self._is_ordered):
            return None
        if state is State.READY and session is not None and session.ending is Event.FAILED:
            return session.peer.close_reason
        return self.snapshot.trouble

    @property
    def _actor_state(self) -> str:
        return "starting" if self.actor is None else self.actor.statistics().state

    @property
    def _restart_patience(self) -> float:
        return _RESTART_PATIENCE + 2 * self._start_seconds

    @property
    def _is_ordered(self) -> bool:
        return Event.REPLACED in self.posted or Event.LOGIN_CHANGED in self.posted

    @property
    def _is_remote(self) -> bool:
        return self.adapter.transport(self.spec.server).is_remote
