"""What all the clients of one gateway share."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from .._calls.path import CallPath
from .._calls.relay import Relay
from .._catalog.catalog import Catalog
from .._config.models import Settings
from .._errors import Overloaded, Unavailable
from .held_calls import HeldCalls


class Router:
    def __init__(self, settings: Settings, catalog: Catalog, calls: CallPath, relay: Relay) -> None:
        self.settings = settings
        self.catalog = catalog
        self.calls = calls
        self.relay = relay
        self.held_calls = HeldCalls(settings.limits.max_calls_in_flight)
        self.in_flight = 0
        self.listeners = 0
        self.draining = False
        # Set when the last call has ended, for the streams that would otherwise go on for ever.
        self.closing = trio.Event()
        self._idle = trio.lowlevel.ParkingLot()

    @contextmanager
    def admitting(self) -> Iterator[None]:
        limit = self.settings.limits.max_calls_in_flight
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
