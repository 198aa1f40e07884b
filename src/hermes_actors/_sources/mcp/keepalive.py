"""The keepalive actor, which tells a hung server from a quiet or a busy one.

Any message proves life, an error too, so only a server that has been silent is probed: soon if it
owes an answer, and otherwise after its `keepalive_interval`. One that leaves the probe unanswered
is shown as unresponsive. It is not restarted while it has an excuse: a call from before the probe
that is still awaited, or one that was given up but whose time has not run out. Later calls excuse
nothing, because even a server that does one thing at a time would answer the probe first. On
Streamable HTTP they do, since there each request takes its own way.
"""

import math
from contextlib import suppress
from typing import Never

import psutil
import trio

from ..._errors import RpcError
from ..._protocol.requests import ConnectionLost, WireError
from ...actors import Context
from .link import Link
from .session import PROBE_SECONDS, Session

# How long a server that owes an answer may be silent before it is probed.
_SILENT_WORK_SECONDS = 15
# How long a server that owes no answer has for the probe.
_PATIENCE_SECONDS = 30
_CHECK_SECONDS = 5


async def keepalive(ctx: Context[Never], link: Link) -> None:
    ctx.ready()
    while True:
        session, now = link.session, trio.current_time()
        if session is None or session.retired:
            await trio.sleep(_CHECK_SECONDS)
            continue
        routine_at = session.peer.heard_at + link.server.keepalive_interval
        if (due := min(routine_at, _suspect_at(session))) > now:
            await trio.sleep_until(min(due, now + _CHECK_SECONDS))
        # Some servers die of `ping`, which is too great a risk to run under each slow call.
        elif not await _is_alive(link, session, may_ping=routine_at <= now):
            silence = trio.current_time() - session.peer.heard_at
            session.is_hung = True
            session.close(f"stopped answering: it was silent for {silence:.0f} s")


def _suspect_at(session: Session) -> float:
    """When the calls that it has not answered give cause for a probe."""
    heard_at, abandoned_until = session.peer.heard_at, session.abandoned_work_until
    silent_too_long_at = max(heard_at, session.called_at) + _SILENT_WORK_SECONDS
    if abandoned_until > heard_at:
        return min(silent_too_long_at, abandoned_until)
    return silent_too_long_at if session.calls else math.inf


async def _is_alive(link: Link, session: Session, *, may_ping: bool) -> bool:
    heard_at, began = session.peer.heard_at, trio.current_time()
    if session.probed_at <= heard_at:
        session.probed_at = began
    excuses = session.calls if session.transport == "http" else dict(session.calls)
    work_until = max([session.abandoned_work_until, *(it.expires_at for it in excuses.values())])
    pinging = may_ping and link.answers_ping and not session.modern

    async with trio.open_nursery() as nursery:
        nursery.start_soon(_probe, link, session, "ping" if pinging else None, nursery.cancel_scope)
        while True:
            await trio.sleep(_CHECK_SECONDS)
            if session.peer.heard_at != heard_at or session.retired:
                break
            if pinging:  # Some servers ignore `ping`, so get a second opinion.
                pinging = False
                nursery.start_soon(_probe, link, session, None, nursery.cancel_scope)
            elif awaited := excuses.keys() & session.calls.keys():
                work_until = max(work_until, *(excuses[token].expires_at for token in awaited))
            else:
                patience = PROBE_SECONDS if work_until > heard_at else _PATIENCE_SECONDS
                is_overdue = trio.current_time() >= max(began + patience, work_until)
                if is_overdue or _is_suspended(session.pid):
                    break
        nursery.cancel_scope.cancel()

    alive = session.peer.heard_at != heard_at
    if alive and not session.calls:
        session.abandoned_work_until = -math.inf
    return alive or session.retired


async def _probe(link: Link, session: Session, method: str | None, done: trio.CancelScope) -> None:
    try:
        with suppress(RpcError):
            await session.request(method or ("server/discover" if session.modern else "tools/list"))
    except ConnectionLost:
        if not session.retired:
            return
        if method == "ping" and session.transport == "stdio":
            link.answers_ping = False  # It may be the ping that killed it.
    except WireError:
        return
    else:
        # An error that comes with an HTTP status has not passed through the peer.
        session.peer.heard_at = trio.current_time()
    done.cancel()


def _is_suspended(pid: int | None) -> bool:
    """A process that got SIGSTOP is certainly not at work."""
    if pid is None:
        return False
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.Error:
        return False
