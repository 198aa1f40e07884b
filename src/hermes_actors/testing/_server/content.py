"""Resources, prompts and completions.

Every server has `faulty://shared` and the prompt `greet`, so that two servers clash. What comes
back names the server, so that a test can tell which one answered.
"""

from .protocol import INVALID_PARAMS, LEGACY_RESOURCE_NOT_FOUND, Json, RpcError, as_object
from .request import Request

_SHARED_URI = "faulty://shared"


def _own_uri(request: Request, path: str) -> str:
    from urllib.parse import quote  # Slow to import, and seldom needed.

    return f"faulty://{quote(request.script.name, safe='')}/{path}"


def list_resources(request: Request) -> Json:
    resources = [
        {"uri": _SHARED_URI, "name": "shared", "mimeType": "text/plain"},
        {"uri": _own_uri(request, "about"), "name": "about", "mimeType": "text/plain"},
    ]
    return request.page("resources", resources)


def list_templates(request: Request) -> Json:
    template = {"uriTemplate": _own_uri(request, "items/{id}"), "name": "item"}
    return request.page("resourceTemplates", [template])


def read_resource(request: Request) -> Json:
    uri = request.text_param("uri")
    is_item = request.script.templates and uri.startswith(_own_uri(request, "items/"))
    if not is_item and uri not in (_SHARED_URI, _own_uri(request, "about")):
        code = INVALID_PARAMS if request.modern else LEGACY_RESOURCE_NOT_FOUND
        raise RpcError(code, "Resource not found", {"uri": uri})
    text = f"{uri} from {request.script.name}"
    return {"contents": [{"uri": uri, "mimeType": "text/plain", "text": text}]}


def subscribe(request: Request) -> Json:
    request.session.listener.uris.add(request.text_param("uri"))
    return {}


def unsubscribe(request: Request) -> Json:
    request.session.listener.uris.discard(request.text_param("uri"))
    return {}


def list_prompts(request: Request) -> Json:
    greet = {
        "name": "greet",
        "description": f"A greeting from {request.script.name}",
        "arguments": [{"name": "who", "required": False}],
    }
    return request.page("prompts", [greet])


def get_prompt(request: Request) -> Json:
    if (name := request.text_param("name")) != "greet":
        raise RpcError(INVALID_PARAMS, f"Unknown prompt: {name}")
    who = as_object(request.params.get("arguments")).get("who", "world")
    text = f"Hello {who} from {request.script.name}"
    return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}


def complete(request: Request) -> Json:
    match request.params.get("ref"):
        case {"type": "ref/prompt", "name": "greet"} if request.script.prompts:
            pass
        case {"type": "ref/resource", "uri": uri} if uri == _own_uri(request, "items/{id}"):
            pass
        case reference:
            raise RpcError(INVALID_PARAMS, f"Unknown reference: {reference}")
    typed = as_object(request.params.get("argument")).get("value", "")
    values = [f"{typed}{request.script.name}"]
    return {"completion": {"values": values, "total": 1, "hasMore": False}}
