"""`run_script`, for an agent with `scripts: true`, and the guard against running one twice.

To the step of repeats, a script is a write that is *held* until its own first write. So one that
only reads can be sent again freely, and one whose answer was lost gets `repeated`.

That step lets a call run again once its caller has been told. It is not enough for a script that
has stopped halfway, since a second run would begin with the writes that are done. Such a script
leaves a row, by which the same code is refused for ten minutes, however often it comes.
"""

import time
from collections.abc import Awaitable
from functools import partial

from msgspec.structs import replace

from ..._catalog.names import RUN_SCRIPT
from ..._catalog.policies import Plan
from ..._config.entries.context import how_to_install
from ..._config.live import LiveConfig
from ..._errors import CallError, Repeated, Unavailable, ValidationError
from ..._observe.records import timestamp
from ..._protocol.codec import as_object
from ..._protocol.content import text_block
from ..._protocol.eras import IDEMPOTENCY_KEY
from ..._scripts.workers import Workers
from ..._shares import Share
from ..._store.engines.connection import StoreError
from ..._store.store import Store
from ..._store.tables import calls
from ..._store.tables import scripts as table
from ..._store.tables.writes import REPEAT_SECONDS
from ..call import Call, Proceed, Step
from ..ledger import Ledger
from ..outcome import Answered, Outcome
from ..routes import chained
from ..script import Path, Script, account_of, stored_writes
from ..write import entry_for
from .built_in import BuiltIn
from .repeats import Repeats, Told

TOOL = BuiltIn(
    RUN_SCRIPT,
    "Run Python that calls your tools, to loop, filter or join without reading the data yourself. "
    "Only the value of its last expression comes back.\n"
    '`await call("SERVER.TOOL", {...})` returns the structured result; or else the text, parsed if '
    "it is JSON. It raises RuntimeError if the call fails. `await asyncio.gather(*calls)` runs "
    "several at once, and takes no keywords.\n"
    "You can import json, re, math, datetime, collections, itertools, functools, statistics, "
    "decimal, csv and base64. There are no files and no network, and nothing is kept "
    "between scripts.",
    ["code"],
    {"code": {"type": "string", "maxLength": 100_000}},
    is_read_only=False,
)


def note_write(call: Call, proceed: Proceed) -> Awaitable[Outcome]:
    """The step by which a script knows of each write before that is sent, or becomes a task."""
    if call.caller.script is None or not call.plan.is_write:
        return proceed(call)
    return _note_first(call, proceed)


async def _note_first(call: Call, proceed: Proceed) -> Outcome:
    assert call.caller.script is not None
    await call.caller.script.note_write(call)
    return await proceed(call)


class Scripts:
    """The step that takes a script off the path, down its own `steps` and that of `repeats`.

    It comes before admission, so a script holds no place that one of its own calls may need.
    """

    def __init__(
        self,
        *,
        live: LiveConfig,
        store: Store,
        ledger: Ledger,
        repeats: Repeats,
        share: Share,
        workers: Workers,
        path: Path,
        steps: list[Step],
    ) -> None:
        self._live, self._store, self._ledger, self._repeats = live, store, ledger, repeats
        self._share, self._workers, self._path = share, workers, path
        self._proceed = chained([*steps, self._guard], self._run)

    def __call__(self, call: Call, proceed: Proceed) -> Awaitable[Outcome]:
        is_ours = call.caller.agent.scripts and TOOL.is_named_in(call)
        return self._admit(call) if is_ours else proceed(call)

    async def _admit(self, call: Call) -> Outcome:
        if call.caller.script is not None:
            raise ValidationError("A script cannot run another.")
        if advice := how_to_install("scripts"):
            raise Unavailable(f"The script was not run, since the gateway {advice}.")
        seconds = self._live.config.settings.limits.script_timeout_ms / 1000
        plan = Plan(timeout=seconds, is_write=True, needs_approval=True)
        call = replace(call, plan=plan, arguments=TOOL.arguments_of(call))
        with self._share.hold(call.record.agent), call.waiting_for("the script to end"):
            return await self._proceed(call)

    async def _guard(self, call: Call, proceed: Proceed) -> Outcome:
        """An idempotency key says by itself whether a call is meant to be a new one."""

        async def unless_unfinished(call: Call, otherwise: Proceed) -> Outcome:
            refusal = None if has_key else await self._refusal_of(call)
            return refusal or await otherwise(call)

        async def with_its_writes(call: Call) -> Outcome:
            assert isinstance(outcome, Told)
            if outcome.first.answer is None and isinstance(error := outcome.reply, CallError):
                error.message += f"\n{await self._account(outcome.first.request_id)}"
            return outcome

        has_key = as_object(call.params.get("_meta")).get(IDEMPOTENCY_KEY) is not None
        # Another gateway takes a script for any write, and so lets one that has failed come again.
        call = replace(call, caller=replace(call.caller, is_gateway=False))
        try:
            outcome = await self._repeats(call, partial(unless_unfinished, otherwise=proceed))
            if isinstance(outcome, Told):
                return await unless_unfinished(call, with_its_writes)
            # Only now, or the step of repeats would take this call for a write that has run.
            call.record.may_have_run |= isinstance(outcome.reply, Repeated)
            return outcome
        except StoreError as error:
            why = f"it cannot be checked for a repeat. Try again later. The cause: {error}"
            raise Unavailable(f"The script was not run, because {why}") from None

    async def _refusal_of(self, call: Call) -> Outcome | None:
        gateway = self._store.lease.id
        digest = entry_for(call, None, gateway).digest
        if not (first := await self._store.reader.run(table.find_unfinished, digest, gateway)):
            return None
        call.note("repeat", f"of request {first['request_id']}")
        told = (
            f"This script was not run. The same one began at {timestamp(first['started_at'])}, as "
            f"request {first['request_id']}, and did not come to a good end. To run all of it "
            "again on purpose, add a comment to it."
        )
        return Outcome(Repeated(told, [text_block(await self._account(first["request_id"]))]))

    async def _account(self, script: str) -> str:
        return account_of(stored_writes(await self._store.reader.run(calls.of_script, script)))

    async def _run(self, call: Call) -> Outcome:
        settings, record = self._live.config.settings, call.record
        row = {
            "request_id": record.request_id,
            "digest": entry_for(call, None, self._store.lease.id).digest,
            "gateway": self._store.lease.id,
            "started_at": record.started_at,
        }

        def keep(*, has_ended: bool, seconds: float = 0) -> None:
            state = {
                "has_ended": int(has_ended),
                "expires_at": time.time() + REPEAT_SECONDS + seconds,
            }
            self._ledger.change(partial(table.keep, row=row | state))

        async def before_write() -> None:
            # If its gateway dies, the row must outlast whatever time the script had left.
            keep(has_ended=False, seconds=call.plan.timeout)
            await self._repeats.mark_sent(call)

        script = Script(call, self._path, settings, before_write)
        try:
            with self._workers.lend() as worker:
                record.attempts = 1
                return Answered(await script.run(worker, call.arguments["code"]))
        finally:
            record.may_have_run = record.is_write = script.may_have_written
            if script.may_have_written and script.is_unfinished:
                keep(has_ended=True)
            elif not record.is_held:
                self._ledger.change(partial(table.forget, request_id=record.request_id))
