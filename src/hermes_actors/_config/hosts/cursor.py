"""Cursor. It does not say where it starts a server, so a project's link changes folder itself."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from .host import Files, Host, Listed, Rule, editor_placeholders, rules_for


class Cursor(Host):
    name, title = "cursor", "Cursor"
    project_files = (".cursor/mcp.json",)
    passes_environment = True
    has_cwd = starts_in_project = False

    def user_files(self, files: Files) -> list[Path]:
        return [files.home / ".cursor/mcp.json"]

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        prefixes = {it.name: f"{it.name}:" for it in servers}
        for path in (files.home / ".cursor/cli-config.json", project / ".cursor/cli.json"):
            for rule in files.read(path).at("permissions", "deny").texts():
                if found := re.fullmatch(r"Mcp\((.+)\)", rule):
                    yield from rules_for("deny", found[1], prefixes)

    def placeholders(self, text: str, key: str, is_script: bool) -> str:
        return editor_placeholders(text, key, is_script)
