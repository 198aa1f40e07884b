"""Remembering which source showed an agent which URI, since a server need not list those."""

import re
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any

import trio
from msgspec import Raw

from ..._protocol.codec import Json, as_object
from ..._protocol.payloads import opened
from ..._store.engines.connection import StoreError
from ..._store.store import Store
from ..._store.tables import links as table
from ..call import Call, Proceed
from ..outcome import Outcome

_MAX_LINKS = 10_000
_MAX_LINK_CHARACTERS = 2048
_STORE_SECONDS = 0.5
_URI_KEY = re.compile(b'"uri"')


class ResourceLinks:
    """The step that notes the URIs in a tool's result or in a prompt."""

    def __init__(self, store: Store) -> None:
        self._store = store
        # For each agent and URI, the sources whose results have shown it.
        self._links: defaultdict[str, OrderedDict[str, set[str]]] = defaultdict(OrderedDict)

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        source = call.registration
        has_resources = source is not None and "resources" in source.offer.capabilities
        return self._watch(call, proceed) if has_resources else proceed(call)

    async def _watch(self, call: Call, proceed: Proceed) -> Outcome:
        outcome = await proceed(call)
        if isinstance(outcome.reply, dict) and (uris := _uris_in(outcome.reply)):
            await self._note(call.record.agent, call.tool.source, uris)
        return outcome

    async def sources_of(self, uri: str, agent: str) -> set[str]:
        names = set(self._links[agent].get(uri, ()))
        if self._store.is_shared:
            with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
                names |= await self._store.reader.run(table.sources_of, agent, uri)
        return names

    async def _note(self, agent: str, source: str, uris: list[str]) -> None:
        links, new = self._links[agent], []
        for uri in uris:
            new += [uri] * (source not in links.get(uri, ()))
            links[uri] = links.pop(uri, set()) | {source}
            if len(links) > _MAX_LINKS:
                links.popitem(last=False)
        if new and self._store.is_shared:  # The agent's next request may reach another replica.
            with trio.move_on_after(_STORE_SECONDS), suppress(StoreError):
                await self._store.writer.run(table.note, agent, source, new)


def _uris_in(result: Json) -> list[str]:
    blocks = _items(result.get("content"))
    if "messages" in result:
        blocks += [as_object(message).get("content") for message in _items(result["messages"])]
    uris = [as_object(as_object(block).get("resource", block)).get("uri") for block in blocks]
    return [uri for uri in uris if isinstance(uri, str) and len(uri) <= _MAX_LINK_CHARACTERS]


def _items(payload: Any) -> list[Any]:
    """Most results have no URI, and a search for one spares decoding them."""
    if type(payload) is Raw and not _URI_KEY.search(memoryview(payload)):
        return []
    return list(items) if isinstance(items := opened(payload), list) else []
