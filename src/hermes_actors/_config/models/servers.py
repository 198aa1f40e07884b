"""Entries that speak MCP: servers, plugins and Hermes's tools."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from attrs import evolve, field, frozen

from .access import NO_KEY, Policy
from .context import Overrides
from .numbers import Bounds, Count, Port, Positive

Transport = Literal["stdio", "http", "sse", "websocket"]
Connection = Literal["per_client", "per_project", "per_agent", "shared"]

# Set in every child's environment, so that a gateway can tell that a gateway started it.
CHILD_MARK = "HERMES_ACTORS_CHILD"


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
    # By default, only a client that sees the server as itself is asked to open a URL.
    allow_url: bool | None = None


@frozen(kw_only=True)
class ClientCertificate:
    cert: Path
    key: Path | None = None
    passphrase: str | None = field(default=None, repr=False)


@frozen(kw_only=True)
class Network:
    """What the variables say of the way to other machines."""

    # Pairs of "http", "https", "all" or "no", and that variable's value.
    proxies: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    # The file or folder of the certificate authorities, in place of the system's.
    authorities: Path | None = None

    @classmethod
    def of(cls, variable: Callable[[str], str | None] = os.environ.get) -> "Network":
        names = {kind: f"{kind}_proxy" for kind in ("http", "https", "all", "no")}
        found = {kind: variable(name) or variable(name.upper()) for kind, name in names.items()}
        authorities = variable("SSL_CERT_FILE") or variable("SSL_CERT_DIR")
        return cls(
            proxies=tuple((kind, value) for kind, value in found.items() if value),
            authorities=Path(authorities) if authorities else None,
        )


@frozen(kw_only=True)
class OAuth:
    # The entry has not asked for OAuth, so requests go with no token while nobody is logged in.
    is_on_demand: bool = field(default=False, metadata=NO_KEY)
    flow: Literal["browser", "device", "client_credentials"] = "browser"
    per_agent: bool = False
    client_id: str | None = None
    client_secret: str | None = field(default=None, repr=False)
    token_endpoint_auth_method: (
        Literal["none", "client_secret_post", "client_secret_basic"] | None
    ) = None
    client_name: str = "hermes-actors"
    client_metadata_url: str | None = None
    issuer: str | None = None
    # With `False`, no request names a resource.
    resource: str | bool | None = None
    # `None` removes a parameter that would otherwise be sent.
    authorization_params: Mapping[str, str | None] = field(factory=dict, hash=False, repr=False)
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
    # Which of its client's variables it gets besides the usual few: all, or these names or globs.
    inherit_env: bool | tuple[str, ...] = False
    # A folder in which to look for `command` after the PATH.
    found_in: Path | None = None
    cwd: Path | None = None
    isolation: Isolation = Isolation()

    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(factory=dict, repr=False)
    ssl_verify: bool | Path = True
    client_cert: ClientCertificate | None = None
    oauth: OAuth | None = None
    network: Network = field(default=Network(), metadata=NO_KEY)

    connect_timeout: Positive = 60
    keepalive_interval: Annotated[float, Bounds(floor=5)] = 180
    idle_timeout_seconds: Positive | None = None
    max_lifetime_seconds: Positive | None = None
    max_memory_mb: Count | None = None
    supports_parallel_tool_calls: bool = True
    max_message_bytes: Count | None = None
    connection: Connection = "per_client"
    keeps_state: bool = True
    lazy: bool = False

    tools: ToolFilter = ToolFilter()
    overrides: Overrides = field(factory=dict, hash=False, metadata=NO_KEY)
    sampling: Sampling = Sampling()
    elicitation: Elicitation = Elicitation()
    roots: tuple[Root, ...] = ()
    trust: Literal["full", "untrusted"] = "full"
    pin: bool = False
    screen: bool = True
    # In the file, the policy's keys stand in the server's entry.
    policy: Policy = field(factory=Policy)

    # The names in its `${agent:NAME}`, which stand unfilled until it is given to an agent.
    agent_variables: tuple[str, ...] = field(default=(), metadata=NO_KEY)
    # The agent that it has been given to, if it is personal. See `for_agent`.
    agent: str | None = field(default=None, metadata=NO_KEY)
    holder: str | None = field(default=None, repr=False, metadata=NO_KEY)

    @property
    def is_personal(self) -> bool:
        """Whether each agent has credentials of its own for it."""
        return bool(self.agent_variables or (self.oauth and self.oauth.per_agent))

    @property
    def login_holder(self) -> str | None:
        """`None` stands for the login that all agents share, which is also the owner's."""
        return self.holder if self.oauth and self.oauth.per_agent else None

    def differs_at_start(self, other: "Server") -> bool:
        """Whether they differ in what a running server has been started with, or told."""
        return self.with_rules_of(other) != other

    def with_rules_of(self, other: "Server") -> "Server":
        """Take from `other` what a running server need not be told."""
        keys = ("policy", "trust", "pin", "lazy", "screen", "tools", "keeps_state", "max_memory_mb")
        live: dict[str, Any] = {key: getattr(other, key) for key in keys}
        return evolve(self, overrides=other.overrides, **live)


@frozen(kw_only=True)
class Plugin(Server):
    """Code of the owner's: the file `entry`, or a `function` of the embedding program."""

    transport: Transport | None = "stdio"
    protocol: Literal["auto", "legacy", "stateless"] = "legacy"
    connection: Connection = "shared"
    keeps_state: bool = False
    isolation: Isolation = Isolation(type="inline")
    entry: Path | None = None
    function: Callable[..., Any] | None = None
    # The shared resources that its worker opens. By default, those that its code names.
    resources: tuple[str, ...] | None = None
    # These describe the tool that has the entry's name.
    description: str | None = None
    params_schema: dict[str, Any] | None = None
    output_schema: dict[str, Any] | None = None


@frozen
class NamedFunction:
    """A function that the configuration names as `FILE.py:FUNCTION`."""

    path: Path
    attribute: str


@frozen(kw_only=True)
class Surface(Server):
    """Hermes's tools. `command` is Hermes's own, from which its `python` is found."""

    transport: Transport | None = "stdio"
    protocol: Literal["auto", "legacy", "stateless"] = "legacy"
    connection: Connection = "shared"
    keeps_state: bool = False
    home: Path
    python: str | None = None
