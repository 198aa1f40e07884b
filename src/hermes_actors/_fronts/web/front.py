"""The routes on the gateway's listener, and the two that are WebSockets."""

import ssl
from collections.abc import Callable, Sequence
from typing import Never, Protocol
from urllib.parse import quote, unquote

import trio

from ..._addresses import source_name
from ..._config.live import Principal
from ..._config.models import OWNER, Agent
from ..._errors import TooLarge
from ..._http.connection import HttpRefusal
from ..._http.server import App, Exchange, HttpServer
from ..._in_flight import InFlight
from ..._protocol.attachment import Socket
from ..._protocol.framing import Fragment
from ..._protocol.outbox import Outbox
from ..._protocol.unreadable import refuse_too_large
from ...actors import Context
from ..backend import Backend
from ..conversation import Conversation
from ..frames import check_width, receive_frame, turn_away
from .guard import METADATA_PATH, Guard, describe_resource, path_prefix
from .mcp_endpoint import McpEndpoint, Sessions
from .metrics import MEDIA_TYPE, render_metrics
from .sse_endpoint import SseEndpoint

_GOING_AWAY = 1001
_PATHS = frozenset(
    {
        "/mcp",
        "/sse",
        "/ws",
        "/attach",
        "/login",
        "/sign-in",
        "/signed-in",
        "/metrics",
        METADATA_PATH,
    }
)


def not_found() -> HttpRefusal:
    return HttpRefusal(404, "Not found. MCP is at /mcp, and on a WebSocket at /ws")


class Provision(Protocol):
    """Whoever takes in the tools of an agent that attaches."""

    def refusal(self, agent: Agent) -> str | None:
        """Why this agent cannot offer tools, if that is so."""

    async def attach(self, principal: Principal, socket: Socket) -> None:
        """Return when the socket is closed."""


class WebFront:
    """The actor behind the listener. `console` gets each request that no route here takes."""

    def __init__(
        self,
        backend: Backend,
        guard: Guard,
        tls: ssl.SSLContext | None,
        provision: Provision,
        console: App,
        login_pages: App,
    ) -> None:
        self._console = console
        self._provision = provision
        self._backend = backend
        self._guard = guard
        self._login_pages = login_pages
        self._tls = tls
        self._has_started = False
        self.is_probed = self.is_leaving = False
        self._exchanges = InFlight()
        self.long_writes = InFlight()

    async def run(self, ctx: Context[Never], listeners: Sequence[trio.SocketListener]) -> None:
        async with trio.open_nursery() as nursery:
            self._sessions = Sessions(self._backend, nursery)
            self._endpoints: dict[str, McpEndpoint | SseEndpoint] = {
                "/mcp": McpEndpoint(self._backend, self._sessions),
                "/sse": SseEndpoint(self._backend, self._sessions),
            }
            nursery.start_soon(self._note_the_start)
            ctx.ready()
            shares = self._backend.shares
            server = HttpServer(
                self._app,
                shares.max_sockets,
                self._tls,
                self.long_writes,
                give_way=shares.give_way,
            )
            await server.serve(listeners)

    async def finish(self) -> None:
        """End the streams, and wait until the last answers are written."""
        self._sessions.end_streams()
        await self._exchanges.wait_idle()

    async def _app(self, exchange: Exchange) -> None:
        exchange.response_headers["hermes-actors-replica"] = self._backend.gateway_id
        with self._exchanges:
            await self._route(exchange)

    async def _route(self, exchange: Exchange) -> None:
        if exchange.path == (prefix := path_prefix(self._backend.settings)):
            # The console's page names its files relative to its own address.
            exchange.response_headers["location"] = f"{quote(prefix)}/"
            await exchange.respond(308)
            return
        if exchange.path.startswith(f"{prefix}/"):
            exchange.path = exchange.path.removeprefix(prefix)  # Not every proxy takes it off.
        if exchange.path in ("/healthz", "/readyz"):  # A prober may know us by any name.
            await self._answer_probe(exchange)
            return
        self._guard.check_host(exchange)
        path, source = exchange.path.removesuffix("/"), None
        if path.startswith(("/mcp/", "/sse/")):
            kind, _, name = path[1:].partition("/")
            path, source = f"/{kind}", source_name(unquote(name))
        elif path.startswith(METADATA_PATH):
            path = METADATA_PATH
        elif path.startswith("/login/"):
            path = "/login"
        if path not in _PATHS:
            await self._console(exchange)
            return
        self._guard.check_origin(exchange)
        match path, exchange.is_websocket:
            case "/mcp" | "/sse" | "/.well-known/oauth-protected-resource", False if (
                exchange.method == "OPTIONS"
            ):
                await _answer_preflight(exchange)
            case "/mcp" | "/sse", False:
                principal = await self._guard.identify(exchange)
                if source and not self._backend.clients.has_source(principal.agent, source):
                    raise HttpRefusal(404, f"No source has this name. {path} serves them all")
                await self._endpoints[path].serve(exchange, principal, source)
            case "/ws", True:
                principal = await self._guard.identify(exchange)
                with self._sessions.counting(principal):
                    await _serve_client(exchange, self._backend, principal)
            case "/attach", True:
                principal = await self._guard.identify(exchange)
                with self._sessions.counting(principal):
                    await _serve_provider(exchange, self._backend, self._provision, principal)
            case "/.well-known/oauth-protected-resource", False if self._backend.live.config.auth:
                await exchange.respond_json(200, describe_resource(self._backend.live.config))
            case "/login" | "/sign-in" | "/signed-in", False:
                await self._login_pages(exchange)
            case "/metrics", False:
                agent = (await self._guard.identify(exchange)).agent
                metrics = await render_metrics(self._backend, agent)
                await exchange.respond(200, metrics, MEDIA_TYPE)
            case _:
                raise not_found()

    async def _answer_probe(self, exchange: Exchange) -> None:
        """Ready does not mean that every server is up, since the others can still be used."""
        self.is_probed = True
        is_stopping = self.is_leaving or self._backend.calls.admission.draining
        status = "stopping" if is_stopping else "ready" if self._has_started else "starting"
        if exchange.path == "/healthz":
            await exchange.respond_json(200, {"status": "ok"})
        else:
            await exchange.respond_json(200 if status == "ready" else 503, {"status": status})

    async def _note_the_start(self) -> None:
        await self._backend.clients.of_agent(OWNER).catalog.wait_settled()
        self._has_started = True


