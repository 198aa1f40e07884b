"""The hosts that we know, and their servers as the loader and `import` need them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from attrs import evolve, frozen

from ..._addresses import source_name
from ..._errors import ConfigError
from ..models import Policy, PolicyRule
from ..origin import EDITOR_FOLDERS, Origin, git_root
from ..reader import Reader
from ..syntax.document import Bare, Fault, Node, table_of
from ..syntax.files import parse_file
from ..variables import literal
from .claude_code import ClaudeCode
from .claude_desktop import ClaudeDesktop
from .codex import Codex
from .cursor import Cursor
from .dialects import is_enabled, normalise
from .gemini import Gemini
from .hermes import Hermes
from .host import WORKSPACE, Files, Host, LeftDirect, Listed, Rule, map_texts
from .opencode import Opencode
from .sections import Sections, find_sections
from .vscode import VsCode
from .zed import Zed

HERMES, UNKNOWN = Hermes(), Host()
HOSTS = (
    ClaudeCode(),
    ClaudeDesktop(),
    Cursor(),
    VsCode(),
    Codex(),
    HERMES,
    Gemini(),
    Opencode(),
    Zed(),
)


@frozen
class HostFile:
    """A file in which a host lists servers: those of one project, or of all."""

    host: Host
    path: Path
    project: Path | None = None


def identify(origin: Origin, files: Files) -> HostFile:
    """Tell whose a file is: by its path, or else by keys that only one host has."""
    assert origin.path is not None
    path, folder = origin.path, Path(os.path.realpath(origin.folder))
    if origin.is_hermes:
        return HostFile(HERMES, path)
    for host in HOSTS:
        if path in host.user_files(files) or any(map(path.match, host.user_file_names)):
            return HostFile(host, path)
    for host in HOSTS:
        if any(map(path.match, host.project_files)):
            is_inside = origin.folder.name in EDITOR_FOLDERS
            project = Path(os.path.realpath(origin.folder.parent)) if is_inside else folder
            return HostFile(host, path, project)
    with suppress(ConfigError):  # Whoever reads the file next reports that.
        return HostFile(next((it for it in HOSTS if it.wrote(files.read(path))), UNKNOWN), path)
    return HostFile(UNKNOWN, path)


def files_for(folders: Iterable[Path], files: Files) -> Iterator[HostFile]:
    """Yield the user's files, and those that each host reads when it works in these folders."""
    users = [HostFile(host, path) for host in HOSTS for path in host.user_files(files)]
    seen = set()
    for file in [*users, *(it for folder in folders for it in _project_files(folder))]:
        if (
            os.path.isfile(file.path)
            and (key := (file.host, os.path.realpath(file.path))) not in seen
        ):
            seen.add(key)
            yield file


def _project_files(folder: Path) -> Iterator[HostFile]:
    """Above the folder we look only within its repository, since /tmp is anybody's."""
    top = git_root(folder) or folder
    for project in reversed([it for it in (folder, *folder.parents) if it.is_relative_to(top)]):
        for host in HOSTS:
            yield from (HostFile(host, project / name, project) for name in host.project_files)


def servers_in(file: HostFile, files: Files, reader: Reader | None = None) -> list[Listed]:
    """With a `reader`, the user named the file, so servers count wherever they stand in it."""
    servers = list(file.host.servers_in(file.path, file.project, files) if file.host.name else ())
    if servers or reader is None:
        return servers
    found = find_sections(files.read(file.path), reader).servers
    return [Listed(file.host, name, table, file.path, (), file.project) for name, table in found]


def layered(servers: Iterable[Listed]) -> list[Listed]:
    """Return the servers that are in force, each with the entry that it overrides beneath it."""
    top: dict[tuple[object, Path | None, str], Listed] = {}
    for server in sorted(servers, key=lambda it: (bool(it.project), it.is_local)):
        owner = server.host if server.host.name else server.file
        key = (owner, server.project, server.name)
        top[key] = evolve(server, beneath=top.get(key) or top.get((owner, None, server.name)))
    return list(top.values())


