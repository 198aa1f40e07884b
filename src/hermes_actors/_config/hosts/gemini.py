"""Gemini CLI. It passes on all its variables but those that look like credentials."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Literal

from ..syntax.document import Node
from .dialects import Entry
from .host import Files, Host, LeftDirect, Listed, Rule, respelt, rules_for

_WITHHELD = re.compile(
    "TOKEN|SECRET|PASSW|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT|CLIENT_ID|TENANT_ID|ACCOUNT"
    "|DB_URI|DATABASE_URL|CONNECTION_STRING|WEBHOOK",
    re.I,
)
_EFFECTS: dict[str, Literal["deny", "ask"]] = {"deny": "deny", "ask_user": "ask"}


class Gemini(Host):
    name, title = "gemini", "Gemini CLI"
    project_files = (".gemini/settings.json",)
    runs_in_a_terminal = passes_environment = timeout_is_in_ms = True
    # Its `trust` only spares the user a question.
    own_keys = ("trust", "extension")
    direct_keys: ClassVar = {"tcp": "is a transport of Gemini's own"}
    variable = "${{{}}}"

    def user_files(self, files: Files) -> list[Path]:
        return [self._folder(files) / "settings.json"]

    def wrote(self, root: Node) -> bool:
        return root.has("mcpServers") and (
            root.has("mcp", "excluded") or root.has("mcp", "allowed")
        )

    def why_off(self, server: Listed, files: Files) -> str | None:
        for settings in map(files.read, [*self.user_files(files), server.file]):
            if server.name in settings.at("mcp", "excluded").texts():
                return f"`mcp.excluded` in {settings.file} names it"
        lists = (
            files.read(it).at("mcp", "allowed") for it in [server.file, *self.user_files(files)]
        )
        allowed = next((it for it in lists if it.is_list), None)
        if allowed and not allowed.is_empty and server.name not in allowed.texts():
            return f"`mcp.allowed` in {allowed.file} leaves it out"
        switches = files.read(self._folder(files) / "mcp-server-enablement.json")
        return "disabled" if switches.at(server.name.lower(), "enabled").data == "false" else None

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        prefixes = {it.name: f"mcp_{it.name}_" for it in servers}
        paths = [
            *self.user_files(files),
            project / self.project_files[0],
            *(it.file for it in servers),
        ]
        for settings in map(files.read, dict.fromkeys(paths)):
            for name in settings.at("tools", "exclude").texts():
                yield from rules_for("deny", name, prefixes)
            for name in prefixes.keys() & settings.at("mcp", "excluded").texts():
                yield f"that {settings.file} excludes {name}"
        for path in sorted(self._folder(files).glob("policies/*.toml")):
            for rule in files.read(path).at("rule").items():
                effect = _EFFECTS.get(rule.at("decision").text())
                start = "".join(f"mcp_{it}_" for it in rule.at("mcpName").texts())
                globs = [start + it for it in rule.at("toolName").texts() or ["*"]]
                found = [it for glob in globs if effect for it in rules_for(effect, glob, prefixes)]
                if found and any(map(rule.has, ("argsPattern", "modes", "toolAnnotations"))):
                    yield f"the rule with conditions on line {rule.line} of {path}"
                elif not any(map(rule.has, ("commandPrefix", "commandRegex"))):
                    yield from found

    def respell(self, entry: Entry) -> None:
        provider = entry.pop("authProviderType", None)
        if provider and provider.data != "dynamic_discovery":
            raise LeftDirect("`authProviderType` uses Gemini's Google credentials")
        if url := entry.pop("httpUrl", None):
            entry |= {"url": url, "type": url.holding("http")}
        if tools := entry.get("includeTools"):  # A name may have its arguments after it.
            entry["includeTools"] = tools.holding([it.partition("(")[0] for it in tools.texts()])

    def placeholders(self, text: str, key: str, is_script: bool) -> str:
        """A variable that is not set is empty in `env`. In a script, it is left to the shell."""

        def spell(match: re.Match[str]) -> str:
            name = match["bare"] or match["name"]
            unset = f":-${name}" if is_script else ":-" if key == "env" else ""
            return f"${{{name}{match['default'] or unset}}}"

        pattern = r"\$(?:(?P<bare>[A-Za-z_]\w*)|\{(?P<name>\w+)(?P<default>:-[^{}]*)?\})"
        return respelt(text, pattern, spell)

    def withholds(self, variable: str) -> bool:
        return _WITHHELD.search(variable) is not None

    def _folder(self, files: Files) -> Path:
        return files.folder("GEMINI_CLI_HOME", "") / ".gemini"
