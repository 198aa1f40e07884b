"""A JSON Schema of the file, for editors, made from the models.

It describes our own spelling. Unknown keys pass, since the loader knows other hosts' too.
"""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import attrs

from . import models
from .entries.access import ROLE_KEYS
from .entries.apis import AUTH_KEYS
from .entries.tools import KINDS, Kind

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}
_SWITCH: Schema = {"type": "boolean"}
_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}
_SCALAR: Schema = {"type": ["string", "number", "boolean", "null"]}
_TEXTS: Schema = {"type": ["array", "string"], "items": _SCALAR}
_PLAIN: dict[object, Schema] = {
    str: _TEXT,
    Path: _TEXT,
    bool: {"anyOf": [_SWITCH, _VARIABLE]},
    NoneType: {"type": "null"},
}
_OBJECT: Schema = {"type": "object"}
# In the file these have a short form too, or more forms than their model.
_OTHER_FORMS: dict[str, Schema] = {
    **dict.fromkeys(["sampling", "elicitation", "oauth"], _SWITCH),
    **dict.fromkeys(["command", "tools", "client_cert", "roots"], _TEXTS | {"items": {}}),
    "isolation": _TEXT,
    "transport": {"enum": ["streamable-http"]},
}


def file_schema() -> Schema:
    policy = _keys(models.Policy)
    agent = _keys(models.Agent, without=["rate"]) | {"rate": _TEXTS}
    role = {key: agent.get(key, _TEXTS) for key in ROLE_KEYS}
    server = _keys(models.Server, without=["policy"]) | policy
    override = _keys(models.Override, without=["arguments"]) | {"arguments": _OBJECT}
    overrides = _OBJECT | {"additionalProperties": _OBJECT | {"properties": override}}
    server["tools"]["properties"]["override"] = overrides
    server |= {key: {"anyOf": [server[key], form]} for key, form in _OTHER_FORMS.items()}
    server |= {"enabled": _PLAIN[bool], "auth": {"enum": ["oauth", "none", "header"]}}
    servers = _named({"type": "object", "properties": server})
    gateway = _keys(models.Settings) | {
        "mcp_servers": {"$ref": "#/properties/mcp_servers"},
        "projects": {
            "type": ["object", "null"],
            "additionalProperties": {
                "type": ["object", "null"],
                "properties": {"mcp_servers": {"$ref": "#/properties/mcp_servers"}},
            },
        },
        "tools": _named(_tool(policy, server)),
        "policies": {"type": ["array", "null"], "items": _rule(policy)},
        "agents": _named({"type": ["object", "null"], "properties": agent}),
        "roles": _named({"type": ["object", "null"], "properties": role}),
        "auth": _of(models.Auth | None),
        "middleware": {"anyOf": [_TEXTS, _PLAIN[NoneType]]},
        "search": _of(models.Search | str | None),
        "notify": {
            "type": ["array", "object", "string", "null"],
            "items": _of(models.Notify | str),
        },
        "resources": {"type": ["object", "null"]},
        "store": {"type": ["string", "null"]},
        "secrets": {},
    }
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "hermes-actors configuration",
        "type": "object",
        "properties": {
            "mcp_servers": servers,
            "gateway": {"type": ["object", "null"], "properties": gateway},
        },
    }


def _rule(policy: Schema) -> Schema:
    tests: Schema = dict.fromkeys(["under", "domain"], _TEXTS) | {"one_of": {}, "schema": {}}
    tests |= {"matches": _TEXT} | dict.fromkeys(["min", "max"], _number(float, models.Bounds()))
    condition = tests | {"not": _OBJECT | {"properties": tests}, "optional": _PLAIN[bool]}
    own = dict.fromkeys(["match", "agents", "rate"], _TEXTS) | {
        "name": _TEXT,
        "arguments": _OBJECT | {"additionalProperties": _OBJECT | {"properties": condition}},
        "otherwise": {"enum": ["deny", "approval"]},
    }
    return {"type": "object", "properties": policy | own, "required": ["match"]}


def _tool(policy: Schema, server: Schema) -> Schema:
    """Each `type` has keys of its own. Those that a server has too take the same forms."""
    texts = dict.fromkeys(AUTH_KEYS, _SCALAR)
    credential = _OBJECT | {"properties": texts | {"type": _keys(models.Credential)["type"]}}
    shared = {key: server[key] for key in ("env", "headers", "ssl_verify", "client_cert")}
    shared |= {key: server[key] for key in ("isolation", "tools")}
    shared |= {"image": _TEXT, "client_key": _TEXT, "description": _of(str | None)}
    shared |= {"auth": credential | {"additionalProperties": credential}}

    def own_keys(kind: Kind) -> Schema:
        fields = attrs.fields_dict(kind.model)
        typed = _keys(kind.model, without=fields.keys() - set(kind.keys) | shared.keys())
        return {key: (typed | shared)[key] for key in kind.keys}

    common = policy | {key: server[key] for key in ("name", "enabled", "trust", "pin", "tools")}
    return {
        "type": "object",
        "required": ["type"],
        "properties": common | {"type": {"enum": list(KINDS)}},
        "allOf": [
            {
                "if": {"properties": {"type": {"const": name}}},
                "then": {"properties": own_keys(kind)},
            }
            for name, kind in KINDS.items()
        ],
    }


def _named(entry: Schema) -> Schema:
    return {"type": ["object", "array", "null"], "additionalProperties": entry, "items": entry}


def _keys(model: type, without: Iterable[str] = ()) -> Schema:
    keys = {}
    for field in attrs.fields(model):
        if field.name not in without and field.metadata != models.NO_KEY:
            has_default = isinstance(field.default, str | int | float)
            keys[field.name] = _of(field.type) | ({"default": field.default} if has_default else {})
    return keys


def _of(kind: Any) -> Schema:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        return {"anyOf": list(map(_of, arguments))}
    if origin is Annotated:
        return {"anyOf": [_number(*arguments), _VARIABLE]}
    if origin is Literal:
        return {"anyOf": [{"enum": list(arguments)}, _VARIABLE]}
    if origin is tuple:
        return {"type": "array", "items": _of(arguments[0])} if attrs.has(arguments[0]) else _TEXTS
    if origin is dict:
        return _OBJECT
    if origin is Mapping:
        return {"type": ["object", "array", "null"], "additionalProperties": _SCALAR}
    return {"type": "object", "properties": _keys(kind)} if attrs.has(kind) else _PLAIN[kind]


def _number(kind: type, bounds: models.Bounds) -> Schema:
    limits = {"exclusiveMinimum": bounds.above, "minimum": bounds.least, "maximum": bounds.most}
    finite = {name: limit for name, limit in limits.items() if math.isfinite(limit)}
    return {"type": "integer" if kind is int else "number", **finite}
