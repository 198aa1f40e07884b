"""A configuration that starts the gateway itself."""

import pytest

from hermes_actors._config.entries.screening import child_mark
from hermes_actors._config.models import CHILD_MARK


@pytest.mark.parametrize(
    "lines",
    [
        "command: hermes-actors run --stdio",
        "command: /opt/venv/bin/hermes-actors\nargs: [run, --stdio]",
        "command: uvx hermes-actors@1.0 run --stdio",
        "command: python3 -m hermes_actors run --stdio",
        "command: sh -c 'cd /; exec hermes-actors run --stdio'",
        "command: hermes-actors run --stdio --config=c.yaml\ncwd: .",
        "command: hermes-actors run --stdio\n"
        "env:\n  HERMES_ACTORS_CONFIG: ${workspaceFolder}/c.yaml",
    ],
)
def test_our_own_entry_is_skipped(loader, lines):
    config = loader.entry(lines)
    assert (len(config.servers), config.refused) == (1, {})
    assert "mcp_servers.a: skipped: it would start this gateway itself" in config.warnings[0]


@pytest.mark.parametrize(
    "command", ["hermes-actors run --stdio --config other.yaml", "uv run /src/hermes-actors/s.py"]
)
def test_a_lookalike_is_kept(loader, command):
    assert loader.server(f"command: {command}").name == "a"


def test_the_mark_stops_a_loop_through_a_script_or_another_file(loader):
    text = "mcp_servers: {a: {command: ./wrapper}}"
    first = {CHILD_MARK: child_mark(loader.file(text), {})}
    other = loader.file(text, "other.yaml", **first)
    assert len(other.servers) == 1
    again = loader.file(text, **{CHILD_MARK: child_mark(other, first)})
    assert again.servers == ()
    assert "a gateway on this same file started this one" in again.warnings[0]


def test_a_chain_with_no_files_ends_at_the_limit(loader):
    environ, counts = {}, []
    for _ in range(9):
        config = loader.load({"mcp_servers": {"a": {"command": "x"}}}, **environ)
        environ = {CHILD_MARK: child_mark(config, environ)}
        counts.append(len(config.servers))
    assert counts == [1] * 8 + [0]
