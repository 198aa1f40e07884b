"""One function as a tool: its definition, its arguments from JSON, and its result as JSON."""

import ast
import dataclasses
import datetime
import decimal
import enum
import functools
import inspect
import json
import os
import textwrap
import uuid
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from typing import Any, get_args

import attrs
from attrs import asdict

from .._params import object_schema
from .._protocol.codec import Json
from .._protocol.content import ToolResult, binary_block, text_result
from .._protocol.eras import POLICY_KEY
from .annotations import Shape, Shapes, constraints
from .tool import Declaration, ToolContext, declaration_of

_POLICY_KEYS = ("retryable", "timeout_ms", "exposure")
_GATHERING = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class NotRun(Exception):
    """A call was refused before its function began. The message is for the caller."""


class Function:
    """A function with its tool definition. Making one raises `TypeError` if it cannot be a tool."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function) or inspect.isclass(function):
            raise TypeError(f"a tool is a function, and {function!r} is not")
        declared = declaration_of(function) or Declaration()
        plain = function.func if isinstance(function, functools.partial) else function
        self.name: str = declared.name or getattr(plain, "__name__", type(plain).__name__)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{self.name} yields; return its result, and use ctx.progress")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._function = function
        parameters = inspect.signature(function).parameters.values()
        self._parameters = [each for each in parameters if each.kind not in _GATHERING]
        self._takes_more = any(each.kind is each.VAR_KEYWORD for each in parameters)

        hints = {each.name: _resolve(each.annotation, plain) for each in self._parameters}
        self._context = next((name for name in hints if _is_context(name, hints[name])), None)
        shapes = Shapes()
        self._shapes = {n: shapes.of(hint) for n, hint in hints.items() if n != self._context}
        self.resources = _resources_named(function, self._context)
        self.definition = self._define(declared, inspect.getdoc(plain), shapes.definitions)

    def bind(self, arguments: Json, context: ToolContext) -> Callable[[], Any]:
        """Return the call, with the arguments as their annotated types. Raises `NotRun`."""
        if unknown := not self._takes_more and sorted(arguments.keys() - self._shapes.keys()):
            raise NotRun(f"{self.name} has no parameter {unknown[0]!r}")
        values = {}
        for name, value in arguments.items():
            try:
                convert = self._shapes.get(name, Shape({})).convert
                values[name] = None if value is None else convert(value)
            except Exception as error:
                raise NotRun(f"The argument {name} is not valid: {error}") from None
        for each in self._parameters:
            if _is_field(each.default) and each.name not in values:
                values[each.name] = each.default.get_default(call_default_factory=True)
        if self._context is not None:
            values[self._context] = context
        leading = [each for each in self._parameters if each.kind is each.POSITIONAL_ONLY]
        positional = [values.pop(each.name, each.default) for each in leading]
        return functools.partial(self._function, *positional, **values)

    def _define(self, declared: Declaration, docstring: str | None, definitions: Json) -> Json:
        own = [each for each in self._parameters if each.name != self._context]
        required = [each.name for each in own if _is_required(each)]
        given = declared.params_schema
        if given is None:
            properties = {
                each.name: self._shapes[each.name].schema | _default(each) for each in own
            }
            given = {"properties": properties} | ({"$defs": definitions} if definitions else {})
            given |= {} if self._takes_more else {"additionalProperties": False}
        else:  # The declared schema rules, and the annotations may disagree with it.
            self._shapes = {name: _forgiving(shape) for name, shape in self._shapes.items()}
        schema = object_schema(given, required, is_open=self._takes_more)

        definition: Json = {"name": self.name, "inputSchema": schema}
        if description := declared.description or docstring:
            definition["description"] = description
        if declared.output_schema is not None:
            definition["outputSchema"] = object_schema(declared.output_schema, is_open=True)
        if declared.idempotent is not None:
            definition["annotations"] = {"idempotentHint": declared.idempotent}
        policy = {key: asdict(declared, recurse=False)[key] for key in _POLICY_KEYS}
        if policy := {key: value for key, value in policy.items() if value is not None}:
            definition["_meta"] = {POLICY_KEY: policy}
        try:
            return dict(json.loads(json.dumps(definition, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise TypeError(f"the schemas of {self.name} are not JSON: {error}") from None


def _forgiving(shape: Shape) -> Shape:
    """Convert the values that fit the shape, and pass the others as they are."""
    kinds = {"object": dict, "array": list, "string": str}
    kind = kinds.get(str(shape.schema.get("type")), ())

    def convert(value: Any) -> Any:
        try:
            return shape.convert(value) if isinstance(value, kind) else value
        except (ValueError, TypeError, KeyError):
            return value

    return Shape(shape.schema, convert)


def _is_field(default: object) -> bool:
    """Whether it is pydantic's `Field`."""
    return hasattr(default, "is_required") and hasattr(default, "get_default")


