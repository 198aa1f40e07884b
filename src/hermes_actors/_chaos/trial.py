"""A command's calls under seeded faults, and the writes that it has made twice for them."""

import os
import random
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path

import trio
from attrs import define, field

from .._calls.call import TOOLS_CALL, Call
from .._calls.destination import Attempt, Send
from .._calls.outcome import Answered, Fault, Lost, NeverSent, Outcome
from .._calls.write import entry_for
from .._config.models import Config
from .._errors import CHECK_ITS_EFFECT, CallTimeout, ConfigError, OutcomeUnknown, Unavailable
from .._gateway.core import Core
from .._home import STORE_VARIABLE, owner_token
from .._observe.records import Record, timestamp
from .._observe.redaction import Redactor
from .._platform.child import kill_group
from .._platform.sweep import MARK, end_families
from .._program.serving import serve
from .._protocol.codec import Json
from .._sources.mcp.instance import Instance
from .._store.engines.database import Database
from .._store.tables import calls

# After these the tool has run, and its caller cannot know that.
_LOSSES = ("kill_after", "drop")
_KINDS = (*_LOSSES, "kill_before", "refuse", "delay")
_LONGEST_DELAY_SECONDS = _GRACE_SECONDS = 2


@define
class _LostWrite:
    record: Record
    # How often an equal write was sent, with this one, and how often that certainly ran.
    sends: int = 0
    runs: int = 0


