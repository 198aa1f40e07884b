"""The subtree of fronts. Those on the network are slow to import, so that waits for first use."""

import os
import ssl
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import trio
from attrs import evolve, frozen

from .._admin.control import answer_owner, describe_tree
from .._config.models import Config, Place
from .._errors import ConfigError
from .._fronts.backend import Backend
from .._fronts.stdio import stdio_front
from .._fronts.unix import LinkFront, control_front
from .._gateway.core import Core
from .._gateway.reloading import Reloader
from .._home import OWNER_TOKEN_FILE, owner_token
from .._platform.pipes import Stdio
from .._protocol.codec import Json
from .._sources.clients import Arrival
from ..actors import Supervisor

if TYPE_CHECKING:
    from .._admin.console.endpoint import Console
    from .._fronts.web.front import WebFront
    from .._fronts.web.guard import Guard
    from .._fronts.web.sign_in import SignIn

_LAST_ANSWERS_SECONDS = 1


@frozen
class Port:
    """The gateway's listening sockets, which are bound before any server starts."""

    listeners: Sequence[trio.SocketListener]
    tls: ssl.SSLContext | None

    @property
    def number(self) -> int:
        return int(self.listeners[0].socket.getsockname()[1])


def at_address(config: Config, address: str | None, option: str) -> Config:
    """Return `config` with the address that was given as `option`, if one was."""
    if address is None:
        return config
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f"{option} takes HOST:PORT, such as 127.0.0.1:8901, not {address!r}")
    host = host.strip("[]") or config.settings.host
    return evolve(config, settings=evolve(config.settings, host=host, port=int(port)))


def check_can_serve(config: Config, fresh: Config) -> None:
    """Raise `ConfigError` if a gateway that listens as `config` says could not take up `fresh`."""
    from .._fronts.web.guard import check_agents

    check_agents(config.settings.host, fresh.agents)


async def open_fronts(core: Core, sockets: AsyncExitStack) -> "Fronts":
    subtree = await core.root.spawn_supervisor(name="fronts", ordered=False, intensity=None)
    fronts = Fronts(core, subtree, sockets)
    await subtree.spawn(fronts.backend.held_calls.run, name="held calls")
    return fronts


async def open_port(config: Config, home: Path, sockets: AsyncExitStack) -> Port:
    """Raises `ConfigError` for whatever would keep the gateway from serving there."""
    from .._fronts.web.guard import check_agents, check_token
    from .._http.server import bind, server_context

    settings = config.settings
    check_agents(settings.host, config.agents)
    check_token(settings.host, owner_token(home), f"the owner, in {home / OWNER_TOKEN_FILE},")
    tls = server_context(settings.tls) if settings.tls else None
    listeners = await bind(settings.host, settings.port)
    for listener in listeners:
        sockets.callback(listener.socket.close)
    return Port(listeners, tls)


class Fronts:
    """Starts each front as an actor, and winds them all down."""

    def __init__(self, core: Core, parent: Supervisor, sockets: AsyncExitStack) -> None:
        self.backend = Backend(
            core.clients, core.calls, core.relay, core.sources.statuses, core.store.lease.id
        )
        self.links = LinkFront(self.backend, core.principal)
        self._core = core
        self.supervisor = parent
        self._sockets = sockets
        self._link_path = core.store.leases.link_path(core.store.lease.id)
        self._web: WebFront | None = None

    async def serve_owner(self, reloader: Reloader, ending: trio.Event) -> None:
        async def answer(method: str, params: Json) -> Json:
            if method == "console":
                return await self._console.invite(opens_browser=bool(params.get("opens_browser")))
            if method != "stop":
                return await answer_owner(core, reloader, method, params)
            while params.get("when_idle") and (
                core.calls.admission.in_flight.count or len(core.calls.tasks)
            ):
                await core.calls.admission.in_flight.wait_idle()
                await core.calls.tasks.wait_idle()
            ending.set()
            return {}

        core = self._core
        path = core.store.leases.socket_path(core.store.lease.id)
        limit = core.config.settings.max_message_bytes
        await self.supervisor.spawn(
            control_front, path, answer, limit, name="control", restart="transient"
        )
        if core.presence is not None:
            await core.presence.introduce(partial(describe_tree, core, is_stored=True))
            if core.config.version is not None:
                await self.supervisor.spawn(reloader.follow, core.presence)

    async def serve_stdio(self, stdio: Stdio, agent: str | None, source: str | None) -> None:
        principal = self._core.principal(agent)
        arrival = Arrival(
            place=Place(Path.cwd(), os.environ), source=source, pid=os.getppid(), lasts=True
        )
        await self.supervisor.spawn(
            stdio_front, self.backend, principal, stdio, arrival, name="stdio"
        )

    async def serve_links(self) -> None:
        await self.supervisor.spawn(
            self.links.run, self._link_path, name="links", restart="transient"
        )

    async def serve_web(self, port: Port) -> None:
        from .._fronts.web.front import WebFront
        from .._fronts.web.guard import is_loopback
        from .._fronts.web.login_pages import LoginPages

        settings = self._core.config.settings
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        self._core.live.address = f"http{'s' * bool(port.tls)}://{host}:{port.number}"
        await self._core.roster.hold()
        console, providers = self._console, self._core.sources.providers
        console.shared = None if port.tls or is_loopback(settings.host) else port.listeners[0]
        core, guard = self._core, self._guard
        pages = LoginPages(
            self.backend, guard, self._sign_in, core.roster, core.store.logins, console.link_for
        )
        self._web = WebFront(self.backend, guard, port.tls, providers, console.serve, pages.serve)
        await self.supervisor.spawn(self._sign_in.run, name="sign-in")
        await self.supervisor.spawn(self._web.run, port.listeners, name="http")

    def refuse_new_links(self) -> None:
        """Remove the socket, so that a new `connect` starts a new gateway and does not join us."""
        with suppress(OSError):
            self._link_path.unlink()

    async def give_notice(self) -> None:
        """Go on serving until a load balancer has seen that we are no longer ready."""
        if self._web is not None and self._web.is_probed:
            self._web.is_leaving = True
            await trio.sleep(self.backend.settings.limits.shutdown_notice_ms / 1000)

    async def finish(self, deadline: float) -> None:
        """Give the last answers a moment to be written, and a long one until `deadline`."""
        with trio.move_on_after(_LAST_ANSWERS_SECONDS):
            await self._core.calls.admission.drain()
            self.backend.closing.set()
            if self._web is not None:
                await self._web.finish()
        if self._web is not None:
            with trio.move_on_at(deadline):
                await self._web.long_writes.wait_idle()

    @cached_property
    def _console(self) -> "Console":
        from .._admin.console.endpoint import Console

        console = Console(self._core, self._guard, self.supervisor)
        self._sockets.callback(console.close)
        return console

    @cached_property
    def _guard(self) -> "Guard":
        from .._fronts.web.guard import Guard

        core = self._core
        core.redactor.add([token := owner_token(core.home)])
        return Guard(core.live, token, core.calls, core.roster, self._sign_in)

    @cached_property
    def _sign_in(self) -> "SignIn":
        from .._fronts.web.sign_in import SignIn

        return SignIn(self._core.live, self._core.roster)
