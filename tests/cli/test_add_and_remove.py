"""`add`, `remove`, `enable` and `disable`, which edit the configuration."""

import os
import pty
import shutil
import sys
from pathlib import Path

import pytest
import trio

from hermes_actors import load_config
from hermes_actors.testing import FaultyServer
from tests.support.gateway import report, run_command
from tests.support.peers import ROOT

pytestmark = pytest.mark.slow

PATH = Path("config.yaml")
TEXT = """\
# Mine.
mcp_servers:  # All of them.
    one:
        command: a  # Why.
        args:
        - |
          text

    # old:
        # command: c
    # About two.
    two: {command: b}

# The rest.
gateway: {port: 1}
"""


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "mcpServers:\n  a: {url: 'http://x'}\n",
        "gateway:\n  mcp_servers:\n    a: {command: x}\n    # More to come.\n  port: 1\n",
        "mcp_servers: {a: {command: x}}\n",
        '{\n  // Mine.\n  "mcpServers": {\n    "a": {"command": "x"}\n  }\n}\n',
    ],
)
async def test_adding_and_removing_leaves_the_text_as_it_was(user, home, text):
    path = user.save(home / PATH, text)
    await user.run("add", "new", "--force", "--", "no", "a: b\n\n#c", "${HOME}")
    assert load_config().servers[-1].args == ("a: b\n\n#c", str(user.home))
    await user.run("remove", "new")
    assert path.read_text() == text


async def test_removing_keeps_the_comments_of_the_others(user, home):
    path = user.save(home / PATH, TEXT)
    await user.run("remove", "one")
    assert path.read_text() == TEXT[: TEXT.index("    one")] + TEXT[TEXT.index("\n    # old") :]


@pytest.mark.parametrize(
    "text",
    ["mcp_servers:\n  a: &base {command: x}\n  b: *base", "mcp_servers:\n- {name: a, command: x}"],
)
async def test_an_edit_that_would_change_more_is_refused(user, home, text):
    path = user.save(home / PATH, text)
    for command in ("remove", "disable"):
        assert "edit it by hand" in await user.run(command, "a", status=2)
    assert path.read_text() == text


@pytest.mark.parametrize("name", ["one", "two"])
async def test_a_server_that_is_turned_off_and_on_is_as_it_was(user, home, name):
    path = user.save(home / PATH, TEXT)
    await user.run("disable", name)
    assert (load_config().disabled, path.read_text().count("#")) == ((name,), TEXT.count("#"))
    assert "already" in await user.run("disable", name)
    await user.run("enable", name)
    assert path.read_text() == TEXT
    assert "It has: one, two" in await user.run("enable", "three", status=2)


async def test_each_spelling_of_the_switch_is_turned(user, home):
    text = "mcp_servers:\n  a:\n    command: x\n    disabled: true  # Slow.\n"
    text += "  b: {command: x, Enabled: yes}\ngateway:\n  tools:\n    c: {type: bridge}\n"
    path = user.save(home / PATH, text)
    for command, name in [("enable", "a"), ("disable", "b"), ("disable", "c")]:
        await user.run(command, name)
    assert (load_config().disabled, "# Slow." in path.read_text()) == (("b", "c"), True)


async def test_a_projects_server_is_added_turned_off_and_removed(user):
    await user.run("add", "db", "--force", "--", "everywhere")
    await user.run("add", "db", "--force", "--project", ".", "--", "here")
    assert [user.servers(it)["db"].command for it in ("/", "project/src")] == ["everywhere", "here"]
    await user.run("disable", "db", "--project", ".")
    assert (list(user.servers()), user.servers("project")) == (["db"], {})
    assert "of its own too" in await user.run("remove", "db")
    await user.run("enable", "db")
    assert (user.servers(), list(user.servers("project"))) == ({}, ["db"])
    await user.run("remove", "db", "--project", user.home / "project", folder="/")
    assert user.servers("project") == {}
    assert "not a folder" in await user.run("add", "db", "--project", "gone", "--", "x", status=2)


async def test_a_packages_name_is_offered_to_npx(user):
    words = ["add", "memory", "@modelcontextprotocol/server-memory", "--force"]
    assert "-- npx -y @modelcontextprotocol/server-memory" in await user.run(*words, status=2)
    terminal, theirs = pty.openpty()
    os.write(terminal, b"y\n")
    done = await run_command(*words, stdin=theirs)
    os.close(terminal), os.close(theirs)
    server = user.servers()["memory"]
    assert (done.returncode, server.command, server.args) == (0, "npx", ("-y", words[2]))


async def test_a_server_is_tried_before_it_is_added(home):
    entry = FaultyServer().entry()
    failed = await run_command("add", "one", "--", "no-such-program")
    assert (failed.returncode, "Install it" in failed.stdout) == (1, True)
    assert not (home / PATH).exists()
    words = ["one", "--env", "API_KEY=Zk39dk2LLq", "--command", entry["command"]]
    done = await run_command("mcp", "add", *words, "--args", *entry["args"])
    assert (done.returncode, "Zk39" in (home / PATH).read_text()) == (0, False), done.stderr
    assert [row["state"] for row in await report("mcp", "test", "one")] == ["ok"]
    assert "already" in (await run_command("add", *words)).stderr
    assert "ONE_API_KEY" in (await run_command("remove", "one")).stdout
    assert "no server named" in (await run_command("mcp", "remove", "one")).stderr


async def test_edits_at_once_all_land_and_the_file_keeps_its_form(tmp_path):
    async def add(name):
        await run_command("add", name, "https://h.example/mcp", "--force", "--config", link)

    (real := tmp_path / "real.yaml").write_text(TEXT, "utf-8-sig", newline="\r\n")
    real.chmod(0o640)
    (link := tmp_path / PATH).symlink_to(real)
    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(add, name)
    assert {server.name for server in load_config(real).servers} == {"one", "two", *"abc"}
    raw = real.read_bytes()
    assert (link.is_symlink(), real.stat().st_mode & 0o777, raw[:3]) == (
        True,
        0o640,
        b"\xef\xbb\xbf",
    )
    assert raw.count(b"\n") == raw.count(b"\r\n")


async def test_hermes_servers_are_not_hidden_by_a_first_entry_of_ours(home):
    (hermes := home.parent / "hermes").mkdir()
    (hermes / PATH).write_text("mcp_servers: {one: {command: x}}")
    done = await run_command("add", "new", "--force", "--", "x")
    assert (done.returncode, "import" in done.stderr, (home / PATH).exists()) == (2, True, False)


async def test_a_server_in_this_folder_works_from_any_other(tmp_path):
    shutil.copy(ROOT / "examples/text_server.py", tmp_path)
    added = await run_command("add", "a.b", "--", sys.executable, "text_server.py", cwd=tmp_path)
    assert (added.returncode, "its `cwd` is" in added.stdout) == (0, True)
    assert (await run_command("check", "a_b", cwd="/")).returncode == 0
    assert (await run_command("remove", "a_b")).returncode == 0
