"""The entries in our file: where each one stands, and the changes that are planned for them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import define, field, frozen

from ..._addresses import source_name
from ..._config.hosts.sections import named_entries
from ..._config.origin import Origin
from ..._config.reader import Reader
from ..._config.syntax.document import Keys, Node
from ..._config.syntax.editing import Changes, edit
from ..._config.syntax.files import parse
from ..._config.syntax.spelling import fold
from ..._config.variables import literal
from ..._errors import ConfigError
from .own_files import current_text

Typed = dict[str, Any]
# A project, or None for the top of the file.
Scope = Path | None

_SECTIONS = ("mcpservers", "servers")


@frozen
class Change:
    """Keys to set in one mapping of our file. `None` removes one."""

    keys: Keys
    values: Changes
    keep_comments: bool = True


@define
class OwnFile:
    """Our file, as it will be once its `changes` are made."""

    origin: Origin
    path: Path = field(init=False)
    root: Node = field(init=False)
    # Every server, even those that are disabled or refused.
    servers: dict[Scope, dict[str, Typed]] = field(factory=lambda: {None: {}}, init=False)
    changes: list[Change] = field(factory=list, init=False)
    _sections: dict[Scope, Keys] = field(factory=dict, init=False)
    places: dict[tuple[Scope, str], Keys] = field(factory=dict, init=False)

    def __attrs_post_init__(self) -> None:
        assert self.origin.path is not None
        self.path = self.origin.path
        self.root = parse(current_text(self.path), self.path)
        for scope, keys in self._find_sections():
            self._sections.setdefault(scope, keys)
            servers, section = self.servers.setdefault(scope, {}), self.root.at(*keys)
            for name, node in [] if isinstance(section.data, str) else named_entries(section):
                servers[name], self.places[scope, name] = {}, (*keys, name)
                with suppress(ConfigError):
                    servers[name] = node.as_typed() if node.is_table else {}

    @property
    def projects(self) -> list[Path]:
        return [scope for scope in self.servers if scope]

    def project_of(self, folder: Path) -> Scope:
        return next((it for it in (folder, *folder.parents) if it in self.servers), None)

    def keys_of(self, *words: str) -> Keys:
        """Return these keys as the file spells them."""
        keys: Keys = ()
        for word in words:
            table = self.root.at(*keys)
            typed = table.entries() if table.is_table else ()
            keys += (next((key for key in typed if fold(key) == fold(word)), word),)
        return keys

    def find(self, scope: Scope, name: str) -> str | None:
        """Reports show a dot as `_`, so two names that differ only in that are one."""
        names = self.servers.get(scope, {})
        alike = (it for it in names if source_name(it) == source_name(name))
        return name if name in names else next(alike, None)

    def is_taken(self, scope: Scope, name: str) -> bool:
        tools = named_entries(self.root.at(*self.keys_of("gateway", "tools")))
        others = {source_name(it) for it, _ in tools}
        return self.find(scope, name) is not None or source_name(name) in others

    def add(self, scope: Scope, name: str, entry: Typed) -> None:
        if scope not in self._sections:
            project = (*self.keys_of("gateway", "projects"), literal(str(scope))) if scope else ()
            self._sections[scope] = (*project, "mcp_servers")
        self.servers.setdefault(scope, {})[name] = entry
        self.places[scope, name] = (*self._sections[scope], name)
        values = {name: entry}
        # Each change has the whole file parsed again, so a run of new entries is made one.
        last = self.changes[-1] if self.changes else None
        if last and last.keys == self._sections[scope] and None not in last.values.values():
            values = {**self.changes.pop().values, **values}
        self.changes.append(Change(self._sections[scope], values))

    def update(self, scope: Scope, name: str, values: Changes) -> None:
        self.servers[scope][name] = {**self.servers[scope][name], **values}
        self.changes.append(Change(self.places[scope, name], values))

    def remove(self, scope: Scope, name: str, *, keep_comments: bool = False) -> Typed:
        self.changes.append(Change(self.places[scope, name][:-1], {name: None}, keep_comments))
        return self.servers[scope].pop(name)

    def edited(self, text: str) -> str:
        # In a new file, the servers come before `gateway:`.
        for it in sorted(self.changes, key=lambda it: it.keys[0] == "gateway"):
            text = edit(text, self.path, (it.keys, it.values), keep_comments=it.keep_comments)
        return text

    def _find_sections(self) -> Iterator[tuple[Scope, Keys]]:
        for keys in [(), self.keys_of("gateway"), self.keys_of("mcp")]:
            table = self.root.at(*keys)
            names = table.entries() if table.is_table else ()
            yield from ((None, (*keys, name)) for name in names if fold(name) in _SECTIONS)
        projects, reader = self.keys_of("gateway", "projects"), Reader(self.origin, os.environ)
        for key, table in self.root.at(*projects).entries().items():
            project = Path(os.path.realpath(reader.path(table.holding(key))))
            name = next((it for it in table.entries() if fold(it) == "mcpservers"), "mcp_servers")
            yield project, (*projects, key, name)
