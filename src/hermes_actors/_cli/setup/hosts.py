"""Where other programs keep their MCP servers, and how each is pointed at us."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from ..._config.locating import hermes_home, in_memory


@frozen
class HostFile:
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
