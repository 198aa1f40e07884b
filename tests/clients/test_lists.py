"""What a local client is told at a cold start, and what one source looks like as itself."""

import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.clients.local import folder, open_idle_gateway, open_local
from tests.policies.scripted import scripted
from tests.support.client import RpcFailure, text_of
from tests.support.gateway import open_stdio_gateway, open_web_gateway, write_config
from tests.support.web import http_client

TOOL = {"name": "look.up", "inputSchema": {"type": "object"}}


async def test_a_slow_server_is_in_the_first_list_and_one_that_hangs_holds_up_nobody(rig):
    entries = {
        "quick": rig.server().entry(),
        "slow": (slow := rig.server(start_delay=0.5)).entry(),
        "hung": rig.server(on_start="hang").entry(),
    }
    async with open_idle_gateway(rig, **entries) as gateway, trio.open_nursery() as nursery:

        async def pass_time():
            await slow.wait_started()
            rig.clock.jump(4)
            await until(
                lambda: gateway.sources()["quick"].tools and gateway.sources()["slow"].tools
            )
            await rig.let_pass(4)

        nursery.start_soon(pass_time)
        async with open_local(gateway, rig.folder) as client:
            assert {name.split("__")[1] for name in await client.tool_names()} == {"quick", "slow"}


async def test_a_cold_start_answers_from_memory_and_is_corrected(rig):
    broken = rig.folder / "broken"
    server = rig.server(fail_while=broken, resources=True)
    async with (
        open_idle_gateway(rig, one=server.entry()) as gateway,
        open_local(gateway, rig.folder) as client,
    ):
        first = await client.tool_names(), await client.request("resources/list")
        async with open_local(gateway, rig.folder) as other:
            assert (await other.tool_names(), await other.request("resources/list")) == first
        assert len(server.starts()) == 1

    broken.touch()
    async with open_idle_gateway(rig, one=server.entry()) as gateway:
        async with open_local(gateway, rig.folder) as client:
            assert await client.tool_names() == first[0]
        async with open_local(gateway, folder(rig.folder, "elsewhere")) as client:
            assert await client.tool_names() == []


async def test_a_remembered_list_is_corrected_without_a_call(rig):
    for name in ("old", "new"):
        entry = scripted(rig.folder, tools=[TOOL | {"name": name}], instructions="Be kind.")
        async with (
            open_idle_gateway(rig, one=entry) as gateway,
            open_local(gateway, rig.folder) as client,
        ):
            assert "Be kind." in client.greeting["instructions"]
            if name == "new":
                await client.wait_notified("notifications/tools/list_changed")
            assert await client.tool_names() == [f"mcp__one__{name}"]


async def test_of_a_clients_place_only_a_label_is_stored_or_logged(rig, caplog):
    place = folder(rig.folder, "a-telling-path/shop")
    async with (
        open_idle_gateway(rig, one=rig.server().entry(inherit_env=True)) as gateway,
        open_local(gateway, place, env={"TELLING": "a-telling-value"}) as client,
    ):
        assert text_of(await client.call("one.echo", text="hi")) == "hi"
    written = b"".join(path.read_bytes() for path in rig.home.rglob("*") if path.is_file())
    assert b'"project":"shop-' in written
    assert b"a-telling" not in written + caplog.text.encode()


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_one_source_is_itself(tmp_path, era):
    async def survey(client):
        greeting = await client.shake_hands()
        info = greeting.get("serverInfo") or greeting["_meta"]["io.modelcontextprotocol/serverInfo"]
        lists = [
            (await client.request(f"{kind}/list"))[kind]
            for kind in ("tools", "resources", "prompts")
        ]
        said = text_of(await client.call("look.up", a=1))
        return info, greeting["capabilities"], greeting.get("instructions"), lists, said

    server = FaultyServer(name="it", era="both", tools=[TOOL], resources=True, prompts=True)
    async with server.listening("http") as remote, http_client(remote, era=era) as direct:
        config = write_config(tmp_path, {"my.one": remote.entry(), "other": server.entry()})
        async with open_stdio_gateway(config, "--source", "my.one", era=era) as (_, client):
            assert await survey(client) == await survey(direct)
            with pytest.raises(RpcFailure, match="Unknown tool"):
                await client.call("other.echo", text="")


async def test_our_rules_hold_for_a_source_as_itself(rig):
    settings = {"agents": {"bot": {"deny": ["mcp__one__crash"]}, "blind": {"allow": ["two"]}}}
    async with open_idle_gateway(rig, settings, one=rig.server().entry()) as gateway:
        async with open_local(gateway, rig.folder, source="one", agent="bot") as client:
            assert {"echo", "crash"} & set(await client.tool_names()) == {"echo"}
        with pytest.RaisesGroup(pytest.RaisesExc(RpcFailure, match="No source is named 'one'")):
            async with open_local(gateway, rig.folder, source="one", agent="blind"):
                pass


async def test_a_source_that_cannot_start_fails_the_handshake_with_its_reason(rig):
    entry = rig.server(on_start="exit", stderr="no licence").entry()
    async with open_idle_gateway(rig, one=entry) as gateway:
        with pytest.RaisesGroup(pytest.RaisesExc(RpcFailure, match="status 1.*no licence")):
            async with open_local(gateway, rig.folder, source="one"):
                pass


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_source_has_a_route_of_its_own(tmp_path, era):
    servers = {name: FaultyServer(name=name).entry() for name in ("one", "two")}
    async with open_web_gateway(tmp_path, servers) as gateway:
        merged = gateway.url
        async with http_client(gateway, era=era) as client:
            pid = (await client.call("two.whoami"))["structuredContent"]["pid"]
        gateway.url = f"{merged}/two"
        async with http_client(gateway, era=era) as client:
            assert "whoami" in await client.tool_names()
            assert (await client.call("whoami"))["structuredContent"]["pid"] == pid
