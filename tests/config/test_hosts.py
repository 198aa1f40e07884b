"""A host's file, given as the configuration, means what it means to that host."""

import json

import pytest

from hermes_actors._config.models import ToolFilter

CODEX = "home/.codex/config.toml"


@pytest.fixture
def load(loader):
    def load(name, content, **environ):
        text = content if isinstance(content, str) else json.dumps(content)
        config = loader.file(text, name, **environ)
        assert (config.refused, config.warnings) == ({}, ())
        return config

    return load


@pytest.mark.parametrize(
    ("name", "section", "seconds", "inherits"),
    [
        ("home/.claude.json", "mcpServers", 5, True),
        ("shop/.mcp.json", "mcpServers", 5, True),
        ("home/.gemini/settings.json", "mcpServers", 5, True),
        ("shop/opencode.jsonc", "mcp", 5, True),
        ("home/.config/zed/settings.json", "context_servers", 5000, True),
        ("home/.config/Claude/claude_desktop_config.json", "mcpServers", 5000, False),
        ("ours.json", "mcpServers", 5000, False),
    ],
)
def test_each_host_has_its_unit_and_its_environment(load, name, section, seconds, inherits):
    (server,) = load(name, {section: {"a": {"command": "x", "timeout": 5000}}}).servers
    assert (server.policy.timeout, bool(server.inherit_env)) == (seconds, inherits)


@pytest.mark.parametrize(
    ("name", "section", "typed", "meant"),
    [
        (
            "shop/.mcp.json",
            "mcpServers",
            "${A} ${B:-b} $A ${env:A} ${file:/x}",
            "a b $A ${env:A} ${file:/x}",
        ),
        ("claude_desktop_config.json", "mcpServers", "${A} ${unset}", "${A} ${unset}"),
        ("shop/.cursor/mcp.json", "mcpServers", "${env:A} ${workspaceFolderBasename}", "a shop"),
        ("shop/.vscode/mcp.json", "servers", "${env:A}${env:UNSET}${/}", "a/"),
        ("shop/.gemini/settings.json", "mcpServers", "$A ${A} ${B:-b}$UNSET", "a a b"),
        ("shop/opencode.json", "mcp", "{env:A}{env:UNSET} ${A} {file:./key}", "a ${A} from a file"),
        ("shop/.zed/settings.json", "context_servers", "${A}", "${A}"),
        ("shop/.codex/config.toml", "mcp_servers", "${A}", "${A}"),
    ],
)
def test_each_host_has_its_variables(loader, name, section, typed, meant):
    loader.write("shop/key", "from a file\n")
    text = json.dumps({section: {"a": {"command": "x", "env": {"V": typed}}}})
    assert loader.file(text, name, A="a").servers[0].env == {"V": meant}


@pytest.mark.parametrize("name", ["shop/.gemini/settings.json", "shop/.cursor/mcp.json"])
def test_a_scripts_own_variables_are_left_to_its_shell(load, name):
    entry = {"command": "sh", "args": ["-c", "B=1; exec x ${B} $1"]}
    (server,) = load(name, {"mcpServers": {"a": entry}}).servers
    assert server.args[1] in ("B=1; exec x ${B} $1", "B=1; exec x $B $1")


@pytest.mark.parametrize("name", [CODEX, "a-copy.toml"])
def test_codexs_settings_for_a_tool_and_a_variable_load(load, name):
    text = '[mcp_servers.a]\ncommand = "x"\nenv_vars = [{name = "X"}, "Y"]\n'
    config = load(name, text + '[mcp_servers.a.tools.look]\napproval_mode = "approve"', X="1")
    (server,) = config.servers
    assert (server.tools, server.policy.approval, config.policies) == (ToolFilter(), None, ())
    assert (server.inherit_env, server.env) == (
        (("X", "Y"), {}) if name == CODEX else (False, {"X": "1"})
    )


def test_a_tool_that_codex_asks_about_is_held(load, loader):
    text = '[mcp_servers.a]\ncommand = "x"\ntools.drop.approval_mode = "prompt"'
    (rule,) = load(CODEX, text).policies
    assert (rule.match, rule.policy.approval) == (("a.drop",), "required")
    assert loader.file(text, "a-copy.toml").servers[0].policy.approval == "required"


