"""Every source's resources as one set, and the way back from a URI to its source."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Sequence
from contextlib import suppress

import trio

from .._catalog.catalog import Catalog
from .._catalog.rights import sources_with
from .._catalog.source import Source
from .._config.models import Agent
from .._errors import RpcError
from .._protocol.codec import Json, as_object
from .._protocol.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND
from .._store.engines.connection import StoreError
from .._store.store import Store
from .._store.tables import links as shared_links
from .listings import RESOURCES, TEMPLATES, Kind, Listings
from .uris import alias_of, fits, shape_of, split_alias

_MAX_LINKS = 10_000
_MAX_LINK_CHARACTERS = 2048
_STORE_SECONDS = 0.5


class Resources:
    def __init__(self, catalog: Catalog, listings: Listings, store: Store) -> None:
        self._store = store
        self._catalog = catalog
        self._listings = listings
        # For each agent, the sources whose results have shown it a URI.
        self._links: defaultdict[str, OrderedDict[str, set[str]]] = defaultdict(OrderedDict)

    async def merged(self, kind: Kind, agent: Agent) -> list[Json]:
        sources = sources_with("resources", self._catalog, agent, listing=True)
        listed = await self._listings.get(kind, sources, agent, fresh=True)
        claims = Counter(
            shape
            for entries in listed.values()
            for shape in {shape_of(entry[kind.handle]) for entry in entries}
        )
        return [
            {**entry, kind.handle: alias_of(source.name, uri)}
            if claims[shape_of(uri := entry[kind.handle])] > 1 or split_alias(uri)
            else entry
            for source, entries in listed.items()
            for entry in entries
        ]

    async def find(self, uri: str, agent: Agent) -> tuple[Source, str]:
        """Return the source of a URI or a template, and what it calls that."""
        sources = {s.name: s for s in sources_with("resources", self._catalog, agent)}
        if (alias := split_alias(uri)) and alias[0] in sources:
            return sources[alias[0]], alias[1]
        owners: Sequence[Source] = [*sources.values()]
        if len(owners) > 1:
            linked = [sources[name] for name in await self._linked(uri, agent) if name in sources]
            owners = (
                linked
                or await self._owners(uri, owners, agent, fresh=False)
                or await self._owners(uri, owners, agent, fresh=True)
            )
        if not owners:
            raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})
        if len(owners) > 1:
            choices = sorted(alias_of(owner.name, uri) for owner in owners)
            message = f"Several servers may have this resource. Ask for {' or '.join(choices)}"
            raise RpcError(INVALID_PARAMS, message, {"uri": uri, "choices": choices})
        return owners[0], uri

    async def note_links(self, source: Source, blocks: object, agent: Agent) -> None:
        """Remember where the URIs in a result came from. A server need not list those."""
        new = []
        for block in blocks if isinstance(blocks, list) else ():
            uri = as_object(as_object(block).get("resource", block)).get("uri")
            if isinstance(uri, str) and len(uri) <= _MAX_LINK_CHARACTERS:
                links = self._links[agent.name]
                new += [uri] * (source.name not in links.get(uri, ()))
                links[uri] = links.pop(uri, set()) | {source.name}
                if len(links) > _MAX_LINKS:
                    links.popitem(last=False)
        if new and self._store.is_shared:  # The agent's next request may reach another replica.
            with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
                await self._store.writer.run(shared_links.note, agent.name, source.name, new)

    async def _linked(self, uri: str, agent: Agent) -> set[str]:
        names = set(self._links[agent.name].get(uri, ()))
        if self._store.is_shared:
            with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
                names |= await self._store.reader.run(shared_links.sources_of, agent.name, uri)
        return names

    async def _owners(
        self, uri: str, sources: Sequence[Source], agent: Agent, *, fresh: bool
    ) -> Sequence[Source]:
        plain = await self._listings.get(RESOURCES, sources, agent, fresh=fresh)
        if owners := [s for s in sources if any(entry["uri"] == uri for entry in plain[s])]:
            return owners
        listed = await self._listings.get(TEMPLATES, sources, agent, fresh=fresh)
        templates = {s: [entry["uriTemplate"] for entry in listed[s]] for s in sources}
        owners = [s for s in sources if uri in templates[s]]
        owners = owners or [s for s in sources if any(fits(uri, t) for t in templates[s])]
        if owners or not fresh:
            return owners
        # Asking each server in turn would show them all what the agent is reading.
        scheme = f"{uri.partition(':')[0]}:"
        known = {s: [*templates[s], *(entry["uri"] for entry in plain[s])] for s in sources}
        owners = [s for s in sources if any(each.startswith(scheme) for each in known[s])]
        return owners if len(owners) == 1 else []