async def _answer_preflight(exchange: Exchange) -> None:
    exchange.response_headers |= {
        "access-control-allow-methods": "POST, GET, DELETE",
        "access-control-allow-headers": exchange.headers.get("access-control-request-headers", ""),
    }
    await exchange.respond(200)


async def _serve_client(exchange: Exchange, backend: Backend, principal: Principal) -> None:
    """`/ws` is MCP over a WebSocket."""
    outbox, limit, agent = Outbox(), backend.settings.max_message_bytes, principal.admitted.name

    async def write() -> None:
        await websocket.send_frames(outbox)
        await websocket.close(_GOING_AWAY)
        nursery.cancel_scope.cancel()

    async def close_when_over() -> None:
        await backend.wait_over(principal)
        if not principal.seconds_left:
            client.principal = principal.lapsed()
        await client.peer.wait_served()
        outbox.close()

    async def receive(frame: bytes | Fragment) -> None:
        if isinstance(frame, bytes):
            if backend.shares.must_take_turn(agent):
                await backend.shares.take_turn(agent, len(frame))
            try:
                check_width(frame, agent)
            except TooLarge as error:
                return turn_away(client.peer, *refuse_too_large(Fragment.of(frame), error))
        return receive_frame(client.peer, frame, limit)

    websocket = await exchange.accept_websocket()
    async with trio.open_nursery() as nursery:
        client = Conversation(backend, principal, outbox, nursery)
        nursery.start_soon(write)
        nursery.start_soon(close_when_over)
        with outbox.charged_to(backend.bytes_of(principal)), client.connected():
            await websocket.receive_frames(outbox, receive, limit, backend.bytes_of(principal))
        nursery.cancel_scope.cancel()


async def _serve_provider(
    exchange: Exchange, backend: Backend, provision: Provision, principal: Principal
) -> None:
    """`/attach` is a WebSocket on which the agent that dialled is the MCP server."""

    async def read(outbox: Outbox, receive: Callable[[bytes | Fragment], None]) -> None:
        limit = backend.settings.max_message_bytes
        await websocket.receive_frames(outbox, receive, limit, backend.bytes_of(principal))
        socket.closed.set()

    async def close_with_the_token() -> None:
        await principal.wait_lapsed()
        socket.closed.set()

    def carry(outbox: Outbox, receive: Callable[[bytes | Fragment], None]) -> None:
        if not socket.closed.is_set():
            nursery.start_soon(websocket.send_frames, outbox)
            nursery.start_soon(read, outbox, receive)

    if (refusal := provision.refusal(principal.agent)) is not None:
        raise HttpRefusal(403, refusal)
    websocket = await exchange.accept_websocket()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(close_with_the_token)
        await provision.attach(principal, socket := Socket(carry))
        nursery.cancel_scope.cancel()
    await websocket.close(socket.close_code)
