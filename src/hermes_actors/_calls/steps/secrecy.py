"""An agent on the network may use a source's key, but not have it."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import Any

import trio
from attrs import evolve
from msgspec import Raw
from msgspec.structs import replace

from ..._config.models import OWNER
from ..._errors import Repeated
from ..._observe.redaction import Redactor
from ..._protocol.codec import Json, encode
from ..._protocol.payloads import opened
from ..call import Call, Caller, Proceed
from ..destination import destination_of
from ..outcome import Outcome

# A shorter value is too likely to be a word or a number of the data's own.
_MIN_CHARACTERS = 8
_SLOW_BYTES = 64 * 1024


def hide_given_keys(call: Call, proceed: Proceed) -> Awaitable[Outcome]:
    return proceed(call) if _is_trusted(call.caller) else _hide(call, proceed)


async def _hide(call: Call, proceed: Proceed) -> Outcome:
    """Its source may be replaced meanwhile, and its token renewed, so the keys are read twice."""
    if keys := _keys_for(call):
        call = replace(call, caller=_kept_from(call.caller, _finder(keys)[1].for_approver))
    outcome = await proceed(call)
    if not (keys := keys | _keys_for(call)):
        return outcome
    if isinstance(reply := outcome.reply, Repeated):
        reply.content = _finder(keys)[1].for_approver(reply.content)
    elif isinstance(reply, dict) and (hidden := await _without(keys, reply)):
        call.note("hidden", "a key that its source was given")
        return replace(outcome, reply=reply | hidden)
    return outcome


def without_given_keys(params: Json, caller: Caller, source: str) -> Json:
    """The same for a notification that belongs to no call."""
    if _is_trusted(caller) or (registration := caller.catalog.sources.get(source)) is None:
        return params
    keys = destination_of(registration).given_keys(caller.agent)
    return dict(_finder(keys)[1].for_approver(params)) if keys else params


def _is_trusted(caller: Caller) -> bool:
    return caller.principal.proof is None or caller.principal.admitted is OWNER


def _kept_from(caller: Caller, hide: Callable[[Json], Json]) -> Caller:
    """A call's progress, log messages, questions and task reach its caller too."""
    listeners = {
        "on_progress": caller.on_progress,
        "on_log": caller.on_log,
        "on_task": caller.on_task,
    }
    changes: dict[str, Any] = {
        name: lambda params, tell=tell: tell(hide(params))
        for name, tell in listeners.items()
        if tell is not None
    }
    if (ask := caller.ask) is not None:
        changes["ask"] = lambda it: ask(
            evolve(it, params=hide(it.params), as_sent=it.as_sent and hide(it.as_sent))
        )
    return replace(caller, **changes) if changes else caller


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
