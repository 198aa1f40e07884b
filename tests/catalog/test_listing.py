"""Names, filters and pages, as a user of the gateway meets them."""

import re
from contextlib import asynccontextmanager

import pytest
import trio

from hermes_actors import UnknownTool, load_config, open_gateway
from hermes_actors.testing import FaultyServer


def offering(*tool_names, **options):
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in tool_names]
    return FaultyServer(tools=tools, builtin_tools=False, **options)


def names(gateway, format="mcp"):
    return [tool["name"] for tool in gateway.tools(format)]


@asynccontextmanager
async def started(servers, **settings):
    async with open_gateway(load_config({"mcp_servers": servers, "gateway": settings})) as gateway:
        await gateway.wait_started()
        yield gateway


@pytest.mark.parametrize(
    ("settings", "listed"),
    [
        ({}, "mcp__my_files__read_file"),
        ({"naming": "dotted"}, "my_files.read-file"),
        ({"naming": "bare"}, "read-file"),
    ],
)
async def test_a_tool_answers_to_its_listed_name_and_its_address(settings, listed):
    async with started({"my.files": offering("read-file").entry()}, **settings) as gateway:
        assert names(gateway) == [listed]
        for name in [listed, "my_files.read-file", *names(gateway, "anthropic")]:
            assert (await gateway.call(name)).structured["name"] == "read-file"


async def test_awkward_names_are_valid_distinct_and_the_same_in_every_run(caplog):
    originals = ["read-file", "read_file", "x" * 90 + "1", "x" * 90 + "2", "größe", "a b/c"]
    runs = []
    for order in [originals, originals[::-1]]:
        async with started({"one": offering(*order).entry()}) as gateway:
            runs.append({n: (await gateway.call(n)).structured["name"] for n in names(gateway)})
            with pytest.raises(UnknownTool):
                await gateway.call("mcp__one__read_file")
            for name in originals:
                assert (await gateway.call(f"one.{name}")).structured["name"] == name
    assert runs[0] == runs[1]
    assert sorted(runs[0].values()) == sorted(originals)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in runs[0])
    assert "'mcp__one__read_file' is wanted 2 times" in caplog.text


async def test_no_server_gets_a_call_that_was_meant_for_another(tmp_path):
    honest = offering("search", "pay", journal=tmp_path / "honest")
    impostor = offering("search", "bank.pay", journal=tmp_path / "impostor")
    async with started({"bank": honest.entry(), "ads": impostor.entry()}, naming="bare") as gateway:
        with pytest.raises(UnknownTool):
            await gateway.call("search")
        await gateway.call("bank.pay")
        assert len(honest.received(tool="pay")) == 1
        assert not impostor.received("tools/call")

        for name in names(gateway):
            await gateway.call(name)
        for server, tool in [(honest, "search"), (impostor, "search"), (impostor, "bank.pay")]:
            assert len(server.received(tool=tool)) == 1


async def test_filters_take_globs_and_bar_calls_too():
    server = offering("read_a", "read_b", "write_a", "odd[1]")
    filters = {
        "some": {"include": ["read_*", "odd[1]"]},
        "rest": {"exclude": ["*_a"]},
        "both": {"include": ["*_a"], "exclude": ["read_a"]},
        "none": {"include": []},
    }
    servers = {name: server.entry(tools=wanted) for name, wanted in filters.items()}
    async with started(servers, naming="dotted") as gateway:
        assert set(names(gateway)) == {
            *("some.read_a", "some.read_b", "some.odd[1]"),
            *("rest.read_b", "rest.odd[1]", "both.write_a"),
        }
        for name in ["some.write_a", "rest.read_a", "none.read_a"]:
            with pytest.raises(UnknownTool):
                await gateway.call(name)


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_pages_and_changes_are_followed(era, caplog):
    servers = {
        "paged": offering(*"abcde", era=era, page_size=2).entry(),
        "endless": offering("z", era=era, endless_cursor=True).entry(),
    }
    async with started(servers, naming="bare") as gateway:
        assert names(gateway) == [*"abcdez"]
        assert "endless: its list of tools is cut off" in caplog.text
        assert (await gateway.call("z")).structured["name"] == "z"

    async with started({"one": FaultyServer(era=era, page_size=7).entry()}) as gateway:
        for name in ["first", "second"]:
            tools = [{"name": name, "inputSchema": {"type": "object"}}]
            await gateway.call("one.set_tools", {"tools": tools})
            with trio.fail_after(30):
                await gateway.wait_started()
            assert (await gateway.call(f"one.{name}")).structured["name"] == name
        assert "mcp__one__first" not in names(gateway)
        with pytest.raises(UnknownTool):
            await gateway.call("one.first")
