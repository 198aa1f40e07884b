"""The connection actor. It alone opens and closes a server's transport.

    connect ──> serve ──lost──> Outage: the supervisor restarts us, backs off, or parks us
       ^          │ idle, or too old
       └──call── wait

Calls do not pass through the mailbox. A caller checks the live session out and makes its request
in its own task, so cancelling the caller cancels the request, and a call costs no second task.
"""

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from ..._errors import RpcError
from ..._wire.codec import Json, as_object
from ..._wire.jsonrpc import METHOD_NOT_FOUND
from ..._wire.pages import read_pages
from ..._wire.requests import ConnectionLost, WireError
from ...actors import Context, Outage
from .handshake import Incompatible, shake_hands
from .link import Checkout, Link
from .session import Session
from .stdio import open_stdio

logger = logging.getLogger(__name__)

# A server that announces a change whenever it is listed must not keep us both spinning.
_RELIST_INTERVAL = 0.1
_LISTEN_RETRY_SECONDS = 2


async def connection(ctx: Context[Checkout], link: Link) -> None:
    link.mark_healthy = ctx.healthy
    waker = None
    while True:
        if link.idle and waker is None:
            waker = await anext(ctx)
        try:
            async with _open_session(link) as session:
                if await _start(link, session):
                    if waker is not None:
                        waker.reply.send(session)
                        waker = None
                    await _serve(ctx, link, session)
        except* Outage as outages:
            link.idle = False
            link.last_error = str(_first_leaf(outages))
            link.owner.on_outage(link.last_error)
            raise


@asynccontextmanager
async def _open_session(link: Link) -> AsyncIterator[Session]:
    async with trio.open_nursery() as nursery:
        session = Session(link.server, link.services, link.log, partial(_on_notice, link), nursery)
        async with open_stdio(session):
            try:
                yield session
            finally:
                # Callers hear of it now, and not when the cleanup is over.
                link.session = None
                session.close("was stopped")


def _on_notice(link: Link, method: str, params: Json) -> None:
    if method == "notifications/tools/list_changed":
        link.tools_are_stale.set()
    link.owner.on_notice(method, params)


async def _start(link: Link, session: Session) -> bool:
    """Shake hands and list the tools. Return false to start over without the probe."""
    began = trio.current_time()
    link.tools_are_stale = trio.Event()
    failure: BaseException | None = None
    try:
        with trio.move_on_after(link.server.connect_timeout):
            await shake_hands(session, probe_first=link.probe_first)
            link.owner.on_tools(session, await _list_tools(session), announced=False)
            link.session, link.idle = session, False
            link.start_seconds = trio.current_time() - began
    except* (Incompatible, RpcError, WireError) as failures:
        failure = _first_leaf(failures)
    if link.session is session:
        return True

    if failure is None:
        reason = f"did not finish starting within {link.server.connect_timeout:g} s"
        raise Outage(f"{reason}. Its last output:\n{tail}" if (tail := link.log.tail()) else reason)
    if not isinstance(failure, ConnectionLost):
        doing = "" if isinstance(failure, Incompatible) else "could not be connected: "
        raise Outage(session.clean(f"{doing}{failure}"))
    if link.probe_first and link.server.protocol == "auto" and session.version is None:
        link.probe_first = False  # It may be the probe that killed it.
        return False
    raise Outage(str(failure))


async def _serve(ctx: Context[Checkout], link: Link, session: Session) -> None:
    """Return when the server is due to be recycled."""

    async def watch_for_loss() -> None:
        reason = await session.peer.wait_closed()
        if not link.idle:
            link.last_error = reason
            raise Outage(reason)
        nursery.cancel_scope.cancel()

    async def recycle() -> None:
        await _wait_until_due(session)
        link.recycle(session)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch_for_loss)
        nursery.start_soon(_keep_tools_fresh, link, session)
        if session.modern:
            nursery.start_soon(_listen, session)
        if link.server.idle_timeout_seconds or link.server.max_lifetime_seconds:
            nursery.start_soon(recycle)
        async for checkout in ctx:
            session.used_at = trio.current_time()
            checkout.reply.send(session)


async def _wait_until_due(session: Session) -> None:
    server = session.server
    session.used_at = trio.current_time()
    session.too_old_at = session.used_at + (server.max_lifetime_seconds or math.inf)
    while True:
        await session.wait_idle()
        due = min(session.too_old_at, session.used_at + (server.idle_timeout_seconds or math.inf))
        if due <= trio.current_time():
            return
        await trio.sleep_until(due)


async def _list_tools(session: Session) -> list[object]:
    if session.capabilities.get("tools") is None:
        return []
    try:
        request_page = partial(session.request, "tools/list")
        return await read_pages(request_page, "tools", source=session.server.name)
    except RpcError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []


async def _keep_tools_fresh(link: Link, session: Session) -> None:
    while True:
        await link.tools_are_stale.wait()
        link.tools_are_stale = trio.Event()
        try:
            link.owner.on_tools(session, await _list_tools(session), announced=True)
        except ConnectionLost:
            return
        except (RpcError, WireError) as error:
            reason = session.clean(str(error))
            link.services.catalog.stop_expecting(link.owner.name)
            logger.warning("%s: keeping its old list of tools: %s", link.server.name, reason)
        await trio.sleep(_RELIST_INTERVAL)


async def _listen(session: Session) -> None:
    """Hold open the request through which a modern server announces changes."""
    if not as_object(session.capabilities.get("tools")).get("listChanged"):
        return
    with suppress(RpcError, WireError):
        while True:
            await session.request(
                "subscriptions/listen", {"notifications": {"toolsListChanged": True}}
            )
            await trio.sleep(_LISTEN_RETRY_SECONDS)


def _first_leaf(error: BaseException) -> BaseException:
    return _first_leaf(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
