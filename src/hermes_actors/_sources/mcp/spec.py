"""What an instance is started with, and who may share it."""

import hashlib
import os
import re
from collections.abc import Hashable, Iterable, Mapping
from functools import cached_property
from pathlib import Path

from attrs import evolve, field, frozen

from ..._calls.client import Client, Features
from ..._config.models import Server, Surface
from ..._config.secrets import Secrets
from ..._platform.environment import inherited
from ..._protocol.codec import as_object

# Terminals, desktops and hosts set these anew for each window, and they say nothing of a server.
_PASSING = re.compile(
    r"(TERM|COLORTERM|ITERM|TMUX|KITTY|WEZTERM|ALACRITTY|GHOSTTY|KONSOLE|GNOME_TERMINAL|ZELLIJ|WT"
    r"|SSH|XDG_SESSION|VSCODE|CURSOR|ZED|CLAUDE_CODE|CODEX|DBUS|WSL|XPC|STARSHIP|ATUIN)(_.*)?"
    r"|STY|WINDOWID|(WAYLAND_)?DISPLAY|XAUTHORITY|GPG_TTY|COLUMNS|LINES|SECURITYSESSIONID"
    r"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|GIO_LAUNCHED_DESKTOP_FILE_PID"
)


@frozen
class Key:
    """Clients with equal keys use the same instance."""

    holder: Hashable
    label: str = field(eq=False)


EVERYONE = Key(None, "all clients")


@frozen
class Spec:
    """Two clients with the same spec can be served by one instance, until one of them uses it."""

    server: Server
    # The project, if the entry is that project's own.
    project: Path | None = field(default=None, repr=False)
    # Where it runs unless its entry has a `cwd`. `None` stands for the gateway's own folder.
    folder: Path | None = field(default=None, repr=False)
    environ: Mapping[str, str] = field(factory=lambda: inherited(os.environ), repr=False)
    # The era and capabilities of the local client, if the instance is that client's own.
    features: Features | None = None
    # The client that it asks for its roots.
    roots_of: str | None = None
    # A legacy client's own instance speaks that era if it can, since only that has sessions.
    is_legacy: bool = False

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that can change a server's list. A list is reused only if this is equal."""
        server = self.server
        tables = sorted(server.env.items()), sorted(server.headers.items())
        parts = (server.command, server.args, str(server.cwd), server.url, server.protocol, tables)
        hermes = (str(server.home), server.python) if isinstance(server, Surface) else ()
        lasting = sorted(it for it in self.environ.items() if not _PASSING.fullmatch(it[0]))
        local = (self.folder, self.features, lasting) if self.folder or self.features else ()
        urls = ("allow_url",) if self.features and server.elicitation.allow_url else ()
        era = ("legacy",) if self.is_legacy and not self.features else ()
        own = (server.holder,) if server.holder else ()
        return hashlib.sha256(
            ascii((*parts, *hermes, *local, *urls, *era, *own)).encode()
        ).hexdigest()

    def credentials_among(self, known: Iterable[str]) -> frozenset[str]:
        """Return the `known` secrets that the server is given, and values with a secret's name."""
        server, named = self.server, Secrets()
        named.add_server(server)
        for name, value in self.environ.items():
            named.add_named(name, value)
        given = "\0".join(
            [server.url or "", *server.args, *server.env.values(), *server.headers.values()]
        )
        return frozenset(named.certain).union(it for it in known if it in given)


def agent_key(agent: str) -> Key:
    return Key(agent, f"agent {agent}")


def instance_key(spec: Spec, client: Client) -> Key:
    """Return the key of a client's instance. A client that is not local goes by its agent."""
    connection = spec.server.connection
    if connection == "shared":
        return EVERYONE
    if spec.is_legacy and client.project is None:
        return Key((client.agent, "legacy"), f"agent {client.agent}, legacy")
    if connection == "per_agent" or client.project is None:
        return agent_key(client.agent)
    if connection == "per_project":
        return Key(client.project, f"project {client.project}")
    if client.is_commands:  # They go on with one server for as long as it would be started alike.
        holder = client.agent, client.project, frozenset(spec.environ.items())
        return Key(holder, f"commands ({client.project.name})")
    return Key(client, str(client))


def is_clients_own(server: Server, client: Client) -> bool:
    """Whether the entry is filled in with this client's variables, and not with the gateway's."""
    return client.place is not None and server.connection in ("per_client", "per_project")


def spec_for(server: Server, client: Client, project: Path | None) -> Spec:
    folder, features = project, None
    environ: Mapping[str, str] = os.environ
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
        server.connection == "per_client" and client.features.legacy_version is not None,
    )


def _vets_urls(client: Client) -> bool:
    """Whether a client can tell its user which server wants a URL opened, as it would directly."""
    modes = as_object(client.capabilities.get("elicitation"))
    return client.catalog.only is not None and "url" in modes
