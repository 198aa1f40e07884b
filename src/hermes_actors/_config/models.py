"""The configuration as the rest of the gateway sees it: clean, complete and immutable.

Field names are the file's keys. Names that end in `_ms` are milliseconds; other times are seconds.
"""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from attrs import field, frozen

Transport = Literal["stdio", "http", "sse", "websocket"]
Exposure = Literal["stateless", "host-owned", "loop-bound"]
Naming = Literal["hermes", "dotted", "bare"]

# Set in every child's environment, so that a gateway can tell that a gateway started it.
CHILD_MARK = "HERMES_ACTORS_CHILD"


@frozen(kw_only=True)
class Bounds:
    """What a number in the file may be. One below `floor` is raised to it; the rest refuse."""

    above: float = -math.inf
    least: float = -math.inf
    most: float = math.inf
    floor: float | None = None


Positive = Annotated[float, Bounds(above=0)]
NotNegative = Annotated[float, Bounds(least=0)]
Count = Annotated[int, Bounds(least=1)]
Port = Annotated[int, Bounds(least=0, most=65535)]


@frozen(kw_only=True)
class ToolFilter:
    """Globs over a server's original tool names. `include=None` admits all, and `()` none."""

    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    resources: bool = True
    prompts: bool = True


@frozen(kw_only=True)
class Sampling:
    enabled: bool = True
    model: str | None = None
    allowed_models: tuple[str, ...] = ()
    max_rpm: Annotated[int, Bounds(floor=1)] = 10
    max_tokens_cap: Annotated[int, Bounds(floor=1)] = 4096
    timeout: Annotated[float, Bounds(floor=1)] = 30
    max_tool_rounds: Annotated[int, Bounds(floor=0)] = 5
    log_level: Literal["debug", "info", "warning"] = "info"


@frozen(kw_only=True)
class Elicitation:
    enabled: bool = True
    timeout: Annotated[float, Bounds(floor=1)] = 300
    allow_url: bool = False


@frozen(kw_only=True)
class ClientCertificate:
    cert: Path
    key: Path | None = None
    passphrase: str | None = field(default=None, repr=False)


@frozen(kw_only=True)
class OAuth:
    flow: Literal["browser", "client_credentials"] = "browser"
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    token_endpoint_auth_method: (
        Literal["none", "client_secret_post", "client_secret_basic"] | None
    ) = None
    client_name: str = "hermes-actors"
    client_metadata_url: str | None = None
    issuer: str | None = None
    resource: str | None = None
    scope: tuple[str, ...] | None = None
    redirect_host: str | None = None
    redirect_port: Port = 0
    redirect_uri: str | None = None
    timeout: Positive = 300
    user_agent: str | None = None
    assume_pkce_support: bool = False
    allow_insecure_http: bool = False


@frozen(kw_only=True)
class Root:
    uri: str
    name: str | None = None


@frozen(kw_only=True)
class Retry:
    max_retries: Annotated[int, Bounds(least=0)] | None = None
    backoff_ms: NotNegative | None = None


@frozen(kw_only=True)
class Breaker:
    failures: Count | None = None
    cooldown_ms: NotNegative | None = None


@frozen(kw_only=True)
class Policy:
    """How calls are made. `None` leaves a key to an earlier entry, or to its default."""

    timeout: Positive | None = None
    timeout_ms: Positive | None = None
    retry: Retry = Retry()
    idempotent: bool | None = None
    retryable: bool | None = None
    breaker: Breaker = Breaker()
    max_concurrency: Count | None = None
    approval: Literal["required", "none"] | None = None
    mode: Literal["sync", "async"] | None = None
    exposure: Exposure | None = None


@frozen(kw_only=True)
class PolicyRule:
    """An entry of `policies`. In the file, the policy's keys stand beside `match`."""

    match: tuple[str, ...]
    policy: Policy


