"""What one gateway lends to each of its sources."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import trio
from attrs import field, frozen

from .._catalog.calls import Call
from .._catalog.catalog import Catalog
from .._config.live import LiveConfig
from .._config.models import Config
from .._observe.redaction import Redactor
from .._platform.reaper import Families
from .._protocol.codec import Json
from .._store.store import Store
from .._toolbox.shared_resources import InFile, Opener, SharedResources
from ..actors import Supervisor

if TYPE_CHECKING:
    from .oauth.login import ShowLogin


@frozen(kw_only=True)
class Services:
    live: LiveConfig
    home: Path
    store: Store
    catalog: Catalog
    families: Families
    redactor: Redactor
    resources: SharedResources
    # Those of the embedding program.
    given_resources: Mapping[str, Opener]
    # Takes the call, the source's name, an elicitation's params and the seconds to wait.
    ask_a_person: Callable[[Call, str, Json, float], Awaitable[Json]]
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
        """They are opened for the first plugin that runs inside the gateway."""
        configured = {n: InFile(r.path, r.attribute) for n, r in self.config.resources.items()}
        await self.resources.keep({**configured, **self.given_resources})
        return self.resources


async def spawn_subtree(
    parent: Supervisor, name: str, strategy: Literal["one_for_one", "rest_for_one"] = "one_for_one"
) -> Supervisor:
    """Give a source a supervisor of its own, which parks an actor that keeps crashing."""
    taken = {child.name for child in parent.statistics().children}
    while name in taken:  # A source that was removed holds its name while it drains.
        name += "'"
    return await parent.spawn_supervisor(
        name=name, strategy=strategy, ordered=strategy != "one_for_one", intensity=None
    )
