"""Clients that stall or vanish, with the front in this process so that its tasks can be counted."""

import json
import socket
import struct
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from hermes_actors import load_config
from hermes_actors._observe.redaction import Redactor
from hermes_actors._program.embedding import Gateway
from hermes_actors._program.serving import serve
from tests.chaos.rig import holdings, until, wait_for_threads
from tests.relay.asking import ELICIT, FORM
from tests.support.gateway import ANONYMOUS, write_config
from tests.support.web import FRONTS, http_client

pytestmark = pytest.mark.slow


@asynccontextmanager
async def listening(rig, server):
    gateway = SimpleNamespace(url=None)

    async def on_listening(core, port):
        await core.catalog.wait_settled()
        rig.gateway = Gateway(core, core.sources.apply)
        gateway.port, gateway.url = port, f"http://127.0.0.1:{port}/mcp"

    path = write_config(rig.folder, {"one": server.entry()}, port=0, agents=ANONYMOUS)
    options = {"load": partial(load_config, path), "on_listening": on_listening}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(lambda: serve(load_config(path), rig.home, Redactor(), **options))
        await until(lambda: gateway.url)
        await wait_for_threads()
        yield gateway
        nursery.cancel_scope.cancel()


async def jump_when_quiet(rig, seconds):
    """A jump would miss a timer that is not yet set, and make an answer that is on its way late."""
    await rig.settle()
    await wait_for_threads()
    rig.clock.jump(seconds)


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_clients_that_drop_mid_call_leave_nothing_behind(rig, front, era):
    server = rig.server(resources=True)
    asked = []

    async def never_answer(params):
        asked.append(params)
        await trio.sleep_forever()

    async with listening(rig, server) as gateway:
        before = holdings()
        async with FRONTS[front](gateway, era=era, answers={ELICIT: never_answer}) as client:
            call = {"name": "one.ask", "arguments": {"method": ELICIT, "params": FORM}}
            request_id = await client.start("tools/call", **call)
            await (client.finish(request_id) if era == "modern" else until(lambda: asked))
        for _ in range(5):
            async with FRONTS[front](gateway, era=era) as client:
                if era == "legacy":
                    await client.request("resources/subscribe", uri="faulty://shared")
                await client.start_call("one.sleep", seconds=100_000)
        # To a legacy HTTP client, hanging up is not cancelling: its calls run to their timeout.
        if (front, era) != ("http", "legacy"):
            await server.wait_received("notifications/cancelled", count=5)
        await jump_when_quiet(rig, 301)
        await server.wait_received("notifications/cancelled", count=5)
        for _ in range(2):
            await jump_when_quiet(rig, 1801)
        await until(lambda: holdings() == before)
        if era == "legacy":
            await server.wait_received("resources/unsubscribe")


async def test_clients_that_stall_are_dropped(rig):
    async with listening(rig, rig.server()) as gateway:
        before = holdings()
        async with http_client(gateway) as client:
            await client.request("ping")
        params = {"name": "one.big", "arguments": {"size": 30_000_000}}
        call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        head = client.headers | {"host": "localhost", "content-length": len(call)}
        request = "\r\n".join(
            ["POST /mcp HTTP/1.1", *(f"{k}: {v}" for k, v in head.items()), "", call]
        )

        streams = []
        for text in ["", request[:20], request[:-5], request * 2, request]:
            streams.append(await trio.open_tcp_stream("127.0.0.1", gateway.port))
            await streams[-1].send_all(text.encode())
        for stream in streams[-2:]:
            await stream.socket.recv(1, socket.MSG_PEEK)
        streams[-1].setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        await streams.pop().aclose()

        await until(lambda: not any(it.calls.count for it in rig.gateway._core.clients.instances()))
        for seconds in (31, 31, 31, 1801):
            await jump_when_quiet(rig, seconds)
        await until(lambda: holdings() == (before[0], before[1] + len(streams)))
        assert b" 408 " in await streams[2].receive_some()
        for stream in streams:
            await stream.aclose()
