"""The injector between a real server and clients that know nothing of the gateway."""

import os
import signal
import sys
import time
from types import SimpleNamespace

import httpx2
import psutil
import pytest
import trio
from mcp import Client, MCPError, StdioServerParameters

from hermes_actors import OutcomeUnknown, load_config, open_gateway
from hermes_actors.testing import (
    Fault,
    FaultInjector,
    FaultyServer,
    descendants,
    is_running,
    wait_gone,
)
from tests.chaos.rig import until
from tests.support import peers
from tests.support.web import JSON, open_http
from tests.testing.bare_client import spawn

pytest_plugins = ["pytester"]
LOSSES = ("kill_before", "kill_after", "cut", "drop")


def behind(injector, **options):
    return spawn(SimpleNamespace(command=injector.command(FaultyServer(**options).command)))


def write(client, ledger, line="once"):
    return client.send("tools/call", name="write", arguments={"path": str(ledger), "line": line})


@pytest.mark.parametrize(
    ("kind", "has_run", "output"),
    [("kill_before", False, b""), ("kill_after", True, b""), ("cut", True, b"{")],
)
def test_faults_that_end_the_server(fault_injector, tmp_path, kind, has_run, output):
    injector, ledger = fault_injector(Fault(kind, tool="wr*", count=2)), tmp_path / "ledger"
    with behind(injector) as client:
        assert "result" in client.request("tools/call", name="echo", arguments={"text": "hi"})
        assert write(client, ledger, "first") == client.receive()["id"]
        write(client, ledger, "second")
        rest = client.process.stdout.read()
        assert (rest[:1], b"\n" in rest) == (output, False)
        assert client.process.wait() == -signal.SIGKILL
    assert ledger.read_text().split() == ["first", "second"][: 1 + has_run]
    assert len(injector.received(tool="write")) == 1 + has_run
    [fault] = injector.injected()
    assert (fault.fault, fault.message["params"]["arguments"]["line"]) == (kind, "second")
    with behind(injector) as client:  # The count goes on across starts.
        assert write(client, ledger) == client.receive()["id"]
    assert len(injector.starts()) == 2


@pytest.mark.parametrize("kind", ["drop", "delay"])
def test_an_answer_that_is_dropped_or_delayed_holds_up_no_other(fault_injector, tmp_path, kind):
    with behind(fault_injector(Fault(kind, tool="write", seconds=3600)), serial=True) as client:
        write(client, ledger := tmp_path / "ledger")
        assert client.send("ping") == client.receive()["id"]
    assert ledger.read_text() == "once\n"


@pytest.mark.parametrize("kind", ["delay", "freeze"])
def test_a_delay_and_a_freeze_end(fault_injector, tmp_path, kind):
    with behind(fault_injector(Fault(kind, seconds=0.2))) as client:
        began = time.monotonic()
        assert write(client, tmp_path / "ledger") == client.receive()["id"]
        assert time.monotonic() - began >= 0.2


async def test_a_frozen_server_dies_with_an_injector_that_its_client_kills(fault_injector):
    injector = fault_injector(Fault("freeze", seconds=3600))
    with behind(injector) as client:
        client.call("echo", text="hi")
        pid = (await injector.wait_received(tool="echo")).pid
        client.send("ping")
        assert client.is_silent()
        os.killpg(client.process.pid, signal.SIGKILL)
        await wait_gone(pid)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("grandchild", ["group", "session"])
async def test_a_stubborn_family_ends_with_a_killed_injector(
    fault_injector, tmp_path, send, grandchild
):
    options = {"ignore_eof": True, "ignore_sigterm": True, "grandchild": grandchild}
    with behind(fault_injector(), journal=(journal := tmp_path / "journal"), **options) as client:
        [start] = FaultyServer(journal=journal).starts()
        assert [is_running(it) for it in (start.pid, *start.grandchildren)] == [True, True]
        send(client.process.pid, signal.SIGKILL)
        with trio.fail_after(20):
            await wait_gone(start.pid, *start.grandchildren)


