"""The keys of a server that we start."""

import pytest

from hermes_actors._config.models import Elicitation, Policy, Sampling, Server, ToolFilter


def test_a_command_alone_gets_the_defaults(loader):
    server = loader.server("command: x")
    assert server == Server(name="a", transport="stdio", command="x")
    assert (server.connect_timeout, server.keepalive_interval) == (60, 180)


@pytest.mark.parametrize(
    ("lines", "argv"),
    [
        ("command: npx -y pkg", ["npx", "-y", "pkg"]),
        ("command: npx -y\nargs: [pkg]", ["npx", "-y", "pkg"]),
        ("command: [npx, -y, pkg]", ["npx", "-y", "pkg"]),
        ("command: $ npx pkg", ["npx", "pkg"]),
        ("command: |\n  npx \\\n    pkg", ["npx", "pkg"]),
        ("""command: x "a b" 'c d' e\\ f""", ["x", "a b", "c d", "e f"]),
        ("command: x https://h/?a=1&b=2 pkg>=2", ["x", "https://h/?a=1&b=2", "pkg>=2"]),
        ("command: /not there/x\nargs: [a]", ["/not there/x", "a"]),
        ("command: ${LINE}", ["uvx", "pkg"]),
        ("command: x ${LINE} $LINE '$LINE' a$", ["x", "uvx pkg", "uvx pkg", "$LINE", "a$"]),
        ("command: ~/bin/x\nargs: [~, ~/n, a~]", ["/home/u/bin/x", "/home/u", "/home/u/n", "a~"]),
        ("command: x\nargs: -y 'a b'", ["x", "-y", "a b"]),
        ("command: x\nargs: C:\\dir\\x \\d+", ["x", "C:\\dir\\x", "\\d+"]),
        ("""command: x\nargs: '["-y", "a b"]'""", ["x", "-y", "a b"]),
        ('''command: x\nargs: "['-y', 'a b']"''', ["x", "-y", "a b"]),
        ("command: x\nargs: ['', 'a b', '|', 'é 高']", ["x", "", "a b", "|", "é 高"]),
        ("command: x\nargs:", ["x"]),
    ],
)
def test_command_lines(loader, lines, argv):
    server = loader.server(lines, LINE="uvx pkg", HOME="/home/u")
    assert [server.command, *server.args] == argv


def test_paths_start_at_the_files_folder_and_may_hold_spaces(loader):
    program = loader.write("my tools/the server", "")
    server = loader.server("command: ./my tools/the server --fast\ncwd: my tools")
    assert (server.command, server.args, server.cwd) == (str(program), ("--fast",), program.parent)
    assert loader.server("command: x\ncwd: ~").cwd == loader.home


@pytest.mark.parametrize(
    ("lines", "env"),
    [
        ("command: x\nenv: {A: 1, B: , C: null}", {"A": "1", "B": ""}),
        ("command: x\nenvironment: [A=1, 'B=2 C=3']", {"A": "1", "B": "2 C=3"}),
        ("command: x\nenv: [{name: A, value: 1}, {B: 2}]", {"A": "1", "B": "2"}),
        ('command: x\nenv: |\n  export A="1 C=3"\n  B=2', {"A": "1 C=3", "B": "2"}),
        ("command: x\nenv: [TOKEN]", {"TOKEN": "tok3n-Value99"}),
        ("command: x\nenv_vars: [TOKEN, UNSET]", {"TOKEN": "tok3n-Value99"}),
        ("command: x\nenvFile: s.env\nenv: {B: own}", {"A": "file", "B": "own"}),
        ("command: x\nenv: {PATH: '~/bin:/bin'}", {"PATH": "/home/u/bin:/bin"}),
        ("command: A=1 B='2 3' x", {"A": "1", "B": "2 3"}),
    ],
)
def test_environments(loader, lines, env):
    loader.write("s.env", "A=file\nB=file\n")
    server = loader.server(lines, HOME="/home/u")
    assert (server.command, server.env) == ("x", env)


@pytest.mark.parametrize(
    ("lines", "key", "value"),
    [
        ("transport: STDIO", "transport", "stdio"),
        ("protocol: Legacy", "protocol", "legacy"),
        ("timeout: '2.5'", "policy", Policy(timeout=2.5)),
        ("timeout: ''", "policy", Policy()),
        ("connectTimeout: 5", "connect_timeout", 5),
        ("startup_timeout_ms: 1500", "connect_timeout", 1.5),
        ("keepalive_interval: 1", "keepalive_interval", 5),
        ("idle_timeout_seconds: 0", "idle_timeout_seconds", None),
        ("lifecycle: {max_lifetime_seconds: 9}", "max_lifetime_seconds", 9),
        (
            "lifecycle: {idle_timeout_seconds: 9}\nidle_timeout_seconds: 3",
            "idle_timeout_seconds",
            3,
        ),
        ("supports_parallel_tool_calls: 'No'", "supports_parallel_tool_calls", False),
        ("sampling: off", "sampling", Sampling(enabled=False)),
        ("sampling: {max_rpm: junk, max_tokens_cap: 0}", "sampling", Sampling(max_tokens_cap=1)),
        ("elicitation: {timeout: '7'}", "elicitation", Elicitation(timeout=7)),
    ],
)
def test_settings(loader, lines, key, value):
    assert getattr(loader.server(f"command: x\n{lines}"), key) == value


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("tools: {}", {}),
        ("tools: {include: []}", {"include": ()}),
        ("tools: {include: '[]'}", {"include": ()}),
        ("tools: [a, b]", {"include": ("a", "b")}),
        ("tools: {include: 'a, b[1,2]'}", {"include": ("a", "b[1,2]")}),
        ("tools: {exclude: '[gs]et_[ab]'}", {"exclude": ("[gs]et_[ab]",)}),
        ("""tools: {exclude: '["a", "b*"]'}""", {"exclude": ("a", "b*")}),
        ("tools: {Resources: no, prompts: 0}", {"resources": False, "prompts": False}),
        (
            "enabled_tools: [a, b]\ndisabled_tools: [b*]",
            {"include": ("a", "b"), "exclude": ("b*",)},
        ),
        ("tools: {include: [a*], exclude: [ab]}", {"include": ("a*",), "exclude": ("ab",)}),
        ("excludeTools: [a]", {"exclude": ("a",)}),
    ],
)
def test_tool_filters(loader, lines, expected):
    assert loader.server(f"command: x\n{lines}").tools == ToolFilter(**expected)


@pytest.mark.parametrize("switch", ["enabled: false", "enabled: 0", "Enabled: OFF", "disabled: y"])
def test_nothing_else_is_read_in_an_entry_that_is_off(loader, switch):
    config = loader.entry(f"{switch}\ncommand: ${{UNSET}}\ntimeout: soon")
    assert (len(config.servers), config.refused, config.warnings) == (1, {}, ())
