"""The actor behind the listener, and its routes."""

import ssl
from collections.abc import Sequence
from typing import Never

import trio

from ...actors import Context
from ..router import Router
from .exchange import Exchange, HttpRefusal, Message, Receive, Send
from .guard import Guard
from .listener import Acceptor
from .mcp_endpoint import McpEndpoint
from .sessions import Sessions
from .ws_endpoint import serve_websocket


class WebFront:
    def __init__(self, router: Router, guard: Guard, tls: ssl.SSLContext | None) -> None:
        self._router = router
        self.guard = guard
        self._tls = tls
        self._exchanges = 0
        self._quiet = trio.lowlevel.ParkingLot()

    async def run(self, ctx: Context[Never], listeners: Sequence[trio.SocketListener]) -> None:
        async with trio.open_nursery() as nursery:
            self._sessions = Sessions(self._router, nursery)
            self._mcp = McpEndpoint(self._router, self._sessions)
            ctx.ready()
            await Acceptor(self._app, self._router.settings, self._tls).serve(listeners)

    async def finish(self) -> None:
        """End the streams, and wait until the last answers are written."""
        self._sessions.end_streams()
        while self._exchanges:
            await self._quiet.park()

    async def _app(self, scope: Message, receive: Receive, send: Send) -> None:
        exchange = Exchange(scope, receive, send)
        self._exchanges += 1
        try:
            await self._route(exchange)
        except HttpRefusal as refusal:
            await exchange.refuse(refusal)
        finally:
            self._exchanges -= 1
            if self._quiet:
                self._quiet.unpark_all()

    async def _route(self, exchange: Exchange) -> None:
        self.guard.check_place(exchange)
        match exchange.path.removesuffix("/"), exchange.is_websocket:
            case "/mcp", False if exchange.method == "OPTIONS":
                await _answer_preflight(exchange)
            case "/mcp", False:
                await self._mcp.serve(exchange, self.guard.identify(exchange))
            case "/ws", True:
                agent = self.guard.identify(exchange)
                with self._sessions.counting():
                    await serve_websocket(exchange, self._router, agent)
            case _:
                raise HttpRefusal(404, "Not found. MCP is at /mcp, and on a WebSocket at /ws")


async def _answer_preflight(exchange: Exchange) -> None:
    exchange.response_headers |= {
        "access-control-allow-methods": "POST, GET, DELETE",
        "access-control-allow-headers": exchange.headers.get("access-control-request-headers", ""),
    }
    await exchange.respond(200)
