"""Agents that offer tools, and gateways behind gateways."""

import json
from contextlib import AsyncExitStack

import pytest
import trio
import trio_websocket

from hermes_actors import AttachRefused, HermesTool, provide_tools
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.support.client import text_of
from tests.support.gateway import open_run, open_web_gateway, report, write_config
from tests.support.peers import free_port
from tests.support.web import http_client

pytestmark = pytest.mark.slow

AGENTS = {
    "local": {"anonymous": True},
    "ann": {"token": "ann-token", "can_provide": True},
    "bob": {"token": "bob-token"},
    "files": {"token": "files-token", "can_provide": True},
}


def whose(ctx):
    return ctx.agent


async def names(client):
    return [tool["name"] for tool in (await client.request("tools/list"))["tools"]]


async def test_an_agents_tools_come_and_go_with_it(tmp_path):
    @HermesTool
    async def wait():
        began.set()
        await trio.sleep_forever()

    async def call_wait():
        results.append(await client.call("ann.wait"))

    began, results = trio.Event(), []
    async with (
        open_web_gateway(tmp_path, {}, agents=AGENTS) as gateway,
        http_client(gateway) as client,
    ):
        assert "ann is not attached" in text_of(await client.call("ann.whose"))
        async with (
            trio.open_nursery() as nursery,
            provide_tools(gateway.url, token="ann-token", tools=[whose, wait]),
        ):
            assert await names(client) == ["mcp__ann__whose", "mcp__ann__wait"]
            forged = {"hermes-actors/call": {"agent": "owner"}}
            assert (
                text_of(await client.request("tools/call", name="ann.whose", _meta=forged))
                == "local"
            )
            nursery.start_soon(call_wait)
            await began.wait()
        assert text_of(results[0]).startswith("outcome_unknown: ")
        assert await names(client) == []
        assert (await report("calls", "--tool", "ann.wait"))[0]["attempts"] == 1


async def test_an_agents_function_gets_its_arguments(tmp_path):
    def add(a: int, b: int) -> int:
        return a + b

    async with (
        open_web_gateway(tmp_path, {}, agents=AGENTS) as gateway,
        http_client(gateway) as client,
        provide_tools(gateway.url, token="ann-token", tools=[add]),
    ):
        assert text_of(await client.call("ann.add", a=1, b=2)) == "3"


async def test_who_may_not_attach(tmp_path):
    async def attach(token):
        async with provide_tools(gateway.url, token=token, tools=[whose]):
            attached.append(token)
            await trio.sleep_forever()

    async def be_refused(token, why):
        with pytest.raises(AttachRefused, match=why):
            await attach(token)

    attached, servers = [], {"files": FaultyServer().entry()}
    async with open_web_gateway(tmp_path, servers, agents=AGENTS) as gateway:
        await be_refused("wrong", "HTTP 401")
        await be_refused("bob-token", "lacks `can_provide")
        await be_refused("files-token", "Another source is named files")
        assert attached == []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(be_refused, "ann-token", "somewhere else")
            await until(lambda: attached)
            nursery.start_soon(be_refused, "ann-token", "lacks `can_provide")
            await until(lambda: len(attached) == 2)
            await report("call", "ann.whose")
            write_config(tmp_path, servers, agents=AGENTS | {"ann": {"token": "ann-token"}})
            await report("reload")


async def test_it_dials_until_the_gateway_is_there_and_again_after_a_kill(tmp_path, nursery):
    async def provide():
        async with provide_tools(f"ws://127.0.0.1:{port}/attach", token="ann-token", tools=[whose]):
            await trio.sleep_forever()

    port = free_port()
    nursery.start_soon(provide)
    for _ in range(2):
        async with open_run(write_config(tmp_path, agents=AGENTS, port=port)) as gateway:
            await gateway.wait_listening()
            async with http_client(gateway) as client:
                while not await names(client):
                    await client.wait_notified("notifications/tools/list_changed")
                assert text_of(await client.call("ann.whose")) == "local"
            await report("calls")  # By then the gateway has stored that its answer arrived.
            gateway.process.kill()


async def test_the_wire_is_plain_mcp(tmp_path):
    async def serve(socket):
        while True:
            message = json.loads(await socket.get_message())
            if "id" in message:
                answer = answers.get(message["method"], {"error": {"code": -32601, "message": "?"}})
                await socket.send_message(
                    json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer})
                )

    answers = {
        "initialize": {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}},
        "tools/list": {"result": {"tools": [{"name": "hi", "inputSchema": {"type": "object"}}]}},
        "tools/call": {"result": {"content": [{"type": "text", "text": "hello"}]}},
    }
    async with open_web_gateway(tmp_path, {}, agents=AGENTS) as gateway:
        url, token = (
            f"ws://127.0.0.1:{gateway.port}/attach",
            (b"authorization", b"Bearer ann-token"),
        )
        async with (
            trio_websocket.open_websocket_url(url, extra_headers=[token]) as socket,
            trio.open_nursery() as nursery,
        ):
            nursery.start_soon(serve, socket)
            assert (await report("call", "ann.hi"))["content"][0]["text"] == "hello"
            nursery.cancel_scope.cancel()


@pytest.mark.parametrize("size", [1, 3])
async def test_a_loop_of_gateways_is_refused(tmp_path, size):
    ports = [free_port() for _ in range(size)]
    async with AsyncExitStack() as stack:
        ring = []
        for port, following in zip(ports, [*ports[1:], ports[0]], strict=True):
            (folder := tmp_path / str(port)).mkdir()
            own = FaultyServer(tools=[{"name": "own"}], builtin_tools=False).entry()
            servers = {"own": own, "next": {"url": f"http://127.0.0.1:{following}/mcp"}}
            config = write_config(folder, servers, port=port, agents={"local": AGENTS["local"]})
            ring.append(await stack.enter_async_context(open_run(config)))
        await until(lambda: any("makes a loop" in gateway.stderr for gateway in ring))
        for gateway in ring:
            listed = await report("list-tools", "--gateway", gateway.pid)
            assert 1 <= sum(tool["name"].endswith("__own") for tool in listed) <= size


@pytest.mark.parametrize("url", ["ftp://127.0.0.1", "ws://127.0.0.1:99999", "ws://127.0.0.1:0"])
async def test_an_address_that_cannot_be_is_refused_at_once(url):
    with pytest.raises(ValueError, match=r"url must|[Pp]ort"):
        async with provide_tools(url, token="t", tools=[]):
            pass
