"""Makes a tool of a function: its keyword arguments are the schema, its docstring the blurb."""

import json
from collections.abc import Callable
from typing import Any, get_origin

from .protocol import Json
from .request import Request

_JSON_TYPES = (
    (str, "string"),
    (bool, "boolean"),
    (int, "integer"),
    (float, "number"),
    (list, "array"),
    (dict, "object"),
)


class Tool:
    def __init__(self, function: Callable[..., Json], *, read_only: bool, waits: bool) -> None:
        self.name = function.__name__.removesuffix("_")
        self.waits = waits
        self._function = function
        self._read_only = read_only
        self._types: dict[str, Any] = {
            name: get_origin(annotation) or annotation
            for name, annotation in function.__annotations__.items()
            if name not in ("request", "return")
        }
        self._required = [
            name for name in self._types if name not in (function.__kwdefaults__ or {})
        ]

    def definition(self) -> Json:
        json_types = dict(_JSON_TYPES)
        properties = {
            name: {"type": json_types[kind]} if kind in json_types else {}
            for name, kind in self._types.items()
        }
        return {
            "name": self.name,
            "description": self._function.__doc__,
            "inputSchema": {"type": "object", "properties": properties, "required": self._required},
            "annotations": {"readOnlyHint": self._read_only, "idempotentHint": self._read_only},
        }

    def call(self, request: Request, arguments: Json) -> Json:
        known = {name: value for name, value in arguments.items() if name in self._types}
        for name in self._required:
            if name not in known:
                return error_result(f"{self.name} needs the argument {name!r}")
        for name, value in known.items():
            kind = self._types[name]
            if not isinstance(value, int | float if kind is float else kind):
                return error_result(f"{name!r} must be of type {dict(_JSON_TYPES)[kind]}")
        return self._function(request, **known)


def tool(*, read_only: bool, waits: bool = False) -> Callable[[Callable[..., Json]], Tool]:
    """A tool that `waits` runs beside other requests."""
    return lambda function: Tool(function, read_only=read_only, waits=waits)


def text_result(text: str) -> Json:
    return {"content": [{"type": "text", "text": text}]}


def json_result(value: Json) -> Json:
    return text_result(json.dumps(value)) | {"structuredContent": value}


def error_result(text: str) -> Json:
    return text_result(text) | {"isError": True}
