"""MCP Apps, with one source as itself and in the merged list."""

import sys
from pathlib import Path

import pytest

from tests.clients.local import open_local
from tests.support.client import RpcFailure, text_of

UI = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}}
PAGE = "ui://view/app.html"


def app(name, page=PAGE, **keys):
    program = str(Path(__file__).with_name("app_server.py"))
    return {"command": sys.executable, "args": ["-I", "-S", program, name, page], **keys}


def open_host(rig, **options):
    return open_local(rig.gateway, rig.folder, capabilities=UI, **options)


async def tools_of(client):
    return {it["name"]: it.get("_meta", {}) for it in (await client.request("tools/list"))["tools"]}


async def read(client, uri):
    [content] = (await client.request("resources/read", uri=uri))["contents"]
    assert content["uri"] == uri
    return content["text"]


async def test_as_itself_an_app_is_unchanged(rig):
    async with rig.open(a=app("a"), b=app("b")), open_host(rig, source="b") as host:
        tools = await tools_of(host)
        assert list(tools) == ["show", "refresh", "secret", "only_b"]
        assert tools["show"] == {"ui": {"resourceUri": PAGE}, "ui/resourceUri": PAGE}
        assert await read(host, PAGE) == "page of b"
        assert text_of(await host.call("refresh")) == "refresh of b"


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("connection", ["per_client", "shared"])
async def test_each_page_is_its_own_servers_in_the_merged_list(rig, era, connection):
    entries = {"a": app("a"), "b": app("b"), "c": app("c", "ui://own/app.html")}
    entries = {name: it | {"connection": connection} for name, it in entries.items()}
    async with rig.open(**entries), open_host(rig, era=era) as host:
        assert "io.modelcontextprotocol/ui" in host.greeting["capabilities"]["extensions"]
        tools = await tools_of(host)
        for name in "abc":
            meta = tools[f"mcp__{name}__show"]
            assert meta["ui"]["resourceUri"] == meta["ui/resourceUri"]
            assert meta["ui/resourceUri"].startswith("ui://own/" if name == "c" else "ui://")
            assert await read(host, meta["ui/resourceUri"]) == f"page of {name}"
            assert text_of(await host.call(f"only_{name}")) == f"only_{name} of {name}"
        for name in "show", "refresh", "only_a":
            assert tools[name] == {"ui": {"visibility": ["app"]}}
        assert "secret" not in tools
        with pytest.raises(RpcFailure, match="Unknown tool"):
            await host.call("secret")


async def test_a_name_that_two_apps_have_goes_to_the_open_one_or_to_neither(rig):
    async with rig.open(a=app("a"), b=app("b")), open_host(rig) as host, open_host(rig) as other:
        with pytest.raises(RpcFailure, match="mcp__a__refresh or mcp__b__refresh"):
            await host.call("refresh")
        await read(host, (await tools_of(host))["mcp__a__show"]["ui/resourceUri"])
        assert text_of(await host.call("refresh")) == "refresh of a"
        await host.call("mcp__b__show")
        await other.call("mcp__a__show")
        assert text_of(await host.call("refresh")) == "refresh of b"
        await host.call("mcp__a__show")
        with pytest.raises(RpcFailure, match="Several Apps"):
            await host.call("refresh")


@pytest.mark.parametrize("late", ["b", "ab"])
async def test_a_name_does_not_go_to_the_app_that_has_merely_listed_first(rig, late):
    hold = rig.folder / "hold"
    entries = {it: app(it, env={"HOLD_LIST_WHILE": str(hold) * (it in late)}) for it in "ab"}
    async with rig.open(**entries) as gateway:
        await gateway.wait_started()
        hold.touch()
        async with open_host(rig) as host:
            if "a" not in late:
                await host.call("mcp__a__only_a")
            call = await host.start("tools/call", name="refresh", arguments={})
            await host.request("ping")
            hold.unlink()
            with pytest.raises(RpcFailure, match="Several Apps"):
                await host.finish(call)


async def test_a_pages_denied_call_goes_to_no_other_server(rig):
    agents = {"bot": {"token": "a-token-for-the-bot", "deny": ["a.refresh"]}}
    async with (
        rig.open({"agents": agents}, a=app("a"), b=app("b")),
        open_host(rig, agent="bot") as host,
    ):
        await host.call("mcp__a__show")
        with pytest.raises(RpcFailure, match="Unknown tool"):
            await host.call("refresh")


async def test_a_tool_for_apps_alone_is_kept_from_models(rig):
    agents = {"seeker": {"token": "a-token-for-the-seeker", "discovery": "search"}}
    async with rig.open({"agents": agents}, a=app("a", connection="shared")) as gateway:
        for form in "mcp", "openai", "anthropic":
            assert "a__show" in str(gateway.tools(form))
            assert "refresh" not in str(gateway.tools(form))
        async with open_local(gateway, rig.folder) as plain:
            assert not {"refresh", "mcp__a__refresh", "show"} & set(await plain.tool_names())
        async with open_host(rig, agent="seeker") as seeker:
            assert "a__show" in text_of(await seeker.call("search_tools", query="show refresh"))
            assert "refresh" not in text_of(await seeker.call("search_tools", query="refresh"))
            assert (await seeker.call("describe_tool", name="a.refresh"))["isError"]
            with pytest.raises(RpcFailure, match="Unknown tool"):
                await seeker.call("call_tool", name="a.refresh")
            assert text_of(await seeker.call("refresh")) == "refresh of a"
