"""The agents that offer tools. Each is a source under its own name, for as long as it stays."""

from contextlib import suppress
from typing import Never

from .._addresses import source_name
from .._catalog.source import SourceStatus
from .._config.live import Principal
from .._config.models import Agent
from .._protocol.attachment import REPLACED, Socket
from .._sources.attached import AttachedSource
from .._sources.services import Services
from ..actors import ActorUnavailable, Context, Supervisor


class Providers:
    def __init__(self, services: Services, parent: Supervisor) -> None:
        self._services = services
        self._catalog = services.catalog
        self._parent = parent
        self._attached: dict[str, tuple[Principal, AttachedSource]] = {}

    @property
    def sources(self) -> list[AttachedSource]:
        return [source for _, source in self._attached.values()]

    def statuses(self) -> list[SourceStatus]:
        away = [name for name in self._catalog.providers if name not in self._attached]
        present = [source.status() for source in self.sources]
        return [*present, *(SourceStatus(name=name, state="detached") for name in away)]

    def refusal(self, agent: Agent) -> str | None:
        config = self._services.config
        if not agent.can_provide:
            return f"The agent {agent.name} lacks `can_provide: true`"
        others = [other.name for other in config.agents.values() if other.can_provide]
        others.remove(agent.name)
        taken = ["_tasks", *others, *config.refused, *(entry.name for entry in config.entries)]
        if source_name(agent.name) in map(source_name, taken):
            return f"Another source is named {agent.name}. Rename it, or the agent"
        return None

    def reconcile(self) -> None:
        """Drop those who have lost the right, or the name."""
        agents = self._services.config.agents.values()
        self._catalog.providers = [source_name(a.name) for a in agents if not self.refusal(a)]
        for principal, source in list(self._attached.values()):
            if self.refusal(principal.agent) is not None:
                self._detach(source)

    async def attach(self, principal: Principal, socket: Socket) -> None:
        if self.refusal(principal.agent) is not None:
            return
        source = AttachedSource(principal.agent.name, socket, self._services, self._parent)
        # The newest wins, since the older link may be dead without our knowing.
        if source.name in self._attached:
            _, older = self._attached[source.name]
            older.socket.close_code = REPLACED
            self._detach(older)
        self._attached[source.name] = principal, source
        self._catalog.add(source)
        try:
            await source.start()
            await socket.closed.wait()
        except ActorUnavailable:
            pass  # The gateway is stopping.
        finally:
            self._detach(source)
            with suppress(ActorUnavailable):
                self._parent.spawn_nowait(_stop, source, restart="transient")

    def _detach(self, source: AttachedSource) -> None:
        source.socket.closed.set()
        if source in self.sources:
            del self._attached[source.name]
            self._catalog.remove(source.name)


async def _stop(ctx: Context[Never], source: AttachedSource) -> None:
    ctx.ready()
    await source.stop()
