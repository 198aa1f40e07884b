"""MCP Apps: a tool names a `ui://` page, which a host shows, and which can call tools in turn."""

from typing import Final

from .values import Json, as_object

EXTENSION: Final = "io.modelcontextprotocol/ui"
CAPABILITY: Final[Json] = {"mimeTypes": ["text/html;profile=mcp-app"]}

# Where servers name the page besides `_meta.ui.resourceUri`, for older hosts and for ChatGPT.
_FLAT_KEYS = ("ui/resourceUri", "openai/outputTemplate")


def shows_apps(capabilities: Json) -> bool:
    return EXTENSION in as_object(capabilities.get("extensions"))


def page_of(definition: Json) -> str | None:
    meta = definition.get("_meta", {})
    uris = (as_object(meta.get("ui")).get("resourceUri"), *map(meta.get, _FLAT_KEYS))
    return next((uri for uri in uris if isinstance(uri, str)), None)


def with_page(definition: Json, uri: str) -> Json:
    old, meta = page_of(definition), definition["_meta"]
    meta = meta | {key: uri for key in _FLAT_KEYS if meta.get(key) == old}
    if "resourceUri" in as_object(meta.get("ui")):
        meta["ui"] = meta["ui"] | {"resourceUri": uri}
    return definition | {"_meta": meta}


def is_for(definition: Json, user: str) -> bool:
    """Whether the "model", or an "app", may call it."""
    visibility = as_object(definition.get("_meta", {}).get("ui")).get("visibility")
    return not isinstance(visibility, list) or user in visibility


def for_pages_alone(definition: Json) -> Json:
    meta = definition.get("_meta", {})
    kept = {key: value for key, value in meta.items() if key not in _FLAT_KEYS}
    return definition | {"_meta": kept | {"ui": {"visibility": ["app"]}}}
