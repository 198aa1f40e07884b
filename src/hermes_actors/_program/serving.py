"""The gateway as a program: the tree with its fronts, from its start to its end."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Never

import trio

from .._config.models import Config
from .._fronts.unix import LinkFront
from .._gateway.core import Core, open_core
from .._gateway.reloading import Reloader
from .._observe.redaction import Redactor
from .._platform.pipes import Stdio
from .._platform.process import watch_signals
from .._platform.sockets import notify_systemd
from .._sources.oauth.login import ShowLogin
from ..actors import Context
from .fronts import check_can_serve, open_fronts, open_port

# A client that has closed our stdin will not wait long before it kills us.
_GRACE_AFTER_EOF = 3


async def serve(
    config: Config,
    home: Path,
    redactor: Redactor,
    *,
    load: Callable[[], Config] | None,
    watch: bool = False,
    is_on_demand: bool = False,
    stdio: Stdio | None = None,
    agent: str | None = None,
    source: str | None = None,
    on_listening: Callable[[Core, int], Awaitable[None]] | None = None,
    on_login: ShowLogin | None = None,
    on_ready: Callable[[], None] = lambda: None,
) -> None:
    """Run until a signal comes, or the stdio client hangs up.

    It listens on the network if there is an `on_listening`, which is then given the port.
    With no `load` it cannot be reloaded, or steered at all. One that `is_on_demand` was started
    by a link, and ends when no link has been open for a while.
    """
    ending, hung_up = trio.Event(), trio.Event()

    async def reload_on_hangup(ctx: Context[Never]) -> None:
        nonlocal hung_up
        ctx.ready()
        while True:
            await hung_up.wait()
            hung_up = trio.Event()
            if not ending.is_set():
                await reloader.reload_and_log()

    def check(fresh: Config) -> None:
        if port is not None:
            check_can_serve(config, fresh)

    async with AsyncExitStack() as sockets, AsyncExitStack() as stack:
        # The port is bound first, so that no server is started if it is taken.
        port = await open_port(config, home, sockets) if on_listening else None
        nursery = await stack.enter_async_context(trio.open_nursery())
        stack.callback(nursery.cancel_scope.cancel)
        await nursery.start(watch_signals, ending, lambda: hung_up.set())

        opening = open_core(
            config,
            home,
            redactor,
            on_login=on_login,
            is_eager=on_listening is not None,
        )
        core = await stack.enter_async_context(opening)
        fronts = await open_fronts(core, sockets)
        reloader = Reloader(core, load or (lambda: config), check)
        if core.presence and config.version not in (None, core.presence.newest_version):
            await reloader.reload_and_log()  # An older version may hold a token that is revoked.
        if load is not None:
            await fronts.serve_owner(reloader, ending)
        if watch:
            await fronts.supervisor.spawn(reloader.watch)
        await fronts.supervisor.spawn(reload_on_hangup, name="sighup")
        if stdio is None:  # A gateway that ends with its stdio client must not be shared.
            await fronts.serve_links()
        else:
            await fronts.serve_stdio(stdio, agent, source)
            nursery.start_soon(end_after, stdio.ended, ending)
        if is_on_demand:
            nursery.start_soon(end_when_idle, core, fronts.links, ending)
        if on_listening and port:
            await fronts.serve_web(port)
            nursery.start_soon(on_listening, core, port.number)

        notify_systemd("READY=1")
        on_ready()
        await ending.wait()
        notify_systemd("STOPPING=1")
        fronts.refuse_new_links()
        if core.presence is not None:
            await fronts.give_notice()
        deadline = end_of_grace(core, in_haste=stdio is not None and stdio.ended.is_set())
        await wind_down(core, deadline)
        await fronts.finish(deadline)


async def end_after(event: trio.Event, ending: trio.Event) -> None:
    await event.wait()
    ending.set()


async def end_when_idle(core: Core, links: LinkFront, ending: trio.Event) -> None:
    """End once no link has been open, and none has come, for `idle_exit_ms`."""
    arrivals = None
    while arrivals != links.arrivals:
        await links.links.wait_idle()
        await core.calls.tasks.wait_idle()
        arrivals = links.arrivals
        await trio.sleep(core.config.settings.limits.idle_exit_ms / 1000)
    ending.set()


def end_of_grace(core: Core, *, in_haste: bool) -> float:
    grace = core.config.settings.limits.shutdown_grace_ms / 1000
    return trio.current_time() + (min(grace, _GRACE_AFTER_EOF) if in_haste else grace)


async def wind_down(core: Core, deadline: float) -> None:
    """Give the calls under way until `deadline`, and then stop the sources."""
    core.calls.approvals.deny_all()
    core.sources.end_long_polls()
    with trio.move_on_at(deadline):
        await core.calls.admission.drain()
        await core.calls.tasks.wait_idle()
    # The sources stop before the fronts, so that those can still say what became of each call.
    core.calls.attempts.is_stopping = True
    await core.sources.supervisor.stop()
