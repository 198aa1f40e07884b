"""Our own process: the signals that it gets, and how it parts from the one that started it."""

import os
import signal
from collections.abc import Callable

import trio

_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


async def watch_signals(
    ending: trio.Event, on_hangup: Callable[[], None], *, task_status: trio.TaskStatus[None]
) -> None:
    """Set `ending` at the first SIGTERM or SIGINT, and exit at once at the second."""
    has_been_told = False
    with trio.open_signal_receiver(*_SIGNALS) as signals:
        task_status.started()
        async for number in signals:
            if number == signal.SIGHUP:
                on_hangup()
            elif has_been_told:
                os._exit(128 + number)  # The reaper ends our children.
            else:
                has_been_told = True
                ending.set()


async def cancel_at_signal(scope: trio.CancelScope, *, task_status: trio.TaskStatus[None]) -> None:
    """Turn a signal that would end us into a cancellation, so that the cleanup still runs.

    Later signals are absorbed until this task is cancelled, so run it outside `scope`.
    """
    with trio.open_signal_receiver(*_SIGNALS) as signals:
        task_status.started()
        async for _ in signals:
            scope.cancel()


def detach_stdio() -> int:
    """Point the standard streams at nothing. Return a descriptor of what stdin was."""
    stdin = os.dup(0)
    with open(os.devnull, "r+") as nothing:
        for descriptor in (0, 1, 2):
            os.dup2(nothing.fileno(), descriptor)
    return stdin
