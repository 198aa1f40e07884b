"""What the owner can ask of a gateway, through its control socket or in a command's own tree."""

import socket

import trio
from attrs import asdict

from .._addresses import source_name
from .._calls.call import Caller
from .._errors import CallError
from .._gateway.core import Core
from .._gateway.reloading import Reloader
from .._protocol.codec import Json
from .._protocol.content import error_result
from .._protocol.eras import unwrap_result
from .._protocol.jsonrpc import method_not_found
from .._store.engines.connection import StoreError
from .._store.tables import replicas
from ..actors import ActorStatistics

_RESTART_SECONDS = 30
_FLUSH_SECONDS = 1


async def answer_owner(core: Core, reloader: Reloader | None, method: str, params: Json) -> Json:
    catalog = core.catalog
    match method:
        case "tree":
            return await describe_replicas(core)
        case "tools":
            agent = core.principal(params.get("agent")).agent
            with trio.move_on_after(params["wait"]):
                await catalog.wait_until(lambda: not catalog.expected)
            tools = [definition for _, definition in core.calls.listing(agent)]
            withheld = core.calls.rights.withheld(agent)
            return {"tools": tools, "withheld": withheld, "starting": catalog.expected}
        case "call":
            return await _call(core, params)
        case "restart":
            core.sources.restart(params["name"])
            source = core.sources.running[source_name(params["name"])]
            with trio.move_on_after(_RESTART_SECONDS):
                await catalog.wait_until(lambda: source.name not in catalog.expected)
            return asdict(source.status())
        case "logins changed":
            with trio.move_on_after(params["wait"]):
                for credentials in core.sources.logins:
                    await credentials.look()
                await catalog.wait_until(lambda: params["source"] not in catalog.expected)
            return {}
        case "reload" if reloader is not None:
            return {"changes": [asdict(change) for change in await reloader.reload()]}
        case "flush":
            with trio.move_on_after(_FLUSH_SECONDS):
                await core.calls.journal.wait_written()
            return {"dropped": core.calls.journal.sinks[0].dropped}
    raise method_not_found(method)


async def describe_replicas(core: Core) -> Json:
    """Our own tree, and in it under `replicas` that of each replica."""
    failure, own = await store_error(core), describe_tree(core)
    if core.presence is None:
        return own | {"store_error": failure}
    others = []
    try:
        others = [] if failure else await core.store.reader.run(replicas.trees)
    except StoreError as error:
        failure = str(error)
    others = [tree for tree in others if tree["gateway"] != own["gateway"]]
    return own | {"replicas": [own, *others], "store_error": failure}


async def store_error(core: Core) -> str | None:
    known = core.presence.failure if core.presence else None
    return known or await core.calls.journal.store_error()


def describe_tree(core: Core) -> Json:
    pids = {path: pid for s in core.sources.running.values() for path, pid in s.pids().items()}

    def describe(actor: ActorStatistics) -> Json:
        return asdict(actor, recurse=False) | {
            "pid": pids.get(actor.path),
            "last_error": actor.last_error and core.redactor.text(actor.last_error),
            "children": [describe(child) for child in actor.children],
        }

    own: Json = {"gateway": core.store.lease.id, "pid": core.store.lease.pid}
    own["home_error"] = core.store.home_error()
    if core.presence is not None:
        refused, why = core.presence.refusal or (None, None)
        own |= {"host": socket.gethostname(), "config_version": core.config.version}
        own |= {"refused_version": refused, "config_error": why}
    sources = [asdict(status) for status in core.sources.statuses()]
    return describe(core.root.statistics()) | own | {"sources": sources}


async def _call(core: Core, params: Json) -> Json:
    session = params.get("session", "command-line")
    caller = Caller(principal=core.principal(params.get("agent")), session_id=session)
    # Which tool a name means can depend on every server that might offer it.
    await core.catalog.wait_settled()
    try:
        result = await core.calls.call_tool(
            params["name"], {"arguments": params["arguments"]}, caller
        )
    except CallError as error:
        return error_result(error)
    return unwrap_result(result)
