"""Junk in any place of a host's file costs a clear error at most."""

import copy
import json
from contextlib import suppress

import pytest

from hermes_actors import ConfigError, load_config
from hermes_actors._cli.servers.importing import import_servers
from hermes_actors._cli.servers.wiring import wire
from hermes_actors._config.hosts.host import Files
from hermes_actors._config.hosts.programs import HOSTS
from tests.support.hosts import user  # noqa: F401

pytestmark = pytest.mark.slow

JUNK = [None, "${\0", [{}], {"": 1}]
ENTRY = {"command": "x", "args": ["a"], "env": {"PATH": "b"}, "cwd": "c", "timeout": 2000}
OWN_KEYS = {
    "claude-code": ({}, {"projects": {"/": {"mcpServers": {}, "disabledMcpServers": ["a"]}}}),
    "vscode": ({"envFile": "/dev/null", "sandbox": {}, "url": ""}, {}),
    "codex": (
        {"env_vars": [{"name": "A"}], "tools": {"t": {"approval_mode": "prompt"}}},
        {"projects": {"/": {}}},
    ),
    "hermes": ({"tools": {"include": []}}, {"platform_toolsets": {"cli": ["a"]}, "agent": {}}),
    "gemini": ({"includeTools": ["t"]}, {"mcp": {"allowed": ["a"]}, "tools": {"exclude": ["t"]}}),
    "opencode": ({"command": ["x", "a"]}, {"permission": {"a_*": "ask"}, "agent": {"b": {}}}),
    "zed": ({"command": {"path": "x"}}, {"agent": {"tool_permissions": {"tools": {"t": {}}}}}),
}


def places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*path, key))


@pytest.mark.parametrize("host", HOSTS, ids=lambda host: host.name)
def test_junk_in_a_hosts_file_never_crashes_a_command(host, user, home, capsys):  # noqa: F811
    in_entry, beside = OWN_KEYS.get(host.name, ({}, {}))
    clean = {"file": {host.sections[0][0]: {"a": ENTRY | in_entry}} | beside}
    path = host.user_files(Files({"HOME": str(user.home)}))[-1]
    for *parents, last in places(clean["file"], ("file",)):
        for junk in JUNK:
            parent = document = copy.deepcopy(clean)
            for key in parents:
                parent = parent[key]
            parent[last] = junk
            user.save(path, json.dumps(document["file"]))
            (home / "config.yaml").unlink(missing_ok=True)
            with suppress(ConfigError):
                load_config(path)
            with suppress(ConfigError):
                import_servers(yes=True)
                wire(dry_run=True)
    assert "to be wired" in capsys.readouterr().out
