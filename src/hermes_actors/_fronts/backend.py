"""What all the clients of one gateway share."""

from collections.abc import Callable

import trio

from .._calls.destination import SourceStatus
from .._calls.pipeline import Pipeline
from .._config.models import Settings
from .._relay.relay import Relay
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
        self.admitting = calls.admission.admitting
        self.held_calls = HeldCalls(gateway_id, lambda: self.settings.limits.max_calls_in_flight)
        self.listeners = 0
        # Set when the last call has ended, for the streams that would otherwise go on for ever.
        self.closing = trio.Event()

    @property
    def settings(self) -> Settings:
        return self.live.config.settings
