"""The gateway as a program: its fronts, its signals, and how it ends."""

import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio

from .._config.models import Config
from .._fronts.control import control_front
from .._fronts.links import LinkFront
from .._fronts.router import Router
from .._fronts.stdio import stdio_front
from .._home import owner_token
from .._observe.redaction import Redactor
from .._sources.mcp.oauth.login import ShowLogin
from .._wire.codec import Json
from .._wire.pipes import Stdio
from .core import Core, open_core
from .readiness import notify_systemd
from .reloading import Reloader
from .steering import describe_tree, steer

if TYPE_CHECKING:
    from .console.opening import Console

# A client that has closed our stdin will not wait long before it kills us.
_GRACE_AFTER_EOF = 3
_LAST_ANSWERS_SECONDS = 1


async def serve(
    config: Config,
    home: Path,
    redactor: Redactor,
    *,
    load: Callable[[], Config] | None,
    watch: bool = False,
    ends_when_idle: bool = False,
    stdio: Stdio | None = None,
    agent: str | None = None,
    on_listening: Callable[[Core, int], Awaitable[None]] | None = None,
    on_login: ShowLogin | None = None,
) -> None:
    """Run until a signal comes, or the stdio client hangs up.

    It listens on the network if there is an `on_listening`, which is then given the port.
    With no `load` it cannot be reloaded, or steered at all.
    """
    ending, hung_up = trio.Event(), trio.Event()

    async def end_with_the_client(stdio: Stdio) -> None:
        await stdio.ended.wait()
        ending.set()

    async def reload_on_hangup() -> None:
        nonlocal hung_up
        while True:
            await hung_up.wait()
            hung_up = trio.Event()
            await reloader.reload_and_log()

    async def steering(method: str, params: Json) -> Json:
        if method == "console":
            return await console().link()
        if method != "stop":
            return await steer(core, reloader, method, params)
        ending.set()
        return {}

    @cache
    def console() -> "Console":
        from .._fronts.web import Guard
        from .console.opening import Console

        redactor.add([token := owner_token(home)])
        return Console(core, Guard(core.live, token), fronts, sockets)

    def load_checked() -> Config:
        fresh = config if load is None else load()
        if on_listening is not None:
            check_anonymous(config.settings.host, fresh.agents)
        return fresh

    async with AsyncExitStack() as sockets, AsyncExitStack() as stack:
        if on_listening is not None:
            # First, so that a port that is taken starts no server. The import is slow.
            from .._fronts.web import WebFront, bind, check_anonymous, server_context

            check_anonymous(config.settings.host, config.agents)
            redactor.add([owner_token(home)])
            tls = server_context(config.settings.tls) if config.settings.tls else None
            listeners = await bind(config.settings.host, config.settings.port)
            for listener in listeners:
                sockets.callback(listener.socket.close)
        nursery = await stack.enter_async_context(trio.open_nursery())
        stack.callback(nursery.cancel_scope.cancel)
        await nursery.start(_watch_signals, ending, lambda: hung_up.set())

        core = await stack.enter_async_context(open_core(config, home, redactor, on_login=on_login))
        router, reloader = (
            Router(core.catalog, core.calls, core.relay, core.store.lease.id),
            Reloader(core, load_checked),
        )
        fronts = await core.root.spawn_supervisor(name="fronts", ordered=False)
        await fronts.spawn(router.held_calls.run, name="held calls")
        socket = core.store.leases.socket_path(core.store.lease.id)
        limit = config.settings.max_message_bytes
        if load is not None:
            await fronts.spawn(
                control_front, socket, steering, limit, name="control", restart="transient"
            )
        if core.presence is not None and load is not None:
            core.presence.describe = partial(describe_tree, core)
            if config.version is not None:
                await fronts.spawn(reloader.follow, core.presence)
        if watch:
            await fronts.spawn(reloader.watch)
        if stdio is not None:
            await fronts.spawn(stdio_front, router, core.badge(agent), stdio, name="stdio")
            nursery.start_soon(end_with_the_client, stdio)
        links, link_path = (
            LinkFront(router, core.badge),
            core.store.leases.link_path(core.store.lease.id),
        )
        if stdio is None:  # Otherwise it would end with its own client, under the others' feet.
            await fronts.spawn(links.run, link_path, name="links", restart="transient")
        if ends_when_idle:
            nursery.start_soon(_end_when_idle, core, links, ending)
        if on_listening is not None:
            guard, providers = console().guard, core.sources.providers
            web = WebFront(router, guard, tls, providers, console().endpoint)
            console().listener = None if tls else listeners[0]
            await fronts.spawn(web.run, listeners, name="http")
            nursery.start_soon(on_listening, core, listeners[0].socket.getsockname()[1])

        notify_systemd("READY=1")
        async with trio.open_nursery() as reloads:
            reloads.start_soon(reload_on_hangup)
            await ending.wait()
            reloads.cancel_scope.cancel()
        notify_systemd("STOPPING=1")
        with suppress(OSError):
            link_path.unlink()  # A new link is better off with a new gateway.
        await _wind_down(core, in_haste=stdio is not None and stdio.ended.is_set())
        with trio.move_on_after(_LAST_ANSWERS_SECONDS):
            await core.calls.admission.drain()
            router.closing.set()
            if on_listening is not None:
                await web.finish()


async def _end_when_idle(core: Core, links: LinkFront, ending: trio.Event) -> None:
    arrivals = None
    while arrivals != links.arrivals:
        await links.links.wait_idle()
        await core.calls.tasks.wait_idle()
        arrivals = links.arrivals
        await trio.sleep(core.config.settings.limits.idle_exit_ms / 1000)
    ending.set()


async def _wind_down(core: Core, *, in_haste: bool) -> None:
    grace = core.config.settings.limits.shutdown_grace_ms / 1000
    core.calls.approvals.deny_all()
    core.sources.end_long_polls()
    with trio.move_on_after(min(grace, _GRACE_AFTER_EOF) if in_haste else grace):
        await core.calls.admission.drain()
        await core.calls.tasks.wait_idle()
    # Out of the usual order, so that the fronts can still say what became of each call.
    core.calls.stop_retrying()
    await core.sources.supervisor.stop()


async def _watch_signals(
    ending: trio.Event, on_hangup: Callable[[], None], *, task_status: trio.TaskStatus[None]
) -> None:
    has_been_told = False
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        task_status.started()
        async for number in signals:
            if number == signal.SIGHUP:
                on_hangup()
            elif has_been_told:
                os._exit(128 + number)  # The second signal means now. The reaper ends our children.
            else:
                has_been_told = True
                ending.set()
