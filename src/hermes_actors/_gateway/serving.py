"""The gateway as a program: its fronts, and how it ends."""

import os
import signal
from pathlib import Path

import trio

from .._config.models import Agent, Config
from .._fronts.router import Router
from .._fronts.stdio import Stdio, stdio_front
from .core import open_core

# A client that has closed our stdin will not wait long before it kills us.
_GRACE_AFTER_EOF = 3


async def serve(config: Config, home: Path, *, stdio: Stdio, agent: Agent) -> None:
    """Run until the client hangs up or a signal comes."""
    grace = config.settings.limits.shutdown_grace_ms / 1000
    ending = trio.Event()

    async def end_with_the_client() -> None:
        nonlocal grace
        await stdio.ended.wait()
        grace = min(grace, _GRACE_AFTER_EOF)
        ending.set()

    async with trio.open_nursery() as nursery:
        await nursery.start(_watch_signals, ending)
        nursery.start_soon(end_with_the_client)
        async with open_core(config, home) as core:
            router = Router(config.settings, core.catalog, core.calls)
            fronts = await core.root.spawn_supervisor(name="fronts", ordered=False)
            await fronts.spawn(stdio_front, router, agent, stdio, name="stdio")
            await ending.wait()
            with trio.move_on_after(grace):
                await router.drain()
            # Out of the usual order, so that the fronts can still say what became of each call.
            await core.sources.stop()
        nursery.cancel_scope.cancel()


async def _watch_signals(
    ending: trio.Event, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED
) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        task_status.started()
        await anext(signals)
        ending.set()
        # The second signal means now. The reaper ends our children.
        os._exit(128 + await anext(signals))
