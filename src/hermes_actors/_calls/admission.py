"""The bound on requests in flight, and their end when their agent or the gateway goes."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio

from .._catalog.calls import Call
from .._config.live import LiveConfig
from .._config.models import OWNER
from .._errors import CHECK_ITS_EFFECT, OutcomeUnknown, Overloaded, Unavailable
from .._in_flight import InFlight


class Admission:
    def __init__(self, live: LiveConfig) -> None:
        self.in_flight = InFlight()
        self.draining = False
        self._live = live
        self._agents: dict[trio.CancelScope, str] = {}

    def admitting(self) -> InFlight:
        """Enter the result at once, for the length of the request."""
        limit = self._live.config.settings.limits.max_calls_in_flight
        if self.draining:
            raise Unavailable("The gateway is shutting down, so the call was not sent.")
        if self.in_flight.count >= limit:
            raise Overloaded(f"The gateway already has {limit} calls in flight. Try again later.")
        return self.in_flight

    @contextmanager
    def while_its_agent_lasts(self, call: Call) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._agents[scope] = call.caller.agent.name
            try:
                yield
            finally:
                del self._agents[scope]
        if scope.cancelled_caught:
            ending = "The call was ended, because its agent has been removed. It"
            if call.may_have_run or call.record.may_have_run:
                raise OutcomeUnknown(f"{ending} {CHECK_ITS_EFFECT}")
            raise Unavailable(f"{ending} was not sent.")

    def dismiss_removed_agents(self) -> None:
        """End their calls, whether those are running, queued, held or in the background."""
        for scope, agent in self._agents.items():
            if agent != OWNER.name and agent not in self._live.config.agents:
                scope.cancel()

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self.draining = True
        await self.in_flight.wait_idle()
