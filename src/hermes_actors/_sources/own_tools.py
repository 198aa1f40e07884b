"""What plugins, attached agents and HTTP APIs share, since their tools are made by our own code."""

from contextlib import suppress
from typing import get_args

from attrs import evolve
from msgspec.structs import replace

from .._calls.call import Call
from .._calls.destination import Attempt, Send
from .._calls.outcome import Answered, Outcome
from .._catalog.definitions import OfferedTool
from .._config.models import Exposure, Policy
from .._protocol import eras
from .._protocol.codec import as_object
from .._protocol.content import tool_error
from .._protocol.payloads import first_bytes, opened
from .._schemas.validation import TooCostly

_MAX_CHECKED_BYTES = 1024 * 1024


async def send_to_toolbox(send: Send, call: Call, attempt: Attempt) -> Outcome:
    """Send a call with its request id and agent in `_meta`, and check the result."""
    caller = {"request_id": call.record.request_id, "agent": call.record.agent}
    signed = replace(call, params=eras.with_meta(call.params, {eras.CALL_KEY: caller}))
    return check_output(call, await send(signed, attempt))


def with_own_policy(tool: OfferedTool) -> OfferedTool:
    """A toolbox's tool can set its own limits, in its definition's `_meta`."""
    wishes = as_object(as_object(tool.definition.get("_meta")).get(eras.POLICY_KEY))
    timeout = wishes.get("timeout_ms")
    is_timeout = isinstance(timeout, int | float) and 0 < timeout < 1e12
    exposure = wishes.get("exposure")
    policy = Policy(
        # A class that is misspelt is surely not meant to be the default.
        exposure=exposure if exposure in (None, *get_args(Exposure)) else "host-owned",
        timeout_ms=timeout if is_timeout else None,
        retryable=False if wishes.get("retryable") is False else None,
    )
    definition = eras.without_meta(tool.definition, frozenset({eras.POLICY_KEY}))
    return evolve(tool, definition=definition, policy=policy)


def check_output(call: Call, outcome: Outcome) -> Outcome:
    """Turn a result that does not fit its output schema into an error that says so.

    A strict client would throw such a result away, and never say why.
    """
    schema, result = call.tool.offered.output_schema, outcome.reply
    if schema is None or not isinstance(outcome, Answered) or not isinstance(result, dict):
        return outcome
    problems = [] if "structuredContent" in result else ["it is not an object"]
    structured = result.get("structuredContent")
    if not problems and len(first_bytes(structured, _MAX_CHECKED_BYTES)) < _MAX_CHECKED_BYTES:
        with suppress(TooCostly):
            problems = schema.problems(opened(structured))
    if not problems or result.get("isError"):
        return outcome
    failure = tool_error(f"The tool ran, but its result does not fit its schema: {problems[0]}")
    return Answered(
        failure | {"content": [*failure["content"], *opened(result.get("content", ()))]}
    )
