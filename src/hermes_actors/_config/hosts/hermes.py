"""Hermes Agent. Our own file has its keys and its variables, so an entry needs little change."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ..origin import in_memory
from ..syntax.document import Node, table_of
from .host import Files, Host, Listed, Rule
from .locating import hermes_home


class Hermes(Host):
    name, title = "hermes", "Hermes"
    sections = (("mcp_servers",),)
    variable = "${{{}}}"

    def user_files(self, files: Files) -> list[Path]:
        return [hermes_home(in_memory(files.environ), files.environ) / "config.yaml"]

    def why_off(self, server: Listed, files: Files) -> str | None:
        disabled = files.read(server.file).at("agent", "disabled_toolsets").texts()
        is_off = server.name in disabled or f"mcp-{server.name}" in disabled
        return "it is in `agent.disabled_toolsets`" if is_off else None

    def rules(self, servers: Sequence[Listed], project: Path, files: Files) -> Iterator[Rule | str]:
        """All platforms share one merged entry, so it has only what each of them had."""
        for path in dict.fromkeys(it.file for it in servers):
            root = files.read(path)
            names = set(root.at("mcp_servers").entries())
            for platform, toolsets in root.at("platform_toolsets").entries().items():
                chosen = names.intersection(toolsets.texts())
                if (
                    chosen
                    and "no_mcp" not in toolsets.texts()
                    and (hidden := sorted(names - chosen))
                ):
                    yield from (Rule("deny", name) for name in hidden)
                    yield (
                        f"`platform_toolsets.{platform}` for that platform alone, so every "
                        f"platform is denied {', '.join(hidden)}"
                    )

    def translate(self, server: Listed) -> Node:
        """To Hermes, an empty `include` is none, and any other puts `exclude` out of force."""
        entry, tools = server.table.entries(), server.table.at("tools")
        if tools.has("include"):
            unused = "include" if tools.at("include").is_empty else "exclude"
            used = {key: node for key, node in tools.entries().items() if key != unused}
            entry["tools"] = tools.holding(table_of(used))
        return server.table.holding(table_of(entry))
