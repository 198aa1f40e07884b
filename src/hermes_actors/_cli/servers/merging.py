"""Which of the servers in other programs' files are new to ours, and under what names."""

import os
from fnmatch import fnmatchcase
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from attrs import asdict, define, evolve, field

from ..._addresses import source_name
from ..._config.entries.remote import names_this_machine
from ..._config.entries.screening import screen, starts_a_gateway, starts_this_gateway
from ..._config.hosts.dialects import is_enabled
from ..._config.hosts.locating import locate
from ..._config.hosts.programs import HostFile, other_projects_servers, project_setting
from ..._config.hosts.sections import find_sections
from ..._config.loading import load_config
from ..._config.models import Config, Server, ToolFilter
from ..._config.origin import Origin
from ..._config.reader import Reader
from ..._config.syntax.document import Node
from ..._config.syntax.files import parse_file
from ..._config.variables import literal
from ..._errors import ConfigError
from .portable import Portable, make_portable

# Duplicates have these in common already, though they may spell them differently.
_IDENTITY = ("command", "args", "env", "url", "headers", "transport")
_RESTRICTING = ("tools", "trust", "pin", "isolation")


@define
class Plan:
    """What `import` would add to our file, and what becomes of each entry that it found."""

    target: Origin
    entries: dict[str, dict[str, Any]] = field(factory=dict)
    secrets: dict[str, str] = field(factory=dict)
    # Each entry that was found: its name, its host, and what becomes of it.
    rows: list[tuple[str, str, str]] = field(factory=list)
    has_problems: bool = False
    _present: Config = field(init=False)
    _servers: dict[str, Server] = field(init=False)
    # Our file's servers, with those that are disabled or refused.
    _typed: dict[str, Node] = field(init=False)
    _names: set[str] = field(init=False)
    # The servers of .mcp.json that the user said no to in Claude Code.
    _rejected: set[str] = field(factory=set, init=False)

    def __attrs_post_init__(self) -> None:
        assert self.target.path is not None
        exists = os.path.exists(self.target.path)
        self._present = load_config(self.target.path if exists else {})
        self._servers = {server.name: server for server in self._present.servers}
        reader = Reader(self.target, os.environ)
        self._typed = dict(find_sections(_parse(self.target), reader).servers) if exists else {}
        self._names = {*self._typed, *(entry.name for entry in self._present.entries)}

    def has(self, name: str) -> bool:
        return source_name(name) in map(source_name, self._names)

    def take_file(self, file: HostFile) -> None:
        origin = locate(file.path, os.environ, None)
        try:
            reader = Reader(origin, os.environ)
            root = _parse(origin)
            sections = find_sections(root, reader)
        except ConfigError as error:
            self._problem("", file.host, error)
            return
        if origin.path != self.target.path:
            for key in sections.gateway.keys() & {"policies", "agents", "tools"}:
                self.rows.append((f"gateway.{key}", file.host, "skipped: copy it by hand"))
        for folder, name in other_projects_servers(root):
            self.rows.append((name, file.host, f"skipped: import it from within {folder}"))
        for name in project_setting(root, "disabledMcpServers"):
            self.rows.append((name, file.host, "skipped: disabled in this folder"))
        self._rejected |= set(project_setting(root, "disabledMcpjsonServers"))
        own = project_setting(root, "mcpServers")
        for name, table in sections.servers:
            try:
                is_rejected = file.path.name == ".mcp.json" and name in self._rejected
                if is_rejected or not is_enabled(table, reader):
                    outcome = "skipped: disabled"
                else:
                    outcome = self._take(
                        name, table, origin, Path.cwd() if name in own else file.project
                    )
                self.rows.append((name, file.host, outcome))
            except ConfigError as error:
                self._problem(name, file.host, error)

    def _take(self, name: str, table: Node, origin: Origin, project: Path | None) -> str:
        found = make_portable(name, table, origin, self.target, self.secrets)
        if starts_this_gateway(found.server, self.target) or self._is_our_address(
            found.server.url or ""
        ):
            return "skipped: it is this gateway"
        if starts_a_gateway(found.server):
            return "skipped: it is a gateway with a file of its own, which you can import"
        if project is None and "${workspace" in str(table.value()):
            raise table.error(
                "uses the editor's workspace, but is not in a project's file. `add` it with the "
                "folder that you mean"
            )
        if not found.server.screen:
            raise table.error("has `screen: false`, which is not taken from another file")
        screen(found.server, table)
        if project and found.server.command and not found.server.cwd:
            server = evolve(found.server, cwd=project)
            found = evolve(found, server=server, entry=found.entry | {"cwd": literal(str(project))})
        for other, server in self._servers.items():
            if _are_duplicates(server, found.server):
                return self._merge(other, found)
        for other in self._present.refused:
            if other in self._typed and _is_typed_as(self._typed[other], found.entry):
                return f"already there, as {other}"
        free = next(it for n in count(1) if not self.has(it := f"{name}-{n}" if n > 1 else name))
        self._names.add(free)
        self._servers[free], self.entries[free] = found.server, found.entry
        self.secrets |= found.secrets
        outcome = "new" if free == name else f"new, as {free}: another has its name"
        wanted = [f"Set {', '.join(found.unset)}"] if found.unset else []
        return ". ".join([outcome, *wanted, *found.remarks])

    def _merge(self, name: str, found: Portable) -> str:
        """A setting that only one has is kept, since it may be a restriction."""
        if name not in self.entries:
            ours, theirs = self._servers[name], found.server
            lacking = [
                f"`{key}`"
                for key in _RESTRICTING
                if getattr(theirs, key) not in (getattr(ours, key), getattr(Server(name=name), key))
            ]
            return f"already there, as {name}" + f", without its {', '.join(lacking)}" * bool(
                lacking
            )
        entry, clashes = self.entries[name], []
        if "tools" in entry and "tools" in found.entry:
            tools = _strictest(self._servers[name].tools, found.server.tools)
            self._servers[name] = evolve(self._servers[name], tools=tools)
            entry["tools"] = found.entry["tools"] = _as_typed(tools)
        elif "tools" in found.entry:
            self._servers[name] = evolve(self._servers[name], tools=found.server.tools)
        for key, value in found.entry.items():
            if key not in _IDENTITY and entry.setdefault(key, value) != value:
                clashes.append(f"`{key}`")
        self.secrets |= {k: v for k, v in found.secrets.items() if f"${{{k}}}" in str(entry)}
        return f"merged into {name}" + f", without its own {', '.join(clashes)}" * bool(clashes)

    def _is_our_address(self, url: str) -> bool:
        parts = urlsplit(url)
        return names_this_machine(parts.hostname) and parts.port == self._present.settings.port

    def _problem(self, name: str, host: str, error: ConfigError) -> None:
        self.has_problems = True
        self.rows.append((name, host, f"not imported: {error}"))


