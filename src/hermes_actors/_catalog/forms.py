"""A person's answer to a server's request for input."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from .._errors import GatewayError
from .._observe.redaction import REDACTED
from .._wire.codec import Json, as_object
from .schemas import Schema, TooCostly


def fill_form(request: Json, answer: Json | None, *, subject: str) -> Json:
    """Add the defaults, and raise `GatewayError`, about `subject`, if the whole does not fit."""
    schema = as_object(request.get("requestedSchema"))
    fields = as_object(schema.get("properties")).items()
    defaults = {name: field["default"] for name, field in fields if "default" in as_object(field)}
    answer = {k: v for k, v in defaults.items() if REDACTED not in str(v)} | (answer or {})
    with suppress(TooCostly):
        if problems := Schema(schema).problems(answer):
            raise GatewayError(f"{subject} does not fit the form: {'; '.join(problems)}")
    return answer


def unredacted(answer: Json, request: Json, redact: Callable[[str], str]) -> Json | None:
    """Put back the secrets in a form's own names, defaults and choices.

    The person saw them redacted. Return `None` if it is not certain which one was meant.
    """

    def restored(value: object, offered: object) -> object:
        if isinstance(value, list):
            return [restored(item, offered) for item in value]
        if not isinstance(value, str) or REDACTED not in value:
            return value
        [original] = {text for text in _texts(offered) if redact(text) == value}
        return original

    fields = as_object(as_object(request.get("requestedSchema")).get("properties"))
    try:
        named = {str(restored(name, list(fields))): value for name, value in answer.items()}
        return {name: restored(value, fields.get(name)) for name, value in named.items()}
    except ValueError:
        return None


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
