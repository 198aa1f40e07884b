"""What an instance is started with, and who may share it."""

import hashlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from attrs import evolve, field, frozen

from ..._calls.client import Client, Features
from ..._config.models import Place, Server, Surface
from ..._platform.child import inherited
from ..._protocol.codec import as_object


@frozen
class Spec:
    """Two clients with the same spec can be served by one instance, until one of them uses it."""

    server: Server
    # The project, if the entry is that project's own.
    project: Path | None = field(default=None, repr=False)
    # Where it runs unless its entry has a `cwd`. `None` stands for the gateway's own folder.
    folder: Path | None = field(default=None, repr=False)
    environ: Mapping[str, str] = field(factory=lambda: inherited(os.environ), repr=False)
    # Those of the local client whose own it is.
    features: Features | None = None
    # The client that it asks for its roots.
    roots_of: str | None = None

    @cached_property
    def fingerprint(self) -> str:
        """A remembered list is good only for the same fingerprint."""
        server = self.server
        tables = sorted(server.env.items()), sorted(server.headers.items())
        parts = (server.command, server.args, str(server.cwd), server.url, server.protocol, tables)
        hermes = (str(server.home), server.python) if isinstance(server, Surface) else ()
        local = (self.folder, self.features) if self.folder or self.features else ()
        urls = ("allow_url",) if self.features and server.elicitation.allow_url else ()
        return hashlib.sha256(ascii((*parts, *hermes, *local, *urls)).encode()).hexdigest()


def instance_key(server: Server, client: Client) -> str:
    """Clients with the same key use the same instance. Off this machine, a client is its agent."""
    if server.connection == "shared":
        return "all clients"
    if server.connection == "per_agent" or client.project is None:
        return f"agent {client.agent}"
    return f"project {client.project}" if server.connection == "per_project" else str(client)


def is_clients_own(server: Server, client: Client) -> bool:
    """Whether the entry is filled in with this client's variables, and not with the gateway's."""
    return client.place is not None and server.connection in ("per_client", "per_project")


def spec_for(server: Server, client: Client, project: Path | None, own: Place | None) -> Spec:
    """`own` is the gateway's own place, if that is other than its process's."""
    folder, features = project or (own.folder if own else None), None
    environ = own.environ if own else os.environ
    if client.place is not None and is_clients_own(server, client):
        folder, environ = client.project, client.place.environ
        if server.connection == "per_client":
            folder, features = client.place.folder, client.features
            if server.elicitation.allow_url is None and _vets_urls(client):
                server = evolve(server, elicitation=evolve(server.elicitation, allow_url=True))
    has_roots = features is not None and "roots" in features.capabilities and not server.roots
    is_a_program = server.command is not None
    return Spec(
        server,
        project,
        folder if is_a_program else None,
        inherited(environ, server.inherit_env) if is_a_program else {},
        features,
        client.id if has_roots else None,
    )


def _vets_urls(client: Client) -> bool:
    """Whether it can tell its user which server wants a URL opened, as it would directly."""
    modes = as_object(client.capabilities.get("elicitation"))
    return client.catalog.only is not None and "url" in modes
