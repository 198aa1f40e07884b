"""Zed. It fills in no variables, and starts a server at the root of the open project."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from ..syntax.document import Node
from .dialects import Entry
from .host import Files, Host, LeftDirect, Listed, Rule, rules_for

_EFFECTS: dict[str, Literal["deny", "ask"]] = {"deny": "deny", "confirm": "ask"}


class Zed(Host):
    name, title = "zed", "Zed"
    project_files = (".zed/settings.json",)
    user_file_names = ("zed/settings.json",)
    sections = (("context_servers",),)
    passes_environment = True
    has_cwd = False
    own_keys = ("source", "settings", "cwd")

    def user_files(self, files: Files) -> list[Path]:
        return [files.xdg_config / "zed/settings.json"]

    def wrote(self, root: Node) -> bool:
        return root.has("context_servers")

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        prefixes = {it.name: f"mcp:{it.name}:" for it in servers}
        for path in dict.fromkeys([*self.user_files(files), *(it.file for it in servers)]):
            agent = files.read(path).at("agent")
            for name, rule in agent.at("tool_permissions", "tools").entries().items():
                if effect := _EFFECTS.get(rule.at("default").text()):
                    yield from rules_for(effect, name, prefixes)
            for name, profile in agent.at("profiles").entries().items():
                if prefixes.keys() & profile.at("context_servers").entries():
                    yield f"the tools that the profile {name} in {path} turns on and off"

    def respell(self, entry: Entry) -> None:
        if (remote := entry.pop("remote", None)) and remote.data == "true":
            raise LeftDirect("`remote` starts it on another machine")
        if (command := entry.get("command")) and command.is_table:  # Its earlier form.
            entry |= {
                "command" if key == "path" else key: it for key, it in command.entries().items()
            }
        if all(key not in entry or entry[key].is_empty for key in ("command", "url")):
            raise LeftDirect("an extension of Zed's starts it")
