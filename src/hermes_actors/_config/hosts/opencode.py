"""opencode. Its first version lists servers right under `mcp`, and its second in `mcp.servers`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from ..syntax.document import Node, table_of
from .dialects import Entry
from .host import Files, Host, Link, Listed, Rule, in_seconds, map_texts, respelt, rules_for

_NAMES = ("opencode.json", "opencode.jsonc")
_EFFECTS: dict[str, Literal["deny", "ask"]] = {"false": "deny", "deny": "deny", "ask": "ask"}


class Opencode(Host):
    name, title = "opencode", "opencode"
    project_files = (*_NAMES, *(f".opencode/{name}" for name in _NAMES))
    user_file_names = ("opencode/config.json",)
    sections = (("mcp",), ("mcp", "servers"))
    runs_in_a_terminal = merges_entries = passes_environment = timeout_is_in_ms = True
    own_keys = ("type", "codemode")
    link_type, env_key = "local", "environment"

    def user_files(self, files: Files) -> list[Path]:
        usual = [files.xdg_config / "opencode" / name for name in ("config.json", *_NAMES)]
        named = files.environ.get("OPENCODE_CONFIG")
        return usual + ([Path(named).absolute()] if named else [])

    def wrote(self, root: Node) -> bool:
        sections = (root.at(*keys) for keys in self.sections)
        tables = (
            it for section in sections if section.is_table for it in section.entries().values()
        )
        return any(it.is_table and it.at("type").data in ("local", "remote") for it in tables)

    def servers_in(self, path: Path, project: Path | None, files: Files) -> Iterator[Listed]:
        for server in super().servers_in(path, project, files):
            if server.keys not in (("mcp", "servers"), ("mcp", "timeout")) or server.table.has(
                "type"
            ):
                yield server

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        prefixes = {it.name: re.sub(r"[^A-Za-z0-9_-]", "_", it.name) + "_" for it in servers}

        def rules_in(settings: Node) -> Iterator[Rule | str]:
            for section in (settings.at("tools"), settings.at("permission")):
                is_restricted = False
                for glob, node in (
                    section.entries().items() if section.is_table else [("*", section)]
                ):
                    effect = _EFFECTS.get(
                        "".join((node.at("*") if node.is_table else node).texts())
                    )
                    found = list(rules_for(effect or "deny", glob, prefixes))
                    if effect:
                        is_restricted |= bool(found)
                        yield from found
                    elif found and is_restricted:
                        yield f"the exception for {glob} in {settings.file}"

        paths = [*self.user_files(files), *(project / it for it in self.project_files)]
        for settings in map(files.read, dict.fromkeys([*paths, *(it.file for it in servers)])):
            yield from rules_in(settings)
            if settings.has("permissions"):
                yield f"`permissions` in {settings.file}"
            for name, agent in settings.at("agent").entries().items():
                if any(rules_in(agent)):
                    yield f"the rules of the agent {name} in {settings.file}"

    def translate(self, server: Listed) -> Node:
        """A relative path in `{file:PATH}` starts at the file that holds it."""

        def in_full(text: str) -> str:
            return re.sub(r"\$\{file:(?![/~])", lambda _: f"${{file:{server.file.parent}/", text)

        return map_texts(super().translate(server), in_full)

    def respell(self, entry: Entry) -> None:
        if (command := entry.get("command")) and command.is_list and command.data:
            entry["command"], *args = command.items()
            entry["args"] = command.holding(list(args))
        if (oauth := entry.get("oauth")) and oauth.has("callbackPort"):
            # Claude Code's key of this name means `localhost`.
            keys = {"redirect_host": oauth.holding("127.0.0.1"), **oauth.entries()}
            entry["oauth"] = oauth.holding(table_of(keys))
        if (timeouts := entry.get("timeout")) and timeouts.is_table:
            del entry["timeout"]
            if timeouts.has("execution"):
                entry["timeout"] = timeouts.at("execution")
            if timeouts.has("startup"):
                entry["connect_timeout"] = in_seconds(timeouts.at("startup"))

    def placeholders(self, text: str, key: str, is_script: bool) -> str:
        """A variable that is not set is empty."""
        unset = "" if key in ("command", "cwd", "url") else ":-"

        def spell(match: re.Match[str]) -> str:
            return f"${{{match['name']}{unset}}}" if match["name"] else f"${match[0]}"

        return respelt(text, r"\$?\{env:(?P<name>\w+)\}|\{file:[^{}]+\}", spell)

    def link_keys(self, link: Link, table: Node) -> dict[str, Any]:
        keys = super().link_keys(link, table)
        argv = [keys["command"], *keys.pop("args")]
        return keys | {"command": argv}
