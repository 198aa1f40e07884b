"""The main job, as the official Python client sees it through each way in."""

from contextlib import asynccontextmanager

import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from hermes_actors.testing import FaultyServer, kill, wait_gone
from tests.chaos.rig import AGES
from tests.support.gateway import PROGRAM, open_run, report, run_command, write_config
from tests.support.web import bearer, open_http

TOKEN = "a-token-that-is-long-enough"


@asynccontextmanager
async def open_client(way_in, config, home):
    if way_in == "http":
        async with open_run(config, "--listen", "127.0.0.1:0") as gateway:
            url = await gateway.wait_listening()
            async with (
                open_http(headers=bearer(TOKEN)) as http,
                Client(streamable_http_client(url, http_client=http)) as client,
            ):
                yield client
        return
    arguments = [*PROGRAM[1:], *way_in.split(), "--config", str(config), "--agent", "coder"]
    env = {"HERMES_ACTORS_HOME": str(home), "HERMES_HOME": str(home.with_name("hermes"))}
    try:
        async with Client(StdioServerParameters(command=PROGRAM[0], args=arguments, env=env)) as it:
            yield it
    finally:
        if way_in == "connect":
            with trio.CancelScope(shield=True):
                await run_command("stop")


@pytest.mark.parametrize("way_in", ["run --stdio", "connect", "http"])
async def test_calls_survive_a_killed_server_and_keep_to_the_rules(way_in, tmp_path, home):
    async def call_during(meanwhile, tool, **arguments):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(meanwhile)
            return await client.call_tool(f"mcp__one__{tool}", arguments)

    async def kill_after_the_write():
        while not ledger.exists() or not ledger.read_text():  # noqa: ASYNC110
            await trio.sleep(0.01)
        kill(server.starts()[-1].pid)

    async def kill_under_the_read():
        kill((await server.wait_received(tool="sleep")).pid)
        hold.unlink()

    async def approve():
        while not (held := await report("approvals")):
            pass
        assert server.received(tool="progress") == []
        assert (await run_command("approve", held[0]["id"])).returncode == 0

    (hold := tmp_path / "hold").touch()
    server = FaultyServer(journal=tmp_path / "journal", hold_while=hold)
    ledger = tmp_path / "ledger"
    config = write_config(
        tmp_path,
        {"one": server.entry()},
        agents={"coder": {"token": TOKEN, "deny": ["crash"]}},
        policies=[{"match": "one.progress", "approval": "required"}],
    )
    async with open_client(way_in, config, home) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert "mcp__one__write" in names
        assert "mcp__one__crash" not in names
        with pytest.raises(MCPError, match="Unknown tool"):
            await client.call_tool("one.crash", {})

        write = {"path": str(ledger), "line": "once", "seconds": AGES}
        cut_off = await call_during(kill_after_the_write, "write", **write)
        error = cut_off.meta["hermes-actors/error"]
        assert cut_off.is_error
        assert (error["code"], error["may_have_run"]) == ("outcome_unknown", True)

        assert not (await call_during(kill_under_the_read, "sleep", seconds=0)).is_error
        assert len({it.pid for it in server.received(tool="sleep")}) == 2

        assert (await call_during(approve, "progress", steps=1)).content[0].text == "done"
    await wait_gone(*(start.pid for start in server.starts()))
    assert ledger.read_text() == "once\n"
