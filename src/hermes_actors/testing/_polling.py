from collections.abc import Callable

import trio

_INTERVAL = 0.005


async def poll_until(condition: Callable[[], bool]) -> None:
    """Wait for a change in another process, of which no portable event tells us."""
    await trio.lowlevel.checkpoint()
    while not condition():  # noqa: ASYNC110
        await trio.sleep(_INTERVAL)
