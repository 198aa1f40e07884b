"""The commands that talk to a running gateway."""

import json
import re
import stat
import subprocess

import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.support.client import failure_of
from tests.support.gateway import PROGRAM, open_stdio_gateway, report, run_command, write_config

pytestmark = pytest.mark.slow

SERVERS = {"one": FaultyServer(stderr="hello \x1b[2J\n").entry(), "bad": {"command": "${UNSET}"}}


async def test_tree_restart_logs_and_call(tmp_path, monkeypatch):
    home = tmp_path / ("long" * 40)
    monkeypatch.setenv("HERMES_ACTORS_HOME", str(home))
    nobody = await run_command("tree")
    assert (nobody.returncode, "no gateway is running" in nobody.stderr) == (1, True)

    servers = SERVERS | {"one": SERVERS["one"] | {"connection": "shared"}}
    async with open_stdio_gateway(write_config(tmp_path, servers)) as (_, client):
        pid = (await client.call("one.whoami"))["structuredContent"]["pid"]
        [socket] = (home / "run").glob("*.sock")
        assert stat.S_IMODE(socket.stat().st_mode) == 0o600
        assert (await report("call", "one.whoami"))["structuredContent"]["pid"] == pid
        assert await report("list-tools") == (await client.request("tools/list"))["tools"]
        assert (await run_command("call", "one.nothing")).returncode == 1
        assert (await run_command("call", "one.whoami", "--agent", "nobody")).returncode == 2
        drawn = (await run_command("tree")).stdout
        assert re.search(
            rf"(?s)connection  running  pid {pid}, \d+ MB, up 0:00.*bad  refused.*UNSET", drawn
        )

        cut_off = await client.start_call(
            "one.write", path=str(tmp_path / "l"), line="", seconds=999
        )
        status = await report("restart", "one")
        assert (status["state"], status["restarts"], status["pid"] != pid) == ("running", 1, True)
        assert failure_of(await client.finish(cut_off))["code"] == "outcome_unknown"
        assert (await report("tree"))["sources"][0] == status
        await report("calls")  # This has the gateway store its records.
        assert "1 write of the last day may or may not" in (await run_command("status")).stdout
        assert (await run_command("restart", "two")).returncode == 2

        log = (await run_command("logs", "one")).stdout
        assert ("hello" in log, "\x1b" in log) == (True, False)
        assert "one, gateway" in (await run_command("logs", "two")).stderr
    assert not list((home / "run").iterdir())


async def test_watching_and_following(tmp_path, home):
    async def wait_for(process, words):
        seen = b""
        while words not in seen:
            chunk = await process.stdout.receive_some()
            assert chunk, seen
            seen += chunk

    async with open_stdio_gateway(write_config(tmp_path, SERVERS)) as (_, client):
        await client.tool_names()
        await until((home / "logs/servers/one.log").exists)
        for command, first, arguments, then in [
            (["logs", "one", "-f"], b"hello", {"text": "later", "stream": "stderr"}, b"later"),
            (["tree", "--watch"], b"running", None, b"1 restart"),
        ]:
            process = await trio.lowlevel.open_process([*PROGRAM, *command], stdout=subprocess.PIPE)
            async with process.stdout:
                try:
                    await wait_for(process, first)
                    await (
                        client.call("one.print", **arguments)
                        if arguments
                        else client.call("one.crash")
                    )
                    await wait_for(process, then)
                finally:
                    process.kill()
                    await process.wait()


async def test_with_several_gateways_a_command_says_which_it_means(tmp_path):
    config = write_config(tmp_path, SERVERS)
    async with open_stdio_gateway(config) as (older, _), open_stdio_gateway(config) as (newer, _):
        guessed = await run_command("tree", "--json")
        assert json.loads(guessed.stdout)["pid"] == newer.pid
        assert f"pid {older.pid}" in guessed.stderr
        refused = await run_command("restart", "one")
        assert (refused.returncode, "--gateway ID" in refused.stderr) == (2, True)
        assert (await report("tree", "--gateway", older.pid))["pid"] == older.pid

        newer.process.kill()
        await newer.process.wait()
        [reminder] = await report("reload")
        assert reminder["action"] == "warning"
        assert re.match("bad is still not started: .*UNSET", reminder["detail"])
