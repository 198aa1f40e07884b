"""`${...}`, .env files, and the secrets that are noted on the way."""

import os

import pytest

USES = "mcp_servers: {a: {command: x, args: ['${A}', '${B}', '${C}']}}"


@pytest.mark.parametrize(
    ("typed", "value"),
    [
        ("${V}", "v"),
        ("a${env:V}b${ V }", "avbv"),
        ("${EMPTY}${env:EMPTY}", ""),
        ("${V:-d} ${UNSET:-d} ${EMPTY:-d} ${UNSET:-${V}}", "v d d v"),
        ("$${V}", "${V}"),
        ("${NESTED}", "${V}"),
        ("pa$$word $1", "pa$$word $1"),
        ("${userHome}${/}n", "/home/u/n"),
    ],
)
def test_expansion(loader, typed, value):
    lines = f"command: x\nargs: ['{typed}']\nenv: {{V: '{typed}'}}"
    server = loader.server(lines, V="v", NESTED="${V}", HOME="/home/u")
    assert (server.args, server.env) == ((value,), {"V": value})


def test_a_variable_can_give_a_number_or_a_switch(loader):
    assert (
        loader.server("command: x\ntimeout: ${T}\nenabled: ${ON}", T="7", ON="1").policy.timeout
        == 7
    )


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("${GITHUB_TOKEN}", "the variable GITHUB_TOKEN is not set"),
        ("${env:GITHUB_TOKEN}", "the variable GITHUB_TOKEN is not set"),
        ("${input:api-key}", "only an editor can supply `api-key`; write ${API_KEY}"),
        (
            "${vault:x}",
            "only ${NAME}, ${env:NAME}, ${NAME:-default}, ${file:PATH} and ${agent:NAME} can be",
        ),
    ],
)
def test_what_cannot_be_filled_in_costs_one_server(loader, typed, message):
    refusal = loader.refusal(f"command: x\nenv:\n  K: {typed}")
    assert f"c.yaml, line 5: mcp_servers.a.env.K: {message}" in refusal


def test_the_workspace_is_the_folder_that_holds_the_editors(loader):
    text = '{"servers": {"a": {"command": "x", "args": ["${workspaceFolder}"]}}}'
    (server,) = loader.file(text, "project/.vscode/mcp.json").servers
    assert server.args == (str(loader.folder / "project"),)


def test_our_env_files_fill_gaps(loader):
    loader.write("home/.hermes-actors/.env", "A=home\nB=home\n")
    loader.write(".env", "A=beside\r\nB=beside\r\nexport C='beside'\r\n".encode("utf-16"))
    before = dict(os.environ)
    assert loader.file(USES, A="process").servers[0].args == ("process", "home", "beside")
    assert dict(os.environ) == before


def test_hermess_env_files_override_as_they_do_there(loader):
    loader.write("home/.hermes/.env", "A=café\nB=own\n".encode())
    loader.write("home/.hermes/.op.env", "A=op\nC=op\n")
    loader.write("managed/.env", "B=managed\n")
    config = loader.file(USES, "home/.hermes/config.yaml", A="process")
    assert config.servers[0].args == ("café", "managed", "op")


def test_hermess_file_gets_its_second_pass(loader):
    config = loader.file(USES, "home/.hermes/config.yaml", A="${B}", B="b", C="${UNSET}")
    assert config.servers[0].args == ("b", "b", "${UNSET}")


def test_a_bad_line_in_an_env_file_costs_that_line(loader):
    loader.write(".env", "A=1\n\nnot a pair\nB=${A}2\nC=3\n")
    config = loader.file(USES)
    assert config.servers[0].args == ("1", "12", "3")
    assert ".env, line 3: ignored: write NAME=value" in config.warnings[0]


SECRET = "hunter2hunter2"


@pytest.mark.parametrize(
    "lines",
    [
        f"command: x\nenv: {{API_KEY: {SECRET}}}",
        f"command: x\nenv: {{DB: 'postgres://u:{SECRET}@db/x'}}",
        f"command: x --token {SECRET}",
        f"command: x --password={SECRET}",
        "command: x ${MY_SECRET}",
        f"url: https://example.com/?api_key={SECRET}",
        f"url: https://example.com/\nheaders: {{Authorization: Bearer {SECRET}}}",
    ],
)
def test_secrets_are_noted_for_redaction(loader, lines):
    config = loader.entry(lines, MY_SECRET=SECRET)
    assert SECRET in config.secrets
    assert len(config.servers) == 2
    assert SECRET not in repr(config)


def test_ordinary_values_are_not_secrets(loader):
    env = "{MODE: production, TOKEN_FILE: /run/token, AUTH: enabled, REGION: eu-west-1}"
    assert loader.entry(f"command: x --root /srv/notes\nenv: {env}").secrets == frozenset()


@pytest.mark.parametrize(
    "lines", ["timeout: %", "env: {K=%}", "env: {K %}", "env: {K: '${%}'}", 'args: "\'%"']
)
def test_a_refusal_does_not_quote_a_misplaced_secret(loader, lines):
    secret = "a1B2c3D4e5F6g7H8"
    assert secret not in loader.refusal("command: x\n" + lines.replace("%", secret))
