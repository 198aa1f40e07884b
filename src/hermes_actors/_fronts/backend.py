"""What all the clients of one gateway share."""

import trio

from .._calls.pipeline import Pipeline
from .._catalog.catalog import Catalog
from .._config.models import Settings
from .._relay.relay import Relay
from .held_calls import HeldCalls


class Backend:
    """The gateway, as its fronts see it."""

    def __init__(self, catalog: Catalog, calls: Pipeline, relay: Relay, gateway_id: str) -> None:
        self.gateway_id = gateway_id
        self.catalog = catalog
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
