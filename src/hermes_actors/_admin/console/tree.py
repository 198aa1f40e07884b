"""Each source with its instances, at this replica and at the others."""

from contextlib import suppress

import trio
from attrs import asdict

from ..._addresses import source_name
from ..._errors import GatewayError
from ..._gateway.core import Core
from ..._observe.logfile import log_path, read_tail
from ..._observe.terminal import printable
from ..._platform.memory import memory_of
from ..._protocol.codec import Json
from ..._sources.mcp.instance import Instance
from ..._store.tables import replicas
from ..control import describe_replicas, whom_it_serves
from . import states
from .visit import Visit, unless_the_store_fails

_LOG_LINES = 40


async def sources(visit: Visit, *, opened: str = "", with_actors: bool = False) -> Json:
    """Only the source that is `opened` comes with its instances and its log."""
    core = visit.core
    own = await describe_replicas(core)
    trees, rows = own.get("replicas", [own]), list[Json]()
    for name, parts in parts_by_source(core, trees[1:]).items():
        row = states.worst(parts) | {
            "name": name,
            "tools": max(part["tools"] for part in parts),
            "restarts": sum(part["restarts"] for part in parts),
            "running": sum(part["state"] == "running" for part in parts),
            "memory_bytes": sum(memory_of(part["pid"]) for part in parts if part["pid"]),
        }
        rows.append(row | await _in_full(visit, name, parts) if name == opened else row)
    rows.sort(key=lambda row: (row["tone"] != "bad", row["tone"] != "wary", row["name"].casefold()))
    return {
        "gateway": own["gateway"],
        "pid": own["pid"],
        "sources": rows,
        "store_error": own["store_error"],
        "replicas": [_replica(tree, with_actors) for tree in trees],
    }


def parts_by_source(core: Core, others: list[Json]) -> dict[str, list[Json]]:
    """Describe each of our instances, or a source that has none, and each at the `others`."""
    found: dict[str, list[Json]] = {}
    for status in core.sources.statuses():
        pool = core.clients.pools.get(status.name)
        started = [it for it in pool.instances if it.state.actor or it.refusal] if pool else []
        found[status.name] = list(map(_instance, started)) or [_part(asdict(status))]
    for client in core.clients.local:
        for name, why in client.catalog.refused.items():
            if name not in core.config.refused:
                status_of = {"state": "refused", "last_error": core.redactor.clean(why)}
                part = _part(status_of) | {"projects": [str(client.project)]}
                known = found.setdefault(source_name(name), [])
                known += [part] * (part not in known)
    for tree in others:
        elsewhere = {"replica": tree["gateway"], "host": tree["host"], "pid": None}
        for it in tree["sources"]:
            found.setdefault(it["name"], []).append(_part(it) | elsewhere)
    return found


async def restart(visit: Visit, *, name: str) -> Json:
    """Restart it at every replica. The others can be told only through the store."""
    core, store, count, are_all_told = visit.core, visit.core.store, 0, False
    with unless_the_store_fails():
        for tree in await store.reader.run(replicas.trees) if core.presence else ():
            if tree["gateway"] != store.lease.id and name in (it["name"] for it in tree["sources"]):
                count += await store.writer.run(replicas.order_restart, tree["gateway"], name)
        are_all_told = True
    try:
        core.sources.restart(name)
    except GatewayError:
        if not count:
            raise
    else:
        count += 1
    return {"replicas": count, "are_all_told": are_all_told}


def _part(status: Json) -> Json:
    usual = {key: status.get(key) for key in ("pid", "protocol")}
    counts = {key: status.get(key, 0) for key in ("tools", "restarts")}
    return states.described(status) | usual | counts | {"replica": None, "projects": []}


def _instance(instance: Instance) -> Json:
    status, actor = asdict(instance.status()), instance.state.actor
    if instance.refusal and status["state"] == "idle":
        status["state"] = "crowded out"
    clients = instance.clients
    return _part(status) | {
        "path": actor and actor.path,
        "serves": whom_it_serves(instance),
        "clients": sorted({it.name or it.agent for it in clients}),
        "projects": sorted({str(it.project) for it in clients if it.project}),
        # One with an agent's own login is for that agent to log in to.
        "agent": instance.entry.agent if instance.entry.login_holder else None,
        "uptime": actor and actor.statistics().uptime,
    }


async def _in_full(visit: Visit, name: str, parts: list[Json]) -> Json:
    core, log = visit.core, []
    with suppress(OSError):
        log = await trio.to_thread.run_sync(read_tail, log_path(core.home, name), _LOG_LINES)
    pool = core.clients.pools.get(name)
    logs = {
        it.state.actor.path: it.log for it in (pool.instances if pool else ()) if it.state.actor
    }
    return {
        "instances": [
            part
            | {"memory_bytes": part["pid"] and memory_of(part["pid"])}
            | {"output": logs[part["path"]].tail() if part.get("path") in logs else ""}
            for part in sorted(parts, key=lambda part: states.rank_of(part["state"]))
        ],
        "log": printable("\n".join(log)),
        "login": visit.logins.describe(name),
    }


def _replica(tree: Json, with_actors: bool) -> Json:
    keys = ("gateway", "host", "config_version", "refused_version", "config_error")
    of_sources = {it["name"]: it["state"] for it in tree["sources"]}
    actors = _actor(tree, of_sources) if with_actors else None
    return {key: tree.get(key) for key in keys} | {"actors": actors}


def _actor(actor: Json, of_sources: dict[str, str], *, is_source: bool = False) -> Json:
    """A parent shows its worst child. A source can be broken while all its actors run."""
    children = [
        _actor(child, of_sources, is_source=actor["name"] == "sources")
        for child in actor["children"]
    ]
    state, of_source = actor["state"], of_sources.get(actor["name"], "idle")
    if is_source and states.is_broken(of_source):
        state = min(state, of_source, key=states.rank_of)
    own = states.shown(state)
    below = [it for it in children if states.is_broken(it["state"])]
    worst = states.worst([own, *below])
    # It names the source, or else the actor, that the state is of.
    culprit = None if worst is own or is_source else worst["culprit"] or worst["name"]
    error = actor["last_error"] and states.first_words(actor["last_error"])
    keys = ("name", "pid", "uptime", "restarts", "serves")
    return (
        {key: actor[key] for key in keys}
        | states.shown(worst["state"])
        | {"culprit": culprit, "error": error, "is_over": actor["state"] == "running"}
        | {"children": children}
    )