@frozen(kw_only=True)
class Isolation:
    type: Literal["inline", "process", "sandbox", "container"] = "process"
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    network: bool = False
    memory_mb: Annotated[int, Bounds(least=16, most=2**30)] = 1024
    max_processes: Annotated[int, Bounds(least=4, most=2**22)] = 128
    image: str | None = None
    engine: tuple[str, ...] = ()

    @property
    def confines(self) -> bool:
        return self.type in ("sandbox", "container")


@frozen(kw_only=True)
class Server:
    """An MCP server. Exactly one of `command` and `url` is set."""

    name: str
    # None only with an http(s) URL: Streamable HTTP, falling back to SSE.
    transport: Transport | None = None
    protocol: Literal["auto", "legacy", "stateless"] = "auto"

    command: str | None = None
    args: tuple[str, ...] = field(default=(), repr=False)
    env: Mapping[str, str] = field(factory=dict, repr=False)
    cwd: Path | None = None
    isolation: Isolation = Isolation()

    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    ssl_verify: bool | Path = True
    client_cert: ClientCertificate | None = None
    oauth: OAuth | None = None

    connect_timeout: Positive = 60
    keepalive_interval: Annotated[float, Bounds(floor=5)] = 180
    idle_timeout_seconds: Positive | None = None
    max_lifetime_seconds: Positive | None = None
    supports_parallel_tool_calls: bool = True
    max_message_bytes: Count | None = None
    connection: Literal["shared", "per_agent"] = "shared"
    lazy: bool = False

    tools: ToolFilter = ToolFilter()
    sampling: Sampling = Sampling()
    elicitation: Elicitation = Elicitation()
    roots: tuple[Root, ...] = ()
    trust: Literal["full", "untrusted"] = "full"
    pin: bool = False
    screen: bool = True
    # In the file, the policy's keys stand in the server's entry.
    policy: Policy = Policy()


@frozen(kw_only=True)
class Plugin(Server):
    """Code of the owner's: the file `entry`, or a `function` of the embedding program."""

    transport: Transport | None = "stdio"
    protocol: Literal["auto", "legacy", "stateless"] = "legacy"
    isolation: Isolation = Isolation(type="inline")
    entry: Path | None = None
    function: Callable[..., Any] | None = None
    # Those that a worker opens. By default, those that its code names.
    resources: tuple[str, ...] | None = None
    # These describe the tool that has the entry's name.
    description: str | None = None
    params_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None


@frozen
class Resource:
    path: Path
    attribute: str


@frozen(kw_only=True)
class Credential:
    """With no `type`, or no place for an `api-key`, an OpenAPI spec says the rest."""

    type: Literal["api-key", "bearer", "basic"] | None = None
    secret: str = field(repr=False)
    username: str | None = None
    prefix: str | None = None
    header: str | None = None
    query: str | None = None
    cookie: str | None = None

    @property
    def lacks_a_place(self) -> bool:
        return self.type is None or (self.type == "api-key" and not (self.header or self.query))


@frozen(kw_only=True)
class Api:
    """How an HTTP API is reached."""

    # By the name of a security scheme, or under "".
    auth: Mapping[str, Credential] = field(factory=dict)
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    ssl_verify: bool | Path = True
    client_cert: ClientCertificate | None = None


@frozen(kw_only=True)
class OwnEntry:
    """That of a source which is not an MCP server to us."""

    name: str
    trust: Literal["full", "untrusted"] = "full"
    pin: bool = False
    policy: Policy = Policy()


@frozen(kw_only=True)
class ApiEntry(OwnEntry):
    api: Api = Api()
    max_response_bytes: Count = 8 * 1024 * 1024


@frozen(kw_only=True)
class HttpTool(ApiEntry):
    endpoint: str = field(default="", repr=False)
    method: str = "GET"
    # The arguments that go in the query although there is a body.
    query: tuple[str, ...] = ()
    description: str | None = None
    params_schema: dict[str, Any] = field(factory=dict)
    output_schema: dict[str, Any] | None = None


