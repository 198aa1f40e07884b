"""The slips in a call's arguments that real servers forgive, and what each was meant to be.

Models write "5" for 5, put a list in a string, and leave out what has a default. The schema of a
real server says less than the server takes: pydantic converts such values, zod fills in defaults
and drops unknown keys, and Go's decoder skips a null and ignores the case of a key.

A value is mended by the validator's own errors, round after round, so `$ref`, `allOf` and every
dialect mean here just what they mean to it.
"""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal

from jsonschema_rs import ValidationError, Validator
from jsonschema_rs import ValidationErrorKind as Kind

from .pointers import look_up, parse_pointer

# A server reads the arguments in its own way, so whatever some server takes is let through. Our
# own tools are given the mended arguments, so for them a slip must have one plain meaning.
Reader = Literal["server", "ours"]

# What is to stand at each place in the value.
_Place = tuple[str | int, ...]
_Edits = dict[_Place, Any]

_ABSENT = object()
# Each round mends one more layer, such as the text of a list, and then the numbers in it.
_MAX_ROUNDS = 6
_MAX_REFERENCES = 8
_INTEGER = re.compile(r"([+-]?[0-9][0-9_]*)(\.0*)?")
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "off", "0"), False)
_CONTAINERS = {list: "array", dict: "object", type(None): "null"}
# For these, pydantic takes a number of seconds too.
_TIME_FORMATS = ("date-time", "date", "time", "duration")
# Servers drop unknown keys, and the repeats in a set.
_OVERLOOKED = ("additionalProperties", "unevaluatedProperties", "uniqueItems")


class TooCostly(Exception):
    """This must be checked in another process."""


class Mender:
    """Mends one value. It raises `TooCostly` when it has looked at more than `most_errors`."""

    def __init__(self, schema: dict[str, Any], reader: Reader, most_errors: float = math.inf):
        self._schema = schema
        self._is_for_server = reader == "server"
        self._errors_left = most_errors
        self._value: Any = None
        # The error for which each null was taken out, in case its argument is required.
        self._nulls: dict[_Place, ValidationError] = {}

    def mend(self, validator: Validator, given: Any) -> tuple[Any, list[ValidationError]]:
        """Return the value as it was meant, and what is still wrong. `given` is not changed."""
        value = self._value = given
        for _ in range(_MAX_ROUNDS):
            edits, wrong = self._sort(validator.iter_errors(value))
            if not edits:
                return value, list(map(self._first_cause, wrong))
            value = self._value = _copy(given) if value is given else value
            for place, meant in edits.items():
                _put(value, place, meant)
        return value, list(validator.iter_errors(value))

    def _sort(self, errors: Iterable[ValidationError]) -> tuple[_Edits, list[ValidationError]]:
        """An error about a place that is edited waits for the next round."""
        edits: _Edits = {}
        wrong = []
        for error in errors:
            self._errors_left -= 1
            if self._errors_left < 0:
                raise TooCostly
            if (found := self._edits_for(error)) is None:
                wrong.append(error)
            else:
                edits |= found
        return edits, [error for error in wrong if tuple(error.instance_path) not in edits]

    def _edits_for(self, error: ValidationError) -> _Edits | None:
        """Return the edits that mend a slip: `{}` if it can stay, and `None` if it is no slip."""
        place, value = tuple(error.instance_path), error.instance
        if _get(self._value, place) != value:  # The validator's paths leave out an empty key.
            return None
        rule = _get(self._schema, error.schema_path[:-1])
        if self._is_for_server and (edits := self._as_a_server_reads(error, rule)) is not None:
            return edits
        if value is None and _is_field(error) and (default := self._default(rule)) is not _ABSENT:
            return {} if default is None else {place: default}
        match error.kind:
            case Kind.Required(name):
                default = self._default(look_up(rule, ("properties", name)))
                if default is not _ABSENT:
                    return {} if self._is_for_server else {(*place, name): default}
            case Kind.Type(types):
                for meant in _meanings(value, types):
                    return {place: meant}
            case Kind.AnyOf(forms) | Kind.OneOfNotValid(forms):
                fitting = [edits for edits, wrong in map(self._sort, forms) if not wrong]
                return min(fitting, key=len, default=None)
        return None

    def _as_a_server_reads(self, error: ValidationError, rule: Any) -> _Edits | None:
        """The slips that would lose something, or guess, if we mended them ourselves."""
        place, value = tuple(error.instance_path), error.instance
        if value is None and _is_field(error):
            self._nulls[place] = error
            return {place: _ABSENT}
        match error.kind, value:
            case kind, _ if kind.name in _OVERLOOKED or isinstance(kind, Kind.OneOfMultipleValid):
                return {}
            case Kind.Required(name), dict():
                for key in value.keys() - (look_up(rule, ("properties",)) or {}).keys():
                    if key.lower() == name.lower():
                        return {(*place, name): _copy(value[key]), (*place, key): _ABSENT}
            case Kind.Type(types), str() if "number" in types and _INFINITY.fullmatch(value):
                return {}
            case Kind.Type(types), str() if "array" in types:  # One string for a list of them.
                return {} if look_up(rule, ("items", "type")) == "string" else None
            case Kind.Type(types), bool() if "integer" in types or "number" in types:
                return {place: int(value)}
            case Kind.Type(types), int() | float() if "string" in types:
                return {} if look_up(rule, ("format",)) in _TIME_FORMATS else None
        return None

    def _first_cause(self, error: ValidationError) -> ValidationError:
        if isinstance(error.kind, Kind.Required):
            return self._nulls.get((*error.instance_path, error.kind.property), error)
        return error

    def _default(self, rule: Any) -> Any:
        for _ in range(_MAX_REFERENCES):
            match rule:
                case {"default": default}:
                    return _copy(default)  # A later round may edit it.
                case {"$ref": str(reference)} | {"allOf": [{"$ref": str(reference)}]}:
                    rule = look_up(self._schema, parse_pointer(reference.partition("#")[2]))
        return _ABSENT


def _meanings(value: Any, types: list[str]) -> Iterator[Any]:
    """Yield what `value` stands for in each of these types in which it stands for something."""
    if isinstance(value, str):
        text = value.strip()
        with suppress(ValueError):
            if ("integer" in types or "number" in types) and (whole := _INTEGER.fullmatch(text)):
                yield int(whole[1])
            elif "number" in types and math.isfinite(number := float(text)):
                yield number
        if "boolean" in types and text.lower() in _TRUTHS:
            yield _TRUTHS[text.lower()]
        with suppress(ValueError, RecursionError):
            if _CONTAINERS.get(type(parsed := json.loads(text))) in types:
                yield parsed
    elif "boolean" in types and value in (0, 1):
        yield bool(value)


def _is_field(error: ValidationError) -> bool:
    """Whether it is about a named member, and not an item of a list or an entry of a map."""
    steps = itertools.pairwise(map(str, error.evaluation_path))
    return any(("properties", str(name)) in steps for name in error.instance_path[-1:])


def _get(value: Any, place: Iterable[Any]) -> Any:
    """The validator's paths have a number for a key that looks like one."""
    try:
        for step in place:
            value = value[str(step) if isinstance(value, dict) else step]
    except (LookupError, TypeError):
        return _ABSENT
    return value


def _put(value: Any, place: _Place, meant: Any) -> None:
    match _get(value, place[:-1]), place[-1]:
        case list(items), int(index):
            items[index] = meant
        case dict(members), key if meant is _ABSENT:
            members.pop(str(key), None)
        case dict(members), key:
            members[str(key)] = meant


def _copy(value: Any) -> Any:
    return json.loads(json.dumps(value))
