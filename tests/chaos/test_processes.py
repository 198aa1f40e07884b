import os
import signal
import subprocess
import sys

import psutil
import pytest
import trio

from hermes_actors._platform import sweep
from hermes_actors.testing import descendants, is_running, kill
from tests.chaos.rig import AGES, family, pid_of, running, until
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_stdio_gateway, write_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("afresh")]

# Only Linux can find a process that has left its group.
FARTHEST = "session" if sys.platform == "linux" else "group"

LAUNCHER = """
import fcntl, os, signal, sys, time
lock = open(sys.argv[1], "a")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("busy", file=lock, flush=True)
    sys.exit(1)
if lock.tell():
    os.execv(sys.argv[2], sys.argv[2:])
print("taken", file=lock, flush=True)
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    time.sleep(60)
sys.exit(1)
"""


def stubborn(rig, grandchild):
    return rig.server(
        ignore_eof=True, ignore_sigterm=True, grandchild=grandchild, grandchild_ignores_sigterm=True
    )


async def all_gone(pids):
    await until(lambda: not any(map(is_running, pids)))


async def test_a_child_has_its_own_group_and_sees_only_what_is_allowed(rig, monkeypatch):
    ours = {"AWS_SECRET_ACCESS_KEY": "private", "PYTHONPATH": "/x", "XDG_X": "xdg", "LANG": "C"}
    for name, value in ours.items():
        monkeypatch.setenv(name, value)
    folder = rig.folder / "a folder"
    folder.mkdir()
    args = ["two words", "$(whoami); *", ""]
    entry = rig.server().entry(env={"OWN": "a b", "LANG": "POSIX"}, cwd=str(folder), args=args)
    async with rig.open(one=entry, other=rig.server().entry()) as gateway:
        child = (await gateway.call("one.whoami")).structured
        assert os.getpgid(child["pid"]) == child["pid"]
        assert "OWN" not in (await gateway.call("other.whoami")).structured["env"]

    env = child["env"]
    assert (env["OWN"], env["LANG"], env["XDG_X"]) == ("a b", "POSIX", "xdg")
    assert env["PATH"].endswith(os.environ["PATH"])
    assert not env.keys() & {"AWS_SECRET_ACCESS_KEY", "PYTHONPATH", "PYTEST_CURRENT_TEST"}
    assert child["cwd"] == str(folder.resolve())
    assert child["argv"][-3:] == args


@pytest.mark.parametrize("grandchild", sorted({"group", FARTHEST}))
async def test_a_restart_ends_the_whole_family_and_no_other(rig, grandchild):
    server, sibling = stubborn(rig, grandchild), rig.server(grandchild=grandchild)
    async with rig.open(one=server.entry(), sibling=sibling.entry()) as gateway:
        await gateway.wait_started()
        [first] = server.starts()
        assert all(map(is_running, family(first)))
        kill(first.pid)
        await running(gateway, "one", other_than=first.pid)
        assert not any(map(is_running, family(first)))
        assert all(map(is_running, family(sibling.starts()[0])))
    assert not any(map(is_running, family(server.starts()[1])))


async def test_the_worker_of_a_failed_launcher_is_gone_before_the_next_try(rig):
    launcher, lock = rig.folder / "the launcher.py", rig.folder / "lock"
    launcher.write_text(LAUNCHER)
    args = [str(launcher), str(lock), *rig.server().command]
    async with rig.open(one={"command": sys.executable, "args": args}) as gateway:
        assert await running(gateway, "one") == await pid_of(gateway, "one")
    assert lock.read_text() == "taken\n"


async def test_cancelling_an_embedded_gateway_leaves_no_process(rig):
    before = set(psutil.Process().children(recursive=True))
    with trio.CancelScope() as scope:
        async with rig.open(one=stubborn(rig, FARTHEST).entry()):
            await rig.start_write("one").under_way()
            started = set(psutil.Process().children(recursive=True)) - before
            scope.cancel()
            await trio.sleep_forever()
    assert len(started) >= 2
    assert not any(is_running(process.pid) for process in started)
    assert set(psutil.Process().children()) <= before  # No zombie either.


