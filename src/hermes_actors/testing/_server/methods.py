"""The methods that each era has, but for those of tools.

Every server with resources has `faulty://shared`, and every one with prompts has `greet`, so that
two servers clash. What comes back names the server, so that a test can tell which one answered.
"""

from collections.abc import Callable

from . import tools
from .protocol import (
    CAPABILITIES_KEY,
    LEGACY_VERSIONS,
    LOG_LEVELS,
    MODERN_VERSION,
    VERSION_KEY,
    Code,
    Json,
    NoReply,
    RpcError,
    as_object,
)
from .server import Listener, Request

_SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
_SHARED_URI = "faulty://shared"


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
        raise RpcError(Code.INVALID_REQUEST, f"{request.method} came before initialize")
    return handler(request)


def _find_handler(request: Request) -> Callable[[Request], Json] | None:
    script = request.script
    handlers = {"tools/call": tools.call_tool, "tools/list": tools.list_tools}
    if request.modern:
        handlers |= {"server/discover": _discover, "subscriptions/listen": _listen}
    else:
        handlers |= {"initialize": _initialize, "ping": _ping, "logging/setLevel": _set_log_level}
    if script.resources:
        handlers |= {"resources/list": _list_resources, "resources/read": _read_resource}
        if script.templates:
            handlers["resources/templates/list"] = _list_templates
        if not request.modern:
            handlers |= {"resources/subscribe": _subscribe, "resources/unsubscribe": _unsubscribe}
    if script.prompts:
        handlers |= {"prompts/list": _list_prompts, "prompts/get": _get_prompt}
    if script.resources or script.prompts:
        handlers["completion/complete"] = _complete
    return handlers.get(request.method)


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
    return RpcError(Code.METHOD_NOT_FOUND, f"Method not found: {request.method}")


def _check_envelope(request: Request) -> None:
    version = request.meta.get(VERSION_KEY)
    if request.method == "initialize":
        version = version or request.params.get("protocolVersion")
    if version is not None and version != MODERN_VERSION:
        raise RpcError(
            Code.UNSUPPORTED_VERSION,
            f"Unsupported protocol version; this server speaks {MODERN_VERSION}",
            {"supported": [MODERN_VERSION], "requested": version},
        )
    for key in (VERSION_KEY, CAPABILITIES_KEY):
        if key not in request.meta:
            raise RpcError(Code.INVALID_PARAMS, f"_meta lacks {key}")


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


def _ping(request: Request) -> Json:
    return {}


def _set_log_level(request: Request) -> Json:
    level = request.text_param("level")
    if level not in LOG_LEVELS:
        raise RpcError(Code.INVALID_PARAMS, f"Unknown log level: {level}")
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
        tag={"_meta": {_SUBSCRIPTION_KEY: request.reply_id}},
    )
    request.listener.notify("notifications/subscriptions/acknowledged", notifications=granted)
    request.server.listeners.add(request.listener)
    raise NoReply  # The request stays open until it is cancelled.


def _own_uri(request: Request, path: str) -> str:
    from urllib.parse import quote  # It is slow to import, and seldom needed.

    return f"faulty://{quote(request.script.name, safe='')}/{path}"


def _list_resources(request: Request) -> Json:
    resources = [
        {"uri": _SHARED_URI, "name": "shared", "mimeType": "text/plain"},
        {"uri": _own_uri(request, "about"), "name": "about", "mimeType": "text/plain"},
    ]
    return request.page("resources", resources)


def _list_templates(request: Request) -> Json:
    template = {"uriTemplate": _own_uri(request, "items/{id}"), "name": "item"}
    return request.page("resourceTemplates", [template])


def _read_resource(request: Request) -> Json:
    uri = request.text_param("uri")
    is_item = request.script.templates and uri.startswith(_own_uri(request, "items/"))
    if not is_item and uri not in (_SHARED_URI, _own_uri(request, "about")):
        code = Code.INVALID_PARAMS if request.modern else Code.LEGACY_RESOURCE_NOT_FOUND
        raise RpcError(code, "Resource not found", {"uri": uri})
    text = f"{uri} from {request.script.name}"
    return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": text}]}


def _subscribe(request: Request) -> Json:
    request.session.listener.uris.add(request.text_param("uri"))
    return {}


def _unsubscribe(request: Request) -> Json:
    request.session.listener.uris.discard(request.text_param("uri"))
    return {}


def _list_prompts(request: Request) -> Json:
    greet = {
        "name": "greet",
        "description": f"A greeting from {request.script.name}",
        "arguments": [{"name": "who", "required": False}],
    }
    return request.page("prompts", [greet])


def _get_prompt(request: Request) -> Json:
    if (name := request.text_param("name")) != "greet":
        raise RpcError(Code.INVALID_PARAMS, f"Unknown prompt: {name}")
    who = as_object(request.params.get("arguments")).get("who", "world")
    text = f"Hello {who} from {request.script.name}"
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}


def _complete(request: Request) -> Json:
    match request.params.get("ref"):
        case {"type": "ref/prompt", "name": "greet"} if request.script.prompts:
            pass
        case {"type": "ref/resource", "uri": uri} if uri == _own_uri(request, "items/{id}"):
            pass
        case reference:
            raise RpcError(Code.INVALID_PARAMS, f"Unknown reference: {reference}")
    typed = as_object(request.params.get("argument")).get("value", "")
    values = [f"{typed}{request.script.name}"]
    return {"completion": {"values": values, "total": 1, "hasMore": False}}
