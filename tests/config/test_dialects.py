"""Each host's file, and the ways that editors and web pages change one."""

import json
import re
from pathlib import Path

import attrs
import pytest

from hermes_actors._config.models import ToolFilter

SAMPLES = Path(__file__).parent / "samples"
NAMES = ["hermes.yaml", "gateway.yaml", "claude.json", "cursor.json", "vscode.json", "codex.toml"]

VARIANTS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 with no bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "leading comment": lambda text: f"\n# My servers\n{text}",
    "code fence": lambda text: f"```text\n{text}```\n",
    "no-break spaces": lambda text: re.sub(r"(?m)^ +", lambda m: "\xa0" * len(m[0]), text),
    "no-break space after a key": lambda text: re.sub(r'(command"?(:| =)) ', "\\1\xa0", text),
    "capital keys": lambda text: re.sub(r"\b(command|args|url)\b", lambda m: m[0].upper(), text),
    "capital values": lambda text: text.replace("stdio", "STDIO"),
    "capital booleans": lambda text: text.replace(": false", ": False"),  # TOML has none.
}


@pytest.mark.parametrize("name", NAMES)
def test_every_host_gives_the_same_servers(loader, name):
    config = loader.file((SAMPLES / name).read_text(), name)
    assert (config.refused, config.warnings) == ({}, ())
    files, docs = config.servers
    assert (files.name, files.transport, files.command) == ("files", "stdio", "npx")
    assert files.args == ("-y", "@modelcontextprotocol/server-filesystem", "/srv/notes")
    assert files.env == {"PORT": "8080", "API_TOKEN": "tok3n-Value99"}
    assert (docs.name, docs.url) == ("docs", "https://docs.example.com/mcp")
    assert docs.headers == {"Authorization": "Bearer tok3n-Value99"}


@pytest.mark.parametrize("name", NAMES)
def test_a_variant_loads_as_the_clean_file_does(loader, name):
    text = (SAMPLES / name).read_text()
    clean = loader.file(text, name)
    for variant, change in VARIANTS.items():
        assert loader.file(change(text), name) == clean, variant
    text = text.replace("[agents]", "[other]")  # Only the extension says that this is Codex's.
    assert attrs.evolve(loader.file(text, "no-extension"), path=clean.path) == clean


@pytest.mark.parametrize(
    "text",
    [
        "mcpServers: {a: {command: x}}",
        "mcp-servers: [{name: a, command: x}]",
        "servers: [{a: {command: x}}]",
        "gateway: {servers: {a: {command: x}}}",
        "{mcp_servers: {a: {command: x}}}",
        "---\nmcp_servers: {a: {command: x}}\n---\n",
        "base: &base {command: x}\nmcp_servers: {a: {<<: *base}}",
        "model: 1\nmodel: !custom 2\nmcp_servers: {a: {command: x}}",
        '{"mcp": {"servers": {"a": {"command": "x"}}}}',
        '{"mcp.servers": {"a": {"command": "x"}}}',
        '{"a": {"command": "x"}}',
        '"mcpServers": {"a": {"command": "x"}},',
        "{mcpServers: {a: {command: 'x', /* ' */ args: [], url: '', '//': 'note',},},} // end",
        'mcp_servers.a = {command = "x"}',
        '[[mcp_servers]]\nname = "a"\ncommand = """x"""',
    ],
)
def test_servers_are_found_wherever_a_host_keeps_them(loader, text):
    config = loader.file(text, "config")
    assert [(server.name, server.command) for server in config.servers] == [("a", "x")]
    assert (config.refused, config.warnings) == ({}, ())


TYPED = ["8080", "1.10", "1e3", "-1", "true", "12345678901234567890123"]
NOT_TOML = ["0755", "1.2.3"]


@pytest.mark.parametrize(
    ("template", "more"),
    [
        (
            "mcp_servers: {a: {command: x, args: [%], env: {V: %}}}",
            [*NOT_TOML, "no", "Off", "0x1F", "12:30"],
        ),
        ('{"servers": {"a": {"command": "x", "args": [%], "env": {"V": %}}}}', NOT_TOML),
        (
            '[mcp_servers.a]\ncommand = "x"\nargs = [%]\nenv.V = % # note',
            ["0o755", "1_000", "+1", "1979-05-27T07:32:00Z", "1979-05-27 07:32:00"],
        ),
    ],
    ids=["yaml", "json", "toml"],
)
def test_numbers_and_booleans_reach_the_child_as_typed(loader, template, more):
    for typed in TYPED + more:
        (server,) = loader.file(template.replace("%", typed), "config").servers
        assert (server.args, server.env) == ((typed,), {"V": typed})


def test_text_in_toml_quotes_is_left_alone(loader):
    text = "[mcp_servers.a]\ncommand = 'x'\nargs = ['a, 01,', \"b = 1.0]\", '''\nc = 0x1\n''']"
    assert loader.file(text, "c.toml").servers[0].args == ("a, 01,", "b = 1.0]", "c = 0x1\n")


def test_codex_keys_are_translated(loader):
    files, _ = loader.load(SAMPLES / "codex.toml").servers
    assert (files.connect_timeout, files.policy.timeout) == (20, 45.5)
    assert files.tools == ToolFilter(exclude=("write_file",))


def test_claude_codes_project_servers_follow_the_working_directory(loader, monkeypatch):
    here = {"mcpServers": {"a": {"command": "local"}}, "disabledMcpServers": ["my off"]}
    document = {
        "mcpServers": {"a": {"command": "global"}, "my off": {"command": "x"}},
        "projects": {str(loader.folder): here, "/other": {"mcpServers": {"c": {"command": "x"}}}},
    }
    monkeypatch.chdir(loader.folder)
    config = loader.file(json.dumps(document), ".claude.json")
    assert [server.command for server in config.servers] == ["local"]
    (warning,) = config.warnings
    assert "only when run in its folder" in warning


def test_a_mapping_is_read_as_a_file_would_be(loader):
    entry = {"command": Path("/bin/x"), "args": (1, 2.5), "env": {"ON": True, "OFF": None}}
    config = loader.load({"mcp_servers": {"a": entry, "b": {"command": object()}}})
    (server,) = config.servers
    assert (server.command, server.args, server.env) == ("/bin/x", ("1", "2.5"), {"ON": "true"})
    assert "mcp_servers.b.command: cannot be of type object" in config.refused["b"]
