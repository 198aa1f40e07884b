"""Streamable HTTP in the modern era: each request stands alone, and its headers mirror it."""

import base64
from collections.abc import Iterator
from http import HTTPStatus

from ..link import Link
from ..protocol import (
    HEADER_MISMATCH,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    PARSE_ERROR,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    Json,
    RpcError,
    as_object,
    is_notice,
    is_request,
)
from ..server import Server
from ..session import Session
from .exchange import Exchange, event

_NAME_PARAMS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_ERROR_STATUSES = {METHOD_NOT_FOUND: HTTPStatus.NOT_FOUND} | dict.fromkeys(
    [PARSE_ERROR, INVALID_REQUEST, INVALID_PARAMS, MISSING_CAPABILITY, UNSUPPORTED_VERSION],
    HTTPStatus.BAD_REQUEST,
)


def serve(server: Server, exchange: Exchange, *, json_replies: bool) -> None:
    message = as_object(exchange.message)
    if is_notice(message):
        exchange.respond(HTTPStatus.ACCEPTED)
        return
    if is_request(message) and (complaint := _find_mismatch(server, message, exchange.headers)):
        error = RpcError(HEADER_MISMATCH, f"Header mismatch: {complaint}")
        exchange.respond_json(HTTPStatus.BAD_REQUEST, error.response(message["id"]))
        return
    listens = message.get("method") == "subscriptions/listen"
    reply = _Reply(server, exchange, streams=listens or not json_replies)
    session = Session(server, reply.send)

    def abandon() -> None:
        server.streams.discard(end)
        session.close()

    def end() -> None:
        abandon()
        exchange.stream(last=True)

    exchange.on_abandoned = abandon
    if listens:
        server.streams.add(end)
    session.take(exchange.message, reply)


class _Reply(Link):
    """Begins with the first message, since an error decides the status."""

    def __init__(self, server: Server, exchange: Exchange, *, streams: bool) -> None:
        self.headers = exchange.headers
        self._process = server.process
        self._exchange = exchange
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

    def refuse(self, status: int, headers: dict[str, str]) -> None:
        self._exchange.refuse(status, headers)


def _find_mismatch(server: Server, message: Json, headers: dict[str, str]) -> str | None:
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
