"""What outlives the restarts of one connection, and how callers get hold of its session."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import trio
from attrs import frozen

from ..._catalog.calls import Call
from ..._catalog.catalog import ListChanged, Notice
from ..._catalog.source import NEEDS_LOGIN, SourceStatus
from ..._config.models import OWNER, Server, Transport
from ..._errors import Unavailable
from ..._http.access import LoginNeeded
from ..._observe.logfile import log_path
from ..._observe.source_log import SourceLog
from ..._protocol import eras
from ..._protocol.codec import Json
from ...actors import ActorCrashed, ActorUnavailable, Ref, Reply
from ..oauth.credentials import Credentials, needs_login
from ..services import Services
from .questions import Questions
from .session import Session
from .subscriptions import Subscriptions

logger = logging.getLogger(__name__)

# How long a call waits for a restart, beyond the time that the server is known to need.
_RESTART_PATIENCE = 5
# How often calls may cut short the backoff of a remote server.
_NUDGE_SECONDS = 0.5


@frozen
class Checkout:
    """Asks the connection actor for a live session. `None` means that it woke up; ask again."""

    reply: Reply[Session | None]


class Owner(Protocol):
    """The source that a link works for."""

    name: str
    questions: Questions
    credentials: Credentials | None

    def on_tools(self, session: Session, listed: list[object], *, announced: bool) -> None: ...

    def open_transport(self, session: Session) -> AbstractAsyncContextManager[None]: ...

    def on_abandoned(self, session: Session, call: Call) -> None: ...

    def on_gateways(self, gateways: frozenset[str]) -> None: ...

    def adopt_listing(self, link: "Link", session: Session) -> bool: ...


class Link:
    """The link with no `agent` is the server's first, and the one whose tools are listed."""

    def __init__(self, owner: Owner, server: Server, services: Services, agent: str | None) -> None:
        self.owner = owner
        self.server = server
        self.services = services
        self.agent = agent
        self.log = SourceLog(log_path(services.home, owner.name), services.redactor)
        self.ref: Ref[Checkout] | None = None
        self.session: Session | None = None
        self.starting: Session | None = None
        # Closed on purpose, until the next call.
        self.idle = False
        self.last_error: str | None = None
        # While it needs a login: what to do about that.
        self.login_advice: str | None = None
        self.login_wait = trio.CancelScope()
        self.replacements = 0
        self.listed: list[object] = []
        self.subscriptions = Subscriptions()
        self.log_level: str | None = None

        # What the server has taught us.
        self.transport: Transport = server.transport or "http"
        self.refusal_before_sse: str | None = None
        self.probe_first = True
        self.answers_ping = True
        self.start_seconds = 0.0
        self.capabilities: Json = {}

        self.mark_healthy: Callable[[], None] = lambda: None
        self.tools_are_stale = trio.Event()
        self.turn = trio.StrictFIFOLock()
        self._reported: str | None = None
        self._nudged_at = -math.inf
        self._attempt_ended: trio.Event | None = None

    def on_connected(self, session: Session, listed: list[object], began: float) -> None:
        self.starting, self.listed, self.login_advice = None, listed, None
        was_idle = self.idle and bool(self.capabilities)
        self.session, self.idle, self.refusal_before_sse = session, False, None
        self.capabilities, self._reported = session.capabilities, None
        self.start_seconds = trio.current_time() - began
        if not was_idle:
            self.catch_up(tools=False)
        if self.agent is None:
            self.owner.on_tools(session, listed, announced=False)
        self._end_attempt()

    def on_outage(self, reason: str) -> None:
        self.starting = self.login_advice = None
        if self.refusal_before_sse not in (None, reason):
            reason = f"{self.refusal_before_sse}. Tried as SSE, it {reason}"
        if self.transport == "stdio" or reason != self._reported:
            logger.warning("%s %s", self.owner.name, reason)
        self.idle, self.refusal_before_sse = False, None
        self.last_error = self._reported = reason
        if self.agent is None:
            self.services.catalog.stop_expecting(self.owner.name)
        self._end_attempt()

    def on_login_needed(self, need: LoginNeeded) -> None:
        assert self.owner.credentials is not None
        if not need.is_futile:
            self.owner.credentials.offer_login()
        advice, self.refusal_before_sse = self.owner.credentials.advice(need), None
        if self.owner.credentials.is_offering:
            self._reported = advice  # The offer says it better.
        self.on_outage(advice)
        self.login_advice, self.last_error = advice, None

    def on_login_changed(self) -> None:
        """Start over, since a server may bind a session, or its tools, to a login."""
        assert self.ref is not None
        self._stop_waiting_for_login()
        for session in filter(None, (self.session, self.starting)):
            session.is_replaced = True
            session.retire()
        if self.ref.statistics().state in ("restarting", "parked"):
            self._restart_now()

    async def hear_logs(self, level: str) -> None:
        self.log_level = min(level, self.log_level or level, key=eras.LOG_LEVELS.index)
        if self.session is not None:
            await self.session.hear_logs(level)

    def recycle(self, session: Session) -> None:
        self.idle = True
        session.close("was recycled")

    def forget_negotiation(self) -> None:
        self.transport, self.probe_first = self.server.transport or "http", True

    def restart(self, why: str, *, drain: bool) -> None:
        """New calls wait for the next session. With `drain`, those in flight can finish."""
        assert self.ref is not None
        self.log.note(f"restarting: {why}")
        self.forget_negotiation()
        self._stop_waiting_for_login()
        self.last_error = None
        if self.session is not None and not self.session.retired:
            self.session.is_replaced = True
            self.replacements += 1
            self.session.retire() if drain else self.session.close(why)
        elif self.starting is not None:
            self.idle, self.starting.is_replaced = False, True
            self.starting.close(why)
        elif self.idle and self.agent is not None:
            return
        # Otherwise the next session is on its way, and the last may still have calls in flight.
        elif self.idle or not drain or self.ref.statistics().state != "running":
            self.idle = False
            self._restart_now()

    def status(self) -> SourceStatus:
        if self.ref is None:
            return SourceStatus(name=self.owner.name, state="starting")
        actor = self.ref.statistics()
        session = self.session if self.session is not None and not self.session.retired else None
        state: str = actor.state
        if session is None and state in ("starting", "running", "stopping"):
            state = "idle" if self.idle else "starting" if state == "starting" else "restarting"
        if self.login_advice is not None and actor.state == "running":
            state = NEEDS_LOGIN
        return SourceStatus(
            name=self.owner.name,
            state=state,
            pid=session.pid if session else None,
            protocol=session.version if session else None,
            restarts=actor.restarts + self.replacements,
            last_error=self.why_down(),
        )

    def why_down(self) -> str | None:
        """The latest failure. The connection actor records it only after its cleanup."""
        session = None if self.idle else self.session
        lost = session is not None and not session.is_replaced and session.peer.close_reason
        return self.login_advice or lost or self.last_error

    def on_notice(self, method: str, params: Json) -> None:
        kind = method.removeprefix("notifications/").removesuffix("/list_changed")
        if kind == "tools":
            if self.agent is None:
                self.services.catalog.expect(self.owner.name)
            self.tools_are_stale.set()
        elif kind in ("prompts", "resources"):
            is_arrival = not self.services.catalog.has_listed(self.owner.name)
            self.services.catalog.announce(ListChanged(self.owner.name, kind, is_arrival))
        elif kind == "subscriptions/acknowledged":
            self.subscriptions.on_acknowledged()
        elif kind in ("resources/updated", "elicitation/complete"):
            params = eras.without_envelope(params)
            self.services.catalog.announce(Notice(self.owner.name, method, params, self._serves))

    def catch_up(self, *, tools: bool = True) -> None:
        """Take everything that the server might have announced as announced."""
        if tools:
            self.tools_are_stale.set()
        for kind in self.capabilities.keys() & {"prompts", "resources"}:
            self.on_notice(f"notifications/{kind}/list_changed", {})
        for uri in self.subscriptions.uris:
            self.on_notice("notifications/resources/updated", {"uri": uri})

    @property
    def is_expected(self) -> bool:
        """Whether it is starting for some other reason than a failure."""
        return self.idle or self.why_down() is None

    def live_session(self) -> Session | None:
        if self.session is not None and not self.session.retired:
            if self.session.calls or trio.current_time() < self.session.too_old_at:
                return self.session
            self.recycle(self.session)
        return None

    async def checkout(self) -> Session:
        """Return the live session. Only if there is none does this go through the actor."""
        if (session := self.live_session()) is not None:
            return session
        assert self.ref is not None
        if self.login_advice is not None and self.owner.credentials is not None:
            with trio.move_on_after(_RESTART_PATIENCE):  # Its actor may be busy with a refresh.
                await self.owner.credentials.look()
        patience = self.server.connect_timeout if self.is_expected else 2 * self.start_seconds
        with trio.move_on_after(patience + _RESTART_PATIENCE):
            while self.login_advice is None:
                try:
                    session = await self._ask(self.ref)
                except ActorCrashed:
                    continue
                except ActorUnavailable:
                    break
                if session is not None and not session.retired:
                    return session
        if self.login_advice is not None:
            raise needs_login(self.owner.name, self.login_advice)
        if self.ref.statistics().state in ("stopping", "stopped") and self.why_down() is None:
            raise Unavailable(
                f"The call was not sent, because {self.server.name} has been stopped."
            )
        raise self.unavailable(self.why_down() or "did not start in time")

    def unavailable(self, reason: str) -> Unavailable:
        remedy = "restarted" if self.transport == "stdio" else "reconnected"
        return Unavailable(
            f"The call was not sent, because the server {self.server.name} is down. It is being "
            f"{remedy}; try again later. It {reason}"
        )

    async def _ask(self, ref: Ref[Checkout]) -> Session | None:
        if self.transport == "stdio":
            if self._attempt_ended is not None:  # It would refuse us, if it was parked.
                await self._attempt_ended.wait()
            return await ref.ask(Checkout)
        # A remote server comes back by itself, so a call does not wait for the next probe.
        await trio.sleep_until(self._nudged_at + _NUDGE_SECONDS)
        if self._attempt_ended is None and ref.statistics().state in ("restarting", "parked"):
            self._nudged_at, self._attempt_ended = trio.current_time(), trio.Event()
            ref.restart_soon()
        if self._attempt_ended is not None:
            with trio.move_on_after(1 + 2 * self.start_seconds):
                await self._attempt_ended.wait()
        with trio.move_on_after(_NUDGE_SECONDS):
            return await ref.ask(Checkout)
        return None

    def _restart_now(self) -> None:
        assert self.ref is not None
        if self._attempt_ended is None:
            self._attempt_ended = trio.Event()
        self.ref.restart_soon()

    def _stop_waiting_for_login(self) -> None:
        self.login_advice = None
        self.login_wait.cancel()

    def _end_attempt(self) -> None:
        if self._attempt_ended is not None:
            self._attempt_ended.set()
            self._attempt_ended = None

    def _serves(self, agent: str) -> bool:
        return self.server.connection == "shared" or agent == (self.agent or OWNER.name)
