"""`/mcp`: Streamable HTTP in both eras, and the sessions that legacy clients have."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import trio

from ..._config.live import Principal
from ..._errors import RpcError
from ..._http.connection import HttpRefusal
from ..._http.server import Exchange
from ..._http.timer import Timer
from ..._protocol import eras, jsonrpc
from ..._protocol.codec import Json, as_object
from ..._protocol.headers import (
    NAME_PARAMS,
    SESSION_HEADER,
    TRACE_KEYS,
    VERSION_HEADER,
    argument_rules,
    decode_value,
)
from ..._protocol.outbox import Outbox
from ..._protocol.payloads import opened
from ..._shares import Holding
from ..backend import Backend
from ..conversation import Conversation
from ..frames import check_width, parse_frame
from .reply import Reply

_KNOWN_VERSIONS = (None, *eras.LEGACY_VERSIONS, eras.MODERN_VERSION)
_MODERN_STATUSES = {
    jsonrpc.METHOD_NOT_FOUND: 404,
    jsonrpc.MISSING_REQUIRED_CLIENT_CAPABILITY: 400,
    jsonrpc.UNSUPPORTED_PROTOCOL_VERSION: 400,
}
# Only this much is kept for a client that has no stream open, since many never open one.
_BACKLOG_BYTES = 64 * 1024
# When the table is full, a session that has been idle for this long makes room.
_ABANDONED_SECONDS = 60


class HttpSession:
    """A legacy client's session. It has a task, so its calls outlive a TCP connection.

    It is in use for the length of each `with` block on it, and ends when it has long been idle.
    """

    def __init__(
        self,
        backend: Backend,
        principal: Principal,
        source: str | None,
        nursery: trio.Nursery,
        timer: Timer,
    ) -> None:
        self._timer = timer
        self.stream = Outbox(high_water_bytes=_BACKLOG_BYTES)
        self.client = Conversation(backend, principal, self.stream, nursery, source=source)
        self.scope = nursery.cancel_scope
        self.idle_since: float | None = None
        self._idle_seconds = backend.settings.limits.session_idle_ms / 1000
        self._users = 0
        self._has_reader = self._is_over = False

    def end_stream(self) -> None:
        """It gets no other, since the session or the gateway is ending."""
        self._is_over = True
        self.stream.close()
        self._timer.clear(self.scope.cancel)

    def __enter__(self) -> None:
        self._users += 1
        self.idle_since = None
        self._timer.clear(self.scope.cancel)

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        if not (self._users or self._is_over):
            self.idle_since = trio.current_time()
            self._timer.set(self.scope.cancel, self._idle_seconds)

    @contextmanager
    def reading(self) -> Iterator[Outbox]:
        """Yield the outbox for a GET stream, which replaces an earlier one that may be dead."""
        if self._has_reader:
            self._replace_stream()
        stream, self._has_reader = self.stream, True
        stream.lift_high_water()
        try:
            yield stream
        finally:
            if stream is self.stream:
                self._has_reader = False
                self._replace_stream()

    def _replace_stream(self) -> None:
        self.stream.close()
        if not self._is_over:
            self.stream = self.client.peer.channel = Outbox(high_water_bytes=_BACKLOG_BYTES)


class Sessions:
    """The open sessions by their ids, within `max_sessions`."""

    def __init__(self, backend: Backend, nursery: trio.Nursery) -> None:
        self._backend = backend
        self._nursery = nursery
        self._sessions: dict[str, HttpSession] = {}
        self._share = backend.shares.sessions

    async def open(self, principal: Principal, source: str | None, timer: Timer) -> HttpSession:
        session: HttpSession = await self._nursery.start(self._live, principal, source, timer)
        return session

    def find(self, session_id: str | None, principal: Principal, source: str | None) -> HttpSession:
        if session_id is None:
            raise HttpRefusal(400, "This needs an Mcp-Session-Id. Send initialize to get one")
        session = self._sessions.get(session_id)
        if (
            session is None
            or session.scope.cancel_called
            or not session.client.is_for(principal)
            or session.client.source != source
        ):
            raise HttpRefusal(404, "Session not found. Send initialize to get a new one")
        session.client.principal = principal  # Its agent may have been given a new token.
        return session

    def end_streams(self) -> None:
        for session in self._sessions.values():
            session.end_stream()

    def counting(self, principal: Principal) -> Holding:
        """Take one of the places that sessions and WebSockets share. Raises `Overloaded`."""
        agent = principal.admitted.name
        if not (self._share.has_room(agent) or self._make_room(agent)):
            raise self._share.refuse(agent)
        (holding := Holding(self._share, agent)).add(1)
        return holding

    def _make_room(self, agent: str) -> bool:
        """End the longest idle session of any agent that has as many as this one."""
        held, long_ago = self._share.held, trio.current_time() - _ABANDONED_SECONDS
        idle = {
            since: it
            for it in self._sessions.values()
            if (since := it.idle_since) is not None and since <= long_ago
            if held[it.client.principal.admitted.name] >= held.get(agent, 0)
        }
        if idle:
            idle[min(idle)].idle_since = None
            idle[min(idle)].scope.cancel()
        return bool(idle)

    async def _live(
        self,
        principal: Principal,
        source: str | None,
        timer: Timer,
        *,
        task_status: trio.TaskStatus[HttpSession],
    ) -> None:
        with self.counting(principal):
            async with trio.open_nursery() as nursery:
                session = HttpSession(self._backend, principal, source, nursery, timer)
                self._sessions[session.client.id] = session
                try:
                    with session.client.connected():
                        with session:  # Starts its idle time.
                            task_status.started(session)
                        while self._backend.live.has(principal.admitted.name):
                            await self._backend.live.wait_changed()
                        await session.client.peer.wait_served()  # Its calls are told why they end.
                        nursery.cancel_scope.cancel()
                finally:
                    del self._sessions[session.client.id]
                    session.end_stream()


class McpEndpoint:
    """Checks each request to `/mcp`, and hands its message to a client's peer."""

    def __init__(self, backend: Backend, sessions: Sessions) -> None:
        self._backend = backend
        self._sessions = sessions

    async def serve(self, exchange: Exchange, principal: Principal, source: str | None) -> None:
        if exchange.method == "POST":
            await self._post(exchange, principal, source)
            return
        session_id = exchange.headers.get(SESSION_HEADER)
        if exchange.method not in ("GET", "DELETE") or session_id is None:
            reason = "This is an MCP endpoint. POST to it; GET and DELETE need an Mcp-Session-Id"
            raise HttpRefusal(405, reason, {"allow": "POST, GET, DELETE"})
        if exchange.headers.get(VERSION_HEADER) not in _KNOWN_VERSIONS:
            raise HttpRefusal(400, "This MCP-Protocol-Version is not supported")
        session = self._sessions.find(session_id, principal, source)
        if exchange.method == "DELETE":
            session.scope.cancel()
            await exchange.respond(200)
        else:
            with session, session.reading() as stream:
                await stream_to(self._backend, principal, exchange, stream)

    async def _post(self, exchange: Exchange, principal: Principal, source: str | None) -> None:
        message = None
        try:
            message = await read_message(self._backend, principal, exchange)
            method, params = _method_and_params(message)
            if "traceparent" in exchange.headers and method == "tools/call" and params:
                traced = {
                    key: exchange.headers[key] for key in TRACE_KEYS if key in exchange.headers
                }
                params["_meta"] = traced | as_object(params.get("_meta"))
            if "idempotency-key" in exchange.headers:
                _take_key(exchange.headers["idempotency-key"], message)
            version = exchange.headers.get(VERSION_HEADER)
            is_modern = version == eras.MODERN_VERSION or _is_modern(message)
            if is_modern and isinstance(message, list):  # No header could agree with it.
                why = f"protocol {eras.MODERN_VERSION} has no batches. POST each message alone"
                raise RpcError(jsonrpc.INVALID_REQUEST, f"Invalid request: {why}")
            if is_modern and "id" in message:
                await self._check_modern(exchange, method, params, principal, source)
            elif method != "initialize" and version not in _KNOWN_VERSIONS:
                raise eras.unsupported_version(str(version)[:50], eras.LEGACY_VERSIONS)
        except RpcError as error:
            request_id = as_object(message).get("id")
            failure = jsonrpc.error_response(
                request_id if jsonrpc.is_id(request_id) else None, error
            )
            await exchange.respond_json(400, failure)
            return
        await (self._post_modern if is_modern else self._post_legacy)(
            exchange, message, principal, source
        )

    async def _post_modern(
        self, exchange: Exchange, message: Json, principal: Principal, source: str | None
    ) -> None:
        """In this era to hang up is to cancel, so the connection's own task serves the request."""
        backend, reply = self._backend, Reply(exchange, None, _MODERN_STATUSES)
        peer = Conversation(backend, principal, reply, None, source=source, is_stateless=True).peer
        try:
            with reply.charged_to(backend.bytes_of(principal)):
                peer.receive(message, respond=reply.respond)
                await reply.deliver_after(peer.serve_here)
        finally:
            peer.forget_handler()

    async def _post_legacy(
        self, exchange: Exchange, message: Any, principal: Principal, source: str | None
    ) -> None:
        if as_object(message).get("method") == "initialize":
            session = await self._sessions.open(principal, source, exchange.timer)
            exchange.response_headers[SESSION_HEADER] = session.client.id
        else:
            session = self._sessions.find(exchange.headers.get(SESSION_HEADER), principal, source)
        peer = session.client.peer
        reply = Reply(exchange, peer, {})
        with session, reply.charged_to(self._backend.bytes_of(principal)):
            peer.receive(message, channel=reply, respond=reply.respond)
            await reply.deliver_after(reply.wait_answered)

    async def _check_modern(
        self,
        exchange: Exchange,
        method: str,
        params: Json,
        principal: Principal,
        source: str | None,
    ) -> None:
        """Headers must agree with the body, because a proxy may have acted on them."""
        headers, meta = exchange.headers, as_object(params.get("_meta"))
        if eras.VERSION_KEY in meta and eras.CAPABILITIES_KEY in meta:
            name = params.get(NAME_PARAMS.get(method, ""))
            found = {key: headers.get(key) for key in (VERSION_HEADER, "mcp-method")}
            expected = {VERSION_HEADER: meta[eras.VERSION_KEY], "mcp-method": method}
            if name is not None:
                expected["mcp-name"] = name
                found["mcp-name"] = (
                    decode_value(headers["mcp-name"]) if "mcp-name" in headers else None
                )
            for key in expected:
                if found[key] != expected[key]:
                    problem = "is missing" if key not in headers else "does not match the body"
                    raise RpcError(jsonrpc.HEADER_MISMATCH, f"The header {key} {problem}")
        eras.check_envelope(meta)

        catalog = self._backend.clients.of_agent(principal.admitted, source).catalog
        tool = catalog.find(str(params.get("name"))) if method == "tools/call" else None
        if (
            tool
            and tool.offered.marks_arguments
            and self._backend.calls.rights.permits(principal.agent, tool)
        ):
            schema, arguments = (
                tool.definition["inputSchema"],
                as_object(opened(params.get("arguments"))),
            )
            rules = await argument_rules()
            if rejection := rules.validate_mcp_param_headers(schema, arguments, headers):
                raise RpcError(rejection.code, rejection.message)


