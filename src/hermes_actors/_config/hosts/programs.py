"""Where other programs keep their MCP servers, and how each is pointed at us."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from attrs import frozen

from ..origin import EDITOR_FOLDERS, in_memory
from ..syntax.document import Node
from .locating import hermes_home, locate


@frozen
class HostFile:
    """A file in which a program lists servers."""

    host: str
    path: Path
    # A project's servers are started in its folder, and their arguments may count on that.
    project: Path | None = None


def find_host_files() -> Iterator[HostFile]:
    origin, here = in_memory(os.environ), Path.cwd()
    user = origin.user_home
    if sys.platform == "darwin":
        settings = user / "Library/Application Support"
    else:
        settings = Path(os.environ.get("XDG_CONFIG_HOME") or user / ".config")
    candidates = [
        HostFile("Claude Code", Path(os.environ.get("CLAUDE_CONFIG_DIR") or user, ".claude.json")),
        HostFile("Claude Desktop", settings / "Claude/claude_desktop_config.json"),
        HostFile("Cursor", user / ".cursor/mcp.json"),
        HostFile("VS Code", settings / "Code/User/mcp.json"),
        HostFile("Codex", Path(os.environ.get("CODEX_HOME") or user / ".codex", "config.toml")),
        HostFile("Hermes", hermes_home(origin, os.environ) / "config.yaml"),
        HostFile("Claude Code", here / ".mcp.json", here),
        HostFile("Cursor", here / ".cursor/mcp.json", here),
        HostFile("VS Code", here / ".vscode/mcp.json", here),
        HostFile("Codex", here / ".codex/config.toml", here),
    ]
    seen = set()
    for file in candidates:
        if os.path.isfile(file.path) and (real := os.path.realpath(file.path)) not in seen:
            seen.add(real)
            yield file


def named_file(path: Path) -> HostFile:
    origin = locate(path, os.environ, None)
    is_editors = origin.folder.name in EDITOR_FOLDERS
    is_projects = path.name == ".mcp.json" or (
        is_editors and origin.folder.parent != origin.user_home
    )
    return HostFile(path.name, path.absolute(), origin.workspace if is_projects else None)


def project_setting(root: Node, key: str) -> list[str]:
    """The names that ~/.claude.json has under `key` for the working directory."""
    return _names(_projects(root).get(os.getcwd()), key)


def other_projects_servers(root: Node) -> Iterator[tuple[str, str]]:
    for folder, project in _projects(root).items():
        if folder != os.getcwd():
            yield from ((folder, name) for name in _names(project, "mcpServers"))


def _projects(root: Node) -> Mapping[str, object]:
    projects = root.data.get("projects") if isinstance(root.data, dict) else None
    return projects if isinstance(projects, dict) else {}


def _names(project: object, key: str) -> list[str]:
    names = project.get(key) if isinstance(project, dict) else None
    return list(map(str, names)) if isinstance(names, list | dict) else []


def snippets(config: Path | None) -> Iterator[tuple[str, str]]:
    """Yield the hosts' names, and what to put in their files."""
    # An editor that is started from a menu has neither our PATH nor our other variables.
    command, *args = _own_command()
    args += ["connect", *(["--config", str(config)] if config else [])]
    entry: dict[str, object] = {"command": command, "args": args}
    if home := os.environ.get("HERMES_ACTORS_HOME"):
        entry["env"] = {"HERMES_ACTORS_HOME": os.path.abspath(os.path.expanduser(home))}

    def as_json(value: object) -> str:
        return json.dumps(value, ensure_ascii=False)

    toml = "\n".join(f"{key} = {as_json(value)}" for key, value in entry.items())
    yield "Claude Code, Claude Desktop, Cursor", as_json({"mcpServers": {"gateway": entry}})
    yield "VS Code", as_json({"servers": {"gateway": {"type": "stdio", **entry}}})
    yield "Codex", "[mcp_servers.gateway]\n" + toml.replace('_HOME": ', '_HOME" = ')
    yield "Hermes", f"mcp_servers:\n  gateway: {as_json(entry)}"


def _own_command() -> list[str]:
    script = Path(sys.executable).with_name("hermes-actors")
    return [str(script)] if script.exists() else [sys.executable, "-m", "hermes_actors"]
