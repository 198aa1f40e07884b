"""Noting that a client has heard of a server's loss, so that it is not told a second time."""

from ..call import TOOLS_CALL, Call, Proceed
from ..outcome import Failed, Fault, Outcome

_LOSSES = (Fault.DOWN, Fault.CUT_OFF, Fault.CRASHED)


async def note_losses(call: Call, proceed: Proceed) -> Outcome:
    """Only a call's last outcome counts, since a client never hears of one that was retried."""
    outcome = await proceed(call)
    if isinstance(outcome, Failed) and outcome.fault in _LOSSES and call.method == TOOLS_CALL:
        call.caller.client.writes.note_told(call.tool.source)
    return outcome