def open_file(origin: Origin, environ: Mapping[str, str]) -> tuple[Node, Origin]:
    assert origin.path is not None
    root = parse_file(origin.path)
    file = identify(origin, Files(environ, {origin.path: root}))
    return root, origin._replace(is_users=file.host is not UNKNOWN and file.project is None)


def read_host_file(root: Node, reader: Reader) -> tuple[Sections, tuple[PolicyRule, ...]]:
    """Read a file that is given as our configuration, as the host that it belongs to would."""
    origin = reader.origin
    files = Files(reader.environ, {origin.path: root} if origin.path else {})
    file = identify(origin, files) if origin.path else None
    if file is None or file.host is UNKNOWN:
        return find_sections(root, reader), ()
    if file.host is HERMES:  # Its file may be ours as well, so its entries are read as ours are.
        sections = find_sections(root, reader)
        listed = [Listed(HERMES, *it, file.path, (), None) for it in sections.servers]
        tables = [(it.name, _off(it) if HERMES.why_off(it, files) else it.table) for it in listed]
        return evolve(sections, servers=tables), ()

    sections = find_sections(root, reader, is_hosts=True)
    here = file.project or Path.cwd()
    listed = servers_in(file, files, reader)
    inside = [it for it in listed if it.reaches(here)]
    if len(inside) < len(listed):
        reader.warn(root, "a project's servers are loaded only when run in its folder")
    servers = list({it.name: it for it in layered(inside)}.values())
    rules = [it for it in file.host.rules(servers, here, files) if isinstance(it, Rule)]
    off = file.host.disabled_in(here, files, None if file.project else file.path)
    tables = [
        (it.name, _off(it) if it.name in off else _as_ours(it, rules, files, reader))
        for it in servers
    ]
    reader.variables.files += [path for path in files.documents if path != origin.path]
    asked = tuple(f"{source_name(it.server)}.{it.tools}" for it in rules if it.effect == "ask")
    policies = (PolicyRule(match=asked, policy=Policy(approval="required")),) if asked else ()
    ours = [it for it in sections.servers if it[0] not in dict(tables)]
    return evolve(sections, servers=tables + ours), policies


def _as_ours(server: Listed, rules: list[Rule], files: Files, reader: Reader) -> Node:
    """A mistake becomes the entry's fault, so that it costs that entry alone."""
    host = server.host
    try:
        if host.why_off(server, files) or not is_enabled(server.whole, reader):
            return _off(server)
        table = host.translate(server)
        if server.project:
            table = map_texts(table, str.replace, WORKSPACE, literal(str(server.project)))
        entry = table.entries()
        if server.project and "command" in entry:
            entry.setdefault("cwd", table.holding(literal(str(server.project))))
        if any(map(host.withholds, reader.environ)) and "inherit_env" in entry:
            names = [it for it in reader.environ if it.isidentifier() and not host.withholds(it)]
            entry["inherit_env"] = table.holding(list(names))
        denied = [
            it.tools for it in rules if it.effect == "deny" and it.server in ("*", server.name)
        ]
        if denied:
            entry = normalise(table.holding(table_of(entry)), reader)
            tools = entry["tools"].entries() if "tools" in entry else {}
            denied += reader.words(tools["exclude"]) if "exclude" in tools else ()
            entry["tools"] = table.holding(
                table_of(tools | {"exclude": table.holding(list(denied))})
            )
        return table.holding(table_of(entry))
    except LeftDirect as error:
        return server.table.holding(Fault(f"{error}; leave this server to {host.title}"))
    except ConfigError as error:
        return Node(Fault(str(error)), "")


def _off(server: Listed) -> Node:
    return server.table.holding(table_of({"enabled": server.table.holding(Bare("false"))}))
