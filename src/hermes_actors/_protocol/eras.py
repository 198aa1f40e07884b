"""The two eras of MCP, and what must change in a message that crosses between them.

A *legacy* conversation opens with `initialize`, and the server can send requests of its own. A
*modern* request stands alone: an envelope in `_meta` carries the version and the client's
capabilities, and a server that needs input ends the call with `input_required`.

Inside the gateway, params have no envelope. The constants are the SDK's,
repeated because it takes most of a second to import; a test holds them against it.
"""

from collections.abc import Sequence
from typing import Final

from .._errors import RpcError
from .._version import __version__
from .jsonrpc import (
    INTERNAL_ERROR,
    INVALID_PARAMS,
    RESOURCE_NOT_FOUND,
    UNSUPPORTED_PROTOCOL_VERSION,
    URL_ELICITATION_REQUIRED,
    read_error,
)
from .values import Json, as_object, is_object

LEGACY_VERSIONS: Final = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
MODERN_VERSION: Final = "2026-07-28"

VERSION_KEY: Final = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY: Final = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO_KEY: Final = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL_KEY: Final = "io.modelcontextprotocol/logLevel"
SERVER_INFO_KEY: Final = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_KEY: Final = "io.modelcontextprotocol/subscriptionId"

# Our own additions. docs/sources.md describes those that other programs can use.
IDEMPOTENCY_KEY = "hermes-actors/idempotency-key"
REPLAY_KEY = "hermes-actors/replay"
RESULT_KEY: Final = "hermes-actors/result"
SCRIPT_KEY: Final = "hermes-actors/script"
SEARCH_KEY: Final = "hermes-actors/search"
CALL_KEY: Final = "hermes-actors/call"
POLICY_KEY: Final = "hermes-actors/policy"
GATEWAYS_KEY: Final = "hermes-actors/gateways"
LINGERING: Final = "hermes-actors/lingering"
# From a gateway to a `connect` link, which keeps it from its client.
STATEFUL: Final = "notifications/hermes-actors/stateful"

LOG_LEVELS: Final = (
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
)
# For a legacy client that has not chosen one.
USUAL_LOG_LEVEL: Final = "info"
LISTS: Final = ("tools", "prompts", "resources")

_HOP_KEYS = frozenset(
    {
        VERSION_KEY,
        CAPABILITIES_KEY,
        CLIENT_INFO_KEY,
        LOG_LEVEL_KEY,
        SUBSCRIPTION_KEY,
        "progressToken",
    }
)
_CACHEABLE = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)


def identity() -> Json:
    return {"name": "hermes-actors", "version": __version__}


def is_modern(method: str, params: Json) -> bool:
    return method == "server/discover" or VERSION_KEY in as_object(params.get("_meta"))


def check_envelope(meta: Json) -> None:
    version = meta.get(VERSION_KEY)
    if not isinstance(version, str) or not isinstance(meta.get(CAPABILITIES_KEY), dict):
        raise RpcError(
            INVALID_PARAMS, f"params._meta must hold {VERSION_KEY} and {CAPABILITIES_KEY}"
        )
    if version != MODERN_VERSION:
        raise unsupported_version(version, [MODERN_VERSION])
    if meta.get(LOG_LEVEL_KEY) is not None:
        check_log_level(meta[LOG_LEVEL_KEY])


def unsupported_version(requested: str, supported: Sequence[str]) -> RpcError:
    details = {"supported": supported, "requested": requested}
    return RpcError(UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version", details)


def check_log_level(level: object) -> str:
    if not isinstance(level, str) or level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"The log level must be one of {', '.join(LOG_LEVELS)}")
    return level


def is_loud_enough(log_message: Json, level: str | None) -> bool:
    return level is None or log_message.get("level") not in LOG_LEVELS[: LOG_LEVELS.index(level)]


def envelope(capabilities: Json, log_level: str | None = None) -> Json:
    meta = {
        VERSION_KEY: MODERN_VERSION,
        CLIENT_INFO_KEY: identity(),
        CAPABILITIES_KEY: capabilities,
    }
    if log_level is not None:
        meta[LOG_LEVEL_KEY] = log_level
    return meta


def with_meta(message: Json, meta: Json) -> Json:
    return {**message, "_meta": {**as_object(message.get("_meta")), **meta}} if meta else message


def without_envelope(params: Json) -> Json:
    """Drop what concerns one hop only. The rest of `_meta`, such as `traceparent`, travels on."""
    return without_meta(params, _HOP_KEYS)


def needs_input(result: Json) -> bool:
    return result.get("resultType") == "input_required"


def modern_result(method: str, result: Json, info: Json | None = None) -> Json:
    result = {"resultType": "complete", **with_meta(result, {SERVER_INFO_KEY: info or identity()})}
    if method in _CACHEABLE and not needs_input(result):
        result.setdefault("ttlMs", 0)
        result["cacheScope"] = "private"  # What an agent gets depends on its rights.
    return result


def modern_error(error: RpcError) -> RpcError:
    """This era forbids two of the older codes."""
    if error.code == URL_ELICITATION_REQUIRED:
        asked = as_object(error.data).get("elicitations")
        urls = [str(as_object(it).get("url")) for it in asked] if isinstance(asked, list) else []
        message = f"{error.message}\nOpen this, and then call again: {' '.join(urls)}"
        return read_error({**error.to_json(), "code": INTERNAL_ERROR, "message": message})
    if error.code != RESOURCE_NOT_FOUND:
        return error
    return read_error({**error.to_json(), "code": INVALID_PARAMS})


def unwrap_result(result: Json) -> Json:
    if "resultType" not in result:
        return result
    result = without_meta(result, frozenset({SERVER_INFO_KEY}))
    return {k: v for k, v in result.items() if k not in ("resultType", "ttlMs", "cacheScope")}


def legacy_result(result: Json) -> Json:
    """Unwrap a result, and box structured content that is not an object."""
    result = unwrap_result(result)
    if not is_object(result.get("structuredContent", {})):
        structured = result["structuredContent"]
        result = {key: value for key, value in result.items() if key != "structuredContent"}
        if structured is not None:
            result["structuredContent"] = {"result": structured}
    return result


def legacy_tool(definition: Json) -> Json:
    """A legacy client rejects a whole list over one output schema that is not of an object."""
    if "outputSchema" not in definition or definition["outputSchema"].get("type") == "object":
        return definition
    return {key: value for key, value in definition.items() if key != "outputSchema"}


def without_meta(message: Json, keys: frozenset[str]) -> Json:
    if "_meta" not in message:
        return message
    rest = {key: value for key, value in message.items() if key != "_meta"}
    return with_meta(rest, {k: v for k, v in as_object(message["_meta"]).items() if k not in keys})
