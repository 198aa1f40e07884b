"""Every server in the hosts' files: what it would be in ours, or why it cannot be."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from attrs import define, evolve, field

from ..._config.entries.remote import names_this_machine
from ..._config.entries.screening import (
    linked_source,
    screen,
    starts_a_gateway,
    starts_this_gateway,
)
from ..._config.hosts.dialects import is_enabled
from ..._config.hosts.host import Files, LeftDirect, Listed
from ..._config.hosts.locating import locate
from ..._config.hosts.programs import (
    HERMES,
    HOSTS,
    UNKNOWN,
    HostFile,
    files_for,
    identify,
    layered,
    servers_in,
)
from ..._config.hosts.sections import find_gateway
from ..._config.loading import load_config
from ..._config.models import Config
from ..._config.origin import in_memory
from ..._config.reader import Reader
from ..._config.syntax.files import parse_file
from ..._errors import ConfigError
from .editing import OwnFile, Scope
from .portable import Portable, make_portable, map_text, variables_in

IS_THIS_GATEWAY = "skipped: it is this gateway"
# An editor hands a link its open folder in these, since it starts the user's servers elsewhere.
_WORKSPACE = {
    "workspaceFolder": "WORKSPACE_FOLDER",
    "workspaceRoot": "WORKSPACE_FOLDER",
    "workspaceFolderBasename": "WORKSPACE_FOLDER_BASENAME",
}


@define(eq=False)
class Found:
    """A host's server, and what we make of it."""

    listed: Listed
    # Its entry as our file would have it, or `None` if it is off or cannot be read.
    portable: Portable | None = None
    # Why it is not taken.
    obstacle: str | None = None
    is_problem: bool = False
    # The source that it is a link to already.
    link: str | None = None
    # The name of the entry of ours that stands for it.
    source: str | None = None

    @property
    def origin(self) -> str:
        return self.listed.host.title or self.listed.file.name


@define
class Survey:
    """Every server that the hosts have, beside our file."""

    own: OwnFile
    files: Files = field(factory=lambda: Files(os.environ), init=False)
    found: list[Found] = field(factory=list, init=False)
    secrets: dict[str, str] = field(factory=dict, init=False)
    # For the user: a server, where it is from, its project, and what becomes of it.
    rows: list[tuple[str, str, Scope, str]] = field(factory=list, init=False)
    has_problems: bool = field(default=False, init=False)

    @cached_property
    def present(self) -> Config:
        return load_config(self.own.path if os.path.exists(self.own.path) else {})

    def survey(self, named: Sequence[Path] = ()) -> list[HostFile]:
        """Read the files that are named, or else this folder's and the user's. Return those.

        The other projects' files are read too, but only to see what each name means there.
        """
        here = list(files_for([Path.cwd()], self.files))
        chosen = [self._named(path) for path in named] or here
        servers = [it for file in chosen for it in self._read(file, is_named=bool(named))]
        folders = [*self.own.projects, *(it.project for it in servers if it.project)]
        for host in HOSTS:
            with suppress(ConfigError):
                folders += host.other_projects(self.files)
        for file in dict.fromkeys([*here, *files_for(dict.fromkeys(folders), self.files)]):
            if file not in chosen and not self._is_ours(file):
                with suppress(ConfigError):
                    servers += servers_in(file, self.files)
        self.found = list(map(self.assess, layered(servers)))
        return chosen

    def variables_for(self, found: Found) -> dict[str, str]:
        """Return the host's variables that our entry for a server needs, by our names for them."""
        assert found.portable is not None
        assert found.source is not None
        needed = variables_in(self.own.servers[found.listed.project][found.source])
        pairs: dict[str, str] = {}
        for theirs in found.portable.variables:
            # One whose name our .env had already was saved with a number.
            names = f"{_WORKSPACE.get(theirs, theirs)}|{theirs.upper()}(_\\d+)?"
            pairs |= {it: theirs for it in needed if re.fullmatch(names, it)}
        pairs |= {it: it for it in needed if it in found.portable.variables}
        return {ours: theirs for ours, theirs in pairs.items() if ours not in _WORKSPACE}

    def _named(self, path: Path) -> HostFile:
        return identify(locate(path, os.environ, None), self.files)

    def _is_ours(self, file: HostFile) -> bool:
        return os.path.realpath(file.path) == os.path.realpath(self.own.path)

    def _read(self, file: HostFile, *, is_named: bool) -> list[Listed]:
        title = file.host.title or file.path.name
        if self._is_ours(file):
            return []
        try:
            self.files.documents[file.path] = root = parse_file(file.path)
            for key in sorted(
                find_gateway(root).keys() & {"policies", "agents", "tools", "projects"}
            ):
                self.rows.append((f"gateway.{key}", title, None, "skipped: copy it by hand"))
            is_lenient = is_named or file.host is HERMES
            reader = Reader(locate(file.path, os.environ, None), os.environ) if is_lenient else None
            return servers_in(file, self.files, reader)
        except ConfigError as error:
            self.has_problems = True
            self.rows.append(("", title, file.project, f"not imported: {error}"))
            return []

    def assess(self, server: Listed) -> Found:
        found = Found(server)
        try:
            found.obstacle = self._obstacle(found)
        except LeftDirect as reason:
            found.obstacle = f"left direct: {reason}"
        except ConfigError as error:
            found.obstacle, found.is_problem = f"not imported: {error}", True
        return found

    def _obstacle(self, found: Found) -> str | None:
        listed = found.listed
        if listed.project and not os.path.isdir(listed.project):
            return "skipped: its folder is gone"
        if not is_enabled(listed.whole, Reader(in_memory(os.environ), os.environ)):
            return "skipped: disabled"
        if reason := listed.host.why_off(listed, self.files):
            return f"skipped: {reason}"
        if listed.host.merges_entries and not any(map(listed.whole.has, ("command", "url"))):
            return "skipped: it has no `command` or `url` of its own"
        found.portable = self.portable_of(listed)
        server = found.portable.server
        found.link = linked_source(server)
        if found.link is not None:
            return "already wired"
        if starts_this_gateway(server, self.own.origin) or self._is_our_address(server.url or ""):
            return IS_THIS_GATEWAY
        if starts_a_gateway(server):
            return "skipped: it is a gateway with a file of its own, which you can import"
        if not server.screen:
            raise listed.table.error("has `screen: false`, which is not taken from another file")
        screen(server, listed.table)
        return None

    def portable_of(self, server: Listed) -> Portable:
        # Only Hermes is known to fill in variables from the .env beside its file.
        has_own_paths = server.host in (HERMES, UNKNOWN)
        origin = locate(server.file, os.environ, None) if has_own_paths else in_memory(os.environ)
        origin = origin._replace(base=server.project or server.file.parent)
        table = server.host.translate(server)
        new = make_portable(
            server.name, table, origin, self.own.origin, self.secrets, server.project
        )
        if server.project or has_own_paths or server.host.runs_in_a_terminal:
            return new

        def from_the_editor(text: str, key: str) -> str:
            pattern = rf"(?<!\$)\$\{{({'|'.join(_WORKSPACE)})\}}"
            return re.sub(pattern, lambda it: f"${{{_WORKSPACE[it[1]]}:-{it[0]}}}", text)

        return evolve(new, entry=map_text(new.entry, from_the_editor))

    def _is_our_address(self, url: str) -> bool:
        parts = urlsplit(url)
        return names_this_machine(parts.hostname) and parts.port == self.present.settings.port
