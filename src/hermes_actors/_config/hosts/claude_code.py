"""Claude Code.

It has three scopes. *User* and *local* servers are in ~/.claude.json, the local ones under the root
of their git repository. *Project* servers are in .mcp.json. A local entry replaces a project's,
which replaces the user's.
"""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from ..origin import git_root
from ..syntax.document import Keys, Node
from .dialects import Entry
from .host import Files, Host, Listed, Rule, respelt, rules_for

_MANAGED = (
    "/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code"
)
_LOCK_SECONDS = 10


class ClaudeCode(Host):
    name, title = "claude-code", "Claude Code"
    project_files = (".mcp.json",)
    user_file_names = (".claude.json",)
    runs_in_a_terminal = passes_environment = timeout_is_in_ms = True
    has_cwd = False
    # It ignores `cwd`.
    own_keys = ("alwaysLoad", "cwd")
    direct_keys: ClassVar = {
        "headersHelper": "is a command that Claude Code runs for each connection"
    }

    def user_files(self, files: Files) -> list[Path]:
        return [files.folder("CLAUDE_CONFIG_DIR", "") / ".claude.json"]

    def wrote(self, root: Node) -> bool:
        projects = root.at("projects")
        return projects.is_table and any(it.has("mcpServers") for it in projects.entries().values())

    def servers_in(self, path: Path, project: Path | None, files: Files) -> Iterator[Listed]:
        yield from super().servers_in(path, project, files)
        for folder in files.read(path).at("projects").entries() if project is None else ():
            keys = ("projects", folder, "mcpServers")
            yield from self.servers_at(keys, path, Path(os.path.realpath(folder)), files)

    def why_off(self, server: Listed, files: Files) -> str | None:
        is_shared = server.project is not None and not server.is_local
        if server.project and server.name in self.disabled_in(server.project, files):
            return "disabled in this folder"
        for settings in self._settings(server.project, files):
            if is_shared and server.name in settings.at("disabledMcpjsonServers").texts():
                return f"rejected in {settings.file}"
            if any(_matches(it, server) for it in settings.at("deniedMcpServers").items()):
                return f"denied in {settings.file}"
        lists = self._allow_lists(server, files)
        if lists and not any(_matches(item, server) for it in lists for item in it.items()):
            return f"not allowed by {lists[0].file}"
        return None

    def disabled_in(self, project: Path, files: Files, file: Path | None = None) -> list[str]:
        return self._state(project, files, file).at("disabledMcpServers").texts()

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        prefixes = {it.name: f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', it.name)}__" for it in servers}
        for settings in self._settings(project, files):
            for effect in ("deny", "ask"):
                for rule in settings.at("permissions", effect).texts():
                    glob = f"{rule}__*" if f"{rule}__" in prefixes.values() else rule
                    if "(" not in rule:
                        yield from rules_for(effect, glob, prefixes)
                    elif rule.startswith("mcp__"):
                        yield f"the {effect} rule {rule} in {settings.file}"
            for event, hooks in settings.at("hooks").entries().items():
                for matcher in (text for it in hooks.items() for text in it.at("matcher").texts()):
                    if "mcp_" in matcher:
                        yield f"the {event} hook on {matcher} in {settings.file}"
        for name in prefixes.keys() & self.disabled_in(project, files):
            yield f"that {name} is disabled in {project}"

    def respell(self, entry: Entry) -> None:
        if "timeout" in entry and re.fullmatch(r"\d{1,3}", entry["timeout"].text()):
            del entry["timeout"]  # Claude Code ignores less than a second.

    def placeholders(self, text: str, key: str, is_script: bool) -> str:
        return respelt(text, r"\$\{\w+(?::-(?:[^{}]|\{[^{}]*\})*)?\}", lambda match: match[0])

    def why_not_wired(self, server: Listed, files: Files) -> str | None:
        for allowed in self._allow_lists(server, files):
            if not all(it.has("serverName") for it in allowed.items()):
                return f"`allowedMcpServers` in {allowed.file} would not admit a link"
        return None

    def override_of(self, server: Listed, files: Files) -> tuple[Path, Keys] | None:
        # The local scope covers a whole repository with its worktrees, so it stands in only for
        # the file at the top.
        if server.project is None or not os.path.isdir(server.project / ".git"):
            return None
        return self.user_files(files)[0], (
            "projects",
            str(server.project),
            "mcpServers",
            server.name,
        )

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """Claude Code locks the file by making a folder. A lock that outlasts our wait is stale."""
        if path.name != ".claude.json":
            yield
            return
        lock, deadline = Path(f"{path}.lock"), time.monotonic() + _LOCK_SECONDS
        while time.monotonic() < deadline:
            with suppress(FileExistsError):
                lock.mkdir()
                break
            time.sleep(0.05)
        try:
            yield
        finally:
            with suppress(OSError):
                lock.rmdir()

    def _state(self, project: Path, files: Files, file: Path | None = None) -> Node:
        projects = files.read(file or self.user_files(files)[0]).at("projects")
        return projects.at(str(project if projects.has(str(project)) else git_root(project)))

    def _settings(self, project: Path | None, files: Files) -> Iterator[Node]:
        yield files.read(Path(_MANAGED, "managed-settings.json"))
        yield files.read(files.folder("CLAUDE_CONFIG_DIR", ".claude") / "settings.json")
        if project:
            yield self._state(project, files)
            for folder in dict.fromkeys([project, git_root(project) or project]):
                yield files.read(folder / ".claude/settings.json")
                yield files.read(folder / ".claude/settings.local.json")

    def _allow_lists(self, server: Listed, files: Files) -> list[Node]:
        lists = (it.at("allowedMcpServers") for it in self._settings(server.project, files))
        return [it for it in lists if it.is_list]


def _matches(item: Node, server: Listed) -> bool:
    argv = server.table.at("command").texts() + server.table.at("args").texts()
    urls = server.table.at("url").texts()
    return (
        server.name in item.at("serverName").texts()
        or (bool(argv) and argv == item.at("serverCommand").texts())
        or any(fnmatchcase(url, it) for url in urls for it in item.at("serverUrl").texts())
    )
