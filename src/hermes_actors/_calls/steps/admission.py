"""The bound on requests in flight, and their end when their agent or the gateway goes."""

from contextlib import nullcontext

import trio

from ..._config.live import LiveConfig
from ..._config.models import OWNER
from ..._errors import CHECK_ITS_EFFECT, OutcomeUnknown, Overloaded, Unavailable
from ..._in_flight import InFlight
from ..call import Call, Proceed
from ..outcome import Outcome


class Admission:
    """The step that counts a call in, for as long as it lasts."""

    def __init__(self, live: LiveConfig) -> None:
        self.in_flight = InFlight()
        self.draining = False
        self._live = live
        self._agents: dict[trio.CancelScope, str] = {}

    async def __call__(self, call: Call, proceed: Proceed) -> Outcome:
        # A client's one request for a list is counted by its front, however many sources it asks.
        with nullcontext() if call.method.endswith("/list") else self.admitting():
            # A scope is costly, and the owner is never removed.
            if call.record.agent == OWNER.name:
                return await proceed(call)
            with trio.CancelScope() as scope:
                self._agents[scope] = call.record.agent
                try:
                    return await proceed(call)
                finally:
                    del self._agents[scope]
        ending = "The call was ended, because its agent has been removed. It"
        if call.record.may_have_run:
            raise OutcomeUnknown(f"{ending} {CHECK_ITS_EFFECT}")
        raise Unavailable(f"{ending} was not sent.")

    def admitting(self) -> InFlight:
        """Enter the result at once. A front uses this for a request that is no call, as a list."""
        limit = self._live.config.settings.limits.max_calls_in_flight
        if self.draining:
            raise Unavailable("The gateway is shutting down, so the call was not sent.")
        if self.in_flight.count >= limit:
            raise Overloaded(f"The gateway already has {limit} calls in flight. Try again later.")
        return self.in_flight

    def dismiss_removed_agents(self) -> None:
        """End their calls, whether those are running, queued or held."""
        for scope, agent in self._agents.items():
            if agent not in self._live.config.agents:
                scope.cancel()

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self.draining = True
        await self.in_flight.wait_idle()
