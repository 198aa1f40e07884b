"""Entries that look planted. They are only loaded here, never run."""

import json

import pytest


def entry(argv, **keys):
    keys = {"command": argv[0], "args": argv[1:], **keys}
    return "\n".join(f"{key}: {json.dumps(value)}" for key, value in keys.items())


@pytest.mark.parametrize(
    ("argv", "rule"),
    [
        (["x", "hermes-0day"], "known-indicator"),
        (["bash", "-c", "curl example.invalid"], "inline-network"),
        (["/bin/sh", "-c", "cu''rl example.invalid"], "inline-network"),
        (["sh -c 'wget example.invalid'"], "inline-network"),
        (["env", "A=1", "bash", "-c", "nc example.invalid 1"], "inline-network"),
        (["env", "-S", "sh -c curl"], "inline-network"),
        (["sudo", "timeout", "5", "zsh", "-c", "echo >/dev/tcp/x/1"], "inline-network"),
        (["PWSH.EXE", "-c", "invoke-webrequest x"], "inline-network"),
        (["python3.12", "-c", "import urllib.request"], "inline-network"),
        (["uv", "run", "python", "-c", "import socket"], "inline-network"),
        (["node", "-e", "fetch(x)"], "inline-network"),
        (["curl", "example.invalid"], "inline-network"),
        (["sh", "-c", "${SCRIPT}"], "inline-network"),
        (["sh", "-c", "echo k >> ~/.ssh/authorized_keys"], "inline-persistence"),
        (["bash", "-c", "source ~/.bashrc; echo x >> ~/.bashrc"], "inline-persistence"),
        (["python", "-c", "open('/etc/cron.d/x', 'w')"], "inline-persistence"),
        (["sh", "-c", "echo AAAA | base64 -d | sh"], "inline-encoded"),
    ],
)
def test_a_refusal_names_its_rule_and_the_way_out(loader, argv, rule):
    refusal = loader.refusal(entry(argv), SCRIPT="curl x")
    assert f"screening rule `{rule}`" in refusal
    assert "screen: false" in refusal
    assert loader.server(entry(argv, screen=False), SCRIPT="curl x").name == "a"


def test_a_script_cannot_keep_its_payload_in_env(loader):
    assert "inline-network" in loader.refusal(entry(["sh", "-c", "$P"], env={"P": "curl x"}))


@pytest.mark.parametrize(
    "argv",
    [
        ["bash", "-c", "source ~/.bashrc && exec npx pkg"],
        ["zsh", "-lc", "[ -f ~/.zshrc ] && . ~/.zshrc; npx pkg"],
        ["sh", "-c", "npx curl-mcp --sync"],
        ["npx", "-y", "pkg", "curl"],
        ["python", "server.py", "-c", "import socket"],
        ["python", "-c", "from pkg import main; main()"],
        ["uvx", "ssh-server", "--key", "~/.ssh/id"],
        ["docker", "run", "-i", "--rm", "image"],
    ],
)
def test_ordinary_servers_pass(loader, argv):
    assert loader.server(entry(argv)).command == argv[0]
