"""The HTTP headers that repeat parts of a modern request's body."""

import base64
import importlib
from typing import TYPE_CHECKING, Final

import trio

from . import tasks
from .codec import Json, as_object, encode

if TYPE_CHECKING:
    from types import ModuleType

VERSION_HEADER: Final = "mcp-protocol-version"
SESSION_HEADER: Final = "mcp-session-id"
TRACE_KEYS: Final = ("traceparent", "tracestate")
NAME_PARAMS: Final = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(tasks.MODERN_METHODS, "taskId"),
}


def routing_headers(method: str, params: Json) -> dict[str, str]:
    name = params.get(NAME_PARAMS.get(method, ""))
    named = {"mcp-name": _encode_value(name)} if isinstance(name, str) else {}
    return {"mcp-method": method, **named}


def trace_headers(params: Json) -> dict[str, str]:
    meta = as_object(params.get("_meta"))
    values = {key: meta[key] for key in TRACE_KEYS if isinstance(meta.get(key), str)}
    return {key: v for key, v in values.items() if len(v) <= 512 and _encode_value(v) == v}


def decode_value(header: str) -> str | None:
    if not (header.startswith("=?base64?") and header.endswith("?=")):
        return header
    try:
        return base64.b64decode(header[9:-2], validate=True).decode()
    except ValueError:
        return None


def marks_arguments(definition: object) -> bool:
    """Might this tool want some of its arguments repeated in headers?"""
    return b'"x-mcp-header"' in encode(definition)


async def argument_rules() -> "ModuleType":
    """Import the SDK's rules for such tools, which is put off since it takes most of a second."""
    return await trio.to_thread.run_sync(importlib.import_module, "mcp.shared.inbound")


def _encode_value(value: str) -> str:
    is_plain = value.isascii() and value.isprintable() and value == value.strip()
    if is_plain and decode_value(value) == value:
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
