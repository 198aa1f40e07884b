"""Arguments against their tool's schema: on the spot, or in a process that can be killed."""

import logging
import sys
from collections.abc import Awaitable
from pathlib import Path

import trio
from attrs import frozen
from msgspec import Raw
from msgspec.structs import replace

from ..._catalog.tools import Tool
from ..._errors import ValidationError
from ..._observe.source_log import SourceLog
from ..._observe.terminal import printable
from ..._platform.child import Child, open_child
from ..._platform.environment import child_environment
from ..._platform.pipes import read_some, write_all
from ..._platform.reaper import Families
from ..._protocol.codec import Json, decode, encode
from ..._protocol.payloads import members_of, read_arguments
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
        try:
            arguments, tool = read_arguments(call.params["arguments"]), call.tool
        except ValueError as error:
            raise ValidationError(f"The arguments cannot be read: {error}") from None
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


def _as_meant(call: Call, meant: Json) -> Call:
    """A server gets what the client sent. For our own tools, only the mended members change."""
    if call.tool.offered.reader == "server":
        return call
    members = members_of(call.params["arguments"])
    for name, value in meant.items():
        if name not in members or encode(value) != encode(call.arguments[name]):
            members[name] = value
    return replace(call, params={**call.params, "arguments": Raw(encode(members))}, arguments=meant)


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


def _misfit(tool: Tool, problems: list[str]) -> ValidationError:
    return ValidationError(
        f"The arguments do not fit {tool.listed_name}, so it was not called. Correct them and "
        "call again.\n" + "\n".join(f"- {problem}" for problem in problems)
    )


async def _ask_checker(tool: Tool, arguments: Json, checker: Ref[Check]) -> Json:
    schema, answer = tool.offered.input_schema, None
    if trio.current_time() < schema.shunned_until:
        return {}
    line = encode([schema.definition, arguments, tool.offered.reader]) + b"\n"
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


async def checker(ctx: Context[Check], families: Families, log: SourceLog) -> None:
    """Has a process only while there is work for one."""
    argv = [sys.executable, "-P", str(Path(schema_errors.__file__))]
    env = child_environment({"PYTHONPATH": ":".join(filter(None, sys.path))})
    async for first in ctx:
        try:
            async with open_child(argv, env=env, cwd=None, log=log, families=families) as child:
                await read_some(child.stdout)  # Its start-up does not count against a check.
                check: Check | None = first
                while check is not None and await _run(child, check):
                    check = None
                    with trio.move_on_after(_IDLE_SECONDS):
                        check = await anext(ctx)
                child.process.kill()
        except OSError as error:
            raise Outage(f"could not be started: {error.strerror}") from None


async def _run(child: Child, check: Check) -> bool:
    """Return whether the process can go on."""
    line = b""
    with trio.move_on_after(_CHECK_SECONDS):
        await write_all(child.stdin, check.line)
        while not line.endswith(b"\n") and (chunk := await read_some(child.stdout)):
            line += chunk
    check.reply.send(decode(line) if line.endswith(b"\n") else None)
    return line.endswith(b"\n")
