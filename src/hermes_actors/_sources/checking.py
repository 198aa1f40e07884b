"""Holding a source of our own to the output schema that it declares."""

from contextlib import suppress

from .._catalog.calls import Call
from .._protocol.codec import Json
from .._protocol.content import tool_error
from .._schemas.validation import TooCostly


def check_output(call: Call, result: Json) -> Json:
    """A strict client would throw a result that does not fit away, and never say why."""
    schema = call.tool.offered.output_schema if call.tool else None
    if schema is None or result.get("isError"):
        return result
    problems = ["it is not an object"]
    if "structuredContent" in result:
        problems = []
        with suppress(TooCostly):
            problems = schema.problems(result["structuredContent"])
    if not problems:
        return result
    failure = tool_error(f"The tool ran, but its result does not fit its schema: {problems[0]}")
    return failure | {"content": [*failure["content"], *result.get("content", ())]}
