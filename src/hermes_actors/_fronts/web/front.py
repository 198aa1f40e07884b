"""The actor behind the listener, and its routes."""

import ssl
from collections.abc import Callable, Sequence
from typing import Never, Protocol

import trio

from ..._admin.console.endpoint import ConsoleEndpoint
from ..._config.live import Principal
from ..._config.models import Agent
from ..._http.connection import HttpRefusal
from ..._http.server import Acceptor, Exchange
from ..._in_flight import InFlight
from ..._protocol.attachment import Socket
from ..._protocol.framing import Fragment
from ..._protocol.outbox import Outbox
from ...actors import Context
from ..backend import Backend
from ..client import Client
from ..frames import receive_frame
from .guard import Guard
from .mcp_endpoint import McpEndpoint, Sessions
from .metrics import MEDIA_TYPE, render_metrics


class WebFront:
    def __init__(
        self,
        backend: Backend,
        guard: Guard,
        tls: ssl.SSLContext | None,
        provision: Provision,
        console: ConsoleEndpoint,
    ) -> None:
        self._console = console
        self._provision = provision
        self._backend = backend
        self.guard = guard
        self._tls = tls
        self._has_started = False
        self.is_probed = self.is_leaving = False
        self._exchanges = InFlight()
        self.long_writes = InFlight()

    async def run(self, ctx: Context[Never], listeners: Sequence[trio.SocketListener]) -> None:
        async with trio.open_nursery() as nursery:
            self._sessions = Sessions(self._backend, nursery)
            self._mcp = McpEndpoint(self._backend, self._sessions)
            nursery.start_soon(self._note_the_start)
            ctx.ready()
            acceptor = Acceptor(
                self._app,
                lambda: self._backend.settings.limits.max_connections,
                self._tls,
                self.long_writes,
            )
            await acceptor.serve(listeners)

    async def finish(self) -> None:
        """End the streams, and wait until the last answers are written."""
        self._sessions.end_streams()
        await self._exchanges.wait_idle()

    async def _app(self, exchange: Exchange) -> None:
        exchange.response_headers["hermes-actors-replica"] = self._backend.gateway_id
        with self._exchanges:
            await self._route(exchange)

    async def _route(self, exchange: Exchange) -> None:
        if exchange.path in ("/healthz", "/readyz"):  # A prober may know us by any name.
            await self._answer_probe(exchange)
            return
        self.guard.check_place(exchange)
        match exchange.path.removesuffix("/"), exchange.is_websocket:
            case "/mcp", False if exchange.method == "OPTIONS":
                await _answer_preflight(exchange)
            case "/mcp", False:
                await self._mcp.serve(exchange, self.guard.identify(exchange))
            case "/ws", True:
                principal = self.guard.identify(exchange)
                with self._sessions.counting():
                    await serve_websocket(exchange, self._backend, principal)
            case "/attach", True:
                principal, limit = (
                    self.guard.identify(exchange),
                    self._backend.settings.max_message_bytes,
                )
                with self._sessions.counting():
                    await serve_provider(exchange, self._provision, principal, limit)
            case "/metrics", False:
                metrics = await render_metrics(self._backend, self.guard.identify(exchange).agent)
                await exchange.respond(200, metrics, MEDIA_TYPE)
            case _:
                await self._console.serve(exchange)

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
        await self._backend.catalog.wait_settled()
        self._has_started = True


async def _answer_preflight(exchange: Exchange) -> None:
    exchange.response_headers |= {
        "access-control-allow-methods": "POST, GET, DELETE",
        "access-control-allow-headers": exchange.headers.get("access-control-request-headers", ""),
    }
    await exchange.respond(200)


_GOING_AWAY = 1001


async def serve_websocket(exchange: Exchange, backend: Backend, principal: Principal) -> None:
    outbox, limit = Outbox(), backend.settings.max_message_bytes

    async def write() -> None:
        await websocket.send_frames(outbox)
        await websocket.close(_GOING_AWAY)
        nursery.cancel_scope.cancel()

    async def close_with_the_gateway() -> None:
        await backend.closing.wait()
        await client.peer.wait_served()
        outbox.close()

    websocket = await exchange.accept_websocket()
    async with trio.open_nursery() as nursery:
        client = Client(backend, principal, outbox, nursery)
        nursery.start_soon(write)
        nursery.start_soon(close_with_the_gateway)
        with client.connected():
            while (frame := await websocket.receive_frame(limit)) is not None:
                receive_frame(client.peer, frame, limit)
                await outbox.wait_for_room()
        nursery.cancel_scope.cancel()


class Provision(Protocol):
    def refusal(self, agent: Agent) -> str | None:
        """Why this agent cannot offer tools, if that is so."""

    async def attach(self, principal: Principal, socket: Socket) -> None:
        """Return when the socket is closed."""


async def serve_provider(
    exchange: Exchange, provision: Provision, principal: Principal, limit: int
) -> None:
    async def read(outbox: Outbox, receive: Callable[[bytes | Fragment], None]) -> None:
        while (frame := await websocket.receive_frame(limit)) is not None:
            receive(frame)
            await outbox.wait_for_room()
        socket.closed.set()

    def carry(outbox: Outbox, receive: Callable[[bytes | Fragment], None]) -> None:
        if not socket.closed.is_set():
            nursery.start_soon(websocket.send_frames, outbox)
            nursery.start_soon(read, outbox, receive)

    if (refusal := provision.refusal(principal.agent)) is not None:
        raise HttpRefusal(403, refusal)
    websocket = await exchange.accept_websocket()
    async with trio.open_nursery() as nursery:
        await provision.attach(principal, socket := Socket(carry))
        nursery.cancel_scope.cancel()
    await websocket.close(socket.close_code)