async def stream_to(
    backend: Backend, principal: Principal, exchange: Exchange, outbox: Outbox
) -> None:
    """The stream ends when its token lapses, and a client then opens another with its next one."""

    async def end_with_the_token() -> None:
        await principal.wait_lapsed()
        outbox.close()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(end_with_the_token)
        with outbox.charged_to(backend.bytes_of(principal)):
            await exchange.stream(outbox)
        nursery.cancel_scope.cancel()


async def read_message(backend: Backend, principal: Principal, exchange: Exchange) -> Any:
    """Raises `RpcError` for a body that is not JSON."""
    # A web page can POST any other type without asking the browser first.
    media_type = exchange.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise HttpRefusal(415, "The Content-Type must be application/json")
    with backend.bytes_of(principal) as holding:
        body = await exchange.read(backend.settings.max_message_bytes, holding)
        if backend.shares.must_take_turn(holding.agent):
            await backend.shares.take_turn(holding.agent, len(body))
    check_width(body, holding.agent)
    return parse_frame(body)


def _take_key(header: str, message: Any) -> None:
    """Put the header's key where a call has it in every other front."""
    if isinstance(message, list):
        why = "one Idempotency-Key cannot stand for a batch. POST each call alone"
        raise RpcError(jsonrpc.INVALID_REQUEST, f"Invalid request: {why}")
    if message.get("method") == "tools/call" and (params := as_object(message.get("params"))):
        key = header[1:-1] if len(header) > 1 and header[0] == header[-1] == '"' else header
        params["_meta"] = meta = {eras.IDEMPOTENCY_KEY: key} | as_object(params.get("_meta"))
        if meta[eras.IDEMPOTENCY_KEY] != key:
            why = "The header Idempotency-Key does not match the key in _meta"
            raise RpcError(jsonrpc.HEADER_MISMATCH, why)


def _method_and_params(message: Any) -> tuple[str, Json]:
    """Both are empty for a response or a batch. Raises `RpcError` for what is not JSON-RPC."""
    members = message if isinstance(message, list) else [message]
    if not members or not all(map(_is_message, members)):
        raise RpcError(jsonrpc.INVALID_REQUEST, "Invalid request: this is not a JSON-RPC message")
    return as_object(message).get("method", ""), as_object(as_object(message).get("params"))


def _is_modern(message: Any) -> bool:
    members = message if isinstance(message, list) else [message]
    return any(eras.is_modern(it.get("method", ""), as_object(it.get("params"))) for it in members)


def _is_message(message: object) -> bool:
    fields = as_object(message)
    if "method" not in fields:
        return "id" in fields and bool(fields.keys() & {"result", "error"})
    return isinstance(fields["method"], str) and jsonrpc.is_id(fields.get("id", 0))
