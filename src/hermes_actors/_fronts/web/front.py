"""The actor behind the listener, and its routes."""

import ssl
from collections.abc import Sequence
from typing import Never

import trio

from ..._in_flight import InFlight
from ...actors import Context
from ..backend import Backend
from .attach_endpoint import Provision, serve_provider
from .console_endpoint import ConsoleEndpoint
from .exchange import Exchange
from .guard import Guard
from .listener import Acceptor
from .mcp_endpoint import McpEndpoint
from .metrics import MEDIA_TYPE, render_metrics
from .sessions import Sessions
from .ws_endpoint import serve_websocket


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
