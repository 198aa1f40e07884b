"""Streamable HTTP: picks each request's era, and serves the legacy one with its sessions."""

import itertools
import threading
from http import HTTPStatus

from ..link import Link
from ..protocol import (
    LEGACY_VERSIONS,
    MODERN_VERSION,
    VERSION_KEY,
    Json,
    RpcError,
    as_object,
    is_notice,
    is_request,
)
from ..script import Listening
from ..server import Server
from ..session import Session
from . import modern
from .events import EventStream
from .exchange import EVENT_STREAM, JSON, Exchange
from .sessions import SERVER_ERROR, SessionTable, new_session_id


class StreamableTransport:
    def __init__(self, server: Server, options: Listening) -> None:
        self._server = server
        self._options = options
        self._clients = SessionTable[_Client](server, options)
        # With no session ids, all clients are one, which needs no handshake.
        self._anyone = _Client(server, options, None)
        self._anyone.session.version = server.script.legacy_version

    def handle(self, exchange: Exchange) -> None:
        options, is_modern = self._options, self._is_modern(exchange)
        allowed = ["POST"]
        if not is_modern and not options.stateless:
            allowed += ["GET", "DELETE"] if options.get_stream else ["DELETE"]
        needs = {"POST": [JSON, EVENT_STREAM], "GET": [EVENT_STREAM]}.get(exchange.method, [])
        if exchange.method not in allowed:
            exchange.refuse(HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": ", ".join(allowed)})
        elif not all(map(exchange.accepts, needs)):
            exchange.refuse(HTTPStatus.NOT_ACCEPTABLE)
        elif exchange.method == "POST" and JSON not in exchange.headers.get("content-type", ""):
            exchange.refuse(HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
        elif is_modern:
            modern.serve(self._server, exchange, json_replies=options.json_replies)
        elif client := self._find_client(exchange):
            match exchange.method:
                case "POST":
                    client.take_message(exchange)
                case "GET":
                    client.open_stream(exchange)
                case "DELETE":
                    self._clients.remove(exchange.headers["mcp-session-id"])
                    client.close()
                    exchange.respond(HTTPStatus.OK)

    def _is_modern(self, exchange: Exchange) -> bool:
        if self._server.script.era != "both":
            return self._server.script.era == "modern"
        meta = as_object(as_object(as_object(exchange.message).get("params")).get("_meta"))
        return VERSION_KEY in meta or exchange.headers.get("mcp-protocol-version") == MODERN_VERSION

    def _find_client(self, exchange: Exchange) -> "_Client | None":
        """Whose request this is. If nobody's, it is refused."""
        method = as_object(exchange.message).get("method")
        version = exchange.headers.get("mcp-protocol-version")
        session_id = exchange.headers.get("mcp-session-id")
        if method == "server/discover" and self._server.script.on_probe != "answer":
            return self._anyone
        if method != "initialize" and version not in (None, *LEGACY_VERSIONS):
            complaint = f"Unsupported protocol version: {version}"
        elif self._options.stateless:
            return self._anyone
        elif session_id is not None:
            return self._clients.find(session_id, exchange)
        elif method == "initialize":
            session_id = exchange.response_headers["Mcp-Session-Id"] = new_session_id()
            client = _Client(self._server, self._options, session_id)
            self._clients.add(session_id, client)
            return client
        else:
            complaint = "Mcp-Session-Id header is required"
        error = RpcError(SERVER_ERROR, f"Bad Request: {complaint}")
        exchange.respond_json(HTTPStatus.BAD_REQUEST, error.response(None))
        return None


class _Client:
    """A legacy session, and its streams."""

    def __init__(self, server: Server, options: Listening, session_id: str | None) -> None:
        self.options = options
        self.id = session_id
        self._server = server
        self._stream_numbers = itertools.count()
        self._resumable: dict[str, EventStream] = {}
        self.get_stream = self.new_stream()
        self.session = Session(server, self.get_stream.send)

    def new_stream(self) -> EventStream:
        if not self.options.resumable:
            return EventStream()
        name = str(next(self._stream_numbers))
        stream = self._resumable[name] = EventStream(name)
        return stream

    def take_message(self, exchange: Exchange) -> None:
        if is_notice(exchange.message):
            exchange.respond(HTTPStatus.ACCEPTED)
        reply = _Reply(self, exchange)
        self.session.take(exchange.message, reply)
        if is_request(exchange.message) and not self.options.json_replies:
            reply.open()

    def open_stream(self, exchange: Exchange) -> None:
        stream, after = self.get_stream, None
        if self.options.resumable and (last_id := exchange.headers.get("last-event-id")):
            name, _, number = last_id.partition("-")
            if name not in self._resumable or not number.isdecimal():
                exchange.respond(HTTPStatus.BAD_REQUEST, "Unknown Last-Event-ID")
                return
            stream, after = self._resumable[name], int(number)

        def abandon() -> None:
            self._server.streams.discard(end)
            stream.detach(exchange)

        def end() -> None:
            abandon()
            exchange.stream(last=True)

        exchange.on_abandoned = abandon
        if stream is self.get_stream:
            self._server.streams.add(end)
        stream.attach(exchange, after=after)

    def close(self) -> None:
        self.session.close()
        self.get_stream.end()


class _Reply(Link):
    """The response to one legacy POST. A client that leaves it does not cancel the request."""

    def __init__(self, client: _Client, exchange: Exchange) -> None:
        self.headers = exchange.headers
        self.session_id = client.id
        self._client = client
        self._exchange = exchange
        self._stream = client.new_stream()
        self._lock = threading.Lock()

    def open(self) -> EventStream:
        with self._lock:
            if not self._exchange.begun:
                self._stream.attach(self._exchange)
        return self._stream

    def send(self, message: Json) -> None:
        options, is_response = self._client.options, "method" not in message
        self._client.session.server.process.stall_if_hung()
        is_question = "id" in message or message.get("method") == "notifications/cancelled"
        if is_response and message["id"] is None:
            self._exchange.respond_json(HTTPStatus.BAD_REQUEST, message)
        elif is_response and options.json_replies:
            self._exchange.respond_json(HTTPStatus.OK, message)
        elif is_response:
            self.open().send(message, last=True)
        elif options.json_replies or (is_question and options.requests_on_get_stream):
            self._client.get_stream.send(message)
        else:
            self.open().send(message)

    def cut(self, response: Json) -> None:
        if self._client.options.json_replies:
            self._exchange.cut_json(response)
        else:
            self.open().cut(response)

    def refuse(self, status: int, headers: dict[str, str]) -> None:
        self._exchange.refuse(status, headers)
