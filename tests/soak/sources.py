"""One source of each kind, and how to read and write through it."""

import json
import sys
from collections.abc import Callable
from contextlib import asynccontextmanager

import pytest
from attrs import define

from hermes_actors.testing import FaultyServer
from tests.hermes.homes import copy_home
from tests.support import peers

from .cable import Cable, open_cable
from .gateway import AGENT_TOKEN, PROGRAMS
from .processes import Program, running


def _like_the_faulty_server(action, path, line, seconds):
    return action, {"path": path, "line": line, "seconds": seconds}


PER_CLIENT = ("stdio_modern", "http_legacy", "websocket_modern")


@define(eq=False)
class Source:
    name: str
    # An attached agent has none.
    entry: dict | None
    # The keys of `faults.FAULTS` that apply to it.
    traits: tuple[str, ...]
    actions: tuple[str, ...] = ("read", "write")
    # From an action, the ledger, a line and a duration, to a tool and its arguments.
    request: Callable = _like_the_faulty_server
    # Its own actors, under its place in the tree.
    actors: tuple[str, ...] = ("instance/connection", "instance/keepalive")
    # How many times longer than others it is left in peace, since it is costly to start.
    peace: float = 1
    server: object = None
    cable: Cable | None = None
    is_removed: bool = False
    control_url: str | None = None

    def __attrs_post_init__(self):
        if self.entry is None or "type" in self.entry:  # It has no pool, so it is its one instance.
            self.actors = tuple(actor.removeprefix("instance/") for actor in self.actors)
        elif self.name not in PER_CLIENT:
            self.entry["connection"] = "shared"


CHILD = ("entry", "child", "echo")
NETWORK = ("entry", "server", "cable")


async def open_sources(stack, gateway, ledger):
    """Return the sources, and the reasons why some are left out."""
    sources, left_out = _local_sources(gateway.folder), []
    for transport, era in [
        *[("http", "legacy"), ("http", "modern"), ("sse", "legacy")],
        *[("websocket", "legacy"), ("websocket", "modern")],
    ]:
        sources.append(await stack.enter_async_context(_remote_server(transport, era)))
    sources += [await stack.enter_async_context(_api(kind)) for kind in ("remote", "openapi")]
    for name, opener in [
        ("node", _node_plugin),
        ("sandbox", _sandbox),
        ("oauth", _oauth_server),
        ("surface", _surface),
    ]:
        try:
            sources.append(await stack.enter_async_context(opener(gateway, ledger)))
        except pytest.skip.Exception as missing:
            left_out.append(f"{name}: {missing}")
    return sources, left_out


@asynccontextmanager
async def attached_agent(gateway):
    async with open_cable(gateway.port) as cable:
        url = f"http://127.0.0.1:{cable.port}"
        async with running([sys.executable, PROGRAMS / "agent.py", url, AGENT_TOKEN]) as agent:
            yield Source("agent", None, ("server", "cable", "echo"), server=agent, cable=cable)


def _local_sources(folder):
    def on_the_bridge(action, path, line, seconds):
        if action == "read":
            return "conversation_get", {"session_key": line}
        return "messages_send", {"target": "telegram:1", "message": f"{path}|{line}|{seconds}\n"}

    legacy = FaultyServer(name="stdio_legacy", grandchild="session", resources=True)
    modern = FaultyServer(name="stdio_modern", era="modern", grandchild="group", resources=True)
    background = FaultyServer(name="background").entry(mode="async", pin=True)
    bridge = {"type": "bridge", "home": copy_home(folder), "command": folder / "send"}
    bridge_actors = ("poller", "approvals", "sender", "waits")
    return [
        Source("stdio_legacy", legacy.entry(), CHILD),
        Source("stdio_modern", modern.entry(), CHILD),
        Source("background", background, ("entry", "child")),
        Source("inline", _plugin("tools.py", "inline"), ("entry",)),
        Source("worker", _plugin("tools.py", "process"), CHILD, peace=3),
        Source("bridge", bridge, ("entry",), request=on_the_bridge, actors=bridge_actors),
    ]


def _plugin(entry, isolation):
    return {"type": "local", "entry": entry, "isolation": isolation}


@asynccontextmanager
async def _remote_server(transport, era):
    async with (
        FaultyServer(era=era, resources=True).listening(transport) as server,
        open_cable(server.port) as cable,
    ):
        entry = server.entry(url=server.url.replace(f":{server.port}/", f":{cable.port}/"))
        has_sessions = (transport, era) == ("http", "legacy")
        traits = (*NETWORK, "echo", *["sessions"] * has_sessions)
        yield Source(f"{transport}_{era}", entry, traits, server=server, cable=cable)


class _ApiServer(Program):
    @property
    def port(self):
        return int(self.greeting)


@asynccontextmanager
async def _api(kind):
    def at_the_endpoint(action, *details):
        return kind, _like_the_faulty_server(action, *details)[1]

    server = _ApiServer([sys.executable, "-I", "-S", PROGRAMS / "api.py"], greets=True)
    try:
        await server.start()
        async with open_cable(server.port) as cable:
            url = f"http://127.0.0.1:{cable.port}"
            source = Source(kind, {"type": kind}, NETWORK, server=server, cable=cable)
            source.actors = ("requests",)
            if kind == "openapi":
                source.entry |= {"spec": "openapi.yaml", "base_url": url}
                source.peace = 2
            else:
                source.entry |= {"endpoint": f"{url}/lines", "method": "POST"}
                source.actions, source.request = ("write",), at_the_endpoint
            yield source
    finally:
        await server.kill()


@asynccontextmanager
async def _node_plugin(gateway, ledger):
    gateway.env["PATH"] = f"{peers.node().rpartition('/')[0]}:{gateway.env['PATH']}"
    yield Source("node", _plugin("tools.mjs", "process"), CHILD)


@asynccontextmanager
async def _sandbox(gateway, ledger):
    peers.bubblewrap()
    isolation = {"type": "sandbox", "write": [ledger]}
    yield Source("sandbox", _plugin("tools.py", isolation), CHILD, peace=3)


@asynccontextmanager
async def _oauth_server(gateway, ledger):
    def request(action, path, line, seconds):
        # Its `read` has no hints, so the gateway must treat it as a write.
        return "read", {"path": path, "line": line, "ms": seconds * 1000}

    async with running([*peers.oauth_servers(), '{"lifetime": 40}'], greets=True) as server:
        origin = json.loads(server.greeting)["origin"]
        client = {"client_id": "machine", "client_secret": "machine-secret-123"}
        entry = {"url": f"{origin}/mcp", "oauth": {"flow": "client_credentials", **client}}
        yield Source(
            "oauth",
            entry | {"auth": "oauth"},
            ("entry", "login"),
            ("write",),
            request,
            ("oauth", "instance/connection", "instance/keepalive"),
            server=server,
            control_url=f"{origin}/control",
        )


@asynccontextmanager
async def _surface(gateway, ledger):
    def request(action, path, line, seconds):
        return "skill_view", {"name": line}

    entry = {"type": "hermes", "command": peers.hermes(), "home": gateway.folder / "hermes"}
    (entry["home"] / "skills").mkdir(parents=True)
    yield Source("surface", entry, ("entry", "child"), ("read",), request, peace=15)
