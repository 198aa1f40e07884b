"""VS Code. It starts a project's server at the root of that project."""

import re
from pathlib import Path

from ..syntax.document import table_of
from .dialects import Entry
from .host import Files, Host, LeftDirect, Listed, editor_placeholders


class VsCode(Host):
    name, title = "vscode", "VS Code"
    project_files = (".vscode/mcp.json",)
    user_file_names = ("User/mcp.json",)
    sections = (("servers",),)
    passes_environment = True
    link_type = "stdio"

    def user_files(self, files: Files) -> list[Path]:
        return [files.app_settings / "Code/User/mcp.json"]

    def respell(self, entry: Entry) -> None:
        rules, switch = entry.pop("sandbox", None), entry.get("sandboxEnabled")
        if rules and switch and switch.data == "true":
            raise LeftDirect("`sandbox` has rules that only VS Code enforces")
        if "url" in entry and entry["url"].text().startswith(("unix:", "pipe:")):
            raise LeftDirect("its `url` is a local socket, which only VS Code reaches")
        if (env := entry.get("env")) and env.has("PATH") and env.at("PATH").texts():
            # VS Code adds this one variable to its own, and does not replace it.
            path = env.at("PATH").holding("${env:PATH}:" + env.at("PATH").text())
            entry["env"] = env.holding(table_of(env.entries() | {"PATH": path}))

    def placeholders(self, text: str, key: str, is_script: bool) -> str:
        text = editor_placeholders(text, key, is_script)
        # VS Code takes a variable that is not set for an empty one.
        is_optional = key in ("env", "args", "headers")
        return re.sub(r"\$\{env:(\w+)\}", r"${\1:-}", text) if is_optional else text

    def why_not_wired(self, server: Listed, files: Files) -> str | None:
        if server.table.at("sandboxEnabled").data == "true":
            return "VS Code's sandbox would keep a link from the gateway"
        if not server.table.at("dev").is_empty:
            return "`dev` restarts or debugs the process that VS Code started"
        return None
