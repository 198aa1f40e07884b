"""The agents that offer tools. Each is a source under its own name, for as long as it stays."""

from attrs import frozen

from .._addresses import source_name
from .._calls.destination import SourceStatus
from .._config.live import Principal
from .._config.models import Agent
from .._protocol.attachment import REPLACED, Socket
from .._sources import task_tools
from .._sources.attached import attached_source
from .._sources.mcp.instance import Instance
from .._sources.services import Services
from .._sources.source import finish_soon
from ..actors import ActorUnavailable, Supervisor


@frozen
class _Attachment:
    principal: Principal
    socket: Socket
    source: Instance


class Providers:
    """The agents that may attach, and those that have."""

    def __init__(self, services: Services, parent: Supervisor) -> None:
        self._services = services
        self._registry = services.registry
        self._parent = parent
        self._attached: dict[str, _Attachment] = {}

    def statuses(self) -> list[SourceStatus]:
        away = [name for name in self._registry.providers if name not in self._attached]
        present = [attachment.source.status() for attachment in self._attached.values()]
        return [*present, *(SourceStatus(name=name, state="detached") for name in away)]

    def refusal(self, agent: Agent) -> str | None:
        config = self._services.config
        if not agent.can_provide:
            return f"The agent {agent.name} lacks `can_provide: true`"
        others = [other.name for other in config.agents.values() if other.can_provide]
        others.remove(agent.name)
        taken = [task_tools.NAME, *others, *config.refused, *(it.name for it in config.entries)]
        if source_name(agent.name) in map(source_name, taken):
            return f"Another source is named {agent.name}. Rename it, or the agent"
        return None

    def reconcile(self) -> None:
        """Detach the agents that have lost `can_provide`, or whose name a source has taken."""
        agents = self._services.config.agents.values()
        self._registry.providers = [source_name(a.name) for a in agents if not self.refusal(a)]
        for attachment in list(self._attached.values()):
            if self.refusal(attachment.principal.agent) is not None:
                self._detach(attachment)

    async def attach(self, principal: Principal, socket: Socket) -> None:
        if self.refusal(principal.agent) is not None:
            return
        # The newest wins, since the older socket may be dead without our knowing.
        if older := self._attached.get(source_name(principal.agent.name)):
            older.socket.close_code = REPLACED
            self._detach(older)
        source = attached_source(principal.agent.name, socket, self._services)
        attachment = self._attached[source.name] = _Attachment(principal, socket, source)
        self._registry.add_common(source.registration)
        try:
            await source.start(self._parent)
            await socket.closed.wait()
        except ActorUnavailable:
            pass  # The gateway is stopping.
        finally:
            self._detach(attachment)
            finish_soon(self._parent, source.stop)

    def _detach(self, attachment: _Attachment) -> None:
        attachment.socket.closed.set()
        if self._attached.get(attachment.source.name) is attachment:
            del self._attached[attachment.source.name]
            attachment.source.delist()
