"""The arguments that an override has fixed."""

from collections.abc import Awaitable

from msgspec.structs import replace

from ..._catalog.patterns import fold
from ..._catalog.tools import Tool
from ..._errors import Unavailable, ValidationError
from ..._protocol.codec import Json
from ..._protocol.payloads import with_changes
from ..call import TOOLS_CALL, Call, Proceed
from ..outcome import Outcome
from .validation import arguments_of


def fix_arguments(call: Call, proceed: Proceed) -> Awaitable[Outcome]:
    """This comes before validation, so rules and approvers see what will be sent."""
    if call.method != TOOLS_CALL or not (fixed := _fixed(call.tool)):
        return proceed(call)
    # Some servers take a key in any case. To drop one in silence would mislead its caller.
    closed = set(map(fold, fixed))
    given = arguments_of(call)
    if taken := [name for name in given if fold(name) in closed]:
        raise ValidationError(
            f"{call.tool.listed_name} does not take `{taken[0]}`, so it was not called. "
            "Leave that out and call again."
        )
    arguments = with_changes(call.params["arguments"], given | fixed)
    call = call.noting_what_was_asked()
    return proceed(replace(call, params={**call.params, "arguments": arguments}))


def check_still_fixed(before: Tool, now: Tool) -> None:
    if _fixed(before) != _fixed(now):
        raise Unavailable(
            "The call was not sent, because its tool's override changed meanwhile. Call again."
        )


def _fixed(tool: Tool) -> Json:
    return dict(tool.override.arguments) if tool.override else {}
