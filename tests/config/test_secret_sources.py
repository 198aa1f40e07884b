import json
import sys

import pytest

SERVERS = "mcp_servers: {a: {command: x, env: {K: '${VAULT_ITEM}'}}, b: {command: x}}\n"


def with_command(script, **more):
    return (
        SERVERS
        + "gateway: "
        + json.dumps({"secrets": {"command": [sys.executable, "-c", script], **more}})
    )


def test_a_value_from_a_file(loader):
    loader.write("keys/k.txt", "s3cret-${TOKEN}\r\n".encode("utf-8-sig"))
    config = loader.entry("command: x\nenv: {K: '${file:${DIR}/k.txt}'}", DIR="keys")
    assert config.servers[0].env == {"K": "s3cret-${TOKEN}"}
    assert "s3cret-${TOKEN}" in config.secrets
    assert "gone.txt: cannot be read" in loader.refusal("command: x\nargs: ['${file:gone.txt}']")


def test_values_from_a_command_reach_only_the_entries_that_name_them(loader):
    config = loader.file(
        with_command("print('export VAULT_ITEM=\"from the vault\"\\nSPARE=unused-1')")
    )
    assert [server.env for server in config.servers] == [{"K": "from the vault"}, {}]
    assert {"from the vault", "unused-1"} <= config.secrets


@pytest.mark.parametrize(
    ("script", "timeout", "reason"),
    [
        ("print('VAULT_ITEM=half-done'); exit('the vault is locked')", 60, "the vault is locked"),
        ("import time; time.sleep(1000)", 0.2, "within 0.2 s"),
    ],
)
def test_a_command_that_fails_costs_the_entries_that_need_it(loader, script, timeout, reason):
    config = loader.file(with_command(script, timeout=timeout))
    assert ([server.name for server in config.servers], list(config.refused)) == (["b"], ["a"])
    assert reason in config.warnings[0]
    assert "half-done" not in repr(config)
