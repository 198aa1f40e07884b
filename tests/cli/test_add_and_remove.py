"""`add` and `remove`, which edit the configuration."""

import shutil
import sys
from pathlib import Path

import pytest
import trio

from hermes_actors import ConfigError, load_config
from hermes_actors._cli.servers.editing import with_servers, without_server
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
        "mcpServers:\n  a: {url: x}\n",
        "gateway:\n  mcp_servers:\n    # None yet.\n  port: 1\n",
    ],
)
def test_adding_and_removing_leaves_the_text_as_it_was(text):
    added = with_servers(text, PATH, {"new": {"command": "no", "args": ["a: b\n\n#c", "${X}"]}})
    assert (added != text, without_server(added, PATH, "new")) == (True, text)


@pytest.mark.parametrize("text", ["", "# Empty.", "mcp_servers: {}  # Empty.", "model: x"])
def test_the_first_server_can_be_added(text, tmp_path):
    (path := tmp_path / PATH).write_text(with_servers(text, PATH, {"new": {"command": "x"}}))
    assert [server.name for server in load_config(path).servers] == ["new"]
    assert ("# Empty." in path.read_text()) == ("#" in text)


def test_removing_keeps_the_comments_of_the_others():
    assert (
        without_server(TEXT, PATH, "one")
        == TEXT[: TEXT.index("    one")] + TEXT[TEXT.index("\n    # old") :]
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}}}',
        "mcp_servers: {a: {command: x}, b: {command: x}}",
        "[mcp_servers.a]\ncommand = 'x'",
        "mcp_servers:\n  a: &base {command: x}\n  b: *base",
        "mcp_servers:\n- {name: a, command: x}",
    ],
)
def test_an_edit_that_would_change_more_is_refused(text):
    with pytest.raises(ConfigError, match="edit it by hand"):
        without_server(text, PATH, "a")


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
