"""Arguments against their tool's schema: on the spot, or in a process that can be killed."""

import logging
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

import trio
from attrs import frozen
from msgspec.structs import replace

from ..._catalog.tools import Tool
from ..._errors import Misfit, ValidationError
from ..._observe.terminal import printable
from ..._platform.helpers import Helper, Helpers
from ..._protocol.codec import Json, decode, encode
from ..._protocol.payloads import read_arguments, with_changes
from ..._schemas import problems as schema_errors
from ..._schemas.validation import TooCostly
from ...actors import ActorError, Context, Outage, Ref, Reply
from ..call import TOOLS_CALL, Call, Proceed
from ..outcome import Outcome

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 1
_PATIENCE_SECONDS = 3
_IDLE_SECONDS = 300
_SHUN_SECONDS = 60


@frozen
class Check:
    """The answer is `None` if the check ran away."""

    reply: Reply[Json | None]
    line: bytes


class Validation:
    """The step that decodes a tool's arguments, and holds them against its schema.

    It refuses only what is still wrong once the slips that real servers forgive are mended.
    """

    # The actor for what is too costly to check on the event loop.
    checker: Ref[Check]

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        if call.method != TOOLS_CALL:
            return proceed(call)
        arguments, tool = arguments_of(call), call.tool
        call, coerce = replace(call, arguments=arguments), tool.offered.coerce
        if coerce is not None and encode(mended := coerce(arguments)) != encode(arguments):
            call = call.with_arguments(mended)
        if not call.plan.validates:
            return proceed(call)
        offered = tool.offered
        given = _without_null_headers(call) if offered.marks_arguments else call.arguments
        try:
            meant, problems = offered.input_schema.mend(given, offered.reader)
        except TooCostly:
            return self._validate_apart(call, given, proceed)
        if problems:
            raise _misfit(tool, problems)
        return proceed(call if meant is given else _as_meant(call, meant))

    async def _validate_apart(self, call: Call, given: Json, proceed: Proceed) -> Outcome:
        """What cannot be checked is left to the tool."""
        answer = await _ask_checker(call.tool, given, self.checker)
        if problems := answer.get("problems"):
            raise _misfit(call.tool, problems)
        return await proceed(_as_meant(call, answer["meant"]) if "meant" in answer else call)


def arguments_of(call: Call) -> Json:
    try:
        return read_arguments(call.params["arguments"])
    except ValueError as error:
        raise ValidationError(f"The arguments cannot be read: {error}") from None


def _as_meant(call: Call, meant: Json) -> Call:
    """A server gets what the client sent. For our own tools, only the mended members change."""
    if call.tool.offered.reader == "server":
        return call
    arguments = with_changes(call.params["arguments"], call.arguments | meant)
    return replace(call, params={**call.params, "arguments": arguments}, arguments=meant)


def _without_null_headers(call: Call) -> Json:
    """For an argument that is repeated in a header, the protocol takes null to mean absent."""
    schema = call.tool.offered.input_schema.definition
    return {
        name: value
        for name, value in call.arguments.items()
        if value is not None
        or "x-mcp-header" not in schema.get("properties", {}).get(name, {})
        or name in schema.get("required", ())
    }


def _misfit(tool: Tool, problems: list[str]) -> Misfit:
    return Misfit(
        f"The arguments do not fit {tool.listed_name}, so it was not called. Correct them and "
        "call again.\n" + "\n".join(f"- {problem}" for problem in problems)
    )


async def _ask_checker(tool: Tool, arguments: Json, checker: Ref[Check]) -> Json:
    schema, answer = tool.offered.input_schema, None
    if trio.current_time() < schema.shunned_until:
        return {}
    line = encode([schema.definition, arguments, tool.offered.reader])
    with trio.move_on_after(_PATIENCE_SECONDS):
        try:
            answer = await checker.ask(Check, line)
        except ActorError:
            return {}
        if answer is None:
            schema.shunned_until = trio.current_time() + _SHUN_SECONDS
            logger.warning(
                "%s: its schema is too slow, so its arguments go unchecked", tool.address
            )
        elif "flaw" in answer:
            schema.flaw = printable(answer["flaw"])
            logger.warning("%s: its inputSchema is broken: %s", tool.address, schema.flaw)
    return answer or {}


async def checker(ctx: Context[Check], helpers: Helpers) -> None:
    """Has a process only while there is work for one."""
    async for first in ctx:
        async with helpers.open("validator", Path(schema_errors.__file__)) as helper:
            await helper.receive()  # Its start-up does not count against a check.
            check: Check | None = first
            while check is not None and await _run(helper, check):
                check = None
                with trio.move_on_after(_IDLE_SECONDS):
                    check = await anext(ctx)


async def _run(helper: Helper, check: Check) -> bool:
    """Return whether the process can go on."""
    answer = None
    with trio.move_on_after(_CHECK_SECONDS), suppress(Outage):
        await helper.send(check.line)
        answer = decode(await helper.receive())
    check.reply.send(answer)
    return answer is not None
