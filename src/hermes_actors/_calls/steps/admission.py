"""The bound on requests in flight, and their end when their agent or the gateway goes."""

from collections.abc import Awaitable, Iterator
from contextlib import contextmanager

import trio

from ..._config.live import LiveConfig
from ..._config.models import OWNER
from ..._errors import CHECK_ITS_EFFECT, OutcomeUnknown, Unavailable
from ..._in_flight import InFlight
from ..call import Call, Proceed
from ..outcome import Outcome
from ..shares import Shares, counted_bytes


class Admission:
    """The step that counts a call in, for as long as it lasts."""

    def __init__(self, live: LiveConfig, shares: Shares) -> None:
        self.in_flight = InFlight()
        self.draining = False
        self._live, self._shares = live, shares
        self._agents: dict[trio.CancelScope, str] = {}

    async def __call__(self, call: Call, proceed: Proceed) -> Outcome:
        agent = call.record.agent
        # A client's one request for a list is counted by its front, however many sources it asks.
        if call.method.endswith("/list"):
            return await self._while_admitted(call, proceed)
        if call.caller.script is None:  # A script that is under way may finish.
            self._check_open()
        with self._shares.calls.hold(agent), self.in_flight:
            if not (size := counted_bytes(call.params)):
                return await self._while_admitted(call, proceed)
            with self._shares.bytes.hold(agent, size):
                return await self._while_admitted(call, proceed)

    async def uncounted(self, call: Call, proceed: Proceed) -> Outcome:
        """The same step for a script, whose calls are counted in its place."""
        self._check_open()
        with self.in_flight:
            return await self._while_admitted(call, proceed)

    @contextmanager
    def admitting(self, agent: str) -> Iterator[None]:
        """A front uses this for a request that is no call, such as a list."""
        self._check_open()
        with self._shares.calls.hold(agent), self.in_flight:
            yield

    def dismiss_removed_agents(self) -> None:
        """End their calls, whether those are running, queued or held."""
        for scope, agent in self._agents.items():
            if not self._live.has(agent):
                scope.cancel()

    async def drain(self) -> None:
        """Refuse new requests, and wait for those in flight."""
        self.draining = True
        await self.in_flight.wait_idle()

    def _check_open(self) -> None:
        if self.draining:
            raise Unavailable("The gateway is shutting down, so the call was not sent.")

    def _while_admitted(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        # A scope is costly, and the owner is never removed.
        return proceed(call) if call.record.agent == OWNER.name else self._in_scope(call, proceed)

    async def _in_scope(self, call: Call, proceed: Proceed) -> Outcome:
        with trio.CancelScope() as scope:
            self._agents[scope] = call.record.agent
            try:
                return await proceed(call)
            finally:
                del self._agents[scope]
        ending = "The call was ended, because its agent has been removed or suspended. It"
        if call.record.may_have_run:
            raise OutcomeUnknown(f"{ending} {CHECK_ITS_EFFECT}")
        raise Unavailable(f"{ending} was not sent.")
