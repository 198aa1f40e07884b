"""What all the clients of one gateway share."""

from collections.abc import Awaitable, Callable

import trio

from .._calls.destination import SourceStatus
from .._calls.pipeline import Pipeline
from .._config.live import Principal
from .._config.models import Settings
from .._relay.relay import Relay
from .._shares import Holding
from .._sources.clients import Clients
from .held_calls import HeldCalls


class Backend:
    """The gateway, as its fronts see it."""

    def __init__(
        self,
        clients: Clients,
        calls: Pipeline,
        relay: Relay,
        statuses: Callable[[], list[SourceStatus]],
        gateway_id: str,
    ) -> None:
        self.gateway_id = gateway_id
        self.clients = clients
        self.statuses = statuses
        self.calls = calls
        self.relay = relay
        self.live = calls.live
        self.shares = calls.shares
        self.admitting = calls.admission.admitting
        self.held_calls = HeldCalls(gateway_id, lambda: self.settings.limits.max_calls_in_flight)
        # Set when the last call has ended, for the streams that would otherwise go on for ever.
        self.closing = trio.Event()

    def bytes_of(self, principal: Principal) -> Holding:
        return Holding(self.shares.bytes, principal.admitted.name)

    async def wait_over(self, principal: Principal) -> None:
        """Wait until a stream must end, since the gateway does or its token has lapsed."""

        async def race(wait: Callable[[], Awaitable[None]]) -> None:
            await wait()
            nursery.cancel_scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(race, self.closing.wait)
            if principal.proof is not None:
                await race(principal.wait_lapsed)

    @property
    def settings(self) -> Settings:
        return self.live.config.settings
