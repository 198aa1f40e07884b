"""The pipeline, and the rule for errors: one in a server's entry costs that entry alone."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from attrs import define, evolve, field, frozen

from .._addresses import source_name
from .._errors import ConfigError
from .._home import STORE_VARIABLE
from .entries.access import read_agents, read_credentials, read_roles
from .entries.context import read_search
from .entries.remote import read_network, read_url
from .entries.rules import read_policies
from .entries.screening import check_osv_url, reason_to_load_nothing, screen, starts_this_gateway
from .entries.servers import read_server
from .entries.teams import read_notify, read_sign_in
from .entries.tools import read_middleware, read_resources, read_tool
from .hosts.dialects import is_enabled, normalise
from .hosts.locating import hermes_home, locate
from .hosts.programs import open_file, read_host_file
from .hosts.sections import Sections, find_gateway, named_entries
from .models import (
    Agent,
    Config,
    ModelEndpoint,
    NamedFunction,
    OpenApi,
    Place,
    Plugin,
    Server,
    Servers,
    Settings,
    SharedStore,
    SourceEntry,
)
from .origin import Origin, find_worktree, in_memory, in_project
from .reader import Reader, keys_of
from .secrets_command import load_secrets
from .syntax.document import Node
from .syntax.files import from_mapping
from .syntax.spelling import TRUE, sort_keys
from .syntax.text import spelt_out

Source = str | os.PathLike[str] | Mapping[str, Any] | None

_MAX_WARNINGS = 200
_OF_SOURCES = ("projects", "secrets", "store", "tools")

_KEY_VARIABLE = "HERMES_ACTORS_STORE_KEY"
_SHORTEST_KEY = 32
# With the name of a driver, as SQLAlchemy writes it.
_SCHEME = re.compile(r"postgres(?:ql)?(?:\+\w+)?://", re.I)


class Mistake(ConfigError):
    """A fatal mistake in a file that still tells who may come in, which a reload must heed."""

    def __init__(self, message: str, agents: Iterable[Agent] = ()) -> None:
        super().__init__(message)
        # These agents have only a name and credentials.
        self.agents = {agent.name: agent for agent in agents}


def load_config(
    source: Source = None,
    *,
    environ: Mapping[str, str] | None = None,
    profile: str | None = None,
) -> Config:
    """Load a configuration from a YAML, JSON or TOML file, or from a mapping.

    With no `source`, the file is the one that `HERMES_ACTORS_CONFIG` names, else `config.yaml` in
    our home, else Hermes's own; `profile` picks that of a Hermes profile instead. `environ`
    stands in for the process environment, which is never changed.

    A server whose entry is wrong is left out, and so is an agent whose token's variable or file is
    gone. The gateway reports why. Any other mistake raises `ConfigError`.
    """
    environ = os.environ if environ is None else environ
    return read_config(*open_source(source, environ, profile), environ)


def load_store(source: Source, environ: Mapping[str, str]) -> SharedStore | None:
    """Read only the store's settings, so that a mistake elsewhere does not matter."""
    root, origin = open_source(source, environ)
    reader = Reader(origin, environ)
    gateway = find_gateway(root)
    if "store" in gateway:
        _add_secrets(gateway, reader)
    return _read_store(gateway.get("store"), reader)


def open_source(
    source: Source, environ: Mapping[str, str], profile: str | None = None
) -> tuple[Node, Origin]:
    if isinstance(source, Mapping):
        if profile is not None:
            raise ConfigError("a profile names a file of Hermes's; it cannot go with a mapping")
        return from_mapping(source), in_memory(environ)
    return open_file(locate(source, environ, profile), environ)


