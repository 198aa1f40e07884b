"""Each way to start, to die and to refuse to die really happens."""

import os
import signal
import subprocess
import time

import pytest

from hermes_actors.testing import FaultyServer, descendants, is_running, kill, wait_gone
from tests.testing.bare_client import ENVELOPE, spawn


def run(server):
    return subprocess.run(server.command, input=b"", capture_output=True)


def test_exit_at_start():
    finished = run(FaultyServer(on_start="exit", exit_status=3, stderr="no ${KEY}", stderr_flood=9))
    assert (finished.returncode, finished.stderr) == (3, b"noise noino ${KEY}")


def test_delay_at_start():
    began = time.monotonic()
    with spawn(FaultyServer(start_delay=0.7)):
        assert time.monotonic() - began >= 0.7


async def test_hang_at_start(tmp_path):
    server = FaultyServer(on_start="hang", journal=tmp_path / "journal")
    with spawn(server, handshake=False) as client:
        await server.wait_started()
        client.send("ping")
        client.process.stdin.close()
        assert client.is_silent()
        assert server.received() == []


def test_the_first_starts_fail(tmp_path):
    server = FaultyServer(fail_starts=2, journal=tmp_path / "journal")
    assert [run(server).returncode for _ in range(4)] == [1, 1, 0, 0]
    assert len({start.pid for start in server.starts()}) == 4


def test_a_record_that_a_kill_has_cut_short_spoils_no_other(tmp_path):
    server = FaultyServer(fail_starts=2, journal=tmp_path / "journal")
    for status in (1, 1, 0):
        assert run(server).returncode == status
        with server.journal.open("a") as journal:
            journal.write('\n{"version": 1, "event": "message", "pid": 1')
    assert (len(server.starts()), server.received()) == (3, [])


def test_starts_fail_while_a_file_exists(tmp_path):
    server = FaultyServer(fail_while=tmp_path / "outage")
    assert run(server).returncode == 0
    (tmp_path / "outage").touch()
    assert run(server).returncode == 1


def test_exit_after_the_legacy_handshake():
    with spawn(FaultyServer(on_start="exit_after_handshake")) as client:
        assert client.process.wait() == 1


def test_exit_after_discovery():
    with spawn(FaultyServer(era="modern", on_start="exit_after_handshake"), handshake=False) as c:
        assert "result" in c.request("server/discover", _meta=ENVELOPE)
        assert c.process.wait() == 1


def test_exit_after_the_last_page_of_tools():
    with spawn(FaultyServer(on_start="exit_after_listing", page_size=15)) as client:
        cursor = client.request("tools/list")["result"]["nextCursor"]
        assert client.request("tools/list", cursor=cursor)["result"]["tools"]
        assert client.process.wait() == 1


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ({"status": 7}, 7),
        ({"signal": "KILL"}, -9),
        ({"signal": "SIGINT"}, -2),
        ({"signal": 15}, -15),
    ],
)
def test_crash(arguments, status):
    with spawn(FaultyServer()) as client:
        client.call("crash", stderr="last words", **arguments)
        assert client.process.communicate() == (b"", b"last words")
        assert client.process.returncode == status


@pytest.mark.parametrize("serial", [False, True])
def test_hang_stops_everything(serial):
    with spawn(FaultyServer(serial=serial)) as client:
        client.call("hang")
        client.send("ping")
        assert client.is_silent()
        client.process.stdin.close()
        assert client.is_silent()


async def test_close_stdout_leaves_the_server_reading(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    with spawn(server) as client:
        client.call("close_stdout")
        assert client.process.stdout.read() == b""
        client.send("ping")
        assert (await server.wait_received("ping")).pid == client.process.pid


def test_a_stderr_flood_blocks_until_it_is_read():
    with spawn(FaultyServer()) as client:
        client.call("flood_stderr", size=2_000_001)
        assert client.is_silent()
        left = 2_000_001
        while left > 0:
            left -= len(client.process.stderr.read(65536))
        assert "result" in client.receive()
        assert (left, client.process.communicate()) == (0, (b"", b""))


def test_eof_and_sigterm_end_a_server_by_default():
    with spawn(FaultyServer()) as client:
        client.call("sleep", seconds=600)
        client.process.stdin.close()
        assert client.process.wait() == 0
    with spawn(FaultyServer()) as client:
        client.process.terminate()
        assert client.process.wait() == -signal.SIGTERM


def test_eof_and_sigterm_can_be_ignored():
    with spawn(FaultyServer(ignore_eof=True, ignore_sigterm=True)) as client:
        client.process.stdin.close()
        client.process.terminate()
        assert client.is_silent()


@pytest.mark.parametrize("place", ["group", "session"])
@pytest.mark.parametrize("stubborn", [False, True])
async def test_a_grandchild_outlives_the_server(place, stubborn, tmp_path):
    server = FaultyServer(
        grandchild=place,
        grandchild_holds_stdout=stubborn,
        grandchild_ignores_sigterm=stubborn,
        ignore_sigterm=not stubborn,
        journal=tmp_path / "journal",
    )
    with spawn(server) as client:
        [pid] = descendants(client.process.pid)
        try:
            client.call("whoami")
            assert client.receive()["result"]["structuredContent"]["grandchildren"] == [pid]
            assert server.starts()[0].grandchildren == (pid,)
            assert os.getpgid(pid) == (client.process.pid if place == "group" else pid)

            kill(client.process.pid)
            await wait_gone(client.process.pid)
            assert is_running(pid)
            os.kill(pid, signal.SIGTERM)
            if not stubborn:
                await wait_gone(pid)
            assert client.is_silent() == stubborn
            assert is_running(pid) == stubborn
        finally:
            kill(pid)
