"""`check`, and the gateway under systemd."""

import json
import os
import shutil
import subprocess

import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.sources.api_server import ApiServer
from tests.support.gateway import open_run, report, run_command, write_config
from tests.support.outside import require
from tests.support.peers import ROOT, free_port

pytestmark = pytest.mark.slow


async def test_each_failure_comes_with_its_likely_fix(tmp_path, nursery):
    site = await ApiServer().start(nursery)
    site.answers["/"] = 200, {"content-type": "text/html"}, b"<p>"
    servers = {
        "good": FaultyServer().entry(lazy=True),
        "absent": {"command": "no-such-program"},
        "unset": {"command": "x", "env": {"A": "${NEVER_SET}"}},
        "crashing": {
            "command": "sh",
            "args": ["-c", "printf 'oh \\033[31mno certificate\\n' >&2; exit 3"],
        },
        "lost": {"command": "sh", "cwd": str(tmp_path / "missing")},
        "login": {"url": site.url, "auth": "oauth"},
        "page": {"url": site.url},
        "down": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
    }
    config = write_config(tmp_path, servers)
    done = await run_command("check", "--config", config, "--json")
    rows = {row["name"]: row for row in json.loads(done.stdout)}
    assert (done.returncode, rows["good"]["state"], rows["good"]["error"]) == (1, "ok", None)
    assert rows["good"]["tokens"] > rows["good"]["tools"] > 0
    for name, words in [
        ("absent", "Install it"),
        ("unset", "Set the variable"),
        ("crashing", "by hand"),
        ("lost", "`cwd`"),
        ("login", "Log in"),
        ("page", "not an MCP endpoint"),
        ("down", "is running"),
    ]:
        assert words in rows[name]["fix"], rows[name]

    text = (await run_command("check", "crashing", "--config", config)).stdout
    assert ("oh " in text, "\x1b" in text, "good" in text) == (True, False, False)
    assert len(await report("check", "good", "--config", config)) == 1


async def test_systemd_is_told_when_the_gateway_is_ready_and_when_it_stops(tmp_path):
    with trio.socket.socket(trio.socket.AF_UNIX, trio.socket.SOCK_DGRAM) as manager:
        await manager.bind(address := f"/tmp/notify-{os.getpid()}-{free_port()}")
        try:
            env = os.environ | {"NOTIFY_SOCKET": address}
            async with open_run(write_config(tmp_path, port=0), env=env):
                assert await manager.recv(100) == b"READY=1"
            assert await manager.recv(100) == b"STOPPING=1"
        finally:
            os.unlink(address)


def test_systemd_accepts_the_unit(tmp_path):
    require(shutil.which("systemd-analyze"), "systemd is not installed")
    (program := tmp_path / ".local/bin/hermes-actors").parent.mkdir(parents=True)
    program.touch(0o755)
    env = os.environ | {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)}
    command = ["systemd-analyze", "--user", "verify", ROOT / "docs/hermes-actors.service"]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert (done.returncode, "hermes-actors" in done.stderr) == (0, False), done.stderr


@pytest.mark.parametrize("name", ["Authorization", "X-API-Key", "Cookie", "GITHUB_TOKEN"])
async def test_a_complaint_about_a_credential_is_not_taken_for_one(tmp_path, name):
    servers = {"api": {"url": "http://127.0.0.1:1/mcp", "headers": {name: "${NOT_THERE}"}}}
    done = await run_command("check", "--config", write_config(tmp_path, servers))
    assert f"{name} - the variable NOT_THERE is not set" in done.stdout
