"""Every source's resources as one set, and the way back from a URI to its source."""

from collections import Counter
from collections.abc import Sequence

from .._calls.call import Caller
from .._calls.steps.links import ResourceLinks
from .._catalog.rights import readers
from .._catalog.tools import Tool
from .._catalog.uris import alias_of, fits, shape_of, split_alias
from .._errors import RpcError
from .._protocol.codec import Json
from .._protocol.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND
from .listings import RESOURCES, TEMPLATES, Kind, Listings


class Resources:
    """A URI that several sources have is listed under an alias for each."""

    def __init__(self, listings: Listings, links: ResourceLinks) -> None:
        self._listings = listings
        self._links = links

    async def merged(self, kind: Kind, caller: Caller) -> list[Json]:
        sources = readers("resources", caller.catalog, caller.agent, listing=True)
        listed = await self._listings.get(kind, sources, caller, fresh=True)
        claims = Counter(
            shape
            for entries in listed.values()
            for shape in {shape_of(entry[kind.handle]) for entry in entries}
        )
        return [
            {**entry, kind.handle: alias_of(reader.source, uri)}
            if claims[shape_of(uri := entry[kind.handle])] > 1
            or (split_alias(uri) and not caller.catalog.only)
            else entry
            for reader, entries in listed.items()
            for entry in entries
        ]

    async def find(self, uri: str, caller: Caller) -> tuple[Tool, str]:
        """Return the reader of a URI or a template, and what it calls that."""
        sources = {s.source: s for s in readers("resources", caller.catalog, caller.agent)}
        if not caller.catalog.only and (alias := split_alias(uri)) and alias[0] in sources:
            return sources[alias[0]], alias[1]
        owners: Sequence[Tool] = [*sources.values()]
        if len(owners) > 1:
            shown_by = await self._links.sources_of(uri, caller.agent.name)
            linked = [sources[name] for name in shown_by if name in sources]
            pages = {it.source for it in caller.catalog.tools() if it.page == uri} & sources.keys()
            owners = (
                [sources[name] for name in pages]
                or linked
                or await self._owners(uri, owners, caller, fresh=False)
                or await self._owners(uri, owners, caller, fresh=True)
            )
        if not owners:
            raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": uri})
        if len(owners) > 1:
            choices = sorted(alias_of(owner.source, uri) for owner in owners)
            message = f"Several servers may have this resource. Ask for {' or '.join(choices)}"
            raise RpcError(INVALID_PARAMS, message, {"uri": uri, "choices": choices})
        return owners[0], uri

    async def _owners(
        self, uri: str, sources: Sequence[Tool], caller: Caller, *, fresh: bool
    ) -> Sequence[Tool]:
        plain = await self._listings.get(RESOURCES, sources, caller, fresh=fresh)
        if owners := [s for s in sources if any(entry["uri"] == uri for entry in plain[s])]:
            return owners
        listed = await self._listings.get(TEMPLATES, sources, caller, fresh=fresh)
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
