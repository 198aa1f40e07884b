"""The clients of a gateway, and the MCP servers that each of them gets.

A local client's servers are read from the configuration with its own variables, for its own
project. On the network and in an embedding program the client is the agent, and its servers are
the configuration's as the gateway loaded them.
"""

import math
import os
import secrets
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio
from attrs import define, evolve

from .._addresses import project_label, source_name
from .._calls.client import Ask, Client, Features, Writes
from .._calls.steps.pins import Pins
from .._catalog.catalog import Catalog
from .._catalog.rights import may_use_source
from .._config.models import OWNER, Agent, Place, Server, Servers
from .._config.personal import for_agent
from .._config.secrets import Secrets
from .._errors import ConfigError, Overloaded
from .._platform.environment import SHELLS_OWN
from .._protocol.eras import LEGACY_VERSIONS
from .._shares import has_room
from ..actors import Supervisor
from .mcp.instance import Instance
from .mcp.pool import Pool, Wish
from .mcp.spec import EVERYONE, agent_key, instance_key, is_clients_own, spec_for
from .oauth.credentials import Credentials
from .services import Services
from .source import Source, finish_soon, spawn_subtree

# How long a local client's merged list waits for a server that has never been seen. Some hosts
# list only once, and give up on a server after 10 s.
_MERGED_SECONDS = 7
_MAX_COMMAND_CLIENTS = 64


@define(kw_only=True)
class Arrival:
    """What is known of a link, or of the client of `run --stdio`, before its first request."""

    place: Place
    # The source that the client has chosen with `--source`. With none, it sees them all.
    source: str | None = None
    pid: int | None = None
    # The sources on which it has written through an earlier gateway.
    stateful: tuple[str, ...] = ()
    # A link keeps that list for the next gateway, and so must be sent it.
    is_link: bool = False
    # The client of `run --stdio` outlives a restart of its front, and is kept here.
    lasts: bool = False
    client: Client | None = None