@pytest.mark.parametrize("tool", ["echo", "crash"])
def test_an_injector_that_ends_by_itself_is_the_last_to_go(fault_injector, tool):
    injector = fault_injector(Fault("kill_before", tool="echo"))
    with behind(injector, grandchild="session", grandchild_ignores_sigterm=True) as client:
        family = descendants(client.process.pid)
        assert len(family) == 3  # They are the reaper, the server and the grandchild.
        client.call(tool)
        assert client.process.wait() == {"echo": -signal.SIGKILL, "crash": 1}[tool]
        assert not list(filter(is_running, family))


async def test_a_server_on_http_ends_with_a_killed_injector(fault_injector):
    injector, port = fault_injector(), peers.free_port()
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    with injector.in_front_of(f"http://127.0.0.1:{port}/mcp", command=command):
        [start] = injector.starts()
        psutil.Process(start.pid).parent().kill()
        with trio.fail_after(20):
            await wait_gone(start.pid)


def test_noise_comes_before_the_answer(fault_injector, tmp_path):
    with behind(fault_injector(Fault("noise", count=None))) as client:
        for _ in range(2):
            sent = write(client, tmp_path / "ledger")
            assert client.process.stdout.readline().startswith(b"Listening")
            assert client.receive()["id"] == sent


def test_a_seed_gives_the_same_faults_again(fault_injector):
    def faults_of(seed):
        injector = fault_injector(seed=seed, rate=0.5)
        for number in range(6):
            with behind(injector) as client:
                client.call("echo", text=str(number))
                trio.run(wait_counted, injector, number + 1)
        return [(it.fault, it.message["params"]["arguments"]) for it in injector.injected()]

    async def wait_counted(injector, count):
        while injector.journal.read_text().count('"event": "call"') < count:  # noqa: ASYNC110
            await trio.sleep(0.005)

    first = faults_of(1)
    assert 0 < len(first) < 6
    assert faults_of(1) == first != faults_of(2)


@pytest.mark.parametrize(
    ("make", "why"),
    [
        (lambda: Fault("explode"), "kind"),
        (lambda: Fault("drop", count=0), "count"),
        (lambda: FaultInjector("drop", journal="j"), "faults"),
        (lambda: FaultInjector(journal="j").command("npx server"), "as a list"),
        (lambda: FaultInjector(journal="absent/j"), "does not exist"),
        (lambda: FaultInjector(journal="j").entry({"url": "http://127.0.0.1"}), "in_front_of"),
    ],
)
def test_what_cannot_work_is_named(make, why):
    with pytest.raises((TypeError, ValueError), match=why):
        make()


