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
from ..frames import parse_frame
from .mcp_endpoint import Sessions, read_json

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
                with self._sessions.counting():
                    await self._stream(exchange, principal, source)
            case "POST", [session_id]:
                await self._post(exchange, session_id, principal, source)
            case _:  # A client that tries Streamable HTTP first falls back on this status.
                raise HttpRefusal(405, _USAGE, {"allow": "GET"})

    async def _stream(self, exchange: Exchange, principal: Principal, source: str | None) -> None:
        async def close_with_the_gateway() -> None:
            await self._backend.closing.wait()
            await client.peer.wait_served()
            outbox.close()

        outbox = Outbox()
        async with trio.open_nursery() as nursery:
            client = Conversation(self._backend, principal, outbox, nursery, source=source)
            nursery.start_soon(close_with_the_gateway)
            address = f"{quote(exchange.path)}?session={client.id}"
            self._streams[client.id] = client, outbox
            try:
                with client.connected():
                    await exchange.stream(outbox, f"event: endpoint\ndata: {address}\n\n".encode())
            finally:
                del self._streams[client.id]
                outbox.close()
            nursery.cancel_scope.cancel()

    async def _post(
        self, exchange: Exchange, session_id: str, principal: Principal, source: str | None
    ) -> None:
        client, outbox = self._streams.get(session_id, (None, None))
        is_theirs = client and (client.agent.name, client.source) == (principal.agent.name, source)
        if client is None or outbox is None or not is_theirs:
            raise _no_session()
        await outbox.wait_for_room()  # A client that reads no answers gets no more of them.
        body = await read_json(exchange, self._backend.settings.max_message_bytes)
        try:
            message = parse_frame(body)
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
