"""What the store remembers of a server's tools."""

import shlex

import pytest

from hermes_actors import ToolChanged
from tests.chaos.rig import until
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config

pytestmark = pytest.mark.usefixtures("each_store")


def described(text):
    return [{"name": "t", "description": text, "inputSchema": {"type": "object"}}]


@pytest.mark.slow
@pytest.mark.parametrize("is_pinned", [True, False])
async def test_a_change_is_reported_and_blocks_a_pinned_tool_until_accepted(rig, caplog, is_pinned):
    async def is_blocked():
        return isinstance(await rig.start("one.t").ended(), ToolChanged)

    async with rig.open(one=rig.server(tools=described("old")).entry(pin=is_pinned)):
        pass
    async with rig.open(one=rig.server(tools=described("new")).entry(pin=is_pinned)) as gateway:
        assert await is_blocked() == is_pinned
        await until(lambda: '+  "description": "new"' in caplog.text)
        [change] = await report("pins")
        assert (change["tool"], change["state"]) == ("one.t", "blocked" if is_pinned else "changed")
        assert '-  "description": "old"' in change["diff"]
        assert (await run_command("pins", "--accept", "two")).returncode == 1
        await report("pins", "--accept", "one")
        assert not await is_blocked()

        for text in ("newer", "new"):
            await gateway.call("one.set_tools", {"tools": described(text)})
            await gateway.wait_started()
            assert await is_blocked() == (is_pinned and text == "newer")
    assert await report("pins") == []


async def test_a_lazy_server_is_listed_from_the_store_and_starts_at_first_use(rig):
    server = rig.server(resources=True)
    async with rig.open(one=server.entry(lazy=True)) as gateway:
        tools = gateway.tools()
    async with rig.open(one=server.entry(lazy=True)) as gateway:
        assert (gateway.tools(), gateway.sources()["one"].state) == (tools, "idle")
        await rig.let_pass(2)
        assert len(server.starts()) == 1
        await rig.write("one")
        assert len(server.starts()) == 2
    async with rig.open(one=server.entry(lazy=True, env={"MODE": "other"})):
        assert len(server.starts()) == 3


def changeable(rig, **keys):
    """An entry whose tool is described by a file, which is read when the server starts."""
    words = rig.folder / "words"
    words.write_text("old")
    old, new = (shlex.join(rig.server(tools=described(text)).command) for text in ("old", "new"))
    script = rig.folder / "server.sh"
    script.write_text(f"if grep -q old {words}; then exec {old}; else exec {new}; fi")
    return {"command": "sh", "args": [str(script)], "pin": True, **keys}, words


@pytest.mark.parametrize("connection", ["shared", "per_agent"])
async def test_the_call_that_wakes_a_changed_server_is_blocked(rig, connection):
    entry, words = changeable(rig, lazy=True, connection=connection)
    async with rig.open(one=entry):
        words.write_text("new")
    async with rig.open({"agents": {"a": {}}}, one=entry) as gateway:
        assert gateway.sources()["one"].state == "idle"
        with pytest.raises(ToolChanged):
            await gateway.call("one.t", agent="a")
        assert (await gateway.call("one.echo", {"text": "same"}, agent="a")).text == "same"
    assert [change["tool"] for change in await report("pins")] == ["one.t"]


async def test_a_change_can_be_accepted_whatever_another_gateway_saw_and_shows_no_secret(rig):
    entry = rig.server(tools=described("old")).entry(pin=True, env={"API_KEY": "hunter2-hunter2"})
    async with rig.open(one=entry) as gateway:
        await gateway.call("one.set_tools", {"tools": described("new hunter2-hunter2")})
        with pytest.raises(ToolChanged):
            await gateway.call("one.t")
        await report("list-tools", "--config", rig.folder / "gateway.json")
        with pytest.raises(ToolChanged):
            await gateway.call("one.t")
        [change] = await report("pins", "--accept", "one.t")
        assert "new [REDACTED]" in change["diff"]
        await gateway.call("one.t")


async def test_a_lazy_servers_prompts_are_listed_without_it(rig):
    server = rig.server(prompts=True)
    config = write_config(rig.folder, {"one": server.entry(lazy=True)})
    for _ in range(2):
        async with open_stdio_gateway(config) as (_, client):
            assert len((await client.request("prompts/list"))["prompts"]) == 1
    assert len(server.starts()) == 1
