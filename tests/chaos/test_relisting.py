"""Lists that go stale, and lists that a server never declared."""

import json
import sys
from pathlib import Path

import pytest

from hermes_actors import UnknownTool
from tests.support.gateway import open_stdio_gateway, write_config

from .rig import until


class Lister:
    def __init__(self, folder, **script):
        self._path, self._script = folder / "script.json", {"capabilities": {"tools": {}}}
        self.change(**script)

    def change(self, **script):
        self._script |= script
        (new := self._path.with_suffix(".new")).write_text(json.dumps(self._script))
        new.replace(self._path)

    def entry(self, **keys):
        program = Path(__file__).with_name("lister.py")
        return {"command": sys.executable, "args": ["-I", "-S", program, self._path], **keys}

    def count(self, method="tools/list"):
        return self._path.with_suffix(".log").read_text().split().count(method)


def names(gateway):
    return [tool["name"].removeprefix("mcp__one__") for tool in gateway.tools()]


async def test_a_stale_list_is_read_for_a_call_and_unasked_but_not_before_its_time(rig):
    server = Lister(rig.folder, tools=["a"], ttlMs=1_000_000)
    async with rig.open(one=server.entry(keepalive_interval=10**6)) as gateway:
        await gateway.wait_started()
        server.change(tools=["a", "b"])
        rig.clock.jump(800)
        with pytest.raises(UnknownTool):
            await gateway.call("one.b")
        rig.clock.jump(200)
        assert (await gateway.call("one.b")).text == "b"
        server.change(tools=["c"])
        rig.clock.jump(1250)
        await until(lambda: names(gateway) == ["c"])
        assert server.count() == 3


async def test_a_list_that_is_always_stale_is_no_use_of_its_server(rig):
    server = Lister(rig.folder, tools=["a"], ttlMs=0)
    async with rig.open(one=server.entry(idle_timeout_seconds=100)) as gateway:
        await gateway.wait_started()
        await rig.let_pass(101)
        await until(lambda: gateway.sources()["one"].state == "idle")
        assert 2 <= (count := server.count()) <= 6
        await rig.let_pass(200)
        with pytest.raises(UnknownTool):
            await gateway.call("one.b")
        assert (names(gateway), server.count()) == (["a"], count)


async def test_a_server_that_announces_changes_is_not_asked(rig):
    capabilities = {"tools": {"listChanged": True}}
    server = Lister(rig.folder, tools=["a"], ttlMs=0, capabilities=capabilities)
    async with rig.open(one=server.entry()) as gateway:
        await gateway.wait_started()
        await rig.let_pass(10)
        assert server.count() == 1


@pytest.mark.slow
async def test_a_client_that_lists_gets_a_fresh_list_and_hears_only_of_changes(tmp_path):
    server = Lister(tmp_path, tools=["a"], ttlMs=0)
    async with open_stdio_gateway(write_config(tmp_path, {"one": server.entry()})) as (_, client):
        for _ in range(3):
            assert await client.tool_names() == ["mcp__one__a"]
        assert not client.notifications("notifications/tools/list_changed")
        server.change(tools=["b"])
        assert await client.tool_names() == ["mcp__one__b"]


async def test_tools_that_are_not_declared_are_listed(rig):
    async with rig.open(one=Lister(rig.folder, tools=["a"], capabilities={}).entry()) as gateway:
        await until(lambda: names(gateway) == ["a"])
        assert (await gateway.call("one.a")).text == "a"


@pytest.mark.parametrize("reaction", ["error", "hang", "exit", 5])
async def test_a_server_with_no_tools_is_not_harmed_by_the_question(rig, caplog, reaction):
    server = Lister(rig.folder, tools=reaction, capabilities={"prompts": {}})
    async with rig.open(one=server.entry()) as gateway:
        listed = json.loads((await gateway.call("one.list_prompts")).text)
        assert [prompt["name"] for prompt in listed["prompts"]] == ["first", "second"]
        assert (gateway.sources()["one"].restarts, caplog.text) == (0, "")
        assert server.count() <= 2


@pytest.mark.slow
async def test_half_of_a_list_is_not_remembered_as_the_whole(tmp_path):
    server = Lister(tmp_path, tools=[], capabilities={"tools": {}, "prompts": {}})
    config = write_config(tmp_path, {"one": server.entry(lazy=True)})
    for _ in range(2):
        async with open_stdio_gateway(config, "--source", "one") as (_, client):
            prompts = (await client.request("prompts/list"))["prompts"]
            assert [prompt["name"] for prompt in prompts] == ["first", "second"]
