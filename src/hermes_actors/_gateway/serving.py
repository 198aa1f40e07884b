"""The gateway as a program: its fronts, and how it ends."""

import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import trio

from .._config.models import Agent, Config
from .._fronts.router import Router
from .._fronts.stdio import Stdio, stdio_front
from .._home import owner_token
from .core import Core, open_core

# A client that has closed our stdin will not wait long before it kills us.
_GRACE_AFTER_EOF = 3
_LAST_ANSWERS_SECONDS = 1


async def serve(
    config: Config,
    home: Path,
    *,
    stdio: Stdio | None,
    agent: Agent,
    listen: bool,
    on_listening: Callable[[Core, int], Awaitable[None]],
) -> None:
    """Run until a signal comes, or the stdio client hangs up. `on_listening` is given the port."""
    grace = config.settings.limits.shutdown_grace_ms / 1000
    ending = trio.Event()

    async def end_with_the_client(stdio: Stdio) -> None:
        nonlocal grace
        await stdio.ended.wait()
        grace = min(grace, _GRACE_AFTER_EOF)
        ending.set()

    async with AsyncExitStack() as stack:
        if listen:
            # First, so that a port that is taken starts no server. The import is slow.
            from .._fronts.web import Guard, WebFront, bind, server_context

            guard = Guard(config.settings, config.agents, owner_token(home))
            tls = server_context(config.settings.tls) if config.settings.tls else None
            listeners = await bind(config.settings.host, config.settings.port)
            for listener in listeners:
                stack.callback(listener.socket.close)
        nursery = await stack.enter_async_context(trio.open_nursery())
        stack.callback(nursery.cancel_scope.cancel)
        await nursery.start(_watch_signals, ending)

        core = await stack.enter_async_context(open_core(config, home))
        router = Router(config.settings, core.catalog, core.calls, core.relay)
        fronts = await core.root.spawn_supervisor(name="fronts", ordered=False)
        await fronts.spawn(router.held_calls.run, name="held calls")
        if stdio is not None:
            await fronts.spawn(stdio_front, router, agent, stdio, name="stdio")
            nursery.start_soon(end_with_the_client, stdio)
        if listen:
            web = WebFront(router, guard, tls)
            await fronts.spawn(web.run, listeners, name="http")
            nursery.start_soon(on_listening, core, listeners[0].socket.getsockname()[1])

        await ending.wait()
        with trio.move_on_after(grace):
            await router.drain()
        # Out of the usual order, so that the fronts can still say what became of each call.
        await core.sources.stop()
        with trio.move_on_after(_LAST_ANSWERS_SECONDS):
            await router.drain()
            router.closing.set()
            if listen:
                await web.finish()


async def _watch_signals(
    ending: trio.Event, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        await anext(signals)
        ending.set()
        # The second signal means now. The reaper ends our children.
        os._exit(128 + await anext(signals))
