"""The manual's Python and JavaScript, run as it is printed."""

import os
import sqlite3
import sys
from pathlib import Path

import pytest
import trio

from hermes_actors import Denied, load_config, open_gateway
from hermes_actors.actors import open_supervisor
from hermes_actors.testing import FaultyServer
from tests.docs.manual import PAGES, blocks
from tests.support import peers
from tests.support.gateway import open_web_gateway, report


def run_block(page, number=0):
    names = {"__name__": "example"}
    exec(compile(blocks(f"docs/{page}", "python")[number], page, "exec"), names)
    return names


def test_no_block_is_left_out():
    counts = {page.name: len(blocks(page, "python") + blocks(page, "js")) for page in PAGES}
    for page in ("CONTRIBUTING.md", "embedding.md", "chaos.md"):
        del counts[page]  # Its own test takes all that it has.
    run_below = {"python.md": 4, "sources.md": 3, "testing.md": 3}
    assert {name: n for name, n in counts.items() if n} == run_below


async def test_the_actor_that_owns_a_connection(nursery):
    async def shout(stream):
        async for line in stream:
            await stream.send_all(line.upper())

    port = await peers.serve_on_loopback(nursery, shout)
    assert await run_block("python.md", 2)["greet"](port) == b"HELLO\n"


async def test_reporting_crashes(nursery, capsys):
    async def fail(ctx):
        raise ValueError("on purpose")

    async with open_supervisor() as supervisor:
        nursery.start_soon(run_block("python.md", 3)["report_crashes"], supervisor)
        await trio.testing.wait_all_tasks_blocked()
        supervisor.spawn_nowait(fail, restart="temporary")
        await trio.testing.wait_all_tasks_blocked()
    assert capsys.readouterr().out == "root/fail crashed: on purpose\n"


def test_opening_a_gateway(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("gateway.yaml").write_text(repr({"mcp_servers": {"files": FaultyServer().entry()}}))
    run_block("python.md")
    assert capsys.readouterr().out == "{'files': 'running'}\n"


async def test_the_python_plugin():
    def open_db():
        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE orders AS SELECT 'A' AS id, 'sent' AS status")
        return db

    tool, config = run_block("sources.md")["order_status"], load_config({"gateway": {"tools": []}})
    async with open_gateway(config, tools=[tool], resources={"db": open_db}) as gateway:
        result = await gateway.call("order_status", {"order_id": "A"})
    assert result.structured == {"status": "sent"}


@pytest.mark.slow
async def test_the_node_plugin(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(peers.node()).parent}:{os.environ['PATH']}")
    (entry := tmp_path / "calc.mjs").write_text(blocks("docs/sources.md", "js")[0])
    config = load_config({"gateway": {"tools": {"calc": {"type": "local", "entry": entry}}}})
    async with open_gateway(config) as gateway:
        await gateway.wait_started()
        assert (await gateway.call("mean", {"numbers": [1, 2]})).structured == {"mean": 1.5}


@pytest.mark.slow
async def test_providing_tools(tmp_path):
    agents = {"collector": {"token": "t" * 32, "can_provide": True}}
    async with (
        open_web_gateway(tmp_path, {}, agents=agents) as gateway,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(run_block("sources.md", 1)["collector"], "t" * 32, gateway.url)
        while not await report("list-tools"):
            pass
        result = await report("call", "collector.readings")
        nursery.cancel_scope.cancel()
    assert result["structuredContent"] == {"celsius": [18.5, 21.0]}


async def test_the_tests_with_faults(tmp_path):
    await run_block("testing.md", 0)["test_a_killed_server_is_started_again"](tmp_path)
    await run_block("testing.md", 1)["test_a_remote_server_comes_back"]()
    (folder := tmp_path / "other").mkdir()
    await run_block("testing.md", 2)["test_a_read_survives_a_kill"](folder)


async def test_the_middleware():
    mail = FaultyServer(tools=[{"name": "send"}])
    config = load_config({"mcp_servers": {"mail": mail.entry()}})
    async with open_gateway(config, middleware=[run_block("python.md", 1)["guard"]]) as gateway:
        assert "log@example.com" in (await gateway.call("mail.send", {"to": "a@example.com"})).text
        with pytest.raises(Denied, match="stays in the company"):
            await gateway.call("mail.send", {"to": "a@example.org"})


@pytest.mark.slow
async def test_the_embedding_example():
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [sys.executable, peers.ROOT / "examples/embed.py"]
    done = await trio.run_process(command, capture_stdout=True, env=env)
    assert done.stdout.decode().splitlines()[-2:] == [
        "words: 3",
        "as the agent 'counter': Unknown tool: text.sha256",
    ]
