"""MCP over HTTP: Streamable HTTP in both eras, and the older HTTP+SSE."""

import base64
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from http import HTTPStatus
from typing import Generic, Self, TypeVar

from .exchange import EVENT_STREAM, JSON, EventStream, Exchange, event
from .process import Listening
from .protocol import (
    LEGACY_VERSIONS,
    MODERN_VERSION,
    VERSION_KEY,
    Code,
    Json,
    RpcError,
    as_object,
    is_notice,
    is_request,
)
from .server import Link, Server
from .session import Session

T = TypeVar("T", bound=Session)

_NAME_PARAMS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_ERROR_STATUSES: dict[int, int] = {
    Code.METHOD_NOT_FOUND: HTTPStatus.NOT_FOUND,
    Code.PARSE_ERROR: HTTPStatus.BAD_REQUEST,
    Code.INVALID_REQUEST: HTTPStatus.BAD_REQUEST,
    Code.INVALID_PARAMS: HTTPStatus.BAD_REQUEST,
    Code.MISSING_CAPABILITY: HTTPStatus.BAD_REQUEST,
    Code.UNSUPPORTED_VERSION: HTTPStatus.BAD_REQUEST,
}


class _SessionTable(Generic[T]):
    """The sessions that the server remembers, and what it says of those that it does not."""

    def __init__(self, server: Server, options: Listening) -> None:
        server.forget_sessions = self._forget_all
        self._server = server
        self._options = options
        self._sessions: dict[str, T] = {}
        self._last_used: dict[str, float] = {}

    def add(self, session: T) -> str:
        """Give the session an id, and return that."""
        session_id = session.id = os.urandom(16).hex()
        self._last_used[session_id] = time.monotonic()
        self._sessions[session_id] = session
        return session_id

    def remove(self, session_id: str) -> None:
        self._sessions.pop(session_id, None)

    def _forget_all(self) -> int:
        forgotten, self._sessions = self._sessions, {}
        for session in forgotten.values():
            self._server.listeners.discard(session.listener)
        return len(forgotten)

    def find(self, session_id: str, exchange: Exchange) -> T | None:
        """Return the session. If it is gone, refuse the request."""
        now, limit = time.monotonic(), self._options.session_idle
        if limit is not None and now - self._last_used.get(session_id, now) > limit:
            self.remove(session_id)
        if (session := self._sessions.get(session_id)) is None:
            self._refuse(exchange)
        else:
            self._last_used[session_id] = now
        return session

    def _refuse(self, exchange: Exchange) -> None:
        message = as_object(exchange.message)
        match self._options.expired:
            case "404":
                error = RpcError(Code.SESSION_NOT_FOUND, "Session not found")
                exchange.respond_json(HTTPStatus.NOT_FOUND, error.response(None))
            case "400_text":
                exchange.respond(HTTPStatus.BAD_REQUEST, "Invalid or missing session ID")
            case "200_error" if "id" in message and "method" in message:
                error = RpcError(Code.SERVER_ERROR, "Invalid or expired session")
                exchange.respond_json(HTTPStatus.OK, error.response(message["id"]))
            case _:
                error = RpcError(Code.SERVER_ERROR, "Bad Request: No valid session ID provided")
                exchange.respond_json(HTTPStatus.BAD_REQUEST, error.response(None))


class _Reply(Link):
    """The way back for a message that came in an HTTP request."""

    def __init__(self, server: Server, exchange: Exchange) -> None:
        self.headers = exchange.headers
        self._process = server.process
        self._exchange = exchange

    def refuse(self, status: int, headers: dict[str, str]) -> None:
        self._exchange.refuse(status, headers)


def _hold_open(
    server: Server, exchange: Exchange, release: Callable[[], None], *, notifies: bool
) -> Callable[[], None]:
    """Return a function that ends a long response. `release` runs then, or if the client leaves.

    A response that `notifies` is among those that the `drop_streams` tool ends.
    """

    def abandon() -> None:
        server.streams.discard(end)
        release()

    def end() -> None:
        abandon()
        exchange.stream(last=True)

    exchange.on_abandoned = abandon
    if notifies:
        server.streams.add(end)
    return end


