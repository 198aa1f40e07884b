"""What one gateway lends to each of its sources."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import field, frozen

from .._calls.call import Call
from .._calls.shares import Shares
from .._catalog.catalog import Registry
from .._config.live import LiveConfig
from .._config.models import Config
from .._observe.redaction import Redactor
from .._platform.reaper import Families
from .._protocol.codec import Json
from .._store.store import Store
from .._store.tables.audit import Kind
from .._toolbox.shared_resources import InFile, Opener, SharedResources

if TYPE_CHECKING:
    from .oauth.login import ShowLogin


@frozen(kw_only=True)
class Services:
    """The gateway's shared parts. Every source is handed the same instance."""

    live: LiveConfig
    home: Path
    store: Store
    registry: Registry
    families: Families
    redactor: Redactor
    resources: SharedResources
    # The shared resources that an embedding program has passed in.
    given_resources: Mapping[str, Opener]
    # Takes the call, an elicitation's params and the seconds to wait.
    ask_a_person: Callable[[Call, Json, float], Awaitable[Json]]
    audit: Callable[[Kind, str], None]
    shares: Shares
    on_sampling: Callable[[Json], Awaitable[Json]] | None = None
    on_login: "ShowLogin | None" = None
    on_send: Callable[[str, str], Awaitable[Json | None]] | None = None
    # Set when the gateway begins to wind down.
    stopping: trio.Event = field(factory=trio.Event)
    login_turn: trio.Lock = field(factory=trio.Lock)

    @property
    def config(self) -> Config:
        return self.live.config

    def clean(self, text: str) -> str:
        """Make text from a source, or from its entry, fit for an error or a log."""
        return self.redactor.clean(text)

    async def open_resources(self) -> SharedResources:
        """Open the shared resources. That is put off until a plugin runs inside the gateway."""
        configured = {n: InFile(r.path, r.attribute) for n, r in self.config.resources.items()}
        await self.resources.keep({**configured, **self.given_resources})
        return self.resources
