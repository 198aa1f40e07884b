"""The HTTP+SSE transport of 2024-11-05: a stream is a session, and names where to post."""

import re
from http import HTTPStatus

from ..link import Link
from ..protocol import Json, is_notice
from ..script import Listening
from ..server import Server
from ..session import Session
from .exchange import Exchange, event
from .sessions import SessionTable, new_session_id


class SseTransport:
    def __init__(self, server: Server, options: Listening, port: int) -> None:
        self._server = server
        self._endpoint = options.sse_endpoint.replace("{port}", str(port))
        self._clients = SessionTable[_Client](server, options)
        self._newest_id = ""

    def open_stream(self, exchange: Exchange) -> None:
        if exchange.method != "GET":
            exchange.refuse(HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": "GET"})
            return
        client = _Client(self._server, exchange, self._clients)
        self._newest_id = client.id
        endpoint = self._endpoint.replace("{session}", client.id)
        exchange.stream(f"event: endpoint\ndata: {endpoint}\n\n")

    def take_message(self, exchange: Exchange) -> None:
        if exchange.method != "POST":
            exchange.refuse(HTTPStatus.NOT_FOUND)
        elif client := self._clients.find(self._session_id(exchange), exchange):
            if is_notice(exchange.message):
                exchange.respond(HTTPStatus.ACCEPTED)
            client.session.take(exchange.message, _Post(client, exchange))
            exchange.respond(HTTPStatus.ACCEPTED)

    def _session_id(self, exchange: Exchange) -> str:
        if "{session}" not in self._endpoint:
            return self._newest_id
        found = re.search("[0-9a-f]{32}", exchange.target)
        return found[0] if found else ""


class _Client:
    def __init__(self, server: Server, stream: Exchange, table: "SessionTable[_Client]") -> None:
        self.id = new_session_id()
        self.stream = stream
        self.session = Session(server, self.send)
        self._server = server
        self._table = table
        table.add(self.id, self)
        server.streams.add(self.end)
        stream.on_abandoned = self.end

    def send(self, message: Json) -> None:
        self._server.process.stall_if_hung()
        self.stream.stream(event(message))

    def end(self) -> None:
        self._table.remove(self.id)
        self._server.streams.discard(self.end)
        self.session.close()
        self.stream.stream(last=True)


class _Post(Link):
    """A message that was posted. Whatever it causes goes on the session's stream."""

    def __init__(self, client: _Client, exchange: Exchange) -> None:
        self.headers = exchange.headers
        self.session_id = client.id
        self.end_stream = client.end
        self._client = client
        self._exchange = exchange

    def send(self, message: Json) -> None:
        self._exchange.respond(HTTPStatus.ACCEPTED)
        self._client.send(message)

    def cut(self, response: Json) -> None:
        self._exchange.respond(HTTPStatus.ACCEPTED)
        self._client.stream.cut_stream(event(response))

    def refuse(self, status: int, headers: dict[str, str]) -> None:
        self._exchange.refuse(status, headers)
