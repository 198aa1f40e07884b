"""What the store remembers of a server's tools."""

import pytest

from hermes_actors import ToolChanged
from tests.chaos.rig import until
from tests.support.gateway import report, run_command


def described(text):
    return [{"name": "t", "description": text, "inputSchema": {"type": "object"}}]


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
