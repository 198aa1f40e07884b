"""The tests' own way to start the program. A fork must behave as a fresh start does."""

import os
import signal
import sys

import psutil
import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.support import forking
from tests.support.gateway import open_run, open_stdio_gateway, run_command, write_config

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has the forks")


async def test_a_fork_says_and_returns_what_a_fresh_start_does(tmp_path, monkeypatch):
    (tmp_path / "broken.yaml").write_text("mcp_servers: [unclosed")
    words = "list-tools", "--config", "broken.yaml"
    fork = await run_command(*words, cwd=tmp_path)
    monkeypatch.setattr(forking, "servers", None)
    fresh = await run_command(*words, cwd=tmp_path)
    assert vars(fork) == vars(fresh)
    assert (fork.returncode, "broken.yaml" in fork.stderr) == (2, True)


@pytest.mark.parametrize(
    ("variables", "is_fork"),
    [({"HOME": "/nowhere"}, True), ({"PYTHONUTF8": "1"}, False), ({"TYPER_USE_RICH": "0"}, False)],
)
async def test_a_variable_that_is_read_at_the_start_makes_it_a_fresh_one(
    tmp_path, variables, is_fork
):
    config = write_config(tmp_path, {"one": FaultyServer().entry()})
    async with open_run(config, "--stdio", env=os.environ | variables) as gateway:
        await gateway.stdio_client().shake_hands()
        assert ("fork_server" in str(psutil.Process(gateway.pid).cmdline())) == is_fork
    assert gateway.process.returncode == 0


async def test_the_client_of_a_forked_gateway_is_the_test(tmp_path):
    async with open_stdio_gateway(write_config(tmp_path, {"one": FaultyServer().entry()})):
        assert f"(pid {os.getpid()})" in (await run_command("status")).stdout


async def test_a_death_by_a_signal_is_told_to_all_who_wait(tmp_path):
    async def wait():
        statuses.append(await gateway.process.wait())

    config, statuses = write_config(tmp_path, {"one": FaultyServer().entry()}), []
    async with open_run(config, "--stdio") as gateway, trio.open_nursery() as nursery:
        nursery.start_soon(wait)
        nursery.start_soon(wait)
        assert gateway.process.poll() is None
        gateway.process.kill()
    assert statuses == [-signal.SIGKILL] * 2
