"""The guides, followed block by block. tests/teams/test_the_guide.py follows the one for teams."""

import json
import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from hermes_actors.testing import FaultyServer
from tests.docs.manual import ROOT, blocks
from tests.support.client import text_of
from tests.support.gateway import open_program, run_command
from tests.support.hosts import user  # noqa: F401


@pytest.fixture
def in_a_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


async def run_block(block, status=0):
    """Run each command, answer yes where it would ask, and return what they all print."""
    printed = ""
    for line in block.splitlines():
        program, *words = shlex.split(line)
        assert program == "hermes-actors"
        done = await run_command(*words, *["--yes"] * (words[0] in ("import", "wire", "unwire")))
        assert done.returncode == status, done.stdout + done.stderr
        printed += done.stdout
    return printed


def assert_shows(printed, shown):
    """Spacing and times may differ, and an ellipsis stands for the rest of a line."""

    def plain(text):
        return " ".join(re.sub(r"[\d.]+ s\b", "TIME", text).split())

    for line in shown.splitlines():
        assert plain(line.removesuffix("…")) in plain(printed)


@pytest.mark.slow
async def test_putting_an_editor_behind_it(user, home, gateways, monkeypatch):  # noqa: F811
    in_short, importing, wiring, looking, undoing = blocks("docs/editors.md", "sh")
    before, after = blocks("docs/editors.md", "json")
    assert set(in_short.splitlines()) <= set((importing + wiring).splitlines())
    server = user.save("bin/notes-server", f"#!/bin/sh\nexec {shlex.join(FaultyServer().command)}")
    server.chmod(0o755)
    monkeypatch.setenv("PATH", f"{server.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("HERMES_ACTORS_HOME")
    home.mkdir(mode=0o700)
    (user.home / ".hermes-actors").symlink_to(home)  # So `gateways` ends what the link starts.
    file = user.save(".cursor/mcp.json", before)

    await run_block(importing)
    assert (user.home / ".hermes-actors/config.yaml").exists()
    assert file.read_text() == before

    await run_block(wiring)
    wired, shown = (json.loads(it)["mcpServers"]["notes"] for it in (file.read_text(), after))
    assert wired | {"command": shown["command"]} == shown

    async with open_program(*wired["args"]) as link:
        editor = link.stdio_client()
        await editor.shake_hands()
        assert text_of(await editor.call("echo", text="hello")) == "hello"
        while "notes.echo" not in await run_block(looking):
            pass  # The record of a read is stored a moment after its answer.

    assert gateways()
    await run_block(undoing)
    assert (file.read_text(), gateways()) == (before, [])


@pytest.mark.parametrize("number", range(len(blocks("docs/embedding.md", "python"))))
def test_embedding_it(number, capsys):
    program, shown = (blocks("docs/embedding.md", it)[number] for it in ("python", "text"))
    exec(compile(program, "embedding.md", "exec"), {"__name__": "example"})
    assert capsys.readouterr().out == shown


@pytest.mark.slow
async def test_chaos_on_a_server_and_on_an_agent(in_a_checkout):
    server, hasty, careful = blocks("docs/chaos.md", "sh")
    report, finding = blocks("docs/chaos.md", "text")
    assert_shows(await run_block(server), report)
    assert_shows(await run_block(hasty, status=1), finding)
    assert "REPEATED" not in await run_block(careful)


@pytest.mark.slow
def test_keeping_a_fault_as_a_test(in_a_checkout, fault_injector):
    (program,), names = blocks("docs/chaos.md", "python"), {}
    exec(compile(program, "chaos.md", "exec"), names)
    names["test_a_read_survives_a_kill"](fault_injector)
