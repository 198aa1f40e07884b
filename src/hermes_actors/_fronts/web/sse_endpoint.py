"""`/sse`: the HTTP+SSE transport of protocol 2024-11-05.

A GET opens a session, which lasts as long as its stream. The stream's first event names the
address to which the client posts, and every answer comes on the stream.
"""

from urllib.parse import parse_qs, quote

import trio

from ..._config.live import Principal
from ..._errors import RpcError
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange
from ..._protocol.jsonrpc import error_response
from ..._protocol.outbox import Outbox
from ..backend import Backend
from ..conversation import Conversation
from .guard import path_prefix
from .mcp_endpoint import Sessions, read_message

_USAGE = "GET opens an HTTP+SSE stream here, and names the address for POST. /mcp is for the rest"


class SseEndpoint:
    """The open streams, which take their places among the other sessions."""

    def __init__(self, backend: Backend, sessions: Sessions) -> None:
        self._backend = backend
        self._sessions = sessions
        self._streams: dict[str, tuple[Conversation, Outbox]] = {}

    async def serve(self, exchange: Exchange, principal: Principal, source: str | None) -> None:
        match exchange.method, parse_qs(exchange.query).get("session"):
            case "GET", None:
                with self._sessions.counting(principal):
                    await self._stream(exchange, principal, source)
            case "POST", [session_id]:
                await self._post(exchange, session_id, principal, source)
            case _:  # A client that tries Streamable HTTP first falls back on this status.
                raise HttpRefusal(405, _USAGE, {"allow": "GET"})

    async def _stream(self, exchange: Exchange, principal: Principal, source: str | None) -> None:
        async def close_with_the_gateway() -> None:
            watched = None
            while watched is not client.principal:  # A request may have brought a newer token.
                await self._backend.wait_over(watched := client.principal)
            await client.peer.wait_served()
            outbox.close()

        outbox = Outbox()
        async with trio.open_nursery() as nursery:
            client = Conversation(self._backend, principal, outbox, nursery, source=source)
            nursery.start_soon(close_with_the_gateway)
            # Under a prefix, only the client knows the path.
            path = "" if path_prefix(self._backend.settings) else quote(exchange.path)
            address = f"{path}?session={client.id}"
            self._streams[client.id] = client, outbox
            try:
                with outbox.charged_to(self._backend.bytes_of(principal)), client.connected():
                    await exchange.stream(outbox, f"event: endpoint\ndata: {address}\n\n".encode())
            finally:
                del self._streams[client.id]
                outbox.close()
            nursery.cancel_scope.cancel()

    async def _post(
        self, exchange: Exchange, session_id: str, principal: Principal, source: str | None
    ) -> None:
        client, outbox = self._streams.get(session_id, (None, None))
        is_theirs = client and client.is_for(principal) and client.source == source
        if client is None or outbox is None or not is_theirs:
            raise _no_session()
        await outbox.wait_for_room()  # A client that reads no answers gets no more of them.
        try:
            message = await read_message(self._backend, principal, exchange)
        except RpcError as error:
            await exchange.respond_json(400, error_response(None, error))
            return
        if outbox.closed:
            raise _no_session()
        client.principal = principal  # Its agent may have been given a new token.
        client.peer.receive(message)
        await exchange.respond(202)


def _no_session() -> HttpRefusal:
    return HttpRefusal(404, "Session not found. Open a new stream to get one")
