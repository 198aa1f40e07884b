"""A person's answer to a server's request for input."""

from contextlib import suppress

from .._errors import GatewayError
from .._observe.redaction import REDACTED
from .._protocol.codec import Json, as_object
from .validation import Schema, TooCostly


def fill_form(request: Json, answer: Json | None, *, subject: str) -> Json:
    """Add the defaults to an answer, and check the whole."""
    schema = as_object(request.get("requestedSchema"))
    fields = as_object(schema.get("properties")).items()
    defaults = {name: field["default"] for name, field in fields if "default" in as_object(field)}
    answer = {k: v for k, v in defaults.items() if REDACTED not in str(v)} | (answer or {})
    return checked_answer(request, answer, subject=subject)


def checked_answer(request: Json, answer: Json, *, subject: str) -> Json:
    """Raise `GatewayError`, about `subject`, if it does not fit the form."""
    schema = as_object(request.get("requestedSchema"))
    if REDACTED in str(answer) and REDACTED in str(schema):
        raise GatewayError(f"{subject} has {REDACTED}, which stands for a secret in the form")
    with suppress(TooCostly):
        if problems := Schema(schema).problems(answer):
            raise GatewayError(f"{subject} does not fit the form: {'; '.join(problems)}")
    return answer