class StreamableTransport:
    """Streamable HTTP. It picks each request's era, and finds the session of a legacy one."""

    def __init__(self, server: Server, options: Listening) -> None:
        self._server = server
        self._options = options
        self._sessions = _SessionTable[_LegacySession](server, options)
        # With no session ids, all clients are one, which needs no handshake.
        self._anyone = _LegacySession(server, options)
        self._anyone.version = server.script.legacy_version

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
            _serve_modern(self._server, exchange, json_replies=options.json_replies)
        elif session := self._find_session(exchange):
            match exchange.method:
                case "POST":
                    session.take_message(exchange)
                case "GET":
                    session.open_stream(exchange)
                case "DELETE":
                    self._sessions.remove(exchange.headers["mcp-session-id"])
                    session.close()
                    exchange.respond(HTTPStatus.OK)

    def _is_modern(self, exchange: Exchange) -> bool:
        if self._server.script.era != "both":
            return self._server.script.era == "modern"
        meta = as_object(as_object(as_object(exchange.message).get("params")).get("_meta"))
        return VERSION_KEY in meta or exchange.headers.get("mcp-protocol-version") == MODERN_VERSION

    def _find_session(self, exchange: Exchange) -> "_LegacySession | None":
        """Return the session that the request belongs to. If there is none, refuse it."""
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
            return self._sessions.find(session_id, exchange)
        elif method == "initialize":
            session = _LegacySession(self._server, self._options)
            exchange.response_headers["Mcp-Session-Id"] = self._sessions.add(session)
            return session
        else:
            complaint = "Mcp-Session-Id header is required"
        error = RpcError(Code.SERVER_ERROR, f"Bad Request: {complaint}")
        exchange.respond_json(HTTPStatus.BAD_REQUEST, error.response(None))
        return None


class _LegacySession(Session):
    """A legacy session, and its streams."""

    def __init__(self, server: Server, options: Listening) -> None:
        self.options = options
        self._stream_numbers = itertools.count()
        self._resumable: dict[str, EventStream] = {}
        self.get_stream = self.new_stream()
        super().__init__(server, self.get_stream.send)

    def new_stream(self) -> EventStream:
        if not self.options.resumable:
            return EventStream()
        name = str(next(self._stream_numbers))
        stream = self._resumable[name] = EventStream(name)
        return stream

    def take_message(self, exchange: Exchange) -> None:
        if is_notice(exchange.message):
            exchange.respond(HTTPStatus.ACCEPTED)
        reply = _LegacyReply(self, exchange)
        self.take(exchange.message, reply)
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
        notifies = stream is self.get_stream
        _hold_open(self.server, exchange, lambda: stream.detach(exchange), notifies=notifies)
        stream.attach(exchange, after=after)

    def close(self) -> None:
        super().close()
        self.get_stream.end()


class _LegacyReply(_Reply):
    """The response to one legacy POST. A client that leaves it does not cancel the request."""

    def __init__(self, session: _LegacySession, exchange: Exchange) -> None:
        super().__init__(session.server, exchange)
        self._session = session
        self._stream = session.new_stream()
        self._lock = threading.Lock()

    def open(self) -> EventStream:
        with self._lock:
            if not self._exchange.begun:
                self._stream.attach(self._exchange)
        return self._stream

    def send(self, message: Json) -> None:
        options, is_response = self._session.options, "method" not in message
        self._process.stall_if_hung()
        is_question = "id" in message or message.get("method") == "notifications/cancelled"
        if is_response and message["id"] is None:
            self._exchange.respond_json(HTTPStatus.BAD_REQUEST, message)
        elif is_response and options.json_replies:
            self._exchange.respond_json(HTTPStatus.OK, message)
        elif is_response:
            self.open().send(message, last=True)
        elif options.json_replies or (is_question and options.requests_on_get_stream):
            self._session.get_stream.send(message)
        else:
            self.open().send(message)

    def cut(self, response: Json) -> None:
        if self._session.options.json_replies:
            self._exchange.cut_json(response)
        else:
            self.open().cut(response)


def _serve_modern(server: Server, exchange: Exchange, *, json_replies: bool) -> None:
    """Each modern request stands alone, in a session of its own."""
    message = as_object(exchange.message)
    if is_notice(message):
        exchange.respond(HTTPStatus.ACCEPTED)
        return
    if is_request(message) and (complaint := _find_mismatch(server, message, exchange.headers)):
        error = RpcError(Code.HEADER_MISMATCH, f"Header mismatch: {complaint}")
        exchange.respond_json(HTTPStatus.BAD_REQUEST, error.response(message["id"]))
        return
    listens = message.get("method") == "subscriptions/listen"
    reply = _ModernReply(server, exchange, streams=listens or not json_replies)
    session = Session(server, reply.send)
    _hold_open(server, exchange, session.close, notifies=listens)
    session.take(exchange.message, reply)


class _ModernReply(_Reply):
    """The response to a modern POST. It begins late, since an error decides its status."""

    def __init__(self, server: Server, exchange: Exchange, *, streams: bool) -> None:
        super().__init__(server, exchange)
        self._streams = streams

    def send(self, message: Json) -> None:
        self._process.stall_if_hung()
        is_response = "method" not in message
        status = _ERROR_STATUSES.get(message["error"]["code"]) if "error" in message else None
        if self._exchange.begun or (self._streams and status is None):
            self._exchange.stream(event(message), last=is_response)
        elif is_response:
            self._exchange.respond_json(status or HTTPStatus.OK, message)

    def cut(self, response: Json) -> None:
        if self._streams:
            self._exchange.cut_stream(event(response))
        else:
            self._exchange.cut_json(response)


