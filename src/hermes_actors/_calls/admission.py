"""The bound on requests in flight, and the wait for them at the end."""

from .._config.live import LiveConfig
from .._errors import Overloaded, Unavailable
from .._in_flight import InFlight


class Admission:
    def __init__(self, live: LiveConfig) -> None:
        self.in_flight = InFlight()
        self.draining = False
        self._live = live

    def admitting(self) -> InFlight:
        """Enter the result at once, for the length of the request."""
        limit = self._live.config.settings.limits.max_calls_in_flight
        if self.draining:
            raise Unavailable("The gateway is shutting down, so the call was not sent.")
        if self.in_flight.count >= limit:
            raise Overloaded(f"The gateway already has {limit} calls in flight. Try again later.")
        return self.in_flight

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self.draining = True
        await self.in_flight.wait_idle()
