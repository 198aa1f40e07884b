"""The official suite: every required scenario as a server and as a client."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from tests.conformance.driver import play
from tests.relay.test_tasks import task_server
from tests.support import peers
from tests.support.gateway import open_web_gateway

pytestmark = pytest.mark.slow

RELAY = Path(__file__).with_name("relay.py")


async def run_suite(*arguments, cwd=None):
    done = await trio.run_process(
        [*peers.conformance_suite(), *arguments],
        stdin=subprocess.DEVNULL,
        capture_stdout=True,
        stderr=subprocess.STDOUT,
        check=False,
        cwd=cwd,
    )
    report = re.sub(r"\x1b\[\d+m", "", done.stdout.decode())
    assert not done.returncode, report
    return report


async def required(role, revision):
    listing = await run_suite("list", "--requirements", revision)
    section = re.search(rf"(?ims)^{role} scenarios.*?$(.*?)^\s*$", listing)[1]
    return re.findall(r"(?m)^\s*- (\S+)", section)


@pytest.mark.parametrize(
    ("revision", "era", "count"), [("2025-11-25", "legacy", 30), ("2026-07-28", "stateless", 37)]
)
async def test_as_a_server(tmp_path, revision, era, count):
    port = peers.free_port()
    # Each of the fixture's interactive tools works in one era only.
    fixture = {"url": f"http://127.0.0.1:{port}/mcp", "protocol": era}
    async with (
        peers.serving(peers.conformance_fixture(port), port),
        open_web_gateway(tmp_path, {"fixture": fixture}, naming="bare") as gateway,
    ):
        await gateway.wait_stderr("fixture +running")
        arguments = ["--url", gateway.url, "--requirements", revision, "-o", "results"]
        report = await run_suite("server", *arguments, cwd=tmp_path)
    scenarios = await required("server", revision)
    assert len(scenarios) == count
    assert set(scenarios) <= set(re.findall(r"✓ (\S+): [1-9]\d* passed, 0 failed", report)), report


async def test_the_scenarios_of_tasks(tmp_path):
    scenarios = re.findall(r"- (tasks-\S+)", await run_suite("list"))
    assert len(scenarios) == 10
    async with open_web_gateway(tmp_path, {"fixture": task_server("modern")}) as gateway:
        await gateway.wait_stderr("fixture +running")
        for name in scenarios:
            arguments = ["--url", f"{gateway.url}/fixture", "--scenario", name, "-o", "results"]
            report = await run_suite("server", *arguments, cwd=tmp_path)
            # That one is skipped by the suite itself.
            passed = r"\d+" if name == "tasks-status-notifications" else r"[1-9]\d*"
            assert re.search(rf"Passed: ({passed})/\1, 0 failed", report), report


@pytest.mark.parametrize(("revision", "count"), [("2025-11-25", 18), ("2026-07-28", 32)])
async def test_as_a_client(tmp_path, nursery, revision, count):
    async def take_scenario(stream):
        url, orders = json.loads(b"".join([chunk async for chunk in stream]))
        if (name := orders["MCP_CONFORMANCE_SCENARIO"]) in scenarios:
            async with turn:  # Some scenarios measure time.
                await play(url, orders)
            played.add(name)

    scenarios, played, turn = set(await required("client", revision)), set(), trio.Lock()
    assert len(scenarios) == count
    port = await peers.serve_on_loopback(nursery, take_scenario)
    command = shlex.join([sys.executable, "-S", str(RELAY), str(port)])
    arguments = ["--requirements", revision, "--command", command, "--timeout", "100000"]
    report = await run_suite("client", *arguments, "-o", "results", cwd=tmp_path)
    assert played == scenarios
    assert scenarios <= set(re.findall(r"✓ (\S+): [1-9]\d* passed, 0 failed", report)), report