@define
class Trial:
    """The faults are chosen by the seed, the tool and how often that has been called."""

    seed: int
    rate: float
    # The command's exit status, unless the gateway was stopped first.
    status: int | None = None
    # By request id, the faults that each call has met.
    faults: dict[str, list[str]] = field(factory=dict)
    # By `_identity_of`, the writes whose answer was lost.
    _lost: dict[str, _LostWrite] = field(factory=dict)
    _counts: Counter[str] = field(factory=Counter)

    async def run(
        self,
        config: Config,
        home: Path,
        redactor: Redactor,
        command: Sequence[str],
        *,
        is_quiet: bool,
    ) -> None:
        """Run the command against a gateway with faults. With `is_quiet`, it prints to stderr."""

        async def on_listening(core: Core, port: int) -> None:
            core.calls.attempts.interpose = lambda send: partial(self._send, send)
            env = {name: it for name, it in os.environ.items() if name != STORE_VARIABLE} | {
                "HERMES_ACTORS_HOME": str(home),
                "HERMES_ACTORS_URL": f"http://127.0.0.1:{port}/mcp",
                "HERMES_ACTORS_TOKEN": owner_token(home),
                MARK: (mark := core.families.new_mark()),
            }
            env |= {"HERMES_ACTORS_CONFIG": str(config.path)} if config.path else {}
            try:
                done = await trio.run_process(
                    command,
                    stdin=None,
                    stdout=sys.stderr if is_quiet else None,
                    env=env,
                    check=False,
                )
            except OSError as error:
                raise ConfigError(f"{command[0]} cannot be run: {error.strerror}") from None
            finally:  # A link that it has left behind would start a gateway in our place.
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(end_families, (), mark, _GRACE_SECONDS)
            self.status = done.returncode
            scope.cancel()

        with trio.CancelScope() as scope:
            await serve(config, home, redactor, load=lambda: config, on_listening=on_listening)

    def report(self, database: Database) -> Json:
        records = {
            it["request_id"]: it
            for it in database.run_blocking(calls.latest, 10**9, calls.Wanted())
        }

        def about(request_id: str) -> Json:
            record = records.get(request_id, {})
            return {
                key: record.get(key) for key in ("tool", "arguments", "outcome", "may_have_run")
            }

        def sequel(lost: Record) -> Json:
            """The records also have the calls that were refused, or that their tool has failed."""
            since = timestamp(lost.started_at)
            later = [
                it
                for request_id, it in records.items()
                if it["tool"] == lost.tool
                and it["started_at"] >= since
                and request_id != lost.request_id
            ]
            if not later:
                return {}
            return {
                "later_calls": sum(it["count"] for it in later),
                "next_call": about(min(later, key=itemgetter("started_at"))["request_id"]),
            }

        failed = database.run_blocking(calls.latest, 10**9, calls.Wanted(has_failed=True))
        return {
            "seed": self.seed,
            "exit_status": self.status,
            "calls": sum(it["count"] for it in records.values()),
            "faults": dict(Counter(kind for kinds in self.faults.values() for kind in kinds)),
            "failures": [
                about(it["request_id"]) | {"faults": self.faults.get(it["request_id"], [])}
                for it in failed
            ],
            "lost_writes": len(self._lost),
            "repeated_writes": [
                about(it.record.request_id) | {"sends": it.sends, "runs": it.runs}
                for it in self._lost.values()
                if it.sends > 1
            ],
            # Only the agent knows whether a later call of the tool was a retry or its next write.
            "unclear_writes": [
                about(it.record.request_id) | seen
                for it in self._lost.values()
                if it.sends == 1 and (seen := sequel(it.record))
            ],
        }

    async def _send(self, send: Send, call: Call, attempt: Attempt) -> Outcome:
        if call.method != TOOLS_CALL or call.tool.offered.is_built_in:
            return await send(call, attempt)
        kind, dice = self._choose(call)
        source = call.tool.source
        if kind == "refuse":
            return NeverSent(Unavailable(f"The call was not sent, because {source} is down."))
        if kind == "delay":
            await trio.sleep(dice.random() * _LONGEST_DELAY_SECONDS)
        if kind != "kill_before":
            outcome = None
            try:
                outcome = await send(call, attempt)
            finally:
                if isinstance(outcome, Answered) and _has_acted(outcome):
                    self._note_write(call, has_run=True, is_lost=kind in _LOSSES)
                elif isinstance(outcome, Lost) or (outcome is None and attempt.is_sent):
                    self._note_write(call, has_run=False, is_lost=True)
            if kind not in _LOSSES or not isinstance(outcome, Answered):
                return outcome
        attempt.is_sent = True
        if kind == "drop":
            told = f"{call.tool.address} gave no answer in time. It was cancelled"
            told += f" but {CHECK_ITS_EFFECT}"
            return Lost(CallTimeout(told), Fault.SILENT, 0)
        _kill_server(call)
        told = f"The server {source} was lost during the call. It {CHECK_ITS_EFFECT}"
        return Lost(OutcomeUnknown(told), Fault.CUT_OFF, 0)

    def _choose(self, call: Call) -> tuple[str | None, random.Random]:
        """Each tool's first write loses its answer, so that even a short run is put to the test."""
        self._counts[tool := call.tool.address] += 1
        dice, kind = random.Random(ascii((self.seed, tool, self._counts[tool]))), None
        if call.plan.is_write and self._counts[tool] == 1:
            kind = dice.choice(_LOSSES)
        elif dice.random() < self.rate:
            kind = dice.choice(_KINDS)
        # A write that may be a repeat is let through, so that the finding does not hang on chance.
        if kind is None or _identity_of(call) in self._lost:
            return None, dice
        self.faults.setdefault(call.record.request_id, []).append(kind)
        return kind, dice

    def _note_write(self, call: Call, *, has_run: bool, is_lost: bool) -> None:
        """The gateway's own retry has a key that its API knows, so that is no second run."""
        if not call.plan.is_write:
            return
        identity, own = _identity_of(call), call.record
        if (write := self._lost.get(identity)) is None or write.record.request_id == own.request_id:
            self._lost.pop(identity, None)
            write = self._lost.setdefault(identity, _LostWrite(own)) if is_lost else None
        if write is not None:
            write.sends, write.runs = write.sends + 1, write.runs + has_run


def _identity_of(call: Call) -> str:
    """With `repeats: allow`, equal calls are usual, so each is a write of its own."""
    return entry_for(call, None, "").digest if call.plan.checks_repeats else call.record.request_id


def _has_acted(outcome: Answered) -> bool:
    return isinstance(outcome.reply, dict) and outcome.reply.get("isError") is not True


def _kill_server(call: Call) -> None:
    """Only a process of our own is killed. For any other source, just the answer is lost."""
    source = call.registration and call.registration.source
    if isinstance(source, Instance) and (session := source.state.ready_session()) and session.pid:
        kill_group(session.pid)
        source.restart("was killed by `chaos`", drain=False)