@pytest.mark.parametrize("json_replies", [False, True])
@pytest.mark.parametrize("kind", [*LOSSES, "delay", "freeze", "noise"])
async def test_faults_on_http(fault_injector, tmp_path, kind, json_replies):
    async def post():
        nonlocal answer
        try:
            answer = (await http.post(url, json=call)).text
        except Exception as error:
            answer = type(error).__name__

    injector = fault_injector(Fault(kind, tool="write", seconds=0.1))
    ledger, answer = tmp_path / "ledger", None
    params = {"name": "write", "arguments": {"path": str(ledger), "line": "once"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    async with (
        FaultyServer().listening("http", stateless=True, json_replies=json_replies) as remote,
        open_http(headers=JSON) as http,
    ):
        with injector.in_front_of(remote.url) as url:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(post)
                if kind == "drop":
                    await until(lambda: injector.injected() and ledger.exists())
                    nursery.cancel_scope.relative_deadline = 0.5  # An answer would have come.
            assert '"result"' in (await http.post(url, json=call)).text
    assert ('"result"' in (answer or "")) == (kind not in LOSSES)
    assert ("noise" in (answer or "")) == (kind == "noise")
    assert (answer is None) == (kind == "drop")
    assert len(ledger.read_text().split()) == 1 + (kind != "kill_before")
    assert [it.fault for it in injector.injected()] == [kind]


@pytest.mark.slow
async def test_the_official_client_meets_a_kill_of_a_real_server(fault_injector, tmp_path):
    injector = fault_injector(Fault("kill_after", tool="write_file"))
    program, *args = injector.command(peers.filesystem_server(tmp_path))
    async with Client(StdioServerParameters(command=program, args=args)) as client:
        with pytest.raises(MCPError):
            await client.call_tool("write_file", {"path": str(tmp_path / "a"), "content": "there"})
    assert (tmp_path / "a").read_text() == "there"


@pytest.mark.slow
async def test_a_real_server_on_http_is_killed_and_started_again(fault_injector):
    injector = fault_injector(Fault("kill_after", tool="toggle*"))
    port, command = peers.free_port(), peers.everything_server("streamableHttp")
    theirs = f"http://127.0.0.1:{port}/mcp"
    with injector.in_front_of(theirs, command=command, env={"PORT": str(port)}) as url:
        async with open_gateway(load_config({"mcp_servers": {"real": {"url": url}}})) as gateway:
            await gateway.wait_started()
            with pytest.raises(OutcomeUnknown):
                await gateway.call("real.toggle-simulated-logging")
            assert "back" in (await gateway.call("real.echo", {"message": "back"})).text
    assert [is_running(it.pid) for it in injector.starts()] == [False, False]


async def test_a_call_that_is_turned_away_does_not_count(fault_injector):
    injector, key = fault_injector(Fault("kill_after")), {"x-key": "right"}
    params = {"name": "echo", "arguments": {"text": "hi"}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    async with (
        FaultyServer().listening("http", stateless=True, require_headers=key) as remote,
        open_http(headers=JSON) as http,
    ):
        with injector.in_front_of(remote.url) as url:
            assert (await http.post(url, json=call)).status_code == 401
            assert injector.injected() == []
            with pytest.raises(httpx2.TransportError):
                await http.post(url, json=call, headers=key)
    assert len(injector.injected()) == 1
    assert injector.journal.stat().st_mode & 0o077 == 0


def test_a_server_that_never_listens_is_an_error(fault_injector):
    url = f"http://127.0.0.1:{peers.free_port()}/mcp"
    with (
        pytest.raises(RuntimeError, match="has ended"),
        fault_injector().in_front_of(url, command=[sys.executable, "-c", ""]),
    ):
        pass


TESTS = """
import asyncio, multiprocessing.resource_tracker, subprocess
import pytest
from hermes_actors import OutcomeUnknown, aio, load_config, open_gateway
from hermes_actors.testing import Fault, FaultyServer

async def check(opener, fault_injector):
    injector = fault_injector(Fault("kill_before"))
    config = load_config({"mcp_servers": {"one": injector.entry(FaultyServer().entry())}})
    async with opener(config) as gateway:
        with pytest.raises(OutcomeUnknown):
            await gateway.call("one.print", {"text": ""})
        await injector.wait_started(2)

@pytest.mark.trio
async def test_on_trio(fault_injector):
    await check(open_gateway, fault_injector)

def test_on_asyncio(fault_injector):
    asyncio.run(check(aio.open_gateway, fault_injector))

@pytest.fixture
def spawn():
    started = []
    yield lambda: started.append(subprocess.Popen(["sleep", "60"]))
    for each in started:
        each.kill()
        each.wait()

def test_that_cleans_up(spawn, no_leaked_processes):
    spawn()
    multiprocessing.resource_tracker.ensure_running()

def test_that_leaks_an_orphan(faulty_server):
    server = faulty_server(grandchild="session")
    subprocess.run(server.command, stdin=subprocess.DEVNULL)
    print("orphan", *server.starts()[0].grandchildren)
"""


@pytest.mark.slow
def test_the_plugin_serves_both_loops_and_finds_an_orphan(pytester):
    pytester.makepyfile(TESTS)
    done = pytester.runpytest_subprocess("-p", "no:anyio")
    done.assert_outcomes(passed=4, errors=1)
    [orphan] = [int(line.split()[1]) for line in done.outlines if line.startswith("orphan ")]
    assert f"{orphan}: " in done.stdout.str()
    assert not is_running(orphan)
