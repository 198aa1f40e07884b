"""Which methods each era has, and the ones that set up a conversation."""

from collections.abc import Callable

from . import content, tools
from .protocol import (
    CAPABILITIES_KEY,
    INVALID_PARAMS,
    INVALID_REQUEST,
    LEGACY_VERSIONS,
    LOG_LEVELS,
    METHOD_NOT_FOUND,
    MODERN_VERSION,
    SUBSCRIPTION_KEY,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    Json,
    NoReply,
    RpcError,
    as_object,
)
from .request import Request
from .server import Listener


def handle(request: Request) -> Json:
    """The request's result. Raises `RpcError` or `NoReply` when it has none."""
    request.stop_if_cancelled()
    if request.method == "server/discover":
        _misbehave(request, request.script.on_probe)
    elif request.method == "ping":
        _misbehave(request, request.script.on_ping)
    if request.modern:
        _check_envelope(request)
    handler = _find_handler(request)
    if handler is None:
        raise _not_found(request)
    needs_handshake = not request.modern and request.method not in ("initialize", "ping")
    if needs_handshake and request.session.version is None:
        raise RpcError(INVALID_REQUEST, f"{request.method} came before initialize")
    return handler(request)


def _find_handler(request: Request) -> Callable[[Request], Json] | None:
    script, modern = request.script, request.modern
    match request.method:
        case "tools/call":
            return tools.call_tool
        case "tools/list":
            return tools.list_tools
        case "server/discover" if modern:
            return _discover
        case "subscriptions/listen" if modern:
            return _listen
        case "initialize" if not modern:
            return _initialize
        case "ping" if not modern:
            return lambda request: {}
        case "logging/setLevel" if not modern:
            return _set_log_level
        case "resources/list" if script.resources:
            return content.list_resources
        case "resources/templates/list" if script.resources and script.templates:
            return content.list_templates
        case "resources/read" if script.resources:
            return content.read_resource
        case "resources/subscribe" if script.resources and not modern:
            return content.subscribe
        case "resources/unsubscribe" if script.resources and not modern:
            return content.unsubscribe
        case "prompts/list" if script.prompts:
            return content.list_prompts
        case "prompts/get" if script.prompts:
            return content.get_prompt
        case "completion/complete" if script.resources or script.prompts:
            return content.complete
    return None


def _misbehave(request: Request, reaction: str) -> None:
    match reaction:
        case "answer":
            return
        case "error":
            raise _not_found(request)
        case "exit":
            request.process.exit()
        case "null_id":
            request.send(_not_found(request).response(None))
        case "empty":
            request.send({"jsonrpc": "2.0", "id": request.reply_id, "result": {}})
    raise NoReply


def _not_found(request: Request) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {request.method}")


def _check_envelope(request: Request) -> None:
    version = request.meta.get(VERSION_KEY)
    if request.method == "initialize":
        version = version or request.params.get("protocolVersion")
    if version is not None and version != MODERN_VERSION:
        raise RpcError(
            UNSUPPORTED_VERSION,
            f"Unsupported protocol version; this server speaks {MODERN_VERSION}",
            {"supported": [MODERN_VERSION], "requested": version},
        )
    for key in (VERSION_KEY, CAPABILITIES_KEY):
        if key not in request.meta:
            raise RpcError(INVALID_PARAMS, f"_meta lacks {key}")


def _discover(request: Request) -> Json:
    return {"supportedVersions": [MODERN_VERSION], "capabilities": request.server.capabilities()}


def _initialize(request: Request) -> Json:
    session, server = request.session, request.server
    wanted, newest = request.text_param("protocolVersion"), request.script.legacy_version
    session.version = min(wanted, newest) if wanted in LEGACY_VERSIONS else newest
    session.capabilities = as_object(request.params.get("capabilities"))
    server.listeners.add(session.listener)
    return {
        "protocolVersion": session.version,
        "capabilities": server.capabilities(),
        "serverInfo": server.info,
    }


def _set_log_level(request: Request) -> Json:
    level = request.text_param("level")
    if level not in LOG_LEVELS:
        raise RpcError(INVALID_PARAMS, f"Unknown log level: {level}")
    request.session.log_level = level
    return {}


def _listen(request: Request) -> Json:
    wanted = as_object(request.params.get("notifications"))
    granted: Json = {}
    if wanted.get("toolsListChanged"):
        granted["toolsListChanged"] = True
    if wanted.get("resourceSubscriptions") and request.script.resources:
        granted["resourceSubscriptions"] = wanted["resourceSubscriptions"]
    request.listener = Listener(
        request.send,
        tools="toolsListChanged" in granted,
        uris=granted.get("resourceSubscriptions", []),
        tag={"_meta": {SUBSCRIPTION_KEY: request.reply_id}},
    )
    request.listener.notify("notifications/subscriptions/acknowledged", notifications=granted)
    request.server.listeners.add(request.listener)
    raise NoReply  # The request stays open until it is cancelled.