def _is_required(parameter: inspect.Parameter) -> bool:
    default = parameter.default
    return default is parameter.empty or (_is_field(default) and bool(default.is_required()))


def _default(parameter: inspect.Parameter) -> Json:
    default, schema = parameter.default, {}
    if _is_field(default):
        default, schema = default.default, constraints([default])
    with suppress(TypeError, ValueError):
        return schema if _is_required(parameter) else schema | {"default": as_json(default)}
    return schema


def _resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """Evaluate one annotation, so that a name imported only for type checkers spoils no other."""
    for _ in range(2):  # Quotes under `from __future__ import annotations` make two layers.
        if isinstance(annotation, str):
            with suppress(Exception):
                annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    return annotation


def _is_context(name: str, hint: Any) -> bool:
    return name == "ctx" or any(
        each in (ToolContext, "ToolContext") for each in (hint, *get_args(hint))
    )


def _resources_named(function: Callable[..., Any], context: str | None) -> frozenset[str] | None:
    """Return the shared resources that it can get, or `None` if its code does not tell."""
    if context is None:
        return frozenset()
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(function)))))
    # The last is what Python 3.11 raises if another thread parses at the same time.
    except (OSError, TypeError, SyntaxError, SystemError):
        return None

    def is_context(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == context

    names, harmless_uses = set(), 0
    for node in nodes:
        match node:
            case ast.Call(ast.Attribute(owner, "get_resource"), [ast.Constant(str(name))]):
                names.add(name)
                harmless_uses += is_context(owner)
            case ast.Attribute(owner, attribute) if attribute != "get_resource":
                harmless_uses += is_context(owner)
    is_passed_on = sum(map(is_context, nodes)) > harmless_uses or hasattr(function, "__wrapped__")
    return None if is_passed_on else frozenset(names)


def to_result(value: object) -> Json:
    """Make an MCP result of a return value. Raises `TypeError` or `ValueError` if it cannot."""
    if isinstance(value, str):
        return text_result(str(value))
    if isinstance(value, bytes | bytearray):
        return {"content": [binary_block(bytes(value))]}
    plain = as_json(value)
    if isinstance(value, ToolResult):
        return dict(plain)
    if plain is None:
        return {"content": []}
    result = text_result(plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False))
    return result | {"structuredContent": plain} if isinstance(plain, dict) else result


def as_json(value: object) -> Any:
    try:
        text = json.dumps(value, default=_simplify)
    except TypeError:
        text = json.dumps(_with_plain_keys(value), default=_simplify)
    return json.loads(text, parse_constant=lambda _: None)


def _with_plain_keys(value: object) -> object:
    if isinstance(value, dict):
        return {as_json(key): _with_plain_keys(each) for key, each in value.items()}
    return list(map(_with_plain_keys, value)) if isinstance(value, list | tuple) else value


def _simplify(value: Any) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, datetime.timedelta | decimal.Decimal | uuid.UUID | os.PathLike):
        return str(value)
    if isinstance(value, Set):
        return list(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if attrs.has(type(value)):
        return attrs.asdict(value, recurse=False)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping) or hasattr(value, "keys"):  # Such as a row from a database.
        return {key: value[key] for key in list(value.keys())}
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")