def read_config(
    root: Node,
    origin: Origin,
    environ: Mapping[str, str],
    *,
    sources_alone: bool = False,
    starter: Mapping[str, str] | None = None,
) -> Config:
    """With `sources_alone`, skip what only a serving gateway needs, such as agents' tokens.

    `starter` is the environment of the link that has started this gateway. It fills in the
    gateway's own settings, but no source, since those serve the clients of other projects too.
    """
    reader = Reader(origin, environ if starter is None else {**environ, **starter})
    gateway = {k: v for k, v in find_gateway(root).items() if not sources_alone or k in _OF_SOURCES}
    sections = None
    try:
        secrets_failure = _add_secrets(gateway, reader)
        sections, hosts_rules = read_host_file(root, reader)
        config = _read_sections(root, evolve(sections, gateway=gateway), reader, environ)
    except ConfigError as error:
        if "agents" not in gateway and sections is None:
            raise  # The layout is at fault, so the agents may only be out of place.
        section = gateway.get("agents", root.holding([]))
        raise Mistake(str(error), read_credentials(section, reader)) from None
    read_again = partial(
        read_config, root, origin, environ, sources_alone=sources_alone, starter=starter
    )
    policies = (*hosts_rules, *config.policies)
    return evolve(config, policies=policies, secrets_failure=secrets_failure, read_again=read_again)


def _read_sections(
    root: Node, sections: Sections, reader: Reader, environ: Mapping[str, str]
) -> Config:
    gateway, origin = sections.gateway, reader.origin
    settings = reader.build(Settings, gateway)
    if not settings.host:
        raise gateway["host"].error("is empty; give an address or remove the key")
    check_osv_url(gateway.get("osv_url"), reader)
    policies = read_policies(gateway["policies"], reader) if "policies" in gateway else ()
    agents, locked_out = read_agents(gateway["agents"], reader) if "agents" in gateway else ({}, {})
    names = {*agents, *locked_out}
    roles = read_roles(gateway["roles"], reader, names) if "roles" in gateway else {}
    public_url, auth = read_sign_in(gateway, reader)
    if auth is not None and not any(role.groups for role in roles.values()):
        reader.warn(gateway["auth"], "lets nobody in until one of `gateway.roles` has `groups`")
    notify = read_notify(gateway["notify"], reader) if "notify" in gateway else ()
    search = read_search(gateway.get("search"), reader)
    store = _read_store(gateway.get("store"), reader)

    if environ is not reader.environ:
        reader.change_environ(environ)
    sources, tables = _Sources(reader), _ServerTables(origin, reader.variables.printed)
    if reason := _safe_mode(reader) or reason_to_load_nothing(origin.path, environ):
        reader.warn(root, f"no servers are loaded: {reason}")
        middleware: tuple[NamedFunction, ...] = ()
    else:
        middleware = read_middleware(gateway.get("middleware"), reader)
        sources.add_all(sections.servers, gateway.get("tools"))
        tables = evolve(tables, top=sections.servers, projects=_find_projects(gateway, reader))
    projects = {path: tables.read_project(path, reader) for path in tables.projects}
    model_endpoint = _model_endpoint(sections.model_endpoint, reader)

    return Config(
        path=origin.path,
        store=store,
        hermes_home=hermes_home(origin, environ),
        settings=evolve(settings, public_url=public_url),
        entries=_share_out_files(sources.entries),
        projects=projects,
        servers_at=tables.read,
        resources=read_resources(gateway["resources"], reader) if "resources" in gateway else {},
        middleware=middleware,
        policies=policies,
        agents=agents,
        locked_out=locked_out,
        roles=roles,
        auth=auth,
        notify=notify,
        search=search,
        model_endpoint=model_endpoint,
        refused=sources.refused,
        disabled=tuple(sources.disabled),
        warnings=_bounded(reader.warnings),
        files=(
            *filter(None, [origin.path]),
            *reader.variables.files,
            *_code_and_specs(sources.entries),
            *(it.path for it in middleware),
        ),
        is_blank=root.is_null,
        has_gateway_section=bool(gateway),
        credentials=frozenset(reader.secrets.certain),
        secrets=frozenset(reader.secrets.values),
    )


