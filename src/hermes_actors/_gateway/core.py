"""The gateway's tree, without its fronts.

gateway
├─ reaper
└─ sources
   └─ <mcp server>
      ├─ connection
      └─ keepalive
"""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from attrs import frozen

from .._calls.path import CallPath
from .._calls.relay import Relay
from .._catalog.catalog import Catalog
from .._catalog.source import SourceStatus, source_name
from .._config.models import OWNER, Agent, Config
from .._errors import ConfigError
from .._observe.redaction import Redactor
from .._processes.reaper import Families, reaper
from .._sources.mcp.source import McpSource
from .._sources.services import Services
from .._wire.codec import Json
from ..actors import Supervisor, open_supervisor

logger = logging.getLogger(__name__)


@frozen(kw_only=True)
class Core:
    config: Config
    home: Path
    redactor: Redactor
    catalog: Catalog
    calls: CallPath
    relay: Relay
    root: Supervisor
    sources: Supervisor

    def statuses(self) -> list[SourceStatus]:
        refused = [
            SourceStatus(name=source_name(name), state="refused", last_error=why)
            for name, why in self.config.refused.items()
        ]
        return [*(source.status() for source in self.catalog.sources.values()), *refused]


def find_agent(config: Config, name: str | None) -> Agent:
    if name is None:
        return OWNER
    if name not in config.agents:
        known = ", ".join(config.agents) or "none"
        raise ConfigError(f"No agent is named {name!r} in the configuration. Its agents: {known}.")
    return config.agents[name]


@asynccontextmanager
async def open_core(
    config: Config, home: Path, on_sampling: Callable[[Json], Awaitable[Json]] | None = None
) -> AsyncIterator[Core]:
    """Start the tree. The servers are still starting when this yields."""
    redactor = Redactor(config.secrets)
    for warning in config.warnings:
        logger.warning("%s", redactor.text(warning))
    for name, why in config.refused.items():
        logger.warning("%s is not started: %s", name, redactor.text(why))

    catalog = Catalog(config.settings.naming, config.refused)
    services = Services(
        config=config,
        home=home,
        catalog=catalog,
        families=Families(),
        redactor=redactor,
        on_sampling=on_sampling,
    )
    relay = Relay(catalog, redactor)
    async with open_supervisor(name="gateway") as root:
        await root.spawn(reaper, services.families)
        sources = await root.spawn_supervisor(name="sources", ordered=False)
        for server in config.servers:
            source = McpSource(server, services)
            catalog.add(source)
            await source.start(sources)
        await root.spawn(relay.listings.run, name="listings")
        yield Core(
            config=config,
            home=home,
            redactor=redactor,
            catalog=catalog,
            calls=CallPath(config, catalog, relay, redactor),
            relay=relay,
            root=root,
            sources=sources,
        )
