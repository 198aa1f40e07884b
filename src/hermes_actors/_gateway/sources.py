"""Keeping the running sources, and all else that can change, in step with the configuration."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Never

import trio
from attrs import evolve

from .._addresses import source_name
from .._calls.destination import SourceStatus
from .._calls.pipeline import Pipeline
from .._catalog.catalog import ListChanged
from .._catalog.idle_patterns import idle_patterns
from .._config.models import (
    OWNER,
    Bridge,
    Config,
    HttpTool,
    OpenApi,
    Plugin,
    Server,
    SourceEntry,
    Surface,
)
from .._config.roster import Roster
from .._errors import ConfigError
from .._protocol import eras
from .._sources import task_tools
from .._sources.api.source import ApiSource
from .._sources.clients import Clients
from .._sources.hermes.bridge import BridgeSource
from .._sources.hermes.surface import SurfaceAdapter
from .._sources.mcp.instance import Instance
from .._sources.mcp.spec import Spec
from .._sources.oauth.credentials import Credentials
from .._sources.plugins.adapter import PluginAdapter
from .._sources.services import Services
from .._sources.source import Source, Unfit, finish_soon
from .._store.roster import RosterKeeper
from .._toolbox.middleware import Middleware
from ..actors import Context, Supervisor
from .attaching import Providers
from .changes import Change, changed_sections, changed_servers, differences, with_what_must_stay
from .middleware import LoadedMiddleware

logger = logging.getLogger(__name__)


class Sources:
    """The configured sources. It starts, changes and stops them, one reload at a time.

    `running` has those that all clients have in common. MCP servers are in the pools of `clients`.
    """

    def __init__(
        self,
        services: Services,
        parent: Supervisor,
        calls: Pipeline,
        clients: Clients,
        roster: RosterKeeper,
        middleware: Sequence[Middleware],
    ) -> None:
        self.running: dict[str, Source[Any]] = {}
        # Why the last reload was refused, after the version that it was of. A file has no version.
        self.refusal: tuple[int | None, str] | None = None
        self.supervisor = parent
        self.providers = Providers(services, parent)
        self._services = services
        self._registry = services.registry
        self._calls = calls
        self._clients = clients
        self._roster = roster
        self._middleware = LoadedMiddleware(services, middleware)
        self._applying = trio.Lock()
        roster.on_change = self._on_roster

    async def start(self, *, check_patterns: bool) -> None:
        config = self._services.config
        self._calls.middleware.use((await self._middleware.load(config.middleware))[0])
        for warning in config.warnings:
            logger.warning("%s", self._services.redactor.text(warning))
        for agent in config.agents.values():
            if agent.can_provide and (why := self.providers.refusal(agent)):
                logger.warning("%s", why)
        for name, why in config.refused.items():
            logger.warning("%s is not started: %s", name, self._services.redactor.text(why))
        await self._reconcile(config)
        if self._clients.is_eager:
            await self._clients.open_agent(OWNER)
        if check_patterns and (config.policies or config.agents or config.roles):
            self.supervisor.spawn_nowait(
                self._check_patterns, name="(patterns)", restart="temporary"
            )

    def statuses(self) -> list[SourceStatus]:
        config, pools = self._services.config, self._clients.pools
        found = {
            (name := source_name(entry.name)): SourceStatus(name=name, state="idle")
            for entry in config.entries
        }
        found |= {name: it.status() for name, it in (pools | self.running).items()}
        found |= {status.name: status for status in self.providers.statuses()}
        for name, why in config.refused.items():
            why, name = self._services.clean(why), source_name(name)
            found.setdefault(name, SourceStatus(name=name, state="refused", last_error=why))
        return list(found.values())

    @property
    def files(self) -> list[Path]:
        """The configuration's files, and the others that its sources have read."""
        others = (path for source in self.running.values() for path in source.files)
        return [*self._services.config.files, *others]

    def pids(self) -> dict[str, int | None]:
        """Return the sources' processes, by the path of the actor that owns each."""
        sources = [*self._clients.instances(), *self.running.values()]
        return {path: pid for source in sources for path, pid in source.pids().items()}

    def end_long_polls(self) -> None:
        self._services.stopping.set()

    def restart(self, name: str, project: Path | None = None) -> None:
        """With `project`, restart only the instances that its clients have."""

        def is_wanted(instance: Instance) -> bool:
            return project is None or any(it.project == project for it in instance.clients)

        self._check_known(name)
        why = "was restarted by the owner"
        if pool := self._clients.pools.get(source_name(name)):
            pool.restart(why, is_wanted)
        if (source := self.running.get(source_name(name))) and not (pool and project):
            source.restart(why, drain=False)

    async def credentials_of(self, name: str, agent: str | None) -> Credentials:
        if agent is None:
            return self.credentials(name)
        found = self._services.live.find(agent)
        login = await self._clients.login_of(found, source_name(name)) if found else None
        if login is None or login.server.login_holder is None:
            raise ConfigError(f"{name} has no login for {agent}. It needs `oauth.per_agent: true`.")
        return login

    def credentials(self, name: str) -> Credentials:
        """Return the credentials for a server that all agents share, or else the owner's."""
        self._check_known(name)
        pool = self._clients.pools.get(source_name(name))
        logins = [it for it in pool.logins.values() if not it.server.login_holder] if pool else []
        if not logins:
            raise ConfigError(f"{name} has no login. Its entry needs a `url` and `auth: oauth`.")
        if len(logins) > 1:
            raise ConfigError(
                f"{name} has several logins, since its clients' entries differ. Run "
                "`hermes-actors login` for it in the project that you mean."
            )
        return logins[0]

    @property
    def logins(self) -> list[Credentials]:
        return [login for pool in self._clients.pools.values() for login in pool.logins.values()]

    async def apply(self, config: Config) -> list[Change]:
        """Raises `ConfigError`, having changed nothing, if `config` cannot be trusted."""
        if config.secrets_failure is not None:
            raise ConfigError(self._services.clean(config.secrets_failure))
        async with self._applying:
            middleware, edits = await self._middleware.load(config.middleware)
            with trio.CancelScope(shield=True):  # Half a reload would match neither file.
                old = self._services.config
                config, changes = with_what_must_stay(old, config)
                changes += [*changed_sections(old, config), *edits]
                self._services.redactor.add(config.secrets)
                live = self._services.live
                if live.roster.revision is None:  # Its first agents must not be refused meanwhile.
                    await self._roster.look(is_wanted=bool(config.agents or config.roles))
                live.replace(config, live.roster)
                self._calls.middleware.use(middleware)
                self._registry.reconfigure(config)
                try:
                    changes += [*changed_servers(old, config), *await self._reconcile(config)]
                except Exception:
                    finish_soon(self.supervisor, self._finish_reload)
                    raise
                if told := "\n".join(str(it) for it in changes if it.action != "warning"):
                    self._calls.journal.audit("configuration", f"A reload was applied:\n{told}")
                if any(change.action == "updated" for change in changes):
                    self._announce_lists()
            for catalog in list(self._registry.catalogs):
                await catalog.wait_settled(is_brisk=True)
        changes += list(self._failures(changes))
        problems = {name: why for name, why in config.refused.items() if name not in old.refused}
        changes += [Change("refused", name, why) for name, why in problems.items()]
        still = [
            f"{n} is still not started: {w}" for n, w in config.refused.items() if n not in problems
        ]
        warnings = [*still, *config.warnings, *self._idle_patterns()]
        changes += [Change("warning", "", warning) for warning in warnings]
        return [evolve(change, detail=self._services.clean(change.detail)) for change in changes]

    async def _finish_reload(self) -> None:
        """A crash has cut it short, but its configuration is in force."""
        async with self._applying:
            await self._reconcile(self._services.config)
            self._calls.journal.audit("configuration", "A reload was finished after a crash.")
            self._announce_lists()

    def _announce_lists(self) -> None:
        for kind in eras.LISTS:
            self._registry.announce(ListChanged(None, kind))

    def _on_roster(self, old: Roster) -> None:
        live = self._services.live
        if live.roster.changes_rights_of(old):
            self._registry.reconfigure(live.config)  # Each call that waits is then checked again.
            self._dismiss_agents()
            if old.revision is not None:
                self._announce_lists()
            finish_soon(self.supervisor, self._clients.reconcile)
        for login in self.logins:
            before, now = (it.members.get(login.server.agent or "") for it in (old, live.roster))
            if now and now.logins_at != (before.logins_at if before else 0):
                finish_soon(self.supervisor, login.look)

    def _dismiss_agents(self) -> None:
        self.providers.reconcile()
        self._calls.admission.dismiss_removed_agents()
        self._calls.tasks.dismiss_removed_agents()

    def _check_known(self, name: str) -> None:
        if source_name(name) in self._registry.providers:
            raise ConfigError(
                f"{name} is an agent that attaches by itself. Restart it where it runs."
            )
        known = [it.name for it in self.statuses() if it.state not in ("refused", "detached")]
        if source_name(name) not in (*known, *self.running):
            why = self._services.config.refused.get(
                name, f"The servers: {', '.join(known) or 'none'}."
            )
            raise ConfigError(f"No server named {name!r} is running. {self._services.clean(why)}")

    async def _reconcile(self, config: Config) -> list[Change]:
        """This can be cut short anywhere, and run again."""
        wanted = {source_name(it.name): it for it in config.entries if type(it) is not Server}
        # Rules apply from the moment that the configuration does, however long the rest takes.
        self._calls.concurrency.refresh()
        self._dismiss_agents()
        await self._calls.approvals.review_grants()
        edits = await self._prepare(wanted)
        changes, replaced = [], []
        for name in [name for name in self.running if name not in wanted]:
            self._remove(name)
            changes.append(Change("stopped", name))
        for name, entry in wanted.items():
            if name not in self.running:
                self._add(entry)
                changes.append(Change("started", name))
                continue
            old, edit = self.running[name], edits[name]
            if isinstance(edit, Unfit):
                changes.append(Change("kept", name, f"as it was. {edit}"))
            elif edit or old.entry != entry:
                keys = ", ".join([*differences(old.entry, entry), *["its files"] * edit])
                if old.can_become(entry):
                    action = "restarted" if old.reconfigure(entry, is_edited=edit) else "updated"
                else:
                    action = "restarted"
                    replaced.append(old)
                    self._remove(name)
                    self._add(entry)
                changes.append(Change(action, name, f"changed: {keys}"))
        await self._calls.pins.prepare(source.registration for source in self.running.values())
        await self._clients.reconcile()
        self._calls.concurrency.refresh()
        self._calls.pins.refresh()
        for source in replaced:
            if not source.calls.count:
                await source.stop()  # Its successor can then have its name.
        for source in self.running.values():
            if not source.is_started:
                await source.start(self.supervisor)
        if self._services.resources.are_wanted:
            await self._services.open_resources()
        await self._offer_task_tools(config)
        await self._calls.ranking.use(config.search)
        return changes

    async def _prepare(self, wanted: Mapping[str, SourceEntry]) -> dict[str, bool | Unfit]:
        """For each source that stays: whether its files have been edited, or why they are unfit."""
        edits: dict[str, bool | Unfit] = {}

        async def prepare(name: str) -> None:
            try:
                edits[name] = await self.running[name].prepare(wanted[name])
            except Unfit as error:
                edits[name] = error

        async with trio.open_nursery() as nursery:
            for name in wanted.keys() & self.running.keys():
                nursery.start_soon(prepare, name)
        return edits

    def _add(self, entry: SourceEntry) -> None:
        source = _source_for(entry, self._services)
        self.running[source.name] = source
        self._registry.add_common(source.registration)

    def _remove(self, name: str) -> None:
        self.running[name].delist()
        finish_soon(self.supervisor, self.running.pop(name).stop)

    async def _offer_task_tools(self, config: Config) -> None:
        policies = [each.policy for each in config.entries] + [r.policy for r in config.policies]
        if task_tools.NAME not in self._registry.common and (
            any(policy.mode == "async" for policy in policies) or await self._calls.tasks.exist()
        ):
            task_tools.TaskTools(self._services, self._calls.tasks)

    def _failures(self, changes: list[Change]) -> Iterator[Change]:
        statuses, expected = {it.name: it for it in self.statuses()}, self._registry.expected
        for change in changes:
            name = change.name.partition(" (")[0]
            if change.action in ("started", "restarted") and (status := statuses.get(name)):
                if status.state != "running" and status.last_error is not None:
                    yield Change("failed", change.name, f"it {status.last_error}")
                elif name in expected:
                    yield Change("warning", change.name, "it is still starting")

    def _idle_patterns(self) -> list[str]:
        """Name the patterns that match no tool, if this gateway starts every server."""
        owner = self._clients.find_agent(OWNER)
        return list(map(str, idle_patterns(self._services.live, owner.catalog))) if owner else []

    async def _check_patterns(self, ctx: Context[Never]) -> None:
        ctx.ready()
        await self._registry.wait_until(lambda: not self._registry.expected)
        for warning in self._idle_patterns():
            logger.warning("%s", warning)


def _source_for(entry: SourceEntry, services: Services) -> Source[Any]:
    match entry:
        case Plugin():
            return Instance(Spec(entry), services, PluginAdapter(services))
        case Surface():
            return Instance(Spec(entry), services, SurfaceAdapter())
        case Bridge():
            return BridgeSource(entry, services)
        case HttpTool() | OpenApi():
            return ApiSource(entry, services)
    raise TypeError(f"{entry.name} is an MCP server, which has a pool")
