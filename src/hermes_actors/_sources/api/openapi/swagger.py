"""Swagger 2.0 in the terms of OpenAPI 3.

The document itself is left as it is, since a `$ref` may point anywhere in it. Its schemas need no
translation.
"""

from .parsing import Json, listed, table

_URL_ENCODED, _MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
# A parameter's other keys are those of its schema.
_OWN_KEYS = ("name", "in", "description", "required")


def servers(root: Json) -> list[str]:
    """Return the API's address. If it lists both schemes, it takes that of the spec's URL."""
    path = "/" + str(root.get("basePath") or "").lstrip("/")
    if not root.get("host"):
        return [path]
    schemes = [scheme for scheme in ("https", "http") if scheme in listed(root.get("schemes"))]
    start = f"{schemes[0]}:" if len(schemes) == 1 else ""
    return [f"{start}//{root['host']}{path}"]


def security_scheme(given: Json) -> Json:
    return {"type": "http", "scheme": "basic"} if given.get("type") == "basic" else given


def request(given: list[Json], consumes: list[str]) -> tuple[list[Json], Json]:
    """Return an operation's parameters and its request body, which Swagger lists together."""
    fields = {str(each.get("name")): each for each in given if each.get("in") == "formData"}
    whole = next((each for each in reversed(given) if each.get("in") == "body"), None)
    others = [_parameter(each) for each in given if each.get("in") not in ("body", "formData")]
    if whole is not None:
        return others, _body(whole, consumes)
    return others, _form(fields, consumes) if fields else {}


def _parameter(given: Json) -> Json:
    own = {key: given[key] for key in _OWN_KEYS if key in given}
    schema = {key: value for key, value in given.items() if key not in _OWN_KEYS}
    return own | _style(given) | {"schema": table(given.get("schema")) | schema}


def _style(given: Json) -> Json:
    if given.get("type") != "array":
        return {}
    kind = str(given.get("collectionFormat"))
    return {"explode": kind == "multi"} | ({"style": _STYLES[kind]} if kind in _STYLES else {})


def _body(given: Json, consumes: list[str]) -> Json:
    # One schema stands for all the types, and a JSON Patch is the least likely to fit it.
    kinds = sorted(consumes, key=lambda kind: "json-patch" in kind) or ["application/json"]
    return given | {"content": {kind: {"schema": given.get("schema", {})} for kind in kinds}}


def _form(fields: dict[str, Json], consumes: list[str]) -> Json:
    kinds = {kind.partition(";")[0].strip() for kind in consumes}
    has_file = any(each.get("type") == "file" for each in fields.values())
    is_multipart = has_file or (_MULTIPART in kinds and _URL_ENCODED not in kinds)
    required = [name for name, each in fields.items() if each.get("required") is True]
    properties = {
        name: each | ({"type": "string", "format": "binary"} if each.get("type") == "file" else {})
        for name, each in fields.items()
    }
    form = {
        "schema": {"properties": properties, "required": required},
        "encoding": {name: style for name, each in fields.items() if (style := _style(each))},
    }
    kind = _MULTIPART if is_multipart else _URL_ENCODED
    return {"required": bool(required), "content": {kind: form}}
