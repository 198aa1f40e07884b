"""A file's bytes become text without a guess, and text reaches a child under any locale."""

import json
import os
import sys

import pytest

from hermes_actors import ConfigError, load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.sources.plugins import plugin
from tests.support import peers
from tests.support.gateway import open_run, run_command, write_config

pytestmark = pytest.mark.slow

STRAY = "A=päss\n".encode() + b"# caf\xe9\n"
# U+010A has the byte of a line feed in it, and the surrogate lacks its other half.
HALF = "A=\u010a\u010a\r\n# \ud800 \n"
ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def uses(value="${A}", **keys):
    return {"one": {"command": "server", "env": {"A": value}, **keys}}


@pytest.mark.parametrize(
    "data",
    [
        STRAY,
        STRAY.replace(b"\n", b"\r"),
        b"\xef\xbb\xbfA=1\n\xe9",
        *(HALF.encode(name, "surrogatepass") for name in ["utf-16", "utf-16-be", "utf-32"]),
    ],
    ids=["utf-8", "cr", "bom", "utf-16", "utf-16-be", "utf-32"],
)
@pytest.mark.parametrize("name", [".env", "gateway.json"])
def test_a_file_that_is_not_text_is_refused_by_its_line(tmp_path, name, data):
    config = write_config(tmp_path, uses())
    (tmp_path / name).write_bytes(data)
    with pytest.raises(ConfigError, match=f"{name}, line 2: is not UTF-8"):
        load_config(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("way", ["env_file", "secrets"])
async def test_the_encodings_of_the_manual_give_the_same_value(tmp_path, way, encoding):
    (tmp_path / "values").write_bytes("A=päss\r\n".encode(encoding))
    if way == "secrets":
        entry, settings = {"env": {"A": "${A}"}}, {"secrets": {"command": "cat values"}}
    else:
        entry, settings = {"env_file": "values"}, {}
    config = write_config(tmp_path, {"one": FaultyServer().entry(**entry)}, **settings)
    async with open_gateway(load_config(config)) as gateway:
        assert (await gateway.call("one.whoami")).structured["env"]["A"] == "päss"


@pytest.mark.parametrize(
    ("servers", "settings"),
    [
        (uses("x", env_file="values"), {}),
        (uses("${file:values}"), {}),
        (uses(), {"secrets": {"command": "cat values"}}),
        ({}, {"tools": [{"name": "one", "type": "openapi", "spec": "values"}]}),
    ],
    ids=["env_file", "file", "secrets", "spec"],
)
async def test_a_source_whose_file_is_not_text_fails_with_the_line(tmp_path, servers, settings):
    (tmp_path / "values").write_bytes(STRAY)
    done = await run_command("check", "--config", write_config(tmp_path, servers, **settings))
    assert done.returncode == 1
    assert "line 2" in done.stdout + done.stderr
    assert "is not UTF-8" in done.stdout + done.stderr


async def test_the_owners_token_is_read_like_any_other_file(tmp_path, home):
    home.mkdir()
    (home / "owner-token").write_bytes(b"\nthe-owners-own-t\xf6ken\n")
    async with open_run(write_config(tmp_path), "--listen", "127.0.0.1:0") as gateway:
        await gateway.wait_stderr("owner-token, line 2: is not UTF-8|Listening")
        assert "Listening" not in gateway.stderr


async def test_add_never_writes_a_file_that_cannot_be_read_again(home):
    value = os.fsdecode(b"API_KEY=long-enough-caf\xe9")
    done = await run_command("add", "one", "--env", value, "--", *FaultyServer().command)
    assert (done.returncode, "UTF-8" in done.stderr) == (2, True), done
    assert not (home / ".env").exists()


async def test_accents_reach_every_child_as_utf8_under_an_ascii_locale(tmp_path, monkeypatch):
    (folder := tmp_path / "dossier é").mkdir()
    (folder / "clé").write_text("päss", "utf-8")
    (folder / "démarrer").write_text('#!/bin/sh\nexec "$@"\n')
    (folder / "démarrer").chmod(0o755)
    env = {"A": "café 日本", "FILE": "${file:dossier é/clé}", "VAULT": "${V}", "SHELLS": "${S}"}
    args = [*FaultyServer().command, "crème"]
    servers = {
        "path": {"command": "dossier é/démarrer", "args": args, "env": env, "cwd": "dossier é"},
        "name": {"command": "démarrer", "args": args, "env": env | {"PATH": str(folder)}},
    }
    code = "@HermesTool\ndef python() -> str:\n    return os.environb[b'A'].decode()"
    tools = [plugin(folder, code, "python", isolation="process", env={"A": env["A"]})]
    monkeypatch.setenv("PATH", f"{os.path.dirname(peers.node())}:{os.environ['PATH']}")
    code = 'export default {name: "node", handler: () => process.env.A}'
    tools.append(plugin(folder, code, "node", "node.mjs", env={"A": env["A"]}))
    secrets = {"command": ["echo", "V=brûlée"]}
    config = write_config(tmp_path, servers, tools=tools, secrets=secrets)

    async with open_run(config, "--stdio", env=os.environ | ASCII_LOCALE | {"S": "à"}) as gateway:
        await (client := gateway.stdio_client()).shake_hands()
        seen = {
            name: (await client.call(f"{name}.whoami"))["structuredContent"] for name in servers
        }
        for each in tools:
            result = await client.call(f"{each['name']}.{each['name']}")
            assert result["content"][0]["text"] == "café 日本"
    for child in seen.values():
        assert [child["env"][name] for name in env] == ["café 日本", "päss", "brûlée", "à"]
        assert child["argv"][-1] == "crème"
    assert seen["path"]["cwd"] == str(folder.resolve())


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Python always takes UTF-8")
async def test_the_command_line_takes_utf8_under_an_ascii_locale(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer().entry()})
    arguments = ["call", "one.echo", '{"text": "é"}', "--config", config, "--json"]
    done = await run_command(*arguments, env=os.environ | ASCII_LOCALE)
    assert json.loads(done.stdout)["content"][0]["text"] == "é"
