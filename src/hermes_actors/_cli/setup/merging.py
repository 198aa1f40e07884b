"""Which of the servers in other programs' files are new to ours, and under what names."""

import os
from itertools import count
from typing import Any
from urllib.parse import urlsplit

from attrs import define, field

from ..._config import Config, load_config
from ..._config.dialects import is_enabled
from ..._config.document import Node
from ..._config.files import read_text
from ..._config.locating import Origin, locate
from ..._config.models import Server
from ..._config.oauth import is_loopback
from ..._config.parsing import parse
from ..._config.screening import screen
from ..._config.sections import find_sections
from ..._config.self_start import starts_a_gateway
from ..._config.structuring import Reader
from ..._errors import ConfigError
from .hosts import HostFile
from .portable import Portable, make_portable

# Duplicates have these in common already, though they may spell them differently.
_IDENTITY = ("command", "args", "env", "url", "headers", "transport")


@define
class Plan:
    target: Origin
    entries: dict[str, dict[str, Any]] = field(factory=dict)
    secrets: dict[str, str] = field(factory=dict)
    # Each entry that was found: its name, its host, and what becomes of it.
    rows: list[tuple[str, str, str]] = field(factory=list)
    has_problems: bool = False
    _present: Config = field(init=False)
    _servers: dict[str, Server] = field(init=False)
    _names: set[str] = field(init=False)

    def __attrs_post_init__(self) -> None:
        assert self.target.path is not None
        exists = os.path.exists(self.target.path)
        self._present = load_config(self.target.path if exists else {})
        self._servers = {server.name: server for server in self._present.servers}
        self._names = _names_in(self.target) if exists else set()
        self._names |= {entry.name for entry in self._present.entries}

    def has(self, name: str) -> bool:
        return name.replace(".", "_") in {each.replace(".", "_") for each in self._names}

    def take_file(self, file: HostFile) -> None:
        origin = locate(file.path, os.environ, None)
        try:
            reader = Reader(origin, os.environ)
            servers = _servers_of(origin, reader)
        except ConfigError as error:
            self._problem("", file.host, error)
            return
        for name, table in servers:
            try:
                is_on = is_enabled(table, reader)
                outcome = self._take(name, table, origin, file) if is_on else "skipped: disabled"
                self.rows.append((name, file.host, outcome))
            except ConfigError as error:
                self._problem(name, file.host, error)

    def _take(self, name: str, table: Node, origin: Origin, file: HostFile) -> str:
        found = make_portable(name, table, origin, self.target, self.secrets)
        if starts_a_gateway(found.server) or self._is_our_address(found.server.url or ""):
            return "skipped: it is this gateway"
        if not found.server.screen:
            raise table.error("has `screen: false`, which is not taken from another file")
        screen(found.server, table)
        for other, server in self._servers.items():
            if _are_duplicates(server, found.server):
                return self._merge(other, found)
        if found.unset and name in self._present.refused:
            return f"already there. Set {', '.join(found.unset)}"
        free = next(it for n in count(1) if not self.has(it := f"{name}-{n}" if n > 1 else name))
        self._names.add(free)
        self._servers[free], self.entries[free] = found.server, found.entry
        if file.project and found.server.command:
            found.entry.setdefault("cwd", str(file.project))
        self.secrets |= found.secrets
        outcome = "new" if free == name else f"new, as {free}: another has its name"
        return f"{outcome}. Set {', '.join(found.unset)}" if found.unset else outcome

    def _merge(self, name: str, found: Portable) -> str:
        """A setting that only one has is kept, since it may be a restriction."""
        if name not in self.entries:
            return f"already there, as {name}"
        entry, clashes = self.entries[name], []
        for key, value in found.entry.items():
            if key not in _IDENTITY and entry.setdefault(key, value) != value:
                clashes.append(f"`{key}`")
        self.secrets |= {k: v for k, v in found.secrets.items() if f"${{{k}}}" in str(entry)}
        return f"merged into {name}" + f", without its own {', '.join(clashes)}" * bool(clashes)

    def _is_our_address(self, url: str) -> bool:
        parts = urlsplit(url)
        return is_loopback(parts.hostname) and parts.port == self._present.settings.port

    def _problem(self, name: str, host: str, error: ConfigError) -> None:
        self.has_problems = True
        self.rows.append((name, host, f"not imported: {error}"))


def _are_duplicates(one: Server, other: Server) -> bool:
    keys = ("command", "args", "env", "url", "headers")
    is_same_place = one.cwd == other.cwd or None in (one.cwd, other.cwd)
    return is_same_place and all(getattr(one, key) == getattr(other, key) for key in keys)


def _servers_of(origin: Origin, reader: Reader) -> list[tuple[str, Node]]:
    assert origin.path is not None
    return find_sections(parse(read_text(origin.path), origin.path), reader).servers


def _names_in(origin: Origin) -> set[str]:
    """With those that are disabled or refused."""
    return {name for name, _ in _servers_of(origin, Reader(origin, os.environ))}
