"""An actor's nursery, for the work that callers leave with it."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVarTuple

import trio

from .._errors import Unavailable

Args = TypeVarTuple("Args")

_RESTART_SECONDS = 5


class Background:
    """There is no nursery while its actor restarts, so callers wait for one first."""

    def __init__(self) -> None:
        self._nursery: trio.Nursery | None = None
        self._waiters = trio.lowlevel.ParkingLot()

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        async with trio.open_nursery() as self._nursery:
            self._waiters.unpark_all()
            try:
                yield
            finally:
                self._nursery = None

    async def wait_open(self, seconds: float) -> bool:
        """There is no checkpoint between a true result and its return."""
        deadline = trio.current_time() + seconds
        while self._nursery is None and trio.current_time() < deadline:
            with trio.move_on_at(deadline):
                await self._waiters.park()
        return self._nursery is not None

    async def require_open(self) -> None:
        if not await self.wait_open(_RESTART_SECONDS):
            raise Unavailable(
                "The call was not sent, because a part of the gateway is restarting. "
                "Try again later."
            )

    def start_soon(self, work: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        assert self._nursery is not None
        self._nursery.start_soon(work, *args)
