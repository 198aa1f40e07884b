"""What a program may want beside tools: resources, prompts, its own tree and a port."""

import asyncio

import pytest
import trio

from hermes_actors import ConfigError, RpcError, load_config, open_gateway
from hermes_actors.actors import open_supervisor
from hermes_actors.testing import FaultyServer, is_running
from tests.support.client import text_of
from tests.support.web import JSON, http_client, open_http

TOKEN = "a-token-that-is-long-enough"


def config_of(server, **gateway):
    return load_config({"mcp_servers": {"one": server.entry()}, "gateway": gateway})


async def test_resources_and_prompts_keep_to_an_agents_rights():
    config = config_of(FaultyServer(resources=True, prompts=True), agents={"ada": {"allow": []}})
    async with open_gateway(config) as gateway:
        assert "faulty://shared" in [it["uri"] for it in await gateway.list_resources()]
        [template] = await gateway.list_resource_templates()
        assert template["uriTemplate"] == "faulty://faulty/items/{id}"
        assert "faulty" in (await gateway.read_resource("faulty://shared"))["contents"][0]["text"]
        [prompt] = await gateway.list_prompts()
        greeting = await gateway.get_prompt(prompt["name"], {"who": "world"})
        assert "world" in greeting["messages"][0]["content"]["text"]

        assert await gateway.list_resources(agent="ada") == []
        assert await gateway.list_prompts(agent="ada") == []
        with pytest.raises(RpcError):
            await gateway.read_resource("faulty://shared", agent="ada")


async def test_progress_may_be_async_and_is_awaited_in_order():
    async def note(update):
        await trio.sleep(0.01 / update["progress"])
        seen.append(update["progress"])

    seen = []
    async with open_gateway(config_of(FaultyServer())) as gateway:
        await gateway.call("one.progress", {"steps": 4}, on_progress=note)
        assert seen == [1, 2, 3, 4]


async def test_it_serves_http_under_the_programs_own_supervisor():
    config = config_of(FaultyServer(), agents={"ada": {"token": TOKEN, "allow": ["one.whoami"]}})
    async with open_supervisor(name="shop") as own:
        async with open_gateway(config, supervisor=own, listen="127.0.0.1:0") as gateway:
            assert [it.path for it in own.statistics().children] == ["shop/gateway"]
            async with http_client(gateway, token=TOKEN) as client:
                assert await client.tool_names() == ["mcp__one__whoami"]
                pid = (await client.call("one.whoami"))["structuredContent"]["pid"]
            async with open_http() as http:
                assert (await http.post(gateway.url, json={}, headers=JSON)).status_code == 401
                await gateway.reload(config_of(FaultyServer()))
                headers = JSON | {"authorization": f"Bearer {TOKEN}"}
                assert (await http.post(gateway.url, json={}, headers=headers)).status_code == 401
        assert not own.statistics().children
        assert not is_running(pid)


async def test_an_actor_that_holds_a_gateway_is_restarted_with_it():
    async def serve(ctx):
        async with open_gateway(config_of(server), supervisor=own, listen="127.0.0.1:0") as gateway:
            ctx.ready()
            await send.send(gateway)
            await crash.receive()
            raise ValueError("on purpose")

    server = FaultyServer(ignore_eof=True, grandchild="session")
    (send, gateways), (order, crash) = trio.open_memory_channel(1), trio.open_memory_channel(1)
    pids = []
    async with open_supervisor() as own:
        await own.spawn(serve)
        for must_crash in True, False:
            about = (await (await gateways.receive()).call("one.whoami")).structured
            assert not any(map(is_running, pids))
            pids += [about["pid"], *about["grandchildren"]]
            if must_crash:
                await order.send(None)
    assert not any(map(is_running, pids))


async def test_an_address_that_is_wrong_or_taken_is_an_error():
    config = config_of(FaultyServer())
    async with open_gateway(config, listen="127.0.0.1:0") as first:
        taken = first.url.split("/")[2]
        for address, why in [("nonsense", "listen"), (taken, taken)]:
            with pytest.raises(ConfigError, match=why):
                async with open_gateway(config, listen=address):
                    pass
        assert text_of(await first.call("one.echo", {"text": "hi"})) == "hi"


def test_under_asyncio_it_says_what_to_use():
    async def main():
        async with open_gateway(config_of(FaultyServer())):
            pass

    with pytest.raises(RuntimeError, match=r"use hermes_actors\.aio\.open_gateway"):
        asyncio.run(main())


async def test_a_plugin_that_imports_from_hermes_is_told_the_right_import(tmp_path):
    (file := tmp_path / "old.py").write_text("from hermes import HermesTool\n")
    config = load_config({"gateway": {"tools": {"old": {"type": "local", "entry": file}}}})
    async with open_gateway(config) as gateway:
        await gateway.wait_started()
        assert "from hermes_actors import HermesTool" in gateway.sources()["old"].last_error
