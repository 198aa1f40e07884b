"""What a client is told of the gateway, or of the one source that it sees as itself."""

from contextlib import suppress

from .._calls.call import Caller
from .._calls.steps.rights import why_absent
from .._catalog.catalog import Catalog, Registration
from .._catalog.rights import may_use_source
from .._config.models import Server
from .._errors import CallError, RpcError
from .._protocol import apps, eras, tasks
from .._protocol.codec import Json, as_object
from .._protocol.jsonrpc import INTERNAL_ERROR, method_not_found
from .backend import Backend

# The merged entry declares everything, because any server that we have may come to offer it.
_EVERYTHING = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "extensions": {apps.EXTENSION: {}},
}


async def introduce(backend: Backend, caller: Caller, version: str) -> tuple[Json, Json]:
    """Return the server's info, and its `capabilities` with any `instructions`.

    A client reads these only once, so the sources that have never been seen are waited for.
    """
    catalog, pins = caller.catalog, backend.calls.pins
    if caller.client.place is not None or catalog.only:
        with suppress(CallError), backend.admitting(caller.agent.name):
            await catalog.wait_settled(suffices=_has_introduced_itself)
    ours = eras.identity() | {"name": backend.live.config.server_name}
    if catalog.only is None:
        text = "\n\n".join(
            f"About the server {name}:\n{said}"
            for name, source in catalog.sources.items()
            if (said := pins.instructions(source)) and may_use_source(caller.agent, name, catalog)
        )
        return ours, {"capabilities": _with_tasks(_EVERYTHING, version)} | (
            {"instructions": text} if text else {}
        )

    source = catalog.sources.get(catalog.only)
    if source is None or not may_use_source(caller.agent, catalog.only, catalog):
        source = None
    if source is None or not _has_introduced_itself(source):
        error = why_absent(catalog.only, caller.agent, catalog)
        unknown = f"No source is named {catalog.only!r} here. `hermes-actors status` shows what is."
        why = (
            error.message.removeprefix("The call was not sent").lstrip(",. ") if error else unknown
        )
        raise RpcError(
            INTERNAL_ERROR, backend.calls.recording.for_caller(why.removeprefix("because "))
        )
    offer = source.offer if source.has_listed or source.greeting is None else source.greeting
    is_in_place_of_direct = type(source.entry) is Server and caller.client.place is not None
    if version == eras.MODERN_VERSION and offer.is_legacy and is_in_place_of_direct:
        # The client falls back, as it would directly. The modern era has no place for a server's
        # pings, its unasked logs or its request for roots.
        raise method_not_found("server/discover")
    said = pins.instructions(source)
    capabilities = offer.capabilities or {"tools": {"listChanged": True}}
    is_of_other_era = version == eras.MODERN_VERSION and tasks.has_legacy_tasks(capabilities)
    if is_of_other_era or _may_be_async(source, catalog):
        capabilities = _with_tasks(capabilities, version)
    if source.is_being_checked:  # A remembered list may need a correction, which it must heed.
        lists = capabilities.keys() & eras.LISTS
        capabilities = capabilities | {
            it: as_object(capabilities[it]) | {"listChanged": True} for it in lists
        }
    offered = {"capabilities": capabilities} | ({"instructions": said} if said else {})
    return offer.info or ours | {"name": source.name}, offered


def _may_be_async(source: Registration, catalog: Catalog) -> bool:
    if source.has_listed:
        return any(tool.plan.is_async for tool in catalog.tools())
    policies = [source.entry.policy, *(rule.policy for rule in catalog.registry.config.policies)]
    return any(policy.mode == "async" for policy in policies)


def _with_tasks(capabilities: Json, version: str) -> Json:
    if version == eras.MODERN_VERSION:
        return tasks.with_extension(tasks.without_tasks(capabilities))
    return capabilities | {"tasks": tasks.LEGACY_CAPABILITY}


def _has_introduced_itself(source: Registration) -> bool:
    """A server may hold its list back until it has roots, which the client gives only after this.

    But pinned instructions can be judged only along with the list.
    """
    return source.has_listed or (source.greeting is not None and not source.entry.pin)
