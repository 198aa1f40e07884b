"""Entries that the gateway answers for itself: HTTP APIs and the bridge."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import field, frozen

from .access import NO_KEY, Policy
from .context import Overrides
from .numbers import Count, Positive
from .servers import ClientCertificate, Network


@frozen(kw_only=True)
class Credential:
    """A secret for an HTTP API. An OpenAPI spec may supply its `type` and its place."""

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
    # The names in those headers' `${agent:NAME}`, which are filled in for each call.
    agent_variables: tuple[str, ...] = ()
    ssl_verify: bool | Path = True
    client_cert: ClientCertificate | None = None
    network: Network = field(factory=Network)


@frozen(kw_only=True)
class OwnEntry:
    """The entry of a source that is not an MCP server."""

    name: str
    trust: Literal["full", "untrusted"] = "full"
    pin: bool = False
    policy: Policy = field(factory=Policy)
    overrides: Overrides = field(factory=dict, hash=False, metadata=NO_KEY)


@frozen(kw_only=True)
class ApiEntry(OwnEntry):
    api: Api = Api()
    max_response_bytes: Count = 8 * 1024 * 1024
    idempotency_header: str | None = None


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
