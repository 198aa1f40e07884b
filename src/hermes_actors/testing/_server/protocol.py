"""The words of the protocol."""

import json
from collections.abc import Callable
from enum import IntEnum
from typing import Any

Json = dict[str, Any]
Send = Callable[[Json], None]

MODERN_VERSION = "2026-07-28"
LEGACY_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"


class Code(IntEnum):
    """The codes of JSON-RPC errors."""

    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    LEGACY_RESOURCE_NOT_FOUND = -32002
    HEADER_MISMATCH = -32020
    MISSING_CAPABILITY = -32021
    UNSUPPORTED_VERSION = -32022
    SERVER_ERROR = -32000
    SESSION_NOT_FOUND = -32001


class RpcError(Exception):
    """Ends a request with a JSON-RPC error."""

    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.error: Json = {"code": code, "message": message}
        if data is not None:
            self.error["data"] = data

    def response(self, request_id: object) -> Json:
        return {"jsonrpc": "2.0", "id": request_id, "error": self.error}


class NoReply(Exception):
    """Ends the handling of a request without a response."""


class NotJson(str):
    """The text of a message that could not be parsed."""


def parse(data: bytes) -> object:
    try:
        return json.loads(data)
    except ValueError:
        return NotJson(data.decode(errors="replace").rstrip("\r\n"))


def encode(message: Json) -> str:
    return json.dumps(message, separators=(",", ":"))


def is_request(message: object) -> bool:
    fields = as_object(message)
    return isinstance(fields.get("method"), str) and isinstance(fields.get("id"), str | int)


def is_notice(message: object) -> bool:
    """Whether it is a notification or a response, neither of which gets a reply."""
    fields = as_object(message)
    if isinstance(fields.get("method"), str):
        return "id" not in fields
    return "result" in fields or "error" in fields


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