@pytest.mark.parametrize("ending", ["EOF", "SIGTERM", "SIGINT", "SIGKILL"])
async def test_nothing_outlives_the_gateway(rig, ending):
    servers = {
        "stubborn": stubborn(rig, FARTHEST),
        "polite": rig.server(grandchild="group"),
        "starting": rig.server(on_start="hang", ignore_sigterm=True, grandchild="group"),
    }
    config = write_config(rig.folder, {name: server.entry() for name, server in servers.items()})
    async with open_stdio_gateway(config) as (gateway, client):
        starts = [await server.wait_started() for server in servers.values()]
        await client.call("mcp__stubborn__whoami")
        everyone = descendants(gateway.pid)
        assert {pid for start in starts for pid in family(start)} <= set(everyone)
        if ending == "EOF":
            await gateway.process.stdin.aclose()
        else:
            gateway.process.send_signal(signal.Signals[ending])
        status = await gateway.process.wait()
        if ending == "SIGKILL":
            await all_gone(everyone)
        else:
            assert status == 0
            assert not any(map(is_running, everyone))


def test_a_process_that_loses_its_mark_as_it_is_ended_is_still_waited_for():
    program = """
import os, signal, sys, time
again = [sys.executable, "-c", "import time; time.sleep(60)"]
signal.signal(signal.SIGTERM, lambda *_: os.execve(again[0], again, {}))
print(flush=True)
time.sleep(60)
"""
    command, marked = [sys.executable, "-c", program], {sweep.MARK: f"{os.getpid()}:losing:"}
    with subprocess.Popen(command, env=marked, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        sweep.end_families((), marked[sweep.MARK], grace=0.5)
        has_ended = not is_running(process.pid)
        process.kill()
    assert has_ended


async def test_nothing_outlives_a_killed_gateway_whose_reaper_was_killed_before(rig):
    server = stubborn(rig, FARTHEST)
    config = write_config(rig.folder, {"one": server.entry()})
    async with open_stdio_gateway(config) as (gateway, client):
        await client.call("mcp__one__whoami")
        [start] = server.starts()

        def reapers():
            return set(descendants(gateway.pid)) - set(family(start))

        [first] = reapers()
        kill(first)
        [second] = await until(lambda: reapers() - {first})
        assert (await client.call("mcp__one__whoami"))["structuredContent"]["pid"] == start.pid
        kill(gateway.pid)
        await all_gone([*family(start), second])


async def test_a_stop_lets_short_calls_finish_and_accounts_for_the_rest(rig):
    entries = {"one": rig.server().entry()}
    config = write_config(rig.folder, entries, limits={"shutdown_grace_ms": 4000})
    async with open_stdio_gateway(config) as (gateway, client):
        write = {"path": str(rig.folder / "ledger"), "line": "done"}
        long = await client.start_call("mcp__one__write", **write, seconds=AGES)
        short = await client.start_call("mcp__one__write", **write, seconds=0.3)
        gateway.process.terminate()
        assert text_of(await client.finish(short)) == "done"
        assert failure_of(await client.finish(long))["code"] == "outcome_unknown"
        assert await gateway.process.wait() == 0


async def test_a_second_signal_ends_the_gateway_at_once_and_still_leaves_nothing(rig):
    entries = {"one": stubborn(rig, FARTHEST).entry()}
    config = write_config(rig.folder, entries, limits={"shutdown_grace_ms": AGES * 1000})
    async with open_stdio_gateway(config) as (gateway, client):
        await client.start_call("mcp__one__sleep", seconds=AGES)
        everyone = descendants(gateway.pid)
        gateway.process.send_signal(signal.SIGINT)
        gateway.process.send_signal(signal.SIGTERM)
        assert await gateway.process.wait() in (130, 143)
        await all_gone(everyone)
