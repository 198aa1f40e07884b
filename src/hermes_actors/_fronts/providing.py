"""`provide_tools`: the agent's end of `/attach`."""

import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, closing
from typing import Any, Never
from urllib.parse import urlsplit

import trio
from attrs import define, field

from .._config.models import Network
from .._errors import AttachRefused
from .._http.dialing import SocketClosed, SocketRejected, converse
from .._protocol.attachment import REPLACED
from .._protocol.codec import Json
from .._protocol.framing import Fragment
from .._protocol.outbox import Outbox
from .._protocol.payloads import all_opened
from .._protocol.peer import Incoming, Peer
from .._toolbox.shared_resources import HomeThread, SharedResources
from .._toolbox.toolbox import Toolbox, ToolServer
from ..actors import Backoff, Context, Outage, open_supervisor
from .frames import receive_frame

logger = logging.getLogger(__name__)

_MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_REDIAL = Backoff(initial=0.1, maximum=5, probe_interval=5, reset_after=5)
# The gateway pings at least every 30 s, so this much silence means that the socket is dead.
_SILENCE_SECONDS = 90
_GREETING_SECONDS = 15
_SCHEMES = {"http": "ws", "https": "wss", "ws": "ws", "wss": "wss"}


@asynccontextmanager
async def provide_tools(
    url: str,
    *,
    token: str | None = None,
    tools: Iterable[Callable[..., Any]],
    resources: Mapping[str, Callable[[], Any]] | None = None,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[None]:
    """Offer functions as tools through a gateway, under the name of the token's agent.

    The block begins when the gateway has the tools. If it is away, or goes away, it is dialled
    again and again; a cancel scope bounds the first wait.

    Args:
        url: The gateway's address, with or without `/attach`.
        token: That of an agent with `can_provide`.
        tools: Functions, with or without `HermesTool`.
        resources: By name, functions that return context managers, for `ctx.get_resource`.
        tls: For a gateway whose certificate the system does not trust.

    Raises:
        AttachRefused: if the gateway refuses, now or later, or the agent attaches elsewhere.
    """
    parts = urlsplit(url)
    if parts.scheme not in _SCHEMES or not parts.hostname:
        raise ValueError("url must start with http://, https://, ws:// or wss://, and a host")
    if parts.port == 0:  # Reading it refuses any other that cannot be.
        raise ValueError("the port in url cannot be 0")
    if token is not None and not (token.isascii() and token.isprintable()):
        raise ValueError("token must be printable ASCII")
    folder = parts.path.rstrip("/").removesuffix("/mcp").removesuffix("/attach")
    address = parts._replace(scheme=_SCHEMES[parts.scheme], path=f"{folder}/attach").geturl()
    toolbox = Toolbox(tools)
    with closing(HomeThread()) as thread:
        async with open_supervisor(name="provider") as supervisor:
            await (shared := SharedResources(supervisor, thread)).keep(resources or {})
            headers = {"authorization": f"Bearer {token}"} if token else {}
            provider = _Provider(address, headers, tls, toolbox, shared)
            supervisor.spawn_nowait(provider.run, restart="transient", backoff=_REDIAL)
            with provider.block:
                await provider.attached.wait()
                yield
    if provider.refusal is not None:
        raise AttachRefused(provider.refusal)


class _OpeningServer(ToolServer):
    """A function takes Python values, whereas a frame's arguments are still bytes."""

    async def on_request(self, request: Incoming) -> Json:
        request.params = all_opened(request.params)
        return await super().on_request(request)


@define
class _Provider:
    """The actor that dials the gateway. Each run is one WebSocket, so a restart dials again."""

    _url: str
    _headers: dict[str, str] = field(repr=False)
    _tls: ssl.SSLContext | None
    _toolbox: Toolbox
    _resources: SharedResources
    attached: trio.Event = field(factory=trio.Event, init=False)
    block: trio.CancelScope = field(factory=trio.CancelScope, init=False)
    refusal: str | None = field(default=None, init=False)
    _reported: str | None = field(default=None, init=False)

    async def run(self, ctx: Context[Never]) -> None:
        ending = await self._serve(ctx)
        if isinstance(ending, SocketRejected) and ending.is_final:
            self.refusal = f"The gateway {ending}"
        elif isinstance(ending, SocketClosed) and ending.code == REPLACED:
            self.refusal = "The same agent has attached from somewhere else"
        else:
            if str(ending) != self._reported:
                logger.warning("The gateway %s. It is being dialled again", ending)
            self._reported = str(ending)
            raise Outage(self._reported)
        self.block.cancel()

    async def _serve(self, ctx: Context[Never]) -> Exception:
        def receive(frame: bytes | Fragment) -> None:
            receive_frame(peer, frame, _MAX_MESSAGE_BYTES)
            nursery.cancel_scope.relative_deadline = _SILENCE_SECONDS

        async def note_listing() -> None:
            await server.listed.wait()
            self._reported = None
            self.attached.set()
            ctx.ready()

        server, outbox = _OpeningServer(self._toolbox, self._resources, logger.error), Outbox()
        ending: Exception = SocketClosed("went silent")
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.relative_deadline = _GREETING_SECONDS
            peer = Peer(server, outbox, nursery)
            nursery.start_soon(note_listing)
            tls = self._tls or ssl.create_default_context() if self._url.startswith("wss") else None
            ending = await converse(
                self._url, self._headers, tls, Network.of(), outbox, receive, _MAX_MESSAGE_BYTES
            )
            nursery.cancel_scope.cancel()
        return ending
