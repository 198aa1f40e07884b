"""The HTTP+SSE route, for clients of protocol 2024-11-05."""

import json
from contextlib import asynccontextmanager

import pytest
import trio
from mcp import ClientSession
from mcp.client.sse import sse_client

from hermes_actors.testing import FaultyServer
from tests.support.client import Client, failure_of, text_of
from tests.support.gateway import open_web_gateway
from tests.support.web import JSON, bearer, open_http

pytestmark = pytest.mark.slow

AGENTS = {name: {"token": f"token-{name}"} for name in "ab"}
PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}


@asynccontextmanager
async def old_client(http, path):
    async def read(*, task_status):
        async with http.stream("GET", path) as response:
            async for line in response.aiter_lines():
                if line.startswith("data: /"):
                    task_status.started(line[6:])
                elif line.startswith("data: "):
                    client.receive(json.loads(line[6:]))
        client.end("the stream has ended")

    async def send(message):
        assert (await http.post(client.address, json=message)).status_code == 202

    async with trio.open_nursery() as nursery:
        client = Client(send, nursery)
        client.address = await nursery.start(read)
        assert (await client.shake_hands("2024-11-05"))["protocolVersion"] == "2024-11-05"
        yield client
        nursery.cancel_scope.cancel()


async def test_the_official_client_calls_a_tool(tmp_path):
    async with (
        open_web_gateway(tmp_path, {"one": FaultyServer().entry()}) as gateway,
        sse_client(f"http://127.0.0.1:{gateway.port}/sse") as streams,
        ClientSession(*streams) as session,
    ):
        await session.initialize()
        assert (await session.call_tool("mcp__one__echo", {"text": "hi"})).content[0].text == "hi"


async def test_a_session_is_guarded_and_bounded_and_ends_with_its_stream(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    limits = {"max_sessions": 1, "shutdown_grace_ms": 0}
    settings = {"agents": AGENTS, "limits": limits, "max_message_bytes": 100_000}
    async with (
        open_web_gateway(tmp_path, {"one": server.entry()}, **settings) as gateway,
        open_http(
            base_url=f"http://127.0.0.1:{gateway.port}", headers=JSON | bearer("token-a")
        ) as http,
    ):
        async with old_client(http, "/sse/one") as client:
            assert text_of(await client.call("echo", text="hi")) == "hi"
            address, ping = client.address, json.dumps(PING)
            for method, path, body, headers, status in [
                ("GET", "/sse", None, bearer("wrong"), 401),
                ("GET", "/sse", None, {"origin": "http://example.net"}, 403),
                ("GET", "/sse/two", None, {}, 404),
                ("GET", "/sse", None, {}, 503),
                ("POST", "/sse", ping, {}, 405),
                ("POST", address, ping, bearer("wrong"), 401),
                ("POST", address, ping, bearer("token-b"), 404),
                ("POST", address.replace("/one", ""), ping, {}, 404),
                ("POST", address, ping, {"content-type": "text/plain"}, 415),
                ("POST", address, "{", {}, 400),
                ("POST", address, " " * 100_001, {}, 413),
            ]:
                response = await http.request(method, path, content=body, headers=headers)
                assert response.status_code == status, (method, path, headers)
            await client.start_call("sleep", seconds=1000)
        await server.wait_received("notifications/cancelled")
        assert (await http.post(address, json=PING)).status_code == 404

        async with old_client(http, "/sse") as client:
            sleeping = await client.start_call("one.sleep", seconds=1000)
            gateway.process.terminate()
            assert failure_of(await client.finish(sleeping))["code"] == "outcome_unknown"
            assert await gateway.process.wait() == 0