def _are_duplicates(one: Server, other: Server) -> bool:
    keys = ("command", "args", "env", "url", "headers")
    is_same_place = one.cwd == other.cwd or None in (one.cwd, other.cwd)
    return is_same_place and all(getattr(one, key) == getattr(other, key) for key in keys)


def _strictest(one: ToolFilter, other: ToolFilter) -> ToolFilter:
    """Every `exclude` is kept. Where two patterns of `include` only overlap, neither is."""

    def is_within(name: str, glob: str) -> bool:
        # A `?` or a bracket would take a wildcard in `name` for one character.
        is_unclear = set(name) & set("*?[") and set(glob) & set("?[")
        return name == glob or (fnmatchcase(name, glob) and not is_unclear)

    def admits(tools: ToolFilter, name: str) -> bool:
        is_included = tools.include is None or any(is_within(name, it) for it in tools.include)
        return is_included and not any(is_within(name, it) for it in tools.exclude)

    both = ToolFilter(
        exclude=tuple(dict.fromkeys(one.exclude + other.exclude)),
        resources=one.resources and other.resources,
        prompts=one.prompts and other.prompts,
    )
    if one.include is None and other.include is None:
        return both
    named = dict.fromkeys((one.include or ()) + (other.include or ()))
    return evolve(both, include=tuple(it for it in named if admits(one, it) and admits(other, it)))


def _as_typed(tools: ToolFilter) -> dict[str, Any]:
    keys = asdict(tools, filter=lambda field, value: value != field.default)
    return {key: list(it) if isinstance(it, tuple) else it for key, it in keys.items()}


def _is_typed_as(node: Node, entry: dict[str, Any]) -> bool:
    """For an entry of ours that cannot be resolved, as long as one of its variables is not set."""
    typed = node.value() if node.is_table else {}
    return all(typed.get(key) == entry.get(key) for key in (*_IDENTITY[:-1], "cwd"))


def _parse(origin: Origin) -> Node:
    assert origin.path is not None
    return parse_file(origin.path)
