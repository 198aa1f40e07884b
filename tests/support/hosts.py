"""A user with a home of their own, in which hosts keep their files."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from hermes_actors import load_config
from hermes_actors._config.models import Place
from hermes_actors._config.syntax.files import parse_file
from tests.support.gateway import run_command

KEY = "sk-9fJ2kL0pQ7xWm4Zr8Tb1"
HOSTS_VARIABLES = (
    *("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "HERMES_HOME"),
    *("GEMINI_CLI_HOME", "OPENCODE_CONFIG"),
)


class User:
    def __init__(self, home):
        self.home = home

    def save(self, name, content):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def read(self, name):
        return parse_file(self.home / name).value()

    def git(self, folder, *words):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(
            ["git", *who, *words], cwd=self.home / folder, check=True, capture_output=True
        )

    def commit(self, folder):
        for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
            self.git(folder, *words)

    async def run(self, *words, folder="project", status=0):
        done = await run_command(*words, cwd=self.home / folder)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    async def move_in(self, folder="project"):
        await self.run("import", "--yes", folder=folder)
        return await self.run("wire", "--yes", folder=folder)

    def servers(self, folder="/", **environ):
        """The servers that a client in this folder has, by name."""
        config = load_config()
        found = config.servers_at(
            Place(config.project_of(self.home / folder), os.environ | environ)
        )
        assert not found.refused
        return {server.name: server for server in found.entries}

    def behind(self, entry, folder="/", **environ):
        """The server that a wired entry leads to, if its host starts it in this folder."""
        command = entry["command"]
        words = command if isinstance(command, list) else [command, *entry["args"]]
        if words[0] == "/bin/sh":
            _, folder, _, _, *words = shlex.split(words[2])
        assert (Path(words[0]).is_absolute(), words[1:3]) == (True, ["connect", "--source"])
        return self.servers(self.home / folder / entry.get("cwd", ""), **environ)[words[3]]


def row(output, name):
    return next(line for line in output.splitlines() if re.match(rf"{re.escape(name)}\s", line))


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The working directory is `project`, within the home."""
    for name in HOSTS_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    user = User(tmp_path)
    monkeypatch.chdir(user.save("project/README", "").parent)
    return user
