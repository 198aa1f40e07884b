"""The sessions of legacy HTTP clients. Each has a task, so its calls outlive a connection."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from ..._config.live import Principal
from ..._protocol.outbox import Outbox
from ..backend import Backend
from ..client import Client
from .requests import HttpRefusal

# What is kept for a client while it has no stream open. Many never open one.
_BACKLOG_BYTES = 64 * 1024
# When the table is full, a session that has been idle for this long makes room.
_ABANDONED_SECONDS = 60


class HttpSession:
    def __init__(self, backend: Backend, principal: Principal, nursery: trio.Nursery) -> None:
        self.stream = Outbox(high_water_bytes=_BACKLOG_BYTES)
        self.client = Client(backend, principal, self.stream, nursery)
        self.scope = nursery.cancel_scope
        self.idle_since: float | None = None
        self._idle_seconds = backend.settings.limits.session_idle_ms / 1000
        self._users = 0
        self._has_reader = False

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        self.idle_since, self.scope.deadline = None, float("inf")
        try:
            yield
        finally:
            self._users -= 1
            if not self._users:
                self.idle_since = trio.current_time()
                self.scope.deadline = self.idle_since + self._idle_seconds

    @contextmanager
    def reading(self) -> Iterator[Outbox]:
        """Yield the outbox for a GET stream. It takes over from one that may be dead."""
        if self._has_reader:
            self._replace_stream()
        stream, self._has_reader = self.stream, True
        stream.lift_high_water()
        try:
            yield stream
        finally:
            if stream is self.stream:
                self._has_reader = False
                self._replace_stream()

    def _replace_stream(self) -> None:
        was_closed = self.stream.closed
        self.stream.close()
        if not was_closed:
            self.stream = self.client.peer.channel = Outbox(high_water_bytes=_BACKLOG_BYTES)


class Sessions:
    def __init__(self, backend: Backend, nursery: trio.Nursery) -> None:
        self._backend = backend
        self._nursery = nursery
        self._sessions: dict[str, HttpSession] = {}
        self._count = 0

    async def open(self, principal: Principal) -> HttpSession:
        session: HttpSession = await self._nursery.start(self._live, principal)
        return session

    def find(self, session_id: str | None, principal: Principal) -> HttpSession:
        if session_id is None:
            raise HttpRefusal(400, "This needs an Mcp-Session-Id. Send initialize to get one")
        session = self._sessions.get(session_id)
        if (
            session is None
            or session.scope.cancel_called
            or session.client.agent.name != principal.agent.name
        ):
            raise HttpRefusal(404, "Session not found. Send initialize to get a new one")
        session.client.principal = principal  # Its agent may have been given a new token.
        return session

    def end_streams(self) -> None:
        for session in self._sessions.values():
            session.stream.close()

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Take one of the places that sessions and WebSockets share."""
        limit = self._backend.settings.limits.max_sessions
        if self._count >= limit and not self._make_room():
            reason = f"The gateway already has {limit} sessions (max_sessions). Try again later"
            raise HttpRefusal(503, reason, {"retry-after": str(_ABANDONED_SECONDS)})
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1

    def _make_room(self) -> bool:
        idle = {s.idle_since: s for s in self._sessions.values() if s.idle_since is not None}
        if not idle or min(idle) > trio.current_time() - _ABANDONED_SECONDS:
            return False
        idle[min(idle)].idle_since = None
        idle[min(idle)].scope.cancel()
        return True

    async def _live(
        self, principal: Principal, *, task_status: trio.TaskStatus[HttpSession]
    ) -> None:
        with self.counting():
            async with trio.open_nursery() as nursery:
                session = HttpSession(self._backend, principal, nursery)
                self._sessions[session.client.id] = session
                try:
                    with session.client.connected():
                        with session.in_use():  # Starts its idle time.
                            task_status.started(session)
                        await trio.sleep_forever()
                finally:
                    del self._sessions[session.client.id]
                    session.stream.close()
