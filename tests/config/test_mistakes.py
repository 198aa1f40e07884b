"""What a mistake costs, and what its message says."""

import re

import pytest

from hermes_actors import ConfigError


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("command: y", "command: duplicate key (first on line 3); keep one"),
        ("enabled: maybe", "enabled: expected true or false"),
        ("enabeld: false", "enabeld: unknown key; did you mean `enabled`?"),
        ("trsut: untrusted", "trsut: unknown key; did you mean `trust`?"),
        ("allow: [a]", "allow: is not a key of a server; use `tools.include`"),
        ("tools.include: [a]", "tools.include: unknown key; did you mean `tools`, with its keys"),
        ("tools: {exlude: [a]}", "tools.exlude: unknown key; did you mean `exclude`?"),
        ("tools: false", "tools: expected a mapping; `tools: {include: []}` admits no tool"),
        ("tools: {exclude: a b}", "tools.exclude: could be one name or several"),
        ("tools: {exclude: ['a, b']}", "tools.exclude: has an item with a comma"),
        ("transport: stdoi", "transport: unknown value; did you mean `stdio`?"),
        ("protocol: new", "protocol: unknown value; use one of: auto, legacy, stateless"),
        ("timeout: 30s", "timeout: expected a plain number"),
        ("timeout: nan", "timeout: expected a plain number"),
        ("timeout: 0", "timeout: must be more than 0"),
        ("max_message_bytes: 1.5", "max_message_bytes: expected a whole number"),
        ("args: a && b", "args: holds a shell operator"),
        ("args: 'a # note'", "args: holds a # that could start a comment"),
        ("args: a 'b", "args: has a quote or backslash left open"),
        ("args: -y, pkg", "args: looks like a list with no brackets"),
        ("args: [\u201c-y\u201d]", "args[0]: has curly quotes"),
        ("args: [a: b]", "args[0]: expected a single value, found a mapping; put it in quotes"),
        ('args: ["\\0"]', "args[0]: holds a NUL"),
        ("args: !!python/object/apply:os.getpid []", "args: YAML tags are not supported"),
        ("env: A=1 B=2", "env: could be one variable or several"),
        ("env: {A: ~}", "env.A: could mean nothing or your home folder"),
        ("env_file: gone.env", "env_file: "),
    ],
)
def test_a_wrong_key_costs_its_server(loader, line, message):
    place = f"{loader.folder / 'c.yaml'}, line 4: mcp_servers.a."
    assert loader.refusal(f"command: x\n{line}").startswith(place + message)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("comand: x", "did you mean `command`?"),
        ("args: [x]", "needs a `command` to start or a `url` to reach"),
        ("command: https://example.com/mcp", "is an address; put it under `url`"),
        ("npx pkg", "expected a mapping"),
    ],
)
def test_an_entry_with_no_program(loader, line, message):
    assert message in loader.refusal(line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("timeuot: 5", "timeuot: unknown key, ignored; did you mean `timeout`?"),
        ('"\\e[2J": 1', "\\x1b[2J: unknown key, ignored"),
        ("timeout: 60000", "timeout: is read as seconds"),
        ("keepalive_interval: 1", "keepalive_interval: raised to 5"),
        ("idle_timeout_seconds: 5m", "idle_timeout_seconds: is not a plain number, so it is off"),
        ("args: [--port 80]", "args[0]: is passed as one argument"),
        ("args: [$HOME]", "args[0]: $HOME is passed on as typed; write ${HOME}"),
        ("cwd: $HOME/x", "cwd: $HOME is passed on as typed"),
        ("args: ['${HOME']", "args[0]: has a ${ with no }"),
        ("headers: {A: b}", "headers: ignored, since this server has a command"),
        ("tools: {include: }", "tools.include: has no value, so every tool is admitted"),
        ("tools: {exclude: [a b]}", "tools.exclude: an item with a space is read as one name"),
    ],
)
def test_a_doubtful_key_gets_a_warning(loader, line, message):
    assert f"line 4: mcp_servers.a.{message}" in loader.warning(f"command: x\n{line}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("servers:\n b: {command: x}\n a: {command: x}\n a: {command: y}", "line 4: servers.a: d"),
        (
            '{"servers": {"b": {"command": "x"},\n"a": {"command": "x",\n"command": "y"}}}',
            "line 3: servers.a.command: duplicate key (first on line 2)",
        ),
        (
            "[servers.b]\ncommand = 'x'\n[servers.a]\ncommand = 'x'\ntimeout = '30s'",
            "line 5: servers.a.timeout: expected a plain number",
        ),
        ("servers:\n b: {command: x}\n command: y", "line 3: servers.command: belongs to no"),
        ("servers:\n- {name: b, command: x}\n- {command: y}", "line 3: servers[1]: needs a `name`"),
        ("mcp_servers: {b: {command: x}}\nservers: {b: {command: y}}", "its name clashes with"),
    ],
)
def test_a_broken_entry_spares_the_others_in_any_format(loader, text, message):
    config = loader.file(text, "config")
    assert [(server.name, server.command) for server in config.servers] == [("b", "x")]
    (refusal,) = config.refused.values()
    assert message in refusal


@pytest.mark.parametrize(
    ("name", "content", "pattern"),
    [
        ("c.yaml", "servers:\n\ta: 1", "line 2: invalid YAML .* a tab is used .* use spaces"),
        ("c.yaml", "servers:\n  a: [*]", r"line 2: .* quotes around a value that starts with \*"),
        ("c.yaml", "servers:\n  a: [${A}]", "line 2: .* put quotes around a value with"),
        ("c.yaml", "servers: {}\nservers: {}", "line 2: servers: duplicate key"),
        ("c.yaml", "a: 1\n---\nb: 2", "line 3: a second YAML document"),
        ("c.yaml", "a: 1\nb: \x07", "line 2: holds a control character"),
        ("c.yaml", b"a: 1\nb: caf\xe9", "line 2: is not UTF-8"),
        ("c.yaml", "just some words", "is not a configuration"),
        ("c.yaml", "mcp_server: {a: {command: x}}", "line 1: .* did you mean `mcp_servers`"),
        ("c.json", '{\n"a": 1\n"b": 2}', "line 3: invalid JSON at column 1 .* missing comma"),
        ("c.json", '{\n"a": "C:\\dir"}', "line 2: invalid JSON .* each backslash twice"),
        ("c.toml", "[servers.a]\ncommand = npx", "line 2: invalid TOML at column 11 .* quotes"),
        ("c.toml", "[servers.a]\n[servers.a]\n", "line 2: invalid TOML .* `servers.a` .* once"),
        ("c.toml", "[servers.a]\nlazy = True\n", "line 2: .* `servers.a.lazy` .* lower case"),
        ("c.toml", "[servers.a]\nenv.V = 1.2.3\n", "line 2: .* `servers.a.env.V` .* quotes"),
    ],
)
def test_a_file_that_cannot_be_understood_is_fatal(loader, name, content, pattern):
    with pytest.raises(ConfigError, match=f"{re.escape(name)}.*{pattern}"):
        loader.file(content, name)


@pytest.mark.parametrize("text", ["", "# later\n", "mcp_servers:\n", "{}", "model: x"])
def test_a_file_with_no_servers_says_so(loader, text):
    (warning,) = loader.file(text).warnings
    assert "no servers are configured" in warning
