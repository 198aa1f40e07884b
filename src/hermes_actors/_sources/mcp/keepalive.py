"""The keepalive actor, which tells a hung server from a quiet or a busy one.

Any message proves life, an error too, so only a server that has been silent is probed: soon if it
owes an answer, and otherwise after its `keepalive_interval`. One that leaves the probe unanswered
is shown as unresponsive. It is not restarted while it has an excuse: a call from before the probe
that is still awaited, or one that was given up but whose time has not run out. Later calls excuse
nothing, because even a server that does one thing at a time would answer the probe first. On
Streamable HTTP they do, since there each request takes its own way.
"""

import math
from typing import Never

import trio

from ..._platform.child import is_suspended
from ..._protocol.requests import ConnectionLost, WireError
from ...actors import Context
from .connection_state import ConnectionState
from .session import Session

# How long a server that owes an answer may be silent before it is probed.
_SILENT_WORK_SECONDS = 15
# How long a probe may go unanswered before the server counts as unresponsive.
_PROBE_SECONDS = 10
# How long a server that owes no answer has for the probe.
_PATIENCE_SECONDS = 30
_CHECK_SECONDS = 5


class Keepalive:
    """The actor's own state, which outlives its incarnations."""

    def __init__(self, state: ConnectionState) -> None:
        self._state = state
        self._answers_ping = True
        # When the first probe was sent since the server last said anything.
        self._probed_at = -math.inf

    @property
    def is_unresponsive(self) -> bool:
        session, overdue_since = (
            self._state.ready_session(),
            trio.current_time() - _PROBE_SECONDS,
        )
        return session is not None and session.peer.heard_at < self._probed_at <= overdue_since

    async def run(self, ctx: Context[Never]) -> None:
        ctx.ready()
        while True:
            session, now = self._state.ready_session(), trio.current_time()
            if session is None:
                await trio.sleep(_CHECK_SECONDS)
                continue
            routine_at = session.peer.heard_at + session.server.keepalive_interval
            if (due := min(routine_at, _suspect_at(session))) > now:
                await trio.sleep_until(min(due, now + _CHECK_SECONDS))
            # Some servers die of `ping`, which is too great a risk to run under each slow call.
            elif not await self._is_alive(session, may_ping=routine_at <= now):
                silence = trio.current_time() - session.peer.heard_at
                session.close(f"stopped answering: it was silent for {silence:.0f} s")

    async def _is_alive(self, session: Session, *, may_ping: bool) -> bool:
        heard_at, began, workload = session.peer.heard_at, trio.current_time(), session.workload
        if self._probed_at <= heard_at:
            self._probed_at = began
        excuses = workload.calls if session.transport.has_own_streams else dict(workload.calls)
        work_until = max(
            [workload.abandoned_until, *(it.clock.expires_at for it in excuses.values())]
        )
        pinging = may_ping and self._answers_ping and not session.modern
        other = "server/discover" if session.modern else "tools/list"

        async with trio.open_nursery() as nursery:
            nursery.start_soon(
                self._probe, session, "ping" if pinging else other, nursery.cancel_scope
            )
            while True:
                await trio.sleep(_CHECK_SECONDS)
                if session.peer.heard_at != heard_at or session.retired:
                    break
                if pinging:  # Some servers ignore `ping`, so get a second opinion.
                    pinging = False
                    nursery.start_soon(self._probe, session, other, nursery.cancel_scope)
                elif awaited := excuses.keys() & workload.calls.keys():
                    work_until = max(work_until, *(excuses[it].clock.expires_at for it in awaited))
                else:
                    patience = _PROBE_SECONDS if work_until > heard_at else _PATIENCE_SECONDS
                    is_overdue = trio.current_time() >= max(began + patience, work_until)
                    if is_overdue or (session.pid and is_suspended(session.pid)):
                        break
            nursery.cancel_scope.cancel()

        if is_alive := session.peer.heard_at != heard_at:
            workload.note_alive()
        return is_alive or session.retired

    async def _probe(self, session: Session, method: str, done: trio.CancelScope) -> None:
        try:
            await session.probe(method)
        except ConnectionLost:
            if not session.retired:
                return
            if method == "ping" and not session.transport.is_remote:
                self._answers_ping = False  # It may be the ping that killed it.
        except WireError:
            return
        done.cancel()


def _suspect_at(session: Session) -> float:
    """When the calls that it has not answered give cause for a probe."""
    heard_at, workload = session.peer.heard_at, session.workload
    silent_too_long_at = max(heard_at, workload.called_at) + _SILENT_WORK_SECONDS
    if workload.abandoned_until > heard_at:
        return min(silent_too_long_at, workload.abandoned_until)
    return silent_too_long_at if workload.calls else math.inf
