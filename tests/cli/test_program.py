"""What holds for the command line as a whole."""

import re
import subprocess
import sys

import pytest

from hermes_actors import __version__
from hermes_actors.testing import is_running
from tests.support.gateway import run_command, write_config

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "arguments", [["-c", "import hermes_actors"], ["-m", "hermes_actors", "--help"]]
)
def test_the_slow_sdk_is_not_imported(arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "hermes_actors" in packages
    assert not packages & {"mcp", "mcp_types"}


@pytest.mark.parametrize("arguments", [["--help"], ["tree", "--help"]])
def test_only_the_chosen_command_is_imported(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "hermes_actors", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    packages = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "typer" in packages
    assert not packages & {"trio", "rich", "yaml", "cattrs", "msgspec", "sqlite3"}


async def test_help_and_version():
    usage, version = await run_command("--help"), await run_command("--version")
    assert (usage.returncode, version.returncode) == (0, 0)
    assert all(command in usage.stdout for command in ["run", "list-tools", "call", "demo"])
    assert version.stdout == f"hermes-actors {__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["lsit-tools"], "lsit-tools"),
        (["list-tools", "--json"], "config.yaml"),
        (["list-tools", "--json", "-c", "missing.yaml"], "missing.yaml"),
        (["run", "--stdio", "-c", "broken.yaml"], "broken.yaml"),
        (["run", "--stdio", "-c", "gateway.json", "--agent", "nobody"], "nobody"),
        (["call", "a.b", "{oops", "-c", "gateway.json"], "not valid JSON"),
        (["call", "a.b", "[]", "-c", "gateway.json", "--json"], "JSON object"),
    ],
)
async def test_a_mistake_exits_2_and_names_its_cause(tmp_path, arguments, cause):
    write_config(tmp_path)
    (tmp_path / "broken.yaml").write_text("mcp_servers: [unclosed")
    done = await run_command(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


async def test_the_demo_kills_a_server_recovers_and_leaves_nothing(home):
    done = await run_command("demo")
    assert (done.returncode, done.stderr) == (0, "")
    story = [
        "fragile.echo -> hello from fragile",
        "kill -KILL",
        "fragile.write -> outcome_unknown",
        "fragile.read -> read",
        "steady.write -> repeated",
        "mailed",
        "write 1, read 2, repeated write 1",
        "fragile.echo -> back again",
        "2 restarts",
        "none left running",
    ]
    assert re.search(".*".join(map(re.escape, story)), done.stdout, re.DOTALL), done.stdout
    assert "steady.sleep -> slept" in done.stdout
    pids = set(map(int, re.findall(r"pid (\d+)", done.stdout)))
    assert len(pids) == 3
    assert not any(map(is_running, pids))
    assert not home.exists()
