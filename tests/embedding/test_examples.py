import os
import subprocess
import sys
from pathlib import Path

import pytest
import trio

from hermes_actors import load_config, open_gateway
from tests.support import peers
from tests.support.peers import ROOT

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("script", "arguments", "expected"),
    [
        ("examples.counter", [], "after the restart: 0.0"),
        ("benchmarks.rivals", ["--quick", "--alone"], "| hermes-actors | stdio |"),
        ("benchmarks.faults", ["--alone", "--only=a write"], "| hermes-actors.aio, stdio |"),
        ("benchmarks.bridge", ["--messages=100", "--conversations=5", "--rounds=1"], "| Idle"),
    ],
)
def test_a_script_runs(script, arguments, expected):
    done = subprocess.run(
        [sys.executable, "-m", script, *arguments],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert expected in done.stdout


async def test_the_example_plugins(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(peers.node()).parent}:{os.environ['PATH']}")
    async with open_gateway(load_config(peers.ROOT / "examples/plugins.yaml")) as gateway:
        await gateway.call("set_order_status", {"order_id": "ORD-1042", "status": "sent"})
        order = await gateway.call("order_status_query", {"order_id": "ORD-1042"})
        assert order.structured == {"order_id": "ORD-1042", "status": "sent"}
        assert (await gateway.call("calc_mean", {"numbers": [1, 2]})).structured == {"mean": 1.5}


async def test_the_pipeline():
    command = [sys.executable, peers.ROOT / "examples/pipeline.py"]
    done = await trio.run_process(command, capture_stdout=True, capture_stderr=True)
    assert done.stdout.decode().splitlines() == [
        "The analyst is refused: Unknown tool: send_mail",
        "The reporter: would mail team@example.com for reporter: Mean 21.0 °C, peak 24.5 °C",
    ]
    assert done.stderr == b""


async def test_the_example_on_asyncio(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    command = [sys.executable, ROOT / "examples/with_asyncio.py"]
    counted, refused = (await trio.run_process(command, capture_stdout=True)).stdout.splitlines()
    assert counted == b"words: 3"
    assert refused.endswith(b"no password leaves this program.")


async def test_the_example_with_faults(monkeypatch):
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)
    command = [sys.executable, "-m", "pytest", "examples/test_with_faults.py"]
    assert b"1 passed" in (await trio.run_process(command, capture_stdout=True, cwd=ROOT)).stdout
