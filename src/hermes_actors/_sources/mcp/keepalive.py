"""The keepalive actor, which tells a hung server from a quiet or a busy one.

Any message proves life, an error too, so only a server that has been silent is probed. One that
leaves the probe unanswered is not hung while it has an excuse: a call from before the probe that
is still awaited, or one that was given up but whose `timeout` has not run out. Later calls excuse
nothing, because even a server that does one thing at a time would answer the probe first.
"""

from contextlib import suppress
from typing import Never

import psutil
import trio

from ..._errors import RpcError
from ..._wire.requests import ConnectionLost, WireError
from ...actors import Context
from .link import Link
from .session import Session

_PATIENCE_SECONDS = 30
_CHECK_SECONDS = 5


async def keepalive(ctx: Context[Never], link: Link) -> None:
    ctx.ready()
    while True:
        session, interval = link.session, link.server.keepalive_interval
        if session is None or session.retired:
            await trio.sleep(interval)
        elif (due := session.peer.heard_at + interval) > trio.current_time():
            await trio.sleep_until(due)
        elif not await _is_alive(link, session):
            silence = trio.current_time() - session.peer.heard_at
            session.is_hung = True
            session.close(f"stopped answering: it was silent for {silence:.0f} s")


async def _is_alive(link: Link, session: Session) -> bool:
    heard_at = session.peer.heard_at
    earlier_calls = set(session.calls)
    abandoned_work_until = session.abandoned_work_until
    excused_at = trio.current_time()
    pinging = link.answers_ping and not session.modern

    async with trio.open_nursery() as nursery:
        nursery.start_soon(_probe, link, session, "ping" if pinging else None, nursery.cancel_scope)
        while True:
            await trio.sleep(_CHECK_SECONDS)
            if session.peer.heard_at != heard_at:
                break
            if pinging:  # Some servers ignore `ping`, so get a second opinion.
                pinging = False
                nursery.start_soon(_probe, link, session, None, nursery.cancel_scope)
                continue
            if still_awaited := earlier_calls & session.calls.keys():
                deadlines = (session.calls[token].deadline for token in still_awaited)
                abandoned_work_until = max(abandoned_work_until, *deadlines)
                excused_at = trio.current_time()
            elif _is_suspended(session.pid):
                break
            if trio.current_time() >= max(excused_at, abandoned_work_until) + _PATIENCE_SECONDS:
                break
        nursery.cancel_scope.cancel()

    alive = session.peer.heard_at != heard_at
    if alive and not session.calls:
        session.abandoned_work_until = trio.current_time()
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
    done.cancel()


def _is_suspended(pid: int | None) -> bool:
    """A process that got SIGSTOP is certainly not at work."""
    if pid is None:
        return False
    try:
        return bool(psutil.Process(pid).status() == psutil.STATUS_STOPPED)
    except psutil.Error:
        return False
