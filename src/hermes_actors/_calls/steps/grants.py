"""Standing grants. Each is for one agent and one tool as they were, and not for their names."""

import trio

from ..._catalog.catalog import Registry
from ..._catalog.tools import Tool
from ..._config.live import LiveConfig
from ..._config.models import Agent, Bridge, Config, HttpTool, OpenApi, Plugin, Server
from ..._store.engines.connection import Row
from ..._store.store import Store
from ..._store.tables import approvals as table
from ..._store.tables.approvals import Terms
from ..._store.tables.pins import hash_of
from ..call import Call


class Grants:
    """Looks grants up, and ends those that no longer fit.

    A tree that `is_partial` may have left agents out, so it ends no grant for want of its agent.
    """

    def __init__(
        self, store: Store, live: LiveConfig, registry: Registry, *, is_partial: bool
    ) -> None:
        self.is_due = False
        self._store = store
        self._live = live
        self._registry = registry
        self._is_partial = is_partial
        self._agents = set(live.config.agents)
        # Those that left since the last review. Others of the same names may have come since.
        self._departed: set[str] = set()
        self._turn = trio.Lock()

    def terms(self, agent: Agent, tool: Tool) -> Terms:
        basis = agent.person or agent.token, _whereabouts(tool), tool.offered.digest
        return Terms(hash_of(basis), _origin(tool.config))

    async def cover(self, call: Call, terms: Terms) -> bool:
        """Raises `StoreError`."""
        await self.review()
        wanted = call.record.agent, call.tool.key, terms.basis, project_of(call)
        return await self._store.reader.run(table.is_granted, *wanted)

    def note_change(self) -> None:
        """The configuration, or a source's tools, may be other than they were."""
        before, self._agents = self._agents, set(self._live.config.agents)
        self._departed |= before - self._agents - self._live.config.locked_out.keys()
        self.is_due = True

    async def review(self) -> None:
        """End the grants that no longer fit, so that undoing a change brings none back."""
        async with self._turn:
            if not self.is_due:
                return
            self.is_due, departed = False, set(self._departed)
            try:
                origin = _origin(self._live.config)
                for grant in await self._store.reader.run(table.grants_under, origin):
                    old = Terms(grant["basis"], grant["origin"])
                    new = None if grant["agent"] in departed else self._reviewed(grant, old)
                    if new != old:
                        await self._store.writer.run(table.set_terms, grant, new)
            except BaseException:
                self.is_due = True
                raise
            self._departed -= departed

    def _reviewed(self, grant: Row, old: Terms) -> Terms | None:
        name, roster = grant["agent"], self._live.roster
        agent = self._live.config.agents.get(name) or self._live.find(name)
        catalogs = [it for it in self._registry.catalogs if grant["project"] in ("", it.project)]
        tools = [tool for it in catalogs for tool in it.tools() if tool.key == grant["tool"]]
        if name in self._live.config.locked_out:
            return old  # Its token may only be missing from this shell. Another would not fit.
        if (
            agent is None
            and self._live.config.roles
            and (name in roster.members or not roster.revision)
        ):
            return old  # It may be let in again.
        if agent is None:
            # One with no origin may be another configuration's, unless its tool is here.
            return old if self._is_partial or not (old.origin or tools) else None
        # Each client fills the entry in for itself, so the grant may fit only some of them.
        fitting = (it for tool in tools if old.basis in ("", (it := self.terms(agent, tool)).basis))
        return next(fitting, None) if tools else old


def project_of(call: Call) -> str:
    """A server that runs in its client's folder does other things in each project."""
    entry = call.tool.entry
    is_own = type(entry) is Server and entry.connection in ("per_client", "per_project")
    return call.caller.catalog.project if is_own else ""


def _origin(config: Config) -> str:
    if config.version is not None:
        return "the store"
    return str(config.path or f"the program {config.server_name}")


def _whereabouts(tool: Tool) -> object:
    """What decides which program answers for the tool's source."""
    match entry := tool.entry:
        case Plugin(function=function):
            place = [getattr(function, key, None) for key in ("__module__", "__qualname__")]
            return str(entry.entry), place
        case Server(command=None, url=None) if entry.name in tool.config.agents:
            return tool.config.agents[entry.name].token  # It is an agent that has attached.
        case Server():
            return entry.command, entry.args, entry.url
        case HttpTool():
            return entry.method, entry.endpoint
        case OpenApi():
            return str(entry.spec), entry.base_url
        case Bridge():
            return entry.command, str(entry.home)
    return None
