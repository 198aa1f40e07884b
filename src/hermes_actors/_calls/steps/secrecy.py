"""An agent on the network may use a source's key, but not have it."""

import re
from collections.abc import Awaitable
from functools import lru_cache

import trio
from msgspec import Raw
from msgspec.structs import replace

from ..._config.models import OWNER
from ..._errors import Repeated
from ..._observe.redaction import Redactor
from ..._protocol.codec import Json, encode
from ..._protocol.payloads import opened
from ..call import Call, Proceed
from ..destination import destination_of
from ..outcome import Outcome

# A shorter value is too likely to be a word or a number of the data's own.
_MIN_CHARACTERS = 8
_SLOW_BYTES = 64 * 1024


def hide_given_keys(call: Call, proceed: Proceed) -> Awaitable[Outcome]:
    principal = call.caller.principal
    is_trusted = principal.proof is None or principal.admitted is OWNER
    return proceed(call) if is_trusted else _hide(call, proceed)


async def _hide(call: Call, proceed: Proceed) -> Outcome:
    """Its source may be replaced meanwhile, and its token renewed, so the keys are read twice."""
    keys = _keys_for(call)
    outcome = await proceed(call)
    if not (keys := keys | _keys_for(call)):
        return outcome
    if isinstance(reply := outcome.reply, Repeated):
        reply.content = _finder(keys)[1].for_approver(reply.content)
    elif isinstance(reply, dict) and (hidden := await _without(keys, reply)):
        call.note("hidden", "a key that its source was given")
        return replace(outcome, reply=reply | hidden)
    return outcome


def _keys_for(call: Call) -> frozenset[str]:
    source = call.registration
    return destination_of(source).given_keys(call.caller.agent) if source else frozenset()


async def _without(keys: frozenset[str], result: Json) -> Json:
    """Return the members that held one, as they are without it. The others keep their bytes."""
    needles, redactor = _finder(keys)

    def hide(key: str) -> None:
        if (after := redactor.for_approver(before := opened(result[key]))) != before:
            hidden[key] = after

    hidden: Json = {}
    for key, value in result.items():
        data = memoryview(value) if type(value) is Raw else encode(value)
        if any(needle.search(data) for needle in needles):
            if len(data) < _SLOW_BYTES:
                hide(key)
            else:
                await trio.to_thread.run_sync(hide, key, abandon_on_cancel=True)
    return hidden


@lru_cache(1024)
def _finder(keys: frozenset[str]) -> tuple[list[re.Pattern[bytes]], Redactor]:
    """Neither JSON nor URLs escape letters and digits, so a key's longest run of those shows."""
    kept = [key for key in keys if len(key) >= _MIN_CHARACTERS]
    runs = {max(re.findall("[A-Za-z0-9]*", key), key=len) for key in kept}
    return [re.compile(run.encode()) for run in runs], Redactor(kept)
