"""What outlives the restarts of one connection, and how callers get hold of its session."""

from collections.abc import Callable
from typing import Protocol

import trio
from attrs import frozen

from ..._config.models import Server
from ..._errors import Unavailable
from ..._observe.source_log import SourceLog
from ..._wire.codec import Json
from ...actors import ActorCrashed, ActorUnavailable, Ref, Reply
from ..services import Services
from .session import Session

# How long a call waits for a restart, beyond the time that the server is known to need.
_RESTART_PATIENCE = 5


@frozen
class Checkout:
    """Asks the connection actor for a live session, waking the server if it is idle."""

    reply: Reply[Session]


class Owner(Protocol):
    """The source that a link works for."""

    name: str

    def on_tools(self, session: Session, listed: list[object], *, announced: bool) -> None: ...

    def on_notice(self, method: str, params: Json) -> None: ...

    def on_outage(self, reason: str) -> None: ...


class Link:
    def __init__(self, owner: Owner, server: Server, services: Services, log: SourceLog) -> None:
        self.owner = owner
        self.server = server
        self.services = services
        self.log = log
        self.ref: Ref[Checkout] | None = None
        self.session: Session | None = None
        # Closed on purpose, until the next call.
        self.idle = False
        self.last_error: str | None = None

        # What the server has taught us.
        self.probe_first = True
        self.answers_ping = True
        self.start_seconds = 0.0

        self.mark_healthy: Callable[[], None] = lambda: None
        self.tools_are_stale = trio.Event()

    def recycle(self, session: Session) -> None:
        self.idle = True
        session.close("was recycled")

    def why_down(self) -> str | None:
        """The latest failure. The connection actor records it only after its cleanup."""
        lost = self.session is not None and not self.idle and self.session.peer.close_reason
        return lost or self.last_error

    async def checkout(self) -> Session:
        """Return the live session. Only if there is none does this go through the actor."""
        if self.session is not None and not self.session.closed:
            if self.session.calls or trio.current_time() < self.session.too_old_at:
                return self.session
            self.recycle(self.session)
        assert self.ref is not None
        expected_start = self.idle or self.last_error is None
        patience = self.server.connect_timeout if expected_start else 2 * self.start_seconds
        with trio.move_on_after(patience + _RESTART_PATIENCE):
            while True:
                try:
                    session = await self.ref.ask(Checkout)
                except ActorCrashed:
                    continue
                except ActorUnavailable:
                    break
                if not session.closed:
                    return session
        raise Unavailable(
            f"The call was not sent, because the server {self.server.name} is down. It is being "
            f"restarted; try again later. It {self.why_down() or 'did not start in time'}"
        )