@define
class _Sources:
    """The sources that were read so far, and those that were refused or are disabled."""

    reader: Reader
    # That of the file, where the reader's is that of a project in it.
    file: Origin | None = None
    entries: list[SourceEntry] = field(factory=list)
    refused: dict[str, str] = field(factory=dict)
    disabled: list[str] = field(factory=list)
    # The entry that has each name, as the name is spelt in a tool's address.
    claims: dict[str, tuple[str, Node]] = field(factory=dict)

    @property
    def servers(self) -> tuple[Server, ...]:
        return tuple(entry for entry in self.entries if type(entry) is Server)

    def add_all(self, servers: Sequence[tuple[str, Node]], tools: Node | None) -> None:
        for entries, add in [
            (servers, self._add_server),
            (named_entries(tools) if tools else [], self._add_tool),
        ]:
            for name, table in entries:
                label = self._label(name, table)
                try:
                    if is_enabled(table, self.reader):
                        self._claim(name, table)
                        add(name, table)
                    else:
                        self.disabled.append(name)
                except ConfigError as error:
                    if self.reader.awaits(error):
                        self.reader.warn(table, "only a replica can check it, with its variables")
                    else:
                        self.refused[label] = str(error)

    def _add_server(self, name: str, table: Node) -> None:
        entry = normalise(table, self.reader)
        server = read_server(name, table, entry, self.reader)
        self.reader.secrets.add_server(server)
        if starts_this_gateway(server, self.file or self.reader.origin):
            self.reader.warn(table, "skipped: it would start this gateway itself, without end")
            return
        screen(server, table)
        self.entries.append(server)

    def _add_tool(self, name: str, table: Node) -> None:
        self.entries.append(read_tool(name, table, self.reader))

    def _claim(self, name: str, table: Node) -> None:
        _, first = self.claims.setdefault(source_name(name), (name, table))
        if name and first is not table:
            place = f"{first.key} on line {first.line}" if first.line else first.key
            raise table.error(f"its name clashes with {place} (a dot counts as _); rename one")

    def _label(self, name: str, table: Node) -> str:
        """Name a refusal, but never with the name of another entry, which may be running."""
        first, _ = self.claims.get(source_name(name), (None, None))
        if not name:
            return spelt_out(table.key)
        return spelt_out(f"{name} ({table.key})" if first == name else name)


@frozen
class _ServerTables:
    """The servers as the file has them, which are read again for each client."""

    origin: Origin
    # The secrets command is run for the gateway alone, since it may ask a person.
    printed: dict[str, str]
    top: Sequence[tuple[str, Node]] = ()
    projects: Mapping[Path, Sequence[tuple[str, Node]]] = field(factory=dict)

    def read(self, place: Place) -> Servers:
        """`place.folder` is the client's project. Its servers beat those of the same name."""
        reader = Reader(self.origin._replace(project=place.folder), place.environ)
        reader.variables.add_printed(self.printed)
        own, common = self.read_project(place.folder, reader), _Sources(reader)
        taken = set(map(source_name, own.of_project))
        common.add_all([it for it in self.top if source_name(it[0]) not in taken], None)
        return Servers(
            entries=(*common.servers, *own.entries),
            refused={**common.refused, **own.refused},
            disabled=(*common.disabled, *own.disabled),
            of_project=own.of_project,
            secrets=frozenset(reader.secrets.values),
        )

    def read_project(self, project: Path, reader: Reader) -> Servers:
        tables = self.projects.get(project, ())
        # Hosts give a git worktree the servers of its repository, so its links name those.
        if project not in self.projects and (worktree := find_worktree(project)):
            project, tables = worktree[0], self.projects.get(worktree[1], ())
        with reader.reading_from(in_project(reader.origin, project)):
            (sources := _Sources(reader, self.origin)).add_all(tables, None)
        return Servers(
            entries=sources.servers,
            refused=sources.refused,
            disabled=tuple(sources.disabled),
            of_project=frozenset(name for name, _ in tables),
        )


def _find_projects(gateway: dict[str, Node], reader: Reader) -> dict[Path, list[tuple[str, Node]]]:
    projects: dict[Path, list[tuple[str, Node]]] = {}
    for key, table in gateway["projects"].entries().items() if "projects" in gateway else ():
        path = Path(os.path.realpath(reader.path(table.holding(key))))
        if path in projects:
            raise table.error("is the same folder as another project; merge the two")
        servers = reader.known_keys(table, ("mcp_servers",)).get("mcp_servers")
        projects[path] = named_entries(servers) if servers else []
    return projects


