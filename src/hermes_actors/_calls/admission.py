"""The bound on requests in flight, and the wait for them at the end."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from .._config.live import LiveConfig
from .._errors import Overloaded, Unavailable


class Admission:
    def __init__(self, live: LiveConfig) -> None:
        self.in_flight = 0
        self.draining = False
        self._live = live
        self._idle = trio.lowlevel.ParkingLot()

    @contextmanager
    def admitting(self) -> Iterator[None]:
        limit = self._live.config.settings.limits.max_calls_in_flight
        if self.draining:
            raise Unavailable("The gateway is shutting down, so the call was not sent.")
        if self.in_flight >= limit:
            raise Overloaded(f"The gateway already has {limit} calls in flight. Try again later.")
        self.in_flight += 1
        try:
            yield
        finally:
            self.in_flight -= 1
            if self._idle and not self.in_flight:
                self._idle.unpark_all()

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self.draining = True
        while self.in_flight:
            await self._idle.park()
