"""Checking a value against a schema, in words that a model can act on.

Run as a script, this is the process that checks what is too costly for the event loop: a line of
`[schema, value, reader]` in, and a line of `{"problems": [...]}` or `{"flaw": ...}` out. If there
were slips to mend, the value that was `"meant"` comes with the problems.
"""

import itertools
import json
import sys
from collections.abc import Iterable
from typing import Any

import jsonschema_rs

# A script cannot use a relative import.
from hermes_actors._platform.limits import limit_memory
from hermes_actors._schemas.slips import Mender

_MAX_PROBLEMS = 8
_MAX_CHARACTERS = 300
_MAX_MEMORY_BYTES = 2 * 1024**3


def compile_schema(schema: dict[str, Any], patterns: Any = None) -> jsonschema_rs.Validator:
    """Raises `ValueError` if the schema is broken. A remote `$ref` counts, and is not fetched."""
    try:
        return jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=False, pattern_options=patterns, mask="the value"
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ValueError(str(error).partition("\n")[0][:_MAX_CHARACTERS]) from None


def find_problems(validator: jsonschema_rs.Validator, value: object) -> list[str]:
    try:
        if validator.is_valid(value):
            return []
        return _describe_all(validator.iter_errors(value))
    except ValueError:  # A lone surrogate, which the validator cannot read. The tool may.
        return []


def mend_slips(
    validator: jsonschema_rs.Validator, value: Any, mender: Mender
) -> tuple[Any, list[str]]:
    """Return the value as it was meant, and the problems that are no mere slips."""
    try:
        meant, errors = mender.mend(validator, value)
    except ValueError:  # A lone surrogate again.
        return value, []
    return meant, _describe_all(errors)


def _describe_all(errors: Iterable[jsonschema_rs.ValidationError]) -> list[str]:
    first = itertools.islice(errors, _MAX_PROBLEMS)
    return [_describe(it) for it in first if "backtrack" not in type(it.kind).__name__.lower()]


def _describe(error: jsonschema_rs.ValidationError) -> str:
    place = "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in error.instance_path)
    message = error.message
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Enum):
        message = f"it must be one of {json.dumps(error.kind.options)}"
    elif isinstance(
        error.kind,
        jsonschema_rs.ValidationErrorKind.AnyOf | jsonschema_rs.ValidationErrorKind.OneOfNotValid,
    ):
        reasons = (branch[0].message for branch in error.kind.context if branch)
        message = f"it fits none of the allowed forms ({'; '.join(reasons)})"
    return (f"{place.removeprefix('.')}: {message}" if place else message)[:_MAX_CHARACTERS]


def _serve() -> None:
    limit_memory(_MAX_MEMORY_BYTES)
    print(flush=True)
    for schema, value, reader in map(json.loads, sys.stdin.buffer):
        answer: dict[str, object]
        try:
            meant, problems = mend_slips(compile_schema(schema), value, Mender(schema, reader))
            answer = {"problems": problems} | ({} if meant is value else {"meant": meant})
        except ValueError as error:
            answer = {"flaw": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
