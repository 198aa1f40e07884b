"""The gateway's tree, without its fronts. docs/architecture.md has a picture of it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path

import trio
from attrs import frozen

from .._calls.call import Caller
from .._calls.pipeline import Pipeline
from .._calls.steps.approval import Approver
from .._calls.steps.validation import checker
from .._catalog.catalog import Catalog, Registry
from .._config.live import LiveConfig, Principal
from .._config.models import OWNER, Config
from .._errors import ConfigError
from .._observe.redaction import Redactor
from .._observe.source_log import SourceLog
from .._observe.sweeper import Sweeper
from .._platform.helpers import Helpers
from .._platform.reaper import Families, open_families, reaper
from .._protocol.codec import Json
from .._relay.relay import Relay
from .._sources.clients import Clients
from .._sources.oauth.login import ShowLogin
from .._sources.services import Services
from .._sources.source import free_name
from .._store.engines.database import Database
from .._store.leases import Lease
from .._store.roster import RosterKeeper
from .._store.store import Store, open_store
from .._toolbox.middleware import Middleware
from .._toolbox.shared_resources import HomeThread, Opener, SharedResources
from ..actors import Supervisor, open_supervisor
from .alerts import Alerts
from .presence import STOP_SECONDS, Presence
from .sources import Sources


@frozen(kw_only=True)
class Core:
    """The parts of a running gateway that its fronts and its owner use."""

    live: LiveConfig
    home: Path
    store: Store
    # Only with a shared store.
    presence: Presence | None
    roster: RosterKeeper
    redactor: Redactor
    registry: Registry
    clients: Clients
    calls: Pipeline
    relay: Relay
    root: Supervisor
    sources: Sources
    families: Families

    @property
    def config(self) -> Config:
        return self.live.config

    def principal(self, agent: str | None) -> Principal:
        """Return the principal of an agent that the owner names, and which so needs no token."""
        if (found := self.live.find(OWNER.name if agent is None else agent)) is None:
            raise ConfigError(self.live.why_not(agent or ""))
        return Principal(self.live, found)

    def caller(self, agent: str | None, session_id: str = "") -> Caller:
        """Return a caller for such an agent, when it is no local client."""
        principal = self.principal(agent)
        client = self.clients.of_agent(principal.admitted)
        return Caller(principal=principal, client=client, session_id=session_id)

    @property
    def catalog(self) -> Catalog:
        """The owner's catalog, outside any project."""
        return self.clients.of_agent(OWNER).catalog


def check_agent(config: Config, name: str | None) -> None:
    """Raise `ConfigError` before anything is started, if no roster could have this agent."""
    if name in config.locked_out or not (name is None or name in config.agents or config.roles):
        raise ConfigError(LiveConfig(config).why_not(name or ""))


@asynccontextmanager
async def _open_root(parent: Supervisor | None) -> AsyncIterator[Supervisor]:
    if parent is None:
        async with open_supervisor(name="gateway", intensity=None) as root:
            yield root
        return
    root = await parent.spawn_supervisor(name=free_name(parent, "gateway"), intensity=None)
    try:
        yield root
    finally:
        with trio.CancelScope(shield=True):  # No process is left behind. Each stop has a deadline.
            await root.stop()


@asynccontextmanager
async def open_core(
    config: Config,
    home: Path,
    redactor: Redactor,
    *,
    on_sampling: Callable[[Json], Awaitable[Json]] | None = None,
    on_approval: Approver | None = None,
    on_login: ShowLogin | None = None,
    on_send: Callable[[str, str], Awaitable[Json | None]] | None = None,
    given_resources: Mapping[str, Opener] | None = None,
    middleware: Sequence[Middleware] = (),
    under: Supervisor | None = None,
    is_brief: bool = False,
    is_eager: bool = True,
    owns_process: bool = True,
) -> AsyncIterator[Core]:
    """Start the tree. The servers are still starting when this yields.

    A tree that `is_brief` ends with its first call, so it runs none in the background. One that
    `owns_process` ends whatever an inline plugin starts in it. One that `is_eager` starts its MCP
    servers before any client has come.
    """
    live, registry = LiveConfig(config), Registry(config)
    shared = config.store
    path, url = str(config.path) if config.path else None, shared.url if shared else None
    with (
        open_store(home, Lease(config=path, store=url), shared.keys if shared else ()) as store,
        closing(Database(home, url)) as session,
        closing(HomeThread()) as thread,
    ):
        presence = Presence(store, session) if shared else None
        sweeper = Sweeper(store, live, is_brief=is_brief)
        if presence is not None:
            await presence.join()
        await (roster := RosterKeeper(store, live)).look()
        async with (
            open_families(home, owns_process=owns_process) as families,
            _open_root(under) as root,
        ):
            helpers = Helpers(
                root, families, lambda name: SourceLog(home / "logs" / f"{name}.log", redactor)
            )
            calls = Pipeline(
                live, registry, store, sweeper, redactor, on_approval, helpers, is_brief=is_brief
            )
            relay = Relay(calls)
            await root.spawn(reaper, families)
            if presence is not None:
                await root.spawn(presence.run, name="presence", stop_timeout=STOP_SECONDS)
            await root.spawn(roster.run, name="roster")
            await root.spawn(sweeper.run, name="sweeper")
            await root.spawn(calls.journal.run, name="journal")
            await root.spawn(calls.ledger.run, name="ledger")
            await root.spawn(calls.approvals.run, name="approvals")
            await root.spawn(calls.pins.run, name="pins")
            calls.validation.checker = await root.spawn(checker, helpers, name="validator")
            holders = await root.spawn_supervisor(name="resources", intensity=None)
            resources = SharedResources(holders, thread)
            services = Services(
                live=live,
                home=home,
                store=store,
                registry=registry,
                families=families,
                redactor=redactor,
                resources=resources,
                given_resources=given_resources or {},
                ask_a_person=calls.approvals.elicit,
                audit=calls.journal.audit,
                shares=calls.shares,
                on_sampling=on_sampling,
                on_login=on_login,
                on_send=on_send,
            )
            parent = await root.spawn_supervisor(name="sources", ordered=False, intensity=None)
            await root.spawn(relay.listings.run, name="listings")
            await root.spawn(calls.tasks.run, name="tasks")
            await root.spawn(calls.progress.run, name="progress")
            clients = Clients(services, parent, calls.pins, is_eager=is_eager)
            sources = Sources(services, parent, calls, clients, roster, middleware)
            if presence is not None:
                presence.restart = sources.restart
            if not is_brief:
                await root.spawn(Alerts(services, calls, sources.statuses).run, name="alerts")
            await sources.start(check_patterns=not is_brief)
            yield Core(
                live=live,
                home=home,
                store=store,
                presence=presence,
                roster=roster,
                redactor=redactor,
                registry=registry,
                clients=clients,
                calls=calls,
                relay=relay,
                root=root,
                sources=sources,
                families=families,
            )
