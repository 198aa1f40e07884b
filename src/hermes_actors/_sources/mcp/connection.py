"""The connection actor. It alone opens and closes a server's transport.

    connect ──> serve ──lost──> Outage: the supervisor restarts us, backs off, or parks us
       ^  ^       │ │ session expired: its calls in flight finish beside the next one
       │  └───────┼─┘
       │          │ idle, or too old
       └──call── wait

A server that needs a login is no outage. The actor waits for one, and spends no restart.

Calls do not pass through the mailbox. A caller checks the live session out and makes its request
in its own task, so cancelling the caller cancels the request, and a call costs no second task.
"""

import math

import trio

from ..._errors import RpcError
from ..._protocol.requests import ConnectionLost, WireError
from ...actors import Context, Outage
from .handshake import Incompatible, shake_hands
from .link import Checkout, Link
from .listing import keep_tools_fresh, list_tools
from .session import Session

# A remote server that hangs up on a session this old with no call in flight is not failing.
_ROUTINE_HANGUP_SECONDS = 5
# How long new calls wait for a replaced process's last calls, before the two run side by side.
_DRAIN_SECONDS = 5
# A server that rejects a good token may think better of it.
_LOGIN_RECHECK_SECONDS = (2, 60)
# What a server of the old SSE transport answers to a POST at its stream's address.
_SSE_STATUSES = (400, 404, 405)


async def connection(ctx: Context[Checkout], link: Link) -> None:
    link.mark_healthy = ctx.healthy
    if link.transport != "stdio":  # It may have been replaced by another kind of server.
        link.forget_negotiation()
    try:
        async with trio.open_nursery() as nursery:
            recheck, longest = _LOGIN_RECHECK_SECONDS
            while True:
                if link.idle and not link.subscriptions.uris:
                    (await anext(ctx)).reply.send(None)
                await nursery.start(_run_session, ctx, link)
                if link.login_advice is None:
                    recheck = _LOGIN_RECHECK_SECONDS[0]
                else:
                    await _wait_for_login(ctx, link, recheck)
                    recheck = min(2 * recheck, longest)
    except* Outage as outages:
        link.on_outage(str(_first_leaf(outages)))
        raise
    except* Exception as bugs:
        link.on_outage(link.services.clean(f"met a bug in the gateway: {_first_leaf(bugs)!r}"))
        raise


async def _wait_for_login(ctx: Context[Checkout], link: Link, seconds: float) -> None:
    with trio.move_on_after(seconds) as link.login_wait:
        async for checkout in ctx:
            checkout.reply.send(None)


async def _run_session(
    ctx: Context[Checkout], link: Link, *, task_status: trio.TaskStatus[None]
) -> None:
    """Reports `started` when it is the next session's turn."""
    async with trio.open_nursery() as nursery:
        session = link.starting = Session(link, nursery)
        async with link.owner.open_transport(session):
            try:
                if await _start(ctx, link, session):
                    await _serve(ctx, link, session)
                    if session.is_replaced and session.transport == "stdio":
                        # The next process may need a port or a lock that this one holds.
                        with trio.move_on_after(_DRAIN_SECONDS):
                            await session.wait_idle()
                    if session.calls and not session.closed:
                        task_status.started()
                        task_status = trio.TASK_STATUS_IGNORED
                        await session.wait_idle()
            finally:
                # Callers hear of it now, and not when the cleanup is over.
                if link.session is session:
                    link.session = None
                session.close("was stopped")
        nursery.cancel_scope.cancel()
    task_status.started()


async def _start(ctx: Context[Checkout], link: Link, session: Session) -> bool:
    """Shake hands and list the tools. Return false to start over in another way."""
    began = trio.current_time()
    link.tools_are_stale = trio.Event()
    failure: BaseException | None = None
    try:
        with trio.move_on_after(link.server.connect_timeout):
            await shake_hands(session, probe_first=link.probe_first)
            await session.nursery.start(link.subscriptions.keep, session)
            if link.log_level is not None:
                await session.hear_logs(link.log_level)
            listed = await list_tools(link, session)
            if not session.is_replaced:
                ctx.ready()
                link.on_connected(session, listed, began)
    except* (Incompatible, RpcError, WireError) as failures:
        failure = _first_leaf(failures)
    if link.session is session:
        return True
    if session.is_replaced:
        return False
    if session.login_need is not None:
        ctx.ready()
        link.on_login_needed(session.login_need)
        return False

    if failure is None:
        reason = f"did not finish starting within {link.server.connect_timeout:g} s"
        raise Outage(f"{reason}. Its last output:\n{tail}" if (tail := link.log.tail()) else reason)
    if _try_another_way(link, session, failure):
        return False
    if isinstance(failure, ConnectionLost):
        raise Outage(str(failure))
    doing = "" if isinstance(failure, Incompatible) else "could not be connected: "
    raise Outage(session.clean(f"{doing}{failure}"))


def _try_another_way(link: Link, session: Session, failure: BaseException) -> bool:
    if session.version is not None:
        return False
    if isinstance(failure, Incompatible):
        may_be_sse = link.server.transport is None and link.transport == "http"
        if may_be_sse and failure.status in _SSE_STATUSES:
            link.transport, link.refusal_before_sse = "sse", session.clean(str(failure))
            return True
    elif link.probe_first and link.server.protocol == "auto" and link.transport != "sse":
        link.probe_first = False  # It may be the probe that killed it.
        return True
    return False


async def _serve(ctx: Context[Checkout], link: Link, session: Session) -> None:
    """Return when the session has been recycled or has expired."""

    async def hand_out() -> None:
        async for checkout in ctx:
            session.used_at = trio.current_time()
            checkout.reply.send(session)

    async def recycle() -> None:
        await _wait_until_due(link, session)
        link.recycle(session)

    began = trio.current_time()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(hand_out)
        nursery.start_soon(keep_tools_fresh, link, session)
        if link.server.idle_timeout_seconds or link.server.max_lifetime_seconds:
            nursery.start_soon(recycle)
        await session.wait_retired()
        nursery.cancel_scope.cancel()

    if session.peer.close_reason is not None and not link.idle and not session.is_replaced:
        quiet_for = trio.current_time() - max(began, session.used_at)
        was_quiet = quiet_for > _ROUTINE_HANGUP_SECONDS and not session.calls
        if link.transport != "stdio" and was_quiet and not session.is_hung:
            return
        link.last_error = session.peer.close_reason
        raise Outage(link.last_error)


async def _wait_until_due(link: Link, session: Session) -> None:
    server = session.server
    session.used_at = trio.current_time()
    session.too_old_at = session.used_at + (server.max_lifetime_seconds or math.inf)
    while True:
        await session.wait_idle()
        if link.subscriptions.uris:  # A server that is being listened to is not idle.
            session.used_at = trio.current_time()
        due = min(session.too_old_at, session.used_at + (server.idle_timeout_seconds or math.inf))
        if due <= trio.current_time():
            return
        await trio.sleep_until(due)


def _first_leaf(error: BaseException) -> BaseException:
    return _first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