def _add_secrets(gateway: dict[str, Node], reader: Reader) -> str | None:
    """Run `secrets.command`, if there is one. Return why it failed, if it did."""
    if "secrets" not in gateway or gateway["secrets"].is_empty:
        return None
    return load_secrets(gateway["secrets"], reader, reader.environ)


def _share_out_files(entries: list[SourceEntry]) -> tuple[SourceEntry, ...]:
    """Where several entries name one plugin, a tool belongs to the entry that has its name."""

    def own_share(plugin: Plugin) -> Plugin:
        others = [it.name for it in plugins if it.entry == plugin.entry and it is not plugin]
        return evolve(plugin, tools=evolve(plugin.tools, exclude=(*plugin.tools.exclude, *others)))

    plugins = [entry for entry in entries if isinstance(entry, Plugin)]
    return tuple(own_share(entry) if isinstance(entry, Plugin) else entry for entry in entries)


def _code_and_specs(entries: list[SourceEntry]) -> Iterator[Path]:
    for entry in entries:
        if isinstance(entry, Plugin) and entry.entry is not None:
            yield entry.entry
        elif isinstance(entry, OpenApi) and isinstance(entry.spec, Path):
            yield entry.spec


def _safe_mode(reader: Reader) -> str | None:
    is_on = (reader.variables.get("HERMES_SAFE_MODE") or "").strip().lower() in TRUE
    return "HERMES_SAFE_MODE is on" if is_on else None


def _model_endpoint(section: Node | None, reader: Reader) -> ModelEndpoint | None:
    if section is None:
        return None
    try:
        keys, _ = sort_keys(section, keys_of(ModelEndpoint))
        keys = {key: node for key, node in keys.items() if not node.is_empty}
        if "base_url" not in keys:
            return None
        read_url(keys["base_url"], reader, ("http", "https"))
        endpoint = evolve(reader.build(ModelEndpoint, keys), network=read_network(reader))
    except ConfigError as error:
        reader.warnings.append(f"{error}. Until then, no model answers sampling requests")
        return None
    reader.secrets.add(endpoint.api_key)
    return endpoint


def _bounded(warnings: list[str]) -> tuple[str, ...]:
    distinct = list(dict.fromkeys(warnings))
    extra = len(distinct) - _MAX_WARNINGS
    return (*distinct[:_MAX_WARNINGS], *([f"and {extra} more warnings"] if extra > 0 else []))


def _read_store(node: Node | None, reader: Reader) -> SharedStore | None:
    """Read `gateway.store`, and the keys that encrypt the logins in it."""
    environ = reader.environ
    if url := environ.get(STORE_VARIABLE, "").strip():
        node = Node("", f"--store or {STORE_VARIABLE}")
    elif node is None and STORE_VARIABLE in reader.variables and STORE_VARIABLE not in environ:
        advice = f"it counts only in the environment; write `gateway.store: ${{{STORE_VARIABLE}}}`"
        reader.warn(Node("", f"{STORE_VARIABLE} in .env"), advice)
        return None
    elif node is None or reader.origin.is_draft or node.is_empty or not (url := reader.word(node)):
        return None
    if not (scheme := _SCHEME.match(url)):
        raise node.error("must start with postgresql://. Without it, SQLite in the home is used")
    keys = (reader.variables.get(_KEY_VARIABLE) or "").replace(",", " ").split()
    if any(len(key) < _SHORTEST_KEY for key in keys):
        raise ConfigError(
            f"{_KEY_VARIABLE} is too short: a key has at least {_SHORTEST_KEY} characters. Make "
            "one with `openssl rand -hex 32`"
        )
    reader.secrets.search(url)
    for key in keys:
        reader.secrets.add(key)
    return SharedStore(f"postgresql://{url[scheme.end() :]}", tuple(keys))
