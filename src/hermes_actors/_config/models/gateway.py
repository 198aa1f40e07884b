"""The gateway's own settings, and the whole that holds them with the entries."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Literal

from attrs import evolve, field, frozen

from .access import NO_KEY, Agent, PolicyRule, Role
from .context import Search
from .numbers import Bounds, Count, NotNegative, Port, Positive
from .own_entries import Bridge, HttpTool, OpenApi, OwnEntry
from .servers import NamedFunction, Network, Server
from .teams import Auth, Notify

Naming = Literal["hermes", "dotted", "bare"]


SourceEntry = Server | HttpTool | OpenApi | Bridge
# The entry of any source, even of a built-in one that no file names.
Entry = Server | OwnEntry


@frozen(kw_only=True)
class ModelEndpoint:
    """An OpenAI-compatible endpoint that answers sampling requests: Hermes's `auxiliary.mcp`."""

    base_url: str
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    network: Network = field(default=Network(), metadata=NO_KEY)


@frozen(kw_only=True)
class Tls:
    cert: Path
    key: Path | None = None


@frozen(kw_only=True)
class Limits:
    """Bounds on what clients can make the gateway hold."""

    max_calls_in_flight: Count = 1024
    max_bytes_in_flight: Count | None = None
    max_connections: Count = 4096
    max_sessions: Count = 2048
    max_instances: Count = 512
    max_instances_per_agent: Count = 256
    session_idle_ms: Positive = 1_800_000
    shutdown_grace_ms: NotNegative = 5000
    shutdown_notice_ms: NotNegative = 3000
    idle_exit_ms: Positive = 600_000
    max_queued: Annotated[int, Bounds(least=0)] = 128
    max_tasks: Count = 256
    task_timeout_ms: Positive = 3_600_000
    approval_timeout_ms: Positive = 300_000
    max_kept_result_bytes: Count = 256 * 1024 * 1024
    kept_result_ms: Positive = 86_400_000
    max_scripts: Count = 64
    script_timeout_ms: Positive = 300_000
    script_compute_ms: Positive = 10_000
    script_memory_mb: Annotated[int, Bounds(least=16, most=2**20)] = 256
    max_script_calls: Annotated[int, Bounds(least=1, most=100_000)] = 1000
    max_script_output_bytes: Count = 1024 * 1024


@frozen(kw_only=True)
class JournalSettings:
    payloads: bool = True
    max_payload_bytes: Count = 2000
    max_age_days: Positive = 30
    max_bytes: Count = 256 * 1024 * 1024


@frozen(kw_only=True)
class Settings:
    """The plain keys of the `gateway:` section."""

    host: str = "127.0.0.1"
    port: Port = 8901
    tls: Tls | None = None
    # Where clients reach us through a proxy, with any prefix of the path and no slash at its end.
    public_url: str | None = None
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    naming: Naming = "hermes"
    default_timeout_ms: Positive | None = None
    max_message_bytes: Count = 64 * 1024 * 1024
    # Where packages are looked up for malware, or "off". `screening.osv_address` has the default.
    osv_url: str | None = field(default=None, repr=False)
    limits: Limits = Limits()
    journal: JournalSettings = JournalSettings()


@frozen(repr=False)
class SharedStore:
    url: str
    # The keys that encrypt logins. The first is the current one.
    keys: tuple[str, ...] = ()


@frozen
class Place:
    """Where a client works. Neither its folder nor its variables are ever stored or logged."""

    folder: Path = field(repr=False)
    environ: Mapping[str, str] = field(repr=False)


@frozen(kw_only=True)
class Servers:
    """The MCP servers of one place, read with its variables."""

    entries: tuple[Server, ...] = ()
    refused: Mapping[str, str] = field(factory=dict)
    disabled: tuple[str, ...] = ()
    # The names, in any of those three, that the project has and not the top of the file.
    of_project: frozenset[str] = frozenset()
    secrets: frozenset[str] = field(default=frozenset(), repr=False)


@frozen(kw_only=True)
class Config:
    """A loaded configuration. Get one from `load_config`; its fields are not a public interface."""

    path: Path | None = None
    # Its number, if it came from the store.
    version: int | None = None
    store: SharedStore | None = None
    hermes_home: Path
    # What clients are told that we are called.
    server_name: str = "hermes-actors"
    settings: Settings = Settings()
    entries: tuple[SourceEntry, ...] = ()
    # By its real path, each project's own servers, as the gateway's variables fill them in.
    projects: Mapping[Path, Servers] = field(factory=dict)
    # Blocks. It reads the servers again, for a project and with a client's variables.
    servers_at: Callable[[Place], Servers] = field(
        default=lambda _: Servers(), eq=False, repr=False
    )
    # In what `here` returns: the project of each server that is a project's own.
    scopes: Mapping[str, Path] = field(factory=dict)
    resources: Mapping[str, NamedFunction] = field(factory=dict)
    middleware: tuple[NamedFunction, ...] = ()
    policies: tuple[PolicyRule, ...] = ()
    agents: Mapping[str, Agent] = field(factory=dict)
    # Agents that are left out because their token is gone: name to reason.
    locked_out: Mapping[str, str] = field(factory=dict)
    roles: Mapping[str, Role] = field(factory=dict)
    auth: Auth | None = None
    notify: tuple[Notify, ...] = ()
    search: Search | None = None
    model_endpoint: ModelEndpoint | None = None
    # Entries that will not be started because something is wrong: name to reason.
    refused: Mapping[str, str] = field(factory=dict)
    # The names of the entries that are turned off.
    disabled: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Every file that it was read from, or would be if that existed.
    files: tuple[Path, ...] = field(default=(), eq=False)
    # Loads the same text with the variables as they are now.
    read_again: "Callable[[], Config] | None" = field(default=None, eq=False, repr=False)
    # The file held nothing at all, as one does for a moment while it is being saved.
    is_blank: bool = False
    has_gateway_section: bool = True
    secrets_failure: str | None = None
    # Values that must never appear in an error or a log.
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    # The secrets that are credentials for certain, and not just suspected.
    credentials: frozenset[str] = field(default=frozenset(), repr=False)

    def project_of(self, folder: Path) -> Path:
        """The deepest project that holds this real path, or else the folder itself."""
        return next((it for it in (folder, *folder.parents) if it in self.projects), folder)

    def here(self) -> "Config":
        """Return this with the servers of the working directory's project. It reads files."""
        project = self.project_of(Path.cwd())
        servers = self.servers_at(Place(project, os.environ))
        taken = {*(it.name for it in self.servers), *servers.of_project}
        return evolve(
            self,
            entries=(*servers.entries, *(it for it in self.entries if it.name not in taken)),
            refused={k: v for k, v in self.refused.items() if k not in taken} | {**servers.refused},
            disabled=(*self.disabled, *servers.disabled),
            scopes=dict.fromkeys(servers.of_project, project),
            secrets=self.secrets | servers.secrets,
        )

    @property
    def agent_names(self) -> tuple[str, ...]:
        """The names of all agents, with those that are locked out."""
        return (*self.agents, *self.locked_out)

    @property
    def servers(self) -> tuple[Server, ...]:
        """The entries that are MCP servers."""
        return tuple(entry for entry in self.entries if type(entry) is Server)
