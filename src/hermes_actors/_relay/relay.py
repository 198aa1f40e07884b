"""Requests for resources, prompts and completions, each sent to the source that it concerns."""

from collections.abc import Callable
from typing import Any, cast

import trio

from .._calls.call import Caller, relayed
from .._calls.pipeline import Pipeline
from .._catalog.names import Claim, Rank, assign_names
from .._catalog.rights import may_use_source, readers
from .._catalog.tools import Tool
from .._catalog.uris import alias_of
from .._errors import GatewayError, RpcError
from .._protocol.codec import Json, as_object
from .._protocol.eras import MODERN_VERSION
from .._protocol.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND
from .._protocol.payloads import opened
from .._sources.source import Source
from .listings import PROMPTS, Kind, Listings
from .resources import Resources

_SET_LEVEL_SECONDS = 2


class Relay:
    """Finds the source that a name or a URI means, and sends the request down the pipeline.

    A source is named here by its *reader*: the utility tool whose rights the request goes by.
    """

    def __init__(self, calls: Pipeline) -> None:
        self.listings = Listings(calls)
        self._resources = Resources(self.listings, calls.links)
        self._calls = calls

    async def merged(self, kind: Kind, caller: Caller) -> list[Json]:
        with self._calls.admission.admitting(caller.agent.name):
            await caller.catalog.wait_settled()
            if kind is not PROMPTS:
                return await self._resources.merged(kind, caller)
            prompts = await self._prompts(caller, fresh=True, listing=True)
        return [{**entry, "name": name} for name, (_, entry) in prompts.items()]

    async def get_prompt(self, params: Json, caller: Caller) -> Json:
        try:
            reader, name = await self._find_prompt(text_param(params, "name"), caller)
        except GatewayError as error:
            return await self._calls.refuse("prompts/get", params, caller, error)
        return await self._request("prompts/get", {**params, "name": name}, caller, reader)

    async def read_resource(self, params: Json, caller: Caller) -> Json:
        asked = text_param(params, "uri")
        try:
            reader, uri = await self._find_resource(asked, caller)
        except GatewayError as error:
            return await self._calls.refuse("resources/read", params, caller, error)
        self._calls.apps.note_read(caller, reader.source, uri)
        try:
            result = await self._request("resources/read", {**params, "uri": uri}, caller, reader)
        except RpcError as error:
            if error.code == INVALID_PARAMS and _protocol_of(reader, caller) == MODERN_VERSION:
                error.code = RESOURCE_NOT_FOUND  # A modern client gets it turned back.
            raise
        if asked == uri or not isinstance(parts := opened(result.get("contents")), list):
            return result
        contents = [
            {**it, "uri": asked if it["uri"] == uri else alias_of(reader.source, it["uri"])}
            if "uri" in as_object(it)
            else it
            for it in parts
        ]
        return {**result, "contents": contents}

    async def complete(self, params: Json, caller: Caller) -> Json:
        reference = as_object(params.get("ref"))
        key, find = (
            ("uri", self._find_resource) if "uri" in reference else ("name", self._find_prompt)
        )
        reader, own_name = await find(text_param(reference, key), caller)
        source = caller.catalog.sources.get(reader.source)
        is_able = source is not None and "completions" in source.offer.capabilities
        if not is_able and _protocol_of(reader, caller) != "2024-11-05":
            return {"completion": {"values": []}}
        params = {**params, "ref": {**reference, key: own_name}}
        return await self._request("completion/complete", params, caller, reader)

    async def subscribe(self, asked: str, caller: Caller) -> tuple[str, str, Callable[[], None]]:
        """Return the source, its own name for the resource, and the function that unsubscribes."""
        reader, uri = await self._find_resource(asked, caller)
        if (source := _source_of(reader, caller)) is None:
            raise RpcError(RESOURCE_NOT_FOUND, "Resource not found", {"uri": asked})
        try:
            with self._calls.admission.admitting(caller.agent.name):
                return source.name, uri, await source.subscribe(uri, caller)
        except RpcError as error:
            raise await self._calls.recording.redact_error(error) from None

    async def hear_logs(self, level: str, caller: Caller) -> None:
        with trio.move_on_after(_SET_LEVEL_SECONDS):
            async with trio.open_nursery() as nursery:
                for name, source in caller.catalog.sources.items():
                    if may_use_source(caller.agent, name, caller.catalog):
                        nursery.start_soon(source.source.hear_logs, level, caller)

    async def _request(self, method: str, params: Json, caller: Caller, reader: Tool) -> Json:
        return await self._calls.request(relayed(method, params, caller, reader))

    async def _find_resource(self, uri: str, caller: Caller) -> tuple[Tool, str]:
        with self._calls.admission.admitting(caller.agent.name):
            await caller.catalog.wait_settled()
            return await self._resources.find(uri, caller)

    async def _find_prompt(self, name: str, caller: Caller) -> tuple[Tool, str]:
        with self._calls.admission.admitting(caller.agent.name):
            await caller.catalog.wait_settled()
            for fresh in (False, True):
                prompts = await self._prompts(caller, fresh=fresh)
                addresses = {f"{r.source}.{it['name']}": (r, it) for r, it in prompts.values()}
                if found := addresses.get(name) or prompts.get(name):
                    return found[0], found[1]["name"]
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name[:200]}")

    async def _prompts(
        self, caller: Caller, *, fresh: bool, listing: bool = False
    ) -> dict[str, tuple[Tool, Json]]:
        permitted = readers("prompts", caller.catalog, caller.agent, listing=listing)
        listed = await self.listings.get(PROMPTS, permitted, caller, fresh=fresh)
        claims = {
            Claim(reader.source, entry["name"], Rank.SERVER): (reader, entry)
            for reader, entries in listed.items()
            for entry in entries
        }
        names, _ = assign_names(claims, caller.catalog.naming)
        return {names[claim]: prompt for claim, prompt in claims.items()}


def _source_of(reader: Tool, caller: Caller) -> Source[Any] | None:
    registration = caller.catalog.sources.get(reader.source)
    return cast(Source[Any], registration.source) if registration else None


def _protocol_of(reader: Tool, caller: Caller) -> str | None:
    source = _source_of(reader, caller)
    return source.status().protocol if source else None


def text_param(params: Json, key: str) -> str:
    if not isinstance(value := params.get(key), str):
        raise RpcError(INVALID_PARAMS, f"Invalid params: `{key}` must be a string")
    return value
