"""The children of inline plugins, and the servers of a gateway that died with its reaper."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
import trio

from hermes_actors import load_config, open_gateway
from hermes_actors.testing import FaultyServer, descendants, freeze, is_running, kill, wait_gone
from tests.sources.plugins import plugin
from tests.support.client import text_of
from tests.support.gateway import PROGRAM, open_stdio_gateway, run_command, write_config

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("afresh"),
    pytest.mark.skipif(sys.platform != "linux", reason="strays are found through /proc"),
]

STARTER = """
import multiprocessing, subprocess

@HermesTool
def start() -> list:
    fork = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
    fork.start()
    bare = subprocess.Popen(["/bin/sleep", "600"], env={})
    daemon = subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
    time.sleep(1)  # The first two have no mark, and must be seen while they are its children.
    plain = subprocess.Popen(["sleep", "600"])
    apart = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 600"], start_new_session=True)
    return [fork.pid, bare.pid, int(daemon), plain.pid, apart.pid]
"""


@pytest.fixture
def track():
    """What a failing test leaves is ended. psutil checks that the pid is still that process."""
    processes = []
    yield lambda *pids: processes.extend(map(psutil.Process, filter(is_running, pids)))
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
async def test_the_children_of_an_inline_plugin_end_with_the_gateway(tmp_path, track, ending):
    config = write_config(tmp_path, tools=[plugin(tmp_path, STARTER)])
    async with open_stdio_gateway(config) as (gateway, client):
        track(*(pids := json.loads(text_of(await client.call("kit.start")))))
        assert all(map(is_running, pids))
        gateway.process.send_signal(signal.Signals[ending])
        with trio.fail_after(20):
            await wait_gone(*pids)


async def test_a_command_ends_them_too_but_not_the_children_that_it_was_born_with(tmp_path, track):
    config = write_config(tmp_path, tools=[plugin(tmp_path, STARTER)])
    script = 'sleep 600 >/dev/null 2>&1 & echo $!; exec "$@"'
    command = ["sh", "-c", script, "sh", *PROGRAM, "call", "kit.start", "--config", str(config)]
    with (tmp_path / "output").open("w") as output, trio.move_on_after(30):
        await trio.run_process(command, stdout=output)
    inherited, *pids = map(int, re.findall(r"\d+", (tmp_path / "output").read_text()))
    track(inherited, *pids)
    assert [is_running(pid) for pid in [inherited, *pids]] == [True] + [False] * 5


async def test_an_embedding_programs_own_children_are_not_touched(tmp_path):
    code = "@HermesTool\ndef nothing() -> None: ..."
    before = dict(os.environ)
    async with open_gateway(load_config({"gateway": {"tools": [plugin(tmp_path, code)]}})) as it:
        await it.call("kit.nothing")
        own = await trio.lowlevel.open_process(["sleep", "600"], stdin=subprocess.DEVNULL)
    try:
        assert (is_running(own.pid), dict(os.environ)) == (True, before)
    finally:
        own.kill()
        await own.wait()


def stubborn_servers():
    server = FaultyServer(ignore_eof=True, ignore_sigterm=True, grandchild="session")
    unmarked = ["-i", *FaultyServer(ignore_eof=True, grandchild="group").command]
    return {"marked": server.entry(), "unmarked": {"command": "env", "args": unmarked}}


async def families_of(gateway, client):
    """The servers with their children, and then the reaper."""
    pids = []
    for name in stubborn_servers():
        pid = (await client.call(f"{name}.whoami"))["structuredContent"]["pid"]
        pids += [pid, *descendants(pid)]
    [reaper] = set(descendants(gateway.pid)) - set(pids)
    return pids, reaper


async def kill_with_its_reaper(gateway, reaper):
    with freeze(gateway.pid):  # Or it would start another.
        kill(reaper)
        kill(gateway.pid)
    await gateway.process.wait()


async def start_and_stop(**options):
    async with open_gateway(load_config({}), **options):
        pass


async def test_the_next_start_ends_the_servers_of_the_dead_and_not_of_the_living(
    tmp_path, home, track
):
    config = write_config(tmp_path, stubborn_servers())
    async with open_stdio_gateway(config) as living, open_stdio_gateway(config) as dying:
        (kept, _), (left, reaper) = await families_of(*living), await families_of(*dying)
        track(*kept, *left)
        await kill_with_its_reaper(dying[0], reaper)
        assert (await run_command("tree")).returncode == 0  # This clears the dead lease away.
        assert [is_running(pid) for pid in left] == [True] * 4

        await start_and_stop()
        assert not any(map(is_running, left))
        ignored = shutil.ignore_patterns("*.sock", "*.link", "state.db*")
        with freeze(living[0].pid):  # Or a draft of its own could vanish during the copy.
            copy = shutil.copytree(home, tmp_path / "copy", ignore=ignored)
        await start_and_stop(home=copy)
        assert all(map(is_running, kept))
    assert list((home / "run").iterdir()) == []


async def test_a_stranger_with_a_servers_pid_is_not_touched(tmp_path, home, track):
    async with open_stdio_gateway(write_config(tmp_path, stubborn_servers())) as (gateway, client):
        pids, reaper = await families_of(gateway, client)
        track(*pids)
        await kill_with_its_reaper(gateway, reaper)
    stranger = await trio.lowlevel.open_process(["sleep", "600"], start_new_session=True)
    track(stranger.pid)
    # A pid cannot be had to order, so the record is given the stranger's.
    [roll] = [path for path in (home / "run").iterdir() if f"[{pids[0]}," in text_in(path)]
    roll.write_text(roll.read_text().replace(f"[{pids[0]},", f"[{stranger.pid},"))
    await start_and_stop()
    assert (is_running(stranger.pid), any(map(is_running, pids))) == (True, False)
    stranger.kill()
    await stranger.wait()


def text_in(path):
    return path.read_text() if path.is_file() else ""
