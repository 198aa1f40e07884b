"""JSON Schemas from outside, and whether one is cheap enough to use on the event loop.

A few lines of `$ref` can stand for an exponential amount of work, and a pattern can backtrack for
ever. Nothing interrupts the validator, so such schemas are left to a process that can be killed.
"""

import math

import jsonschema_rs
from attrs import define

from .._protocol.codec import Json, encode
from .pointers import look_up, parse_pointer
from .problems import compile_schema, find_problems, mend_slips
from .slips import Mender, Reader, TooCostly

__all__ = ["Schema", "TooCostly"]

_MAX_NODES = 5000
_MAX_DEPTH = 60
_MAX_PATTERNS = 32
_MAX_PATTERN_BYTES = 200_000
_MAX_WORK = 500_000
_MAX_ERRORS = 500
# These make the cost, or the target of a `$ref`, more than we can see.
_OPAQUE = frozenset(
    {"$anchor", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"}
)


class Schema:
    """A JSON Schema, which is compiled at its first use or by `prepare`."""

    def __init__(self, definition: Json) -> None:
        self.definition = definition
        # Why it is broken, once that is known.
        self.flaw: str | None = None
        # Until then, on Trio's clock, it is taken for hostile and left unchecked.
        self.shunned_until = -math.inf
        self._is_prepared = False
        self._validator: jsonschema_rs.Validator | None = None
        self._survey = _Survey(definition)

    def prepare(self) -> None:
        if self._is_prepared:
            return
        self._is_prepared = True
        try:
            self._survey.visit(self.definition, 0)
            linear = jsonschema_rs.RegexOptions(size_limit=_MAX_PATTERN_BYTES)
            self._validator = compile_schema(self.definition, linear)
        except TooCostly:
            pass
        except ValueError as error:
            # A pattern that needs backtracking is refused here, but is not broken.
            if not (self._survey.patterns and "regex" in str(error)):
                self.flaw = str(error)

    def problems(self, value: object) -> list[str]:
        """Say what is wrong with a value. A broken schema finds nothing. Raises `TooCostly`."""
        validator = self._validator_for(value)
        return [] if validator is None else find_problems(validator, value)

    def mend(self, arguments: Json, reader: Reader) -> tuple[Json, list[str]]:
        """Return them as they were meant, and the problems that remain. Raises `TooCostly`."""
        if (validator := self._validator_for(arguments)) is None:
            return arguments, []
        try:
            if validator.is_valid(arguments):
                return arguments, []
        except ValueError:  # A lone surrogate, which the validator cannot read. The tool may.
            return arguments, []
        return mend_slips(validator, arguments, Mender(self.definition, reader, _MAX_ERRORS))

    def _validator_for(self, value: object) -> jsonschema_rs.Validator | None:
        if not self._is_prepared:
            self.prepare()
        if self.flaw is not None:
            return None
        text = encode(value)
        size = len(text) if self._survey.patterns else text.count(b",") + text.count(b"[") + 1
        if self._validator is None or size * self._survey.nodes > _MAX_WORK:
            raise TooCostly
        return self._validator


@define
class _Survey:
    """Walks a schema with every `$ref` written out, and gives up if that is too much."""

    root: Json
    nodes: int = 0
    patterns: int = 0

    def visit(self, node: object, depth: int) -> None:
        self.nodes += 1
        if self.nodes > _MAX_NODES or depth > _MAX_DEPTH or self.patterns > _MAX_PATTERNS:
            raise TooCostly
        if isinstance(node, dict):
            has_own_base = depth and any(isinstance(node.get(key), str) for key in ("$id", "id"))
            if has_own_base or not _OPAQUE.isdisjoint(node):
                raise TooCostly
            self.patterns += isinstance(node.get("pattern"), str)
            if isinstance(node.get("patternProperties"), dict):
                self.patterns += len(node["patternProperties"])
            if isinstance(node.get("$ref"), str):
                self.visit(self._resolve(node["$ref"]), depth + 1)
        if isinstance(node, dict | list):
            for child in node.values() if isinstance(node, dict) else node:
                self.visit(child, depth + 1)

    def _resolve(self, reference: str) -> object:
        """What points nowhere costs nothing. The compiler will name it."""
        base, _, pointer = reference.partition("#")
        if (base and self.root.keys() & {"$id", "id"}) or pointer[:1] not in ("", "/"):
            raise TooCostly
        return None if base else look_up(self.root, parse_pointer(pointer))