class Clients:
    """Makes clients, and seats each in the pool of every server that it sees."""

    def __init__(
        self,
        services: Services,
        parent: Supervisor,
        pins: Pins,
        *,
        is_eager: bool,
    ) -> None:
        # Whether each server is started before any client has come, and is kept running.
        self.is_eager = is_eager
        self.pools: dict[str, Pool] = {}
        self.local: dict[Client, None] = {}
        self._services, self._parent, self._pins = services, parent, pins
        self._agents: dict[Hashable, Client] = {}
        self._commands: dict[Hashable, Client] = {}
        # The top of the file, as the gateway's own place fills it in.
        self._top = Servers()
        self._seating = trio.StrictFIFOLock()

    def of_agent(
        self, agent: Agent, source: str | None = None, *, is_legacy: bool = False
    ) -> Client:
        """Return the client that an agent is when it is not local."""
        if (client := self._agents.get((agent.name, agent.groups, source, is_legacy))) is None:
            client = self._add_agent(agent, source, is_legacy)
            wishes = self._wishes(client, self._top, self._top)
            for name in (it for it in wishes if it in self.pools):
                self.pools[name].reseat({client: wishes[name]})
            if any(name not in self.pools or self.pools[name].unlaunched for name in wishes):
                finish_soon(self._parent, partial(self._seat_in_turn, client))
        return client

    def find_agent(self, agent: Agent) -> Client | None:
        return self._agents.get((agent.name, agent.groups, None, False))

    async def open_agent(self, agent: Agent) -> Client:
        """Like `of_agent`, but the client's servers have been started when this returns."""
        known = self.find_agent(agent)
        client = known or self._add_agent(agent, None, False)
        async with self._seating:
            if known is None:
                await self._seat([client])
        return client

    async def open_local(
        self, agent: str, arrival: Arrival, features: Features, ask: Ask | None
    ) -> Client:
        """Make a local client, and start its servers. Call its `release` when it has gone."""
        only = arrival.source and source_name(arrival.source)
        client = Client(
            id=secrets.token_hex(4),
            agent=agent,
            catalog=Catalog(
                self._services.registry, only=only, patience=math.inf if only else _MERGED_SECONDS
            ),
            place=arrival.place,
            features=features,
            ask=ask,
            remembers=True,
            pid=arrival.pid,
            writes=Writes(arrival.stateful),
            on_gone=self._close,
        )
        await self._welcome(client)
        return client

    async def of_commands(self, agent: str, place: Place) -> Client:
        """Commands with the same project and environment are one lasting client."""
        place = Place(self._services.config.project_of(place.folder), place.environ)
        variables = {k: v for k, v in place.environ.items() if k not in SHELLS_OWN}
        key = agent, place.folder, frozenset(variables.items())
        self._commands[key] = client = self._commands.pop(key, None) or Client(
            id=secrets.token_hex(4),
            agent=agent,
            catalog=Catalog(self._services.registry),
            place=place,
            is_commands=True,
            name="commands",
            on_gone=self._close,
        )
        if len(self._commands) > _MAX_COMMAND_CLIENTS:
            self._commands.pop(next(iter(self._commands))).release()
        await self._welcome(client)
        return client

    async def reconcile(self) -> None:
        """Take up a new configuration."""
        async with self._seating:
            config = self._services.config
            self._top = Servers(entries=config.servers, refused=config.refused)
            await self._seat([*self._agents.values(), *self.local])
            live = self._services.live
            names = filter(live.has, [OWNER.name, *config.agents, *live.roster.members])
            keys = {EVERYONE, *map(agent_key, names)}
            for instance in [it for it in self.instances() if not it.clients]:
                entries = (await self._common_in(instance.spec.project)).entries
                entry = next((it for it in entries if it.name == instance.entry.name), None)
                if entry and entry.is_personal:
                    entry = _as_held_by(entry, live.find(instance.entry.agent or ""))
                self.pools[instance.name].review(instance, entry if instance.key in keys else None)
            self._prune()

    def on_roots_changed(self, client: Client) -> None:
        for pool in self.pools.values():
            if instance := pool.seat_of(client):
                instance.on_roots_changed()

    def has_source(self, agent: Agent, name: str) -> bool:
        """Whether an agent that is not local may know of a source of this name."""
        catalog = self.of_agent(agent).catalog
        known = [*catalog.sources, *catalog.registry.providers, *map(source_name, catalog.refused)]
        return name in known and may_use_source(agent, name, catalog)

    async def login_of(self, agent: Agent, name: str) -> Credentials | None:
        """Return the credentials that an agent which is not local uses at this server."""
        client = await self.open_agent(agent)
        instance = self.pools[name].seat_of(client) if name in self.pools else None
        return instance.credentials if instance else None

    def all_sources(self) -> list[Source[Any]]:
        return [*self.instances(), *(it.source for it in self._services.registry.common.values())]

    def instances(self) -> Iterator[Instance]:
        return (instance for pool in self.pools.values() for instance in pool.instances)

    def _add_agent(self, agent: Agent, source: str | None, is_legacy: bool) -> Client:
        catalog = Catalog(self._services.registry, only=source, patience=math.inf if source else 0)
        client = Client(
            id=f"agent {agent.name}",
            agent=agent.name,
            groups=agent.groups,
            catalog=catalog,
            is_thrifty=not self.is_eager,
        )
        client.features = Features(LEGACY_VERSIONS[-1] if is_legacy else None)
        self._agents[agent.name, agent.groups, source, is_legacy] = client
        return client

    async def _welcome(self, client: Client) -> None:
        self.local[client] = None
        with trio.CancelScope(shield=True):  # Half a seating would leave instances with no start.
            await self._seat_in_turn(client)

    async def _seat_in_turn(self, client: Client) -> None:
        async with self._seating:
            await self._seat([client])

    def _close(self, client: Client) -> None:
        del self.local[client]
        for pool in self.pools.values():
            if pool.seat_of(client):
                pool.reseat({client: None})
        client.catalog.close()
        if not self._seating.locked():  # Otherwise that seating may need a pool that is empty.
            self._prune()

    async def _seat(self, clients: Iterable[Client]) -> None:
        wishes = {client: await self._find_wishes(client) for client in clients}
        wanted = [name for each in wishes.values() for name in each]
        for name in dict.fromkeys([*wanted, *self._standing_pools]):
            if name not in self.pools:
                subtree = spawn_subtree(self._parent, name)
                self.pools[name] = Pool(name, self._services, subtree, self._make_room)
        # A client may have gone during those waits.
        present = {it: each for it, each in wishes.items() if not it.place or it in self.local}
        for name, pool in self.pools.items():
            pool.reseat({it: each.get(name) for it, each in present.items()})
        pools = list(self.pools.values())
        await self._pins.prepare([it.registration for it in self.instances()])
        for pool in pools:
            await pool.recall()
            pool.launch()
        self._prune()

    async def _find_wishes(self, client: Client) -> dict[str, Wish]:
        config = self._services.config
        if self._agent_of(client) is None:
            return {}
        if client.place is None:
            return self._wishes(client, self._top, self._top)
        client.project = project = config.project_of(client.place.folder)
        # The gateway's own variables are meant for all, since it keeps none of a link's.
        own = await self._read(Place(project, {**os.environ, **client.place.environ}))
        client.catalog.project = project_label(project)
        return self._wishes(client, own, await self._common_in(project if own.of_project else None))

    def _agent_of(self, client: Client) -> Agent | None:
        live, name = self._services.live, client.agent
        return live.find(name) if client.groups is None else live.find_person(name, client.groups)

    async def _common_in(self, project: Path | None) -> Servers:
        """Return the servers that are seen in `project`, filled in with the gateway's variables."""
        if project is None:
            return self._top
        return _with_project(self._top, await self._read(Place(project, os.environ)))

    def _wishes(self, client: Client, own: Servers, common: Servers) -> dict[str, Wish]:
        """`own` is read with the client's variables, and `common` with the gateway's."""
        config, only = self._services.config, client.catalog.only
        mine, ours = ({it.name: it for it in servers.entries} for servers in (own, common))
        if (agent := self._agent_of(client)) is None:
            return {}
        wishes, refused = {}, {}
        for name in dict.fromkeys([*mine, *own.refused, *ours]):
            if only not in (None, short := source_name(name)) or name in own.disabled:
                continue
            known = mine.get(name) or ours.get(name)
            is_own = known is None or is_clients_own(known, client)
            if (server := (mine if is_own else ours).get(name)) is not None:
                try:
                    server = for_agent(server, agent)
                except ConfigError as lack:
                    refused[name] = str(lack)
                    continue
                project = client.project if name in own.of_project else config.scopes.get(name)
                spec = spec_for(server, client, project)
                wishes[short] = Wish(instance_key(spec, client), spec)
                self._hide_secrets(spec.environ)
                continue
            why = (own if is_own else common).refused.get(name)
            if kept := self._as_last_started(client, short, known):
                wishes[short] = kept
            if why:
                refused[name] = f"It runs as it was last started. {why}" if kept else why
        others = {k: v for k, v in config.refused.items() if source_name(k) not in wishes}
        others = {k: v for k, v in others.items() if only in (None, source_name(k))}
        client.catalog.refused = others | refused
        return wishes

    def _as_last_started(self, client: Client, name: str, rules: Server | None) -> Wish | None:
        """Keep a server whose entry now has a mistake as it was started, under any new `rules`."""
        if name not in self.pools or (wish := self.pools[name].wish_of(client)) is None:
            return None
        server = wish.spec.server.with_rules_of(rules or wish.spec.server)
        return evolve(wish, spec=evolve(wish.spec, server=server))

    async def _read(self, place: Place) -> Servers:
        try:
            servers = await trio.to_thread.run_sync(self._services.config.servers_at, place)
        except ConfigError as error:  # A .env file has been damaged since the last load.
            names = [entry.name for entry in self._services.config.servers]
            return Servers(refused=dict.fromkeys(names, str(error)))
        self._services.redactor.add(servers.secrets)
        return servers

    def _hide_secrets(self, environ: Mapping[str, str]) -> None:
        found = Secrets()
        for name, value in environ.items():
            found.add_named(name, value)
        self._services.redactor.add(found.values)

    def _make_room(self, wanted: Instance, client: Client, is_use: bool) -> None:
        """Keep within both limits on instances, or raise `Overloaded`.

        An instance that belongs to no agent, such as a shared one, counts only toward the total.
        """
        limits, agent = self._services.config.settings.limits, client.agent
        is_own = _belongs_to(wanted, agent, is_use)
        every, own = self._running_beside(wanted, agent)
        if is_own and len(own) >= limits.max_instances_per_agent:
            self._recycle_one(own, wanted, agent, "max_instances_per_agent")
            every, own = self._running_beside(wanted, agent)
        if is_own:
            is_owner = agent == OWNER.name
            fits = has_room(limits.max_instances, len(every), len(own), is_owner=is_owner)
        else:
            fits = wanted.is_running or len(every) < limits.max_instances
        if not fits:
            self._recycle_one(every, wanted, agent, "max_instances")

    def _running_beside(
        self, wanted: Instance, agent: str
    ) -> tuple[list[Instance], list[Instance]]:
        """Return the other instances that run, and those of them that belong to `agent`."""
        others = (it for it in self.instances() if it is not wanted)
        every = [it for it in others if it.is_running and not it.state.is_recycled]
        return every, [it for it in every if _belongs_to(it, agent, it.is_used)]

    def _recycle_one(self, among: list[Instance], wanted: Instance, agent: str, limit: str) -> None:
        """End an instance that nobody needs. If there is none, refuse at this `limit`."""
        if (spare := next((it for it in among if it.may_give_way), None)) is None:
            self._services.shares.note_refusal(limit, agent)
            raise Overloaded(
                f"The server {wanted.name} needs an instance, and {len(among)} are running, which "
                f"leaves this agent no room ({limit}). Nothing was sent. Close a client, or raise "
                "that limit."
            )
        spare.recycle()

    @property
    def _standing_pools(self) -> list[str]:
        """The servers that need an agent's variables. Their pools are kept even while empty.

        The owner has no seat at them, and an agent's first call must find a pool.
        """
        return [source_name(it.name) for it in self._top.entries if it.agent_variables]

    def _prune(self) -> None:
        for name in [name for name, pool in self.pools.items() if pool.is_empty]:
            if name in self._standing_pools:
                continue
            finish_soon(self._parent, self.pools.pop(name).stop)


def _with_project(top: Servers, project: Servers) -> Servers:
    taken = project.of_project
    own = [it for it in project.entries if it.name in taken]
    return Servers(
        entries=(*(it for it in top.entries if it.name not in taken), *own),
        refused={k: v for k, v in top.refused.items() if k not in taken}
        | {k: v for k, v in project.refused.items() if k in taken},
    )


def _as_held_by(entry: Server, agent: Agent | None) -> Server | None:
    with suppress(ConfigError):
        return for_agent(entry, agent) if agent else None
    return None


def _belongs_to(instance: Instance, agent: str, is_used: bool) -> bool:
    """Whether an instance counts toward this agent's limit.

    One that the gateway has started only to read its list is nobody's until it is used.
    """
    is_shared = instance.entry.connection == "shared" or instance.is_stateless
    is_anybodys = is_used or instance.entry.holder is not None
    theirs = (it for it in instance.clients if is_anybodys or it.place is not None)
    return not is_shared and any(client.agent == agent for client in theirs)
