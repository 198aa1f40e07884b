"""What the owner can ask of a gateway, through its control socket or in a command's own tree."""

import socket
from contextlib import suppress
from pathlib import Path

import trio
from attrs import asdict

from .._addresses import source_name
from .._calls.call import Caller
from .._config.models import Place
from .._errors import CallError
from .._gateway.core import Core
from .._gateway.reloading import Reloader
from .._platform.memory import memory_of
from .._protocol.codec import Json
from .._protocol.content import error_result
from .._protocol.eras import IDEMPOTENCY_KEY, unwrap_result
from .._protocol.jsonrpc import method_not_found
from .._sources.mcp.instance import Instance
from .._store.engines.connection import StoreError
from .._store.tables import approvals, pins, replicas, runs
from ..actors import ActorStatistics

_RESTART_SECONDS = 30
_FLUSH_SECONDS = 1


async def answer_owner(core: Core, reloader: Reloader | None, method: str, params: Json) -> Json:
    registry = core.registry
    match method:
        case "tree":
            return await describe_replicas(core)
        case "status":
            return await _status(core)
        case "tools":
            caller = await _caller(core, params)
            caller.catalog.refresh_stale()
            with trio.move_on_after(params["wait"]):
                await registry.wait_until(lambda: not caller.catalog.expected)
            tools = [definition for _, definition in core.calls.listing(caller)]
            withheld = core.calls.rights.withheld(caller)
            tokens = {it.address: it.tokens for it, _ in core.calls.rights.tools(caller)}
            starting = caller.catalog.expected
            return {"tools": tools, "withheld": withheld, "starting": starting, "tokens": tokens}
        case "call":
            return await _call(core, params)
        case "restart":
            folder, name = params.get("project"), source_name(params["name"])
            core.sources.restart(params["name"], folder and core.config.project_of(Path(folder)))
            with trio.move_on_after(_RESTART_SECONDS):
                await registry.wait_until(lambda: name not in registry.expected)
            return next(asdict(it) for it in core.sources.statuses() if it.name == name)
        case "logins changed":
            with trio.move_on_after(params["wait"]):
                for credentials in core.sources.logins:
                    await credentials.look()
                await registry.wait_until(lambda: params["source"] not in registry.expected)
            return {}
        case "agents":
            await core.roster.look()
            await core.roster.store_uses()
            return {}
        case "reload" if reloader is not None:
            return {"changes": [asdict(change) for change in await reloader.reload()]}
        case "flush":
            with trio.move_on_after(_FLUSH_SECONDS):
                await core.calls.journal.wait_written()
            return gaps_of(core)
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


def describe_tree(core: Core, *, is_stored: bool = False) -> Json:
    """A tree that `is_stored` for the other replicas does not tell of any client's folder."""
    pids = core.sources.pids()
    instances = [] if is_stored else describe_instances(core)
    serves = {instance["path"]: instance["serves"] for instance in instances}

    def describe(actor: ActorStatistics) -> Json:
        return asdict(actor, recurse=False) | {
            "pid": (pid := pids.get(actor.path)),
            "memory_bytes": pid and memory_of(pid),
            "serves": serves.get(actor.path),
            "last_error": actor.last_error and core.redactor.text(actor.last_error),
            "children": [describe(child) for child in actor.children],
        }

    own: Json = {"gateway": core.store.lease.id, "pid": core.store.lease.pid}
    own["home_error"] = core.store.home_error()
    if core.presence is not None:
        refused, why = core.sources.refusal or (None, None)
        own |= {"host": socket.gethostname(), "config_version": core.config.version}
        own |= {"refused_version": refused, "config_error": why}
    sources = [asdict(status) for status in core.sources.statuses()]
    return describe(core.root.statistics()) | own | {"sources": sources}


def describe_instances(core: Core) -> list[Json]:
    """Those that are in the tree."""
    return [
        asdict(instance.status())
        | {
            "path": instance.state.actor.path.rpartition("/")[0],
            "serves": whom_it_serves(instance),
            "clients": [client.id for client in instance.clients],
        }
        for pool in core.clients.pools.values()
        for instance in pool.instances
        if instance.state.actor is not None
    ]


def whom_it_serves(instance: Instance) -> str:
    if instance.key is not None:
        return instance.key.label
    return "any caller" if instance.is_used else "nobody yet"


def gaps_of(core: Core) -> Json:
    calls = core.calls
    return {"dropped": calls.journal.to_store.dropped, "unrecorded": calls.ledger.unrecorded}


async def _status(core: Core) -> Json:
    failure, waiting, changed, cut_off = await store_error(core), [], [], []
    with trio.move_on_after(_FLUSH_SECONDS), suppress(StoreError):
        waiting = await core.store.reader.run(approvals.waiting)
        changed = await core.store.reader.run(pins.changed)
        await core.store.writer.run(runs.close_the_dead, core.store.lease.id)
        cut_off = await core.store.reader.run(runs.recent_losses)
    clients = [
        {
            "id": client.id,
            "name": client.name,
            "agent": client.agent,
            "pid": client.pid,
            "project": str(client.project),
            "source": client.catalog.only,
            "refused": {k: core.redactor.clean(v) for k, v in client.catalog.refused.items()},
        }
        for client in core.clients.local
    ]
    return {
        "gateway": core.store.lease.id,
        "pid": core.store.lease.pid,
        "config": core.store.lease.config,
        "trouble": list(filter(None, [failure, core.store.home_error()])),
        "config_error": core.sources.refusal and core.sources.refusal[1],
        "cut_off": cut_off,
        **gaps_of(core),
        "sources": [asdict(status) for status in core.sources.statuses()],
        "instances": describe_instances(core),
        "clients": clients,
        "waiting": [{"id": it.id, "agent": it.agent, "tool": it.what} for it in waiting],
        "changed": [{"tool": pin.tool, "is_held_back": bool(pin.enforced)} for pin in changed],
    }


async def _caller(core: Core, params: Json) -> Caller:
    """A command says where it was run. The console, and a command's own tree, do not."""
    principal, session = core.principal(params.get("agent")), params.get("session", "command-line")
    if "folder" in params:
        place = Place(Path(params["folder"]), params["env"])
        client = await core.clients.of_commands(principal.admitted.name, place)
    else:
        client = await core.clients.open_agent(principal.admitted)
    return Caller(principal=principal, client=client, session_id=session)


async def _call(core: Core, params: Json) -> Json:
    caller = await _caller(core, params)
    # Which tool a name means can depend on every server that might offer it.
    await caller.catalog.wait_settled()
    call = {"arguments": params["arguments"]}
    if (key := params.get("idempotency_key")) is not None:
        call["_meta"] = {IDEMPOTENCY_KEY: key}
    try:
        result = await core.calls.call_tool(params["name"], call, caller)
    except CallError as error:
        return error_result(error)
    return unwrap_result(result)
