"""Codex. It fills in no variables, and passes a few on, with those that `env_vars` names."""

import os
from collections.abc import Iterator, Sequence
from glob import escape
from pathlib import Path
from typing import Any, ClassVar

from attrs import evolve

from ..syntax.document import Node
from .dialects import Entry, asks_first, variable_names
from .host import Files, Host, LeftDirect, Link, Listed, Rule


class Codex(Host):
    name, title = "codex", "Codex"
    project_files = (".codex/config.toml",)
    sections = (("mcp_servers",),)
    runs_in_a_terminal = merges_entries = True
    own_keys = (
        *("tools", "default_tools_approval_mode", "supports_parallel_tool_calls"),
        *("omit_tools_from", "name", "type"),
    )
    direct_keys: ClassVar = {
        "http_headers_helper": "is a command that Codex runs for its connections",
        "experimental_environment": "starts it on another machine",
    }

    def user_files(self, files: Files) -> list[Path]:
        return [files.folder("CODEX_HOME", ".codex") / "config.toml"]

    def other_projects(self, files: Files) -> list[Path]:
        return [Path(os.path.realpath(it)) for it in self._projects(files).entries()]

    def why_off(self, server: Listed, files: Files) -> str | None:
        trust = self._projects(files).at(str(server.project), "trust_level")
        return "Codex does not trust this project" if trust.data == "untrusted" else None

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        for server in servers:
            tools = server.whole.at("tools")
            modes = {
                escape(name): settings.at("approval_mode")
                for name, settings in (tools.entries().items() if tools.is_table else ())
            }
            modes["*"] = server.whole.at("default_tools_approval_mode")
            yield from (Rule("ask", server.name, it) for it in modes if asks_first(modes[it]))

    def respell(self, entry: Entry) -> None:
        if "auth" in entry and entry["auth"].data != "oauth":
            raise LeftDirect("`auth` uses Codex's own login")
        if names := entry.pop("env_vars", None):
            if any(it.at("source").data == "remote" for it in names.items()):
                raise LeftDirect("`env_vars` takes a variable from another machine")
            entry["inherit_env"] = variable_names(names)

    def link_keys(self, link: Link, table: Node) -> dict[str, Any]:
        keys = super().link_keys(evolve(link, variables={}), table)
        passed = table.at("env_vars")
        more = [it for it in link.variables if it not in variable_names(passed).texts()]
        return keys | (
            {"env_vars": [it.as_typed() for it in passed.items()] + more} if more else {}
        )

    def _projects(self, files: Files) -> Node:
        return files.read(self.user_files(files)[0]).at("projects")
