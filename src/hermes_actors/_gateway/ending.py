"""What makes a gateway end, and how its calls are seen out."""

import os
import signal
from collections.abc import Callable

import trio

from .._fronts.links import LinkFront
from .core import Core

# A client that has closed our stdin will not wait long before it kills us.
_GRACE_AFTER_EOF = 3


async def watch_signals(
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


async def end_after(event: trio.Event, ending: trio.Event) -> None:
    await event.wait()
    ending.set()


async def end_when_idle(core: Core, links: LinkFront, ending: trio.Event) -> None:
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
    core.calls.approvals.deny_all()
    core.sources.end_long_polls()
    with trio.move_on_at(deadline):
        await core.calls.admission.drain()
        await core.calls.tasks.wait_idle()
    # Out of the usual order, so that the fronts can still say what became of each call.
    core.calls.stop_retrying()
    await core.sources.supervisor.stop()
