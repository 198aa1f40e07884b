"""Keeping the running sources, and all else that can change, in step with the configuration."""

import logging
from collections.abc import Iterator, Mapping
from typing import Any, Never

import trio
from attrs import evolve

from .._addresses import source_name
from .._calls.destination import SourceStatus
from .._calls.pipeline import Pipeline
from .._catalog.catalog import ListChanged
from .._catalog.idle_patterns import idle_patterns
from .._config.models import (
    Bridge,
    Config,
    HttpTool,
    OpenApi,
    Plugin,
    Server,
    SourceEntry,
    Surface,
)
from .._errors import ConfigError
from .._protocol import eras
from .._sources import task_tools
from .._sources.api.source import ApiSource
from .._sources.hermes.bridge import BridgeSource
from .._sources.hermes.surface import SurfaceAdapter
from .._sources.mcp.adapter import Adapter
from .._sources.mcp.source import McpSource
from .._sources.oauth.credentials import Credentials
from .._sources.plugins.adapter import PluginAdapter
from .._sources.services import Services
from .._sources.source import Source, Unfit
from ..actors import Context, Supervisor
from .attaching import Providers
from .changes import Change, changed_sections, differences, with_what_must_stay

logger = logging.getLogger(__name__)


class Sources:
    """The configured sources. It starts, changes and stops them, one reload at a time."""

    def __init__(self, services: Services, parent: Supervisor, calls: Pipeline) -> None:
        self.running: dict[str, Source[Any]] = {}
        self.supervisor = parent
        self.providers = Providers(services, parent)
        self._services = services
        self._catalog = services.catalog
        self._calls = calls
        self._applying = trio.Lock()

    async def start(self, *, check_patterns: bool) -> None:
        config = self._services.config
        for warning in config.warnings:
            logger.warning("%s", self._services.redactor.text(warning))
        for agent in config.agents.values():
            if agent.can_provide and (why := self.providers.refusal(agent)):
                logger.warning("%s", why)
        for name, why in config.refused.items():
            logger.warning("%s is not started: %s", name, self._services.redactor.text(why))
        await self._reconcile(config)
        if check_patterns and (config.policies or config.agents):
            self.supervisor.spawn_nowait(
                self._check_patterns, name="(patterns)", restart="temporary"
            )

    def statuses(self) -> list[SourceStatus]:
        refused = [
            SourceStatus(
                name=source_name(name), state="refused", last_error=self._services.clean(why)
            )
            for name, why in self._services.config.refused.items()
        ]
        return [
            *(source.status() for source in self.running.values()),
            *self.providers.statuses(),
            *refused,
        ]

    def end_long_polls(self) -> None:
        self._services.stopping.set()

    def restart(self, name: str) -> None:
        self._find(name).restart("was restarted by the owner", drain=False)

    def credentials(self, name: str) -> Credentials:
        if (credentials := self._find(name).credentials) is None:
            raise ConfigError(f"{name} has no login. Its entry needs a `url` and `auth: oauth`.")
        return credentials

    @property
    def logins(self) -> list[Credentials]:
        return [source.credentials for source in self.running.values() if source.credentials]

    async def apply(self, config: Config) -> list[Change]:
        """Raises `ConfigError`, having changed nothing, if `config` cannot be trusted."""
        if config.secrets_failure is not None:
            raise ConfigError(self._services.clean(config.secrets_failure))
        async with self._applying:
            with trio.CancelScope(shield=True):  # Half a reload would match neither file.
                old = self._services.config
                config, changes = with_what_must_stay(old, config)
                changes += changed_sections(old, config)
                self._services.redactor.add(config.secrets)
                self._services.live.config = config
                self._catalog.reconfigure(config)
                changes += await self._reconcile(config)
                if any(change.action == "updated" for change in changes):
                    for kind in eras.LISTS:
                        self._catalog.announce(ListChanged(None, kind))
            await self._catalog.wait_settled()
        changes += list(self._failures(changes))
        problems = {name: why for name, why in config.refused.items() if name not in old.refused}
        changes += [Change("refused", name, why) for name, why in problems.items()]
        still = [
            f"{n} is still not started: {w}" for n, w in config.refused.items() if n not in problems
        ]
        warnings = [*still, *config.warnings, *map(str, idle_patterns(config, self._catalog))]
        changes += [Change("warning", "", warning) for warning in warnings]
        return [evolve(change, detail=self._services.clean(change.detail)) for change in changes]

    def _find(self, name: str) -> Source[Any]:
        refused = self._services.config.refused
        if source_name(name) in self._catalog.providers:
            raise ConfigError(
                f"{name} is an agent that attaches by itself. Restart it where it runs."
            )
        if source_name(name) not in self.running:
            known = ", ".join(self.running) or "none"
            why = self._services.clean(refused.get(name, f"The servers: {known}."))
            raise ConfigError(f"No server named {name!r} is running. {why}")
        return self.running[source_name(name)]

    async def _reconcile(self, config: Config) -> list[Change]:
        wanted = {source_name(entry.name): entry for entry in config.entries}
        self.providers.reconcile()
        # Rules apply from the moment that the configuration does, however long the rest takes.
        self._calls.refresh()
        self._calls.admission.dismiss_removed_agents()
        self._calls.tasks.dismiss_removed_agents()
        await self._calls.approvals.review_grants()
        await self._calls.pins.prepare(config)
        edits = await self._prepare(wanted)
        changes, added, leaving = [], [], []
        for name in [name for name in self.running if name not in wanted]:
            leaving.append(self._remove(name))
            changes.append(Change("stopped", name))
        for name, entry in wanted.items():
            if name not in self.running:
                added.append(self._add(entry))
                changes.append(Change("started", name))
                continue
            old, edit = self.running[name], edits[name]
            old.keep_agents(config.agents)
            if isinstance(edit, Unfit):
                changes.append(Change("kept", name, f"as it was. {edit}"))
            elif edit or old.entry != entry:
                keys = ", ".join([*differences(old.entry, entry), *["its files"] * edit])
                if old.can_become(entry):
                    action = "restarted" if old.reconfigure(entry, is_edited=edit) else "updated"
                else:
                    action = "restarted"
                    leaving.append(self._remove(name))
                    added.append(self._add(entry))
                changes.append(Change(action, name, f"changed: {keys}"))
        self._calls.refresh()
        self._calls.pins.refresh()
        for source in leaving:
            if source.calls.count or source.name not in wanted:
                self.supervisor.spawn_nowait(_drain, source, restart="transient")
            else:
                await source.stop()  # Its successor can then have its name.
        for source in added:
            await source.start(self.supervisor)
        if self._services.resources.are_wanted:
            await self._services.open_resources()
        await self._offer_task_tools(config)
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

    def _add(self, entry: SourceEntry) -> Source[Any]:
        source = _source_for(entry, self._services)
        self.running[source.name] = source
        return source

    def _remove(self, name: str) -> Source[Any]:
        self.running[name].delist()
        return self.running.pop(name)

    async def _offer_task_tools(self, config: Config) -> None:
        policies = [each.policy for each in config.entries] + [r.policy for r in config.policies]
        if task_tools.NAME not in self._catalog.sources and (
            any(policy.mode == "async" for policy in policies) or await self._calls.tasks.exist()
        ):
            task_tools.TaskTools(self._services, self._calls.tasks)

    def _failures(self, changes: list[Change]) -> Iterator[Change]:
        for change in changes:
            if change.action in ("started", "restarted") and change.name in self.running:
                status = self.running[change.name].status()
                if status.state != "running" and status.last_error is not None:
                    yield Change("failed", change.name, f"it {status.last_error}")
                elif change.name in self._catalog.expected:
                    yield Change("warning", change.name, "it is still starting")

    async def _check_patterns(self, ctx: Context[Never]) -> None:
        ctx.ready()
        await self._catalog.wait_until(lambda: not self._catalog.expected)
        for warning in idle_patterns(self._services.config, self._catalog):
            logger.warning("%s", warning)


def _source_for(entry: SourceEntry, services: Services) -> Source[Any]:
    match entry:
        case Plugin():
            return McpSource(entry, services, PluginAdapter(services))
        case Surface():
            return McpSource(entry, services, SurfaceAdapter())
        case Server():
            return McpSource(entry, services, Adapter())
        case Bridge():
            return BridgeSource(entry, services)
        case HttpTool() | OpenApi():
            return ApiSource(entry, services)


async def _drain(ctx: Context[Never], source: Source[Any]) -> None:
    ctx.ready()
    await source.stop()