def _find_mismatch(server: Server, message: Json, headers: dict[str, str]) -> str | None:
    """A modern request's headers must mirror its body. Describe the first that does not."""
    method, params = message["method"], as_object(message.get("params"))
    version = as_object(params.get("_meta")).get(VERSION_KEY)
    if version is None:
        return None  # The session has a better answer: which version it speaks.
    expected: Json = {"MCP-Protocol-Version": version, "Mcp-Method": method}
    if method in _NAME_PARAMS:
        expected["Mcp-Name"] = params.get(_NAME_PARAMS[method])
    if method == "tools/call":
        for tool in map(as_object, server.extra_tools):
            if tool.get("name") == params.get("name"):
                expected.update(_mirrored(tool.get("inputSchema"), params.get("arguments")))
    for name, value in expected.items():
        if not _agrees(header := headers.get(name.lower()), value):
            found = "missing" if header is None else repr(header)
            return f"{name} is {found}, but the body has {value!r}"
    return None


def _mirrored(schema: object, arguments: object) -> Iterator[tuple[str, object]]:
    for name, subschema in as_object(as_object(schema).get("properties")).items():
        value = as_object(arguments).get(name)
        if header := as_object(subschema).get("x-mcp-header"):
            yield f"Mcp-Param-{header}", value
        yield from _mirrored(subschema, value)


def _agrees(header: str | None, value: object) -> bool:
    if header is None or value is None:
        return header is None and value is None
    if not (header.isascii() and header.replace("\t", " ").isprintable()):
        return False
    try:
        if header.startswith("=?base64?") and header.endswith("?="):
            encoded = header.removeprefix("=?base64?").removesuffix("?=")
            header = base64.b64decode(encoded, validate=True).decode()
        if isinstance(value, bool):
            return header == str(value).lower()
        return float(header) == value if isinstance(value, int | float) else header == value
    except ValueError:
        return False


class SseTransport:
    """The HTTP+SSE transport of 2024-11-05. A stream is a session, and names where to post."""

    def __init__(self, server: Server, options: Listening, port: int) -> None:
        self._server = server
        self._endpoint = options.sse_endpoint.replace("{port}", str(port))
        self._sessions = _SessionTable[_SseSession](server, options)
        self._newest_id = ""

    def open_stream(self, exchange: Exchange) -> None:
        if exchange.method != "GET":
            exchange.refuse(HTTPStatus.METHOD_NOT_ALLOWED, {"Allow": "GET"})
            return
        session = _SseSession(self._server, exchange, self._sessions)
        self._newest_id = session.id
        endpoint = self._endpoint.replace("{session}", session.id)
        exchange.stream(f"event: endpoint\ndata: {endpoint}\n\n")

    def take_message(self, exchange: Exchange) -> None:
        if exchange.method != "POST":
            exchange.refuse(HTTPStatus.NOT_FOUND)
        elif session := self._sessions.find(self._session_id(exchange), exchange):
            if is_notice(exchange.message):
                exchange.respond(HTTPStatus.ACCEPTED)
            session.take(exchange.message, _SseReply(session, exchange))
            exchange.respond(HTTPStatus.ACCEPTED)

    def _session_id(self, exchange: Exchange) -> str:
        if "{session}" not in self._endpoint:
            return self._newest_id
        found = re.search("[0-9a-f]{32}", exchange.target)
        return found[0] if found else ""


class _SseSession(Session):
    """A session that lasts as long as its stream."""

    def __init__(self, server: Server, stream: Exchange, table: "_SessionTable[Self]") -> None:
        super().__init__(server, self.send)
        self.stream = stream
        self._table = table
        self.id: str = table.add(self)
        self.end = _hold_open(server, stream, self.close, notifies=True)

    def send(self, message: Json) -> None:
        self.server.process.stall_if_hung()
        self.stream.stream(event(message))

    def close(self) -> None:
        self._table.remove(self.id)
        super().close()


class _SseReply(_Reply):
    """A message that was posted. Whatever it causes goes on the session's stream."""

    def __init__(self, session: _SseSession, exchange: Exchange) -> None:
        super().__init__(session.server, exchange)
        self.end_stream = session.end
        self._session = session

    def send(self, message: Json) -> None:
        self._exchange.respond(HTTPStatus.ACCEPTED)
        self._session.send(message)

    def cut(self, response: Json) -> None:
        self._exchange.respond(HTTPStatus.ACCEPTED)
        self._session.stream.cut_stream(event(response))