@frozen(kw_only=True)
class OpenApi(ApiEntry):
    # A file, or a URL.
    spec: Path | str = field(default="", repr=False)
    base_url: str | None = field(default=None, repr=False)
    include: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()


@frozen(kw_only=True)
class Bridge(OwnEntry):
    home: Path
    command: str | None = None
    env: Mapping[str, str] = field(factory=dict, repr=False)
    # Globs. `None` admits all.
    platforms: tuple[str, ...] | None = None
    conversations: tuple[str, ...] | None = None
    read_only: bool = False
    # By default, Hermes's media caches.
    media_folders: tuple[Path, ...] | None = None
    send_timeout: Positive = 60


@frozen(kw_only=True)
class Surface(Server):
    """Hermes's tools. `command` is Hermes's own, from which its `python` is found."""

    transport: Transport | None = "stdio"
    protocol: Literal["auto", "legacy", "stateless"] = "legacy"
    home: Path
    python: str | None = None


SourceEntry = Server | HttpTool | OpenApi | Bridge


@frozen(kw_only=True)
class Agent:
    name: str
    token: str | None = field(default=None, repr=False)
    anonymous: bool = False
    allow: tuple[str, ...] | None = None
    deny: tuple[str, ...] = ()
    can_approve: bool = False
    can_provide: bool = False
    # A harness has its own terminal and files, so it gets only stateless tools.
    profile: Literal["harness"] | None = None
    discovery: Literal["list", "search"] = "list"


OWNER = Agent(name="owner", can_approve=True)


@frozen(kw_only=True)
class ModelEndpoint:
    """An OpenAI-compatible endpoint that answers sampling requests: Hermes's `auxiliary.mcp`."""

    base_url: str
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)


@frozen(kw_only=True)
class Tls:
    cert: Path
    key: Path | None = None


@frozen(kw_only=True)
class Limits:
    """Bounds on what clients can make the gateway hold."""

    max_calls_in_flight: Count = 1024
    max_connections: Count = 4096
    max_sessions: Count = 2048
    session_idle_ms: Positive = 1_800_000
    shutdown_grace_ms: NotNegative = 5000
    idle_exit_ms: Positive = 600_000
    max_queued: Annotated[int, Bounds(least=0)] = 128
    max_tasks: Count = 256
    task_timeout_ms: Positive = 3_600_000
    approval_timeout_ms: Positive = 300_000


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
    allowed_hosts: tuple[str, ...] = ()
    allowed_origins: tuple[str, ...] = ()
    naming: Naming = "hermes"
    default_timeout_ms: Positive | None = None
    max_message_bytes: Count = 64 * 1024 * 1024
    limits: Limits = Limits()
    journal: JournalSettings = JournalSettings()


@frozen(repr=False)
class SharedStore:
    url: str
    # Those that logins are encrypted with. The first is the current one.
    keys: tuple[str, ...] = ()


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
    resources: Mapping[str, Resource] = field(factory=dict)
    policies: tuple[PolicyRule, ...] = ()
    agents: Mapping[str, Agent] = field(factory=dict)
    model_endpoint: ModelEndpoint | None = None
    # Entries that will not be started because something is wrong: name to reason.
    refused: Mapping[str, str] = field(factory=dict)
    warnings: tuple[str, ...] = ()
    # Every file that it was read from, or would be if that existed.
    files: tuple[Path, ...] = field(default=(), eq=False)
    # The file held nothing at all, as one does for a moment while it is being saved.
    is_blank: bool = False
    secrets_failure: str | None = None
    # Values that must never appear in an error or a log.
    secrets: frozenset[str] = field(default=frozenset(), repr=False)

    @property
    def servers(self) -> tuple[Server, ...]:
        """The entries that are MCP servers."""
        return tuple(entry for entry in self.entries if type(entry) is Server)