def test_geminis_project_file(load, loader):
    entries = {
        "local": {"command": "./run", "cwd": "tools", "trust": False, "includeTools": ["ls(a)"]},
        "remote": {"httpUrl": "https://a.invalid/mcp", "oauth": {"enabled": False}},
        "plain": {"command": "x"},
        "excluded": {"command": "x"},
        "switched-off": {"command": "x"},
    }
    loader.write("home/.gemini/mcp-server-enablement.json", '{"switched-off": {"enabled": false}}')
    document = {
        "mcpServers": entries,
        "mcp": {"excluded": ["excluded"]},
        "agents": {"overrides": {}},
    }
    config = load("shop/.gemini/settings.json", document, AWS_PROFILE="p")
    local, remote, plain = config.servers
    shop = loader.folder / "shop"
    assert (local.command, local.cwd, plain.cwd) == (str(shop / "run"), shop / "tools", shop)
    assert (local.trust, local.tools.include) == ("full", ("ls",))
    assert ("AWS_PROFILE" in local.inherit_env, "TOKEN" in local.inherit_env) == (True, False)
    assert (remote.transport, remote.oauth) == ("http", None)
    assert config.disabled == ("excluded", "switched-off")
    assert [
        it.name for it in load("a-copy.json", document | {"mcp": {"allowed": ["plain"]}}).servers
    ] == ["plain"]


@pytest.mark.parametrize("name", ["shop/opencode.json", "a-copy.json"])
@pytest.mark.parametrize("version", [1, 2])
def test_opencodes_file(load, name, version):
    timeout = 9000 if version == 1 else {"execution": 9000, "catalog": 1}
    entries = {
        "local": {
            "type": "local",
            "command": ["x", "a b"],
            "environment": {"A": "1"},
            "timeout": timeout,
        },
        "remote": {"type": "remote", "url": "https://a.invalid/mcp", "oauth": False},
        "off": {"enabled": False} if version == 1 else {"disabled": True},
    }
    document = {
        "mcp": entries if version == 1 else {"servers": entries},
        "tools": {"local_rm": False},
    }
    local, remote = load(name, document).servers
    assert (local.command, local.args, local.env) == ("x", ("a b",), {"A": "1"})
    assert (local.policy.timeout, local.tools.exclude, remote.oauth) == (9, ("rm",), None)


def test_zeds_file(load):
    entries = {
        "now": {"source": "custom", "command": "x", "args": ["a"], "env": None},
        "earlier": {"command": {"path": "x", "args": ["a"]}, "settings": {}},
        "off": {"enabled": False, "settings": {}},
    }
    servers = load("a-copy.json", {"context_servers": entries, "agent": {"profiles": {}}}).servers
    assert [(it.command, it.args) for it in servers] == [("x", ("a",))] * 2


def test_claude_codes_settings_apply_to_its_file(load, loader):
    settings = {
        "permissions": {"deny": ["mcp__db__drop"], "ask": ["mcp__db"]},
        "disabledMcpjsonServers": ["rejected"],
        "deniedMcpServers": [{"serverCommand": ["z", "1"]}],
    }
    local = loader.write("shop/.claude/settings.local.json", json.dumps(settings))
    entries = {
        "db": {"command": "x"},
        "rejected": {"command": "y"},
        "denied": {"command": "z", "args": ["1"]},
    }
    config = load("shop/.mcp.json", {"mcpServers": entries})
    assert [(it.name, it.tools.exclude) for it in config.servers] == [("db", ("drop",))]
    assert ([it.match for it in config.policies], local in config.files) == ([("db.*",)], True)


def test_a_toolset_that_hermes_has_disabled_is_off(load):
    text = "mcp_servers: {a: {command: x}, b: {command: x}}\nagent: {disabled_toolsets: [mcp-a]}"
    assert load("home/.hermes/config.yaml", text).disabled == ("a",)


@pytest.mark.parametrize(
    ("name", "entry", "reason"),
    [
        (
            "shop/.mcp.json",
            {"url": "https://a.invalid", "headersHelper": "h"},
            "leave this server to Claude Code",
        ),
        (
            "a-copy.json",
            {"url": "https://a.invalid", "headersHelper": "h"},
            "put its output in `headers`",
        ),
        ("shop/.vscode/mcp.json", {"url": "unix:///a.sock"}, "local socket"),
        (
            "shop/.vscode/mcp.json",
            {"command": "x", "sandboxEnabled": True, "sandbox": {"a": 1}},
            "only VS Code",
        ),
        ("shop/.mcp.json", {"command": "x", "timeout": "soon"}, "milliseconds"),
    ],
)
def test_what_only_the_host_can_do_costs_that_entry_alone(loader, name, entry, reason):
    config = loader.file(json.dumps({"mcpServers": {"a": entry, "b": {"command": "x"}}}), name)
    assert (reason in config.refused["a"], [it.name for it in config.servers]) == (True, ["b"])


def test_vs_code_adds_to_its_path(load):
    document = {"servers": {"a": {"command": "x", "env": {"PATH": "/more"}}}}
    (server,) = load("shop/.vscode/mcp.json", document, PATH="/bin").servers
    assert server.env == {"PATH": "/bin:/more"}
