"""The console's files at `/`, and its API at `/api`, which is the owner's alone."""

import secrets
from contextlib import AsyncExitStack
from functools import cache
from importlib.resources import files
from typing import Never

import trio

from ..._errors import GatewayError
from ..._fronts.web.guard import Guard
from ..._gateway.core import Core
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange, HttpServer, bind
from ..._protocol.codec import Json, decode
from ...actors import Context, Supervisor
from .api import routes

_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_TICKET_SECONDS = 300
_TICKET_BYTES = 1024
_MEDIA_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


class Console:
    """Serves the console. A browser gets the owner's token in return for a one-time ticket."""

    def __init__(self, core: Core, guard: Guard, fronts: Supervisor, stack: AsyncExitStack) -> None:
        self._routes = routes(core, fronts)
        self.guard = guard
        # This is a listener on which the console is served in plain HTTP.
        self.listener: trio.SocketListener | None = None
        self._settings = core.config.settings
        self._max_sockets = core.calls.shares.max_sockets
        self._fronts = fronts
        self._stack = stack
        self._binding = trio.Lock()
        self._tickets: dict[str, float] = {}

    async def invite(self) -> Json:
        """Return an address with a new ticket in it, after opening a listener if there is none."""
        async with self._binding:
            if self.listener is None:
                (listener,) = await bind("127.0.0.1", 0)
                self._stack.callback(listener.socket.close)
                with trio.CancelScope(shield=True):
                    await self._fronts.spawn(self._listen, listener, name="console")
                self.listener = listener
        host, port = self.listener.socket.getsockname()[:2]
        host = _LOOPBACK.get(host, host)
        place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        now = trio.current_time()
        self._tickets = {ticket: end for ticket, end in self._tickets.items() if end > now}
        self._tickets[ticket := secrets.token_urlsafe(24)] = now + _TICKET_SECONDS
        # The ticket comes after the #, so it is in no request line and in no log.
        return {"url": f"http://{place}/#enter={ticket}", "seconds": _TICKET_SECONDS}

    async def _listen(self, ctx: Context[Never], listener: trio.SocketListener) -> None:
        """This actor is for a gateway that has no listener, or none that a browser would trust."""

        async def app(exchange: Exchange) -> None:
            self.guard.check_place(exchange)
            await self.serve(exchange)

        ctx.ready()
        await HttpServer(app, self._max_sockets).serve([listener])

    async def serve(self, exchange: Exchange) -> None:
        # `allowed_origins` opens the MCP routes to a page, and never these.
        is_foreign = "access-control-allow-origin" in exchange.response_headers
        exchange.response_headers = dict(_HEADERS)
        name = exchange.path.removeprefix("/") or "index.html"
        if exchange.is_websocket or not (name.startswith("api/") or name in _page()):
            raise HttpRefusal(404, "Not found. MCP is at /mcp, and on a WebSocket at /ws")
        if is_foreign:
            raise HttpRefusal(403, "The console answers only its own page")
        if exchange.method not in (methods := ("GET", "HEAD") if name in _page() else ("POST",)):
            method = ", ".join(methods)
            raise HttpRefusal(405, f"This takes {method}. MCP is at /mcp", {"allow": method})
        if name in _page():
            await exchange.respond(200, _page()[name], _MEDIA_TYPES[name.rpartition(".")[2]])
        elif name == "api/enter":
            await self._enter(exchange)
        else:
            self.guard.check_owner(exchange)
            await self._act(exchange, name.removeprefix("api/"))

    async def _enter(self, exchange: Exchange) -> None:
        ticket = str((await _read_object(exchange, _TICKET_BYTES)).get("ticket"))
        if (end := self._tickets.pop(ticket, None)) is None or end < trio.current_time():
            raise HttpRefusal(401, "This link has been used, or is too old")
        await exchange.respond_json(200, {"token": self.guard.owner_token})

    async def _act(self, exchange: Exchange, name: str) -> None:
        if name not in self._routes:
            raise HttpRefusal(404, f"Not found. There are: {', '.join(self._routes)}")
        params = await _read_object(exchange, self._settings.max_message_bytes)
        try:
            result = await self._routes[name](params)
        except GatewayError as error:
            raise HttpRefusal(400, str(error)) from None
        await exchange.respond_json(200, result)


async def _read_object(exchange: Exchange, limit: int) -> Json:
    try:
        params = decode(await exchange.read(limit) or b"{}")
    except ValueError as error:
        raise HttpRefusal(400, f"The body is not valid JSON: {error}") from None
    if not isinstance(params, dict):
        raise HttpRefusal(400, "The body must be a JSON object")
    return params


@cache
def _page() -> dict[str, bytes]:
    folder = files("hermes_actors._admin.console") / "page"
    return {file.name: file.read_bytes() for file in folder.iterdir()}
