"""Requests for resources, prompts and completions, each sent to the source that it concerns."""

import trio

from .._calls.path import CallPath
from .._calls.policies import DEFAULT_TIMEOUT
from .._calls.results import redact_error
from .._catalog.calls import Call, Caller
from .._catalog.catalog import Catalog
from .._catalog.names import Claim, Rank, assign_names
from .._catalog.rights import READERS, may_use_source, sources_with
from .._catalog.source import Source
from .._config.models import Agent
from .._errors import CallTimeout, RpcError
from .._protocol.codec import Json, as_object
from .._protocol.eras import MODERN_VERSION
from .._protocol.jsonrpc import INVALID_PARAMS, RESOURCE_NOT_FOUND
from .listings import PROMPTS, Kind, Listings
from .uris import alias_of

_SET_LEVEL_SECONDS = 2


class Relay:
    def __init__(self, catalog: Catalog, listings: Listings, calls: CallPath) -> None:
        self.listings = listings
        self.resources = calls.resources
        self._catalog = catalog
        self._calls = calls
        self._redactor = calls.redactor

    async def merged(self, kind: Kind, agent: Agent) -> list[Json]:
        await self._catalog.wait_settled()
        if kind is not PROMPTS:
            return await self.resources.merged(kind, agent)
        prompts = await self._prompts(agent, fresh=True, listing=True)
        return [{**entry, "name": name} for name, (_, entry) in prompts.items()]

    async def get_prompt(self, params: Json, caller: Caller) -> Json:
        source, name = await self._find_prompt(text_param(params, "name"), caller.agent)
        await self.listings.check_prompt(source, name, caller.agent)
        result = await self._perform(source, "prompts/get", {**params, "name": name}, caller)
        if isinstance(result.get("messages"), list):
            blocks = [as_object(message).get("content") for message in result["messages"]]
            await self.resources.note_links(source, blocks, caller.agent)
        return result

    async def read_resource(self, params: Json, caller: Caller) -> Json:
        asked = text_param(params, "uri")
        source, uri = await self._find_resource(asked, caller.agent)
        result = await self._perform(source, "resources/read", {**params, "uri": uri}, caller)
        if asked == uri or not isinstance(result.get("contents"), list):
            return result
        contents = [
            {**part, "uri": alias_of(source.name, part["uri"])}
            if "uri" in as_object(part)
            else part
            for part in result["contents"]
        ]
        return {**result, "contents": contents}

    async def complete(self, params: Json, caller: Caller) -> Json:
        reference = as_object(params.get("ref"))
        key, find = (
            ("uri", self._find_resource) if "uri" in reference else ("name", self._find_prompt)
        )
        source, own_name = await find(text_param(reference, key), caller.agent)
        if "completions" not in source.capabilities and source.status().protocol != "2024-11-05":
            return {"completion": {"values": []}}
        params = {**params, "ref": {**reference, key: own_name}}
        return await self._perform(source, "completion/complete", params, caller)

    async def subscribe(self, asked: str, agent: Agent) -> tuple[Source, str]:
        """Return the source, and its own name for the resource, for unsubscribing."""
        source, uri = await self._find_resource(asked, agent)
        try:
            await source.subscribe(uri, agent.name)
        except RpcError as error:
            raise await redact_error(error, self._redactor) from None
        return source, uri

    async def hear_logs(self, level: str, agent: Agent) -> None:
        with trio.move_on_after(_SET_LEVEL_SECONDS):
            async with trio.open_nursery() as nursery:
                for source in self._catalog.sources.values():
                    if may_use_source(agent, source.name, self._catalog):
                        nursery.start_soon(source.hear_logs, level, agent.name)

    async def _find_resource(self, uri: str, agent: Agent) -> tuple[Source, str]:
        await self._catalog.wait_settled()
        return await self.resources.find(uri, agent)

    async def _find_prompt(self, name: str, agent: Agent) -> tuple[Source, str]:
        await self._catalog.wait_settled()
        for fresh in (False, True):
            prompts = await self._prompts(agent, fresh=fresh)
            addresses = {f"{s.name}.{entry['name']}": (s, entry) for s, entry in prompts.values()}
            if found := addresses.get(name) or prompts.get(name):
                return found[0], found[1]["name"]
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name[:200]}")

    async def _prompts(
        self, agent: Agent, *, fresh: bool, listing: bool = False
    ) -> dict[str, tuple[Source, Json]]:
        sources = sources_with("prompts", self._catalog, agent, listing=listing)
        listed = await self.listings.get(PROMPTS, sources, agent, fresh=fresh)
        claims = {
            Claim(source.name, entry["name"], Rank.SERVER): (source, entry)
            for source, entries in listed.items()
            for entry in entries
        }
        names, _ = assign_names(claims, self._catalog.naming)
        return {names[claim]: prompt for claim, prompt in claims.items()}

    async def _perform(self, source: Source, method: str, params: Json, caller: Caller) -> Json:
        seconds = source.policy.timeout or DEFAULT_TIMEOUT
        call = Call(method, params, caller, trio.current_time() + seconds)
        try:
            with self._calls.admission.while_its_agent_lasts(call):
                if reader := READERS.get(method.partition("/")[0]):
                    await self._calls.hold_if_needed(f"{source.name}.{reader}", call)
                with call.limited_to(seconds):
                    return await source.perform(call)
        except RpcError as error:
            if method == "resources/read" and error.code == INVALID_PARAMS and _is_modern(source):
                error.code = RESOURCE_NOT_FOUND  # A modern client gets it turned back.
            raise await redact_error(error, self._redactor) from None
        raise CallTimeout(
            f"{source.name} gave no answer within {seconds:g} s.", may_have_run=call.may_have_run
        )


def _is_modern(source: Source) -> bool:
    return source.status().protocol == MODERN_VERSION


def text_param(params: Json, key: str) -> str:
    if not isinstance(value := params.get(key), str):
        raise RpcError(INVALID_PARAMS, f"Invalid params: `{key}` must be a string")
    return value
