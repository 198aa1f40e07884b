"""What was hit when, what became of each call, and whether that was allowed."""

import itertools
import math
from collections import Counter, defaultdict
from contextlib import contextmanager

import trio
from attrs import define

from tests.support.client import RpcFailure, text_of

from .records import LINE, sendings, unrecorded

# No fault lasts more than a few seconds. The rest is for a loaded machine.
HANG_SECONDS = 60
_SLOW_SECONDS = 2
_UNKNOWN_TOOL = -32602


@define
class Failure:
    code: str
    text: str
    may_have_run: bool = True


class Report:
    def __init__(self, say=print):
        self.findings = []
        self._say = say
        self._began = trio.current_time()

    def find(self, check, details):
        finding = f"{check}, at {trio.current_time() - self._began:.1f} s: {details}"
        self.findings.append(finding)
        self._say(finding)


class Audit(Report):
    """A target is a source or a front, by name."""

    def __init__(self, ledger, say=print):
        super().__init__(say)
        self.ledger = ledger
        self.faults = Counter()
        # By source, front and outcome.
        self.calls = Counter()
        self.untouched_calls = 0
        self._serials = itertools.count()
        self._hits = Counter()
        self._healed_at = defaultdict(lambda: -math.inf)
        self._last_fault = {}
        # A changed entry fails no call, but it restarts its server.
        self.edited = set()
        # When the latest call that succeeded began.
        self._served_at = defaultdict(lambda: -math.inf)
        self._open = {}
        # For each write: how often it may have run, and whose it was.
        self._writes = {}

    def count_fault(self, kind, *targets):
        self.faults[kind] += 1
        for target in targets:
            self._last_fault[target] = f"{kind} at {trio.current_time() - self._began:.1f} s"

    @contextmanager
    def hitting(self, *targets):
        """Calls to these targets may fail if they overlap this block."""
        self._hits.update(targets)
        try:
            yield
        finally:
            self._hits.subtract(targets)
            self._healed_at |= dict.fromkeys(targets, trio.current_time())

    def was_hit(self, target, since):
        return self._hits[target] > 0 or self._healed_at[target] >= since

    def has_served(self, front, since):
        return self._served_at[front] >= since

    @contextmanager
    def in_flight(self, *targets):
        self._open[key := object()] = targets, trio.current_time()
        try:
            yield
        finally:
            del self._open[key]

    def has_calls(self, target, begun_before):
        return any(target in its and began < begun_before for its, began in self._open.values())

    async def wait_for_slow_calls(self, *targets):
        """A fault would end them, and so hide one that hangs."""
        await until(
            lambda: (
                not any(self.has_calls(it, trio.current_time() - _SLOW_SECONDS) for it in targets)
            )
        )

    def last_faults(self, *targets):
        return "; ".join(f"{it}: {self._last_fault.get(it, 'no fault')}" for it in targets)

    async def call(self, front, perform, source, action, seconds=0):
        """Call with `perform(tool, arguments)`, judge the outcome, and return any failure."""
        line, began = f"line-{next(self._serials)}-end", trio.current_time()
        tool, arguments = source.request(action, str(self.ledger), line, seconds)
        if action == "read" and "path" in arguments:
            arguments["path"] = "/dev/null"
        whose = f"{source.name}.{tool} through {front}"
        outcome, runs, failure = "abandoned", (0, 1), Failure("hung", "")
        try:
            with self.in_flight(source.name, front), trio.move_on_after(HANG_SECONDS):
                failure = await self._outcome(perform, f"{source.name}.{tool}", arguments, line)
            outcome = failure.code if failure else "ok"
            runs = (1,) if not failure else (0, 1) if failure.may_have_run else (0,)
        finally:
            self.calls[source.name, front, outcome] += 1
            if action == "write":
                self._writes[line] = runs, whose, outcome
        is_excused = self.was_hit(source.name, began) or self.was_hit(front, began)
        if failure and "state_reset: " in failure.text:  # A client learns of it at its next write.
            is_excused |= not self.edited.union(self._last_fault).isdisjoint([source.name, front])
        self.untouched_calls += not is_excused
        if failure is None:
            self._served_at[front] = max(self._served_at[front], began)
        elif failure.code in ("hung", "wrong reply") or not is_excused:
            names = {"hung": "hung call", "wrong reply": "reply to the wrong caller"}
            check = names.get(failure.code, "failure on an untouched source")
            context = self.last_faults(source.name, front)
            self.find(check, f"{whose}, {line}: {failure.text[:600]} ({context})")
        return failure

    def check_ledger(self, records):
        runs = Counter(self.ledger.read_text().splitlines())
        for line, (allowed, whose, outcome) in self._writes.items():
            if runs[line] not in allowed:
                check = "write run twice" if runs[line] > 1 else "wrong word on a write"
                self.find(check, f"{whose}, {line}: it ran {runs[line]} times, and was {outcome}")
        for finding in unrecorded(runs, sendings(records)):
            self.find(*finding)
        return len(self._writes)

    async def _outcome(self, perform, tool, arguments, line):
        try:
            result = await perform(tool, arguments)
            while (task := result.get("structuredContent", {})).get("status") == "working":
                asked = {"task_id": task["task_id"], "wait_seconds": 10}
                if _own_failure(result := await perform("task_status", asked)):
                    return Failure("task_lost", text_of(result))
        except RpcFailure as error:
            is_unknown = error.code == _UNKNOWN_TOOL
            return Failure(
                "unknown_tool" if is_unknown else "rpc_error", str(error), not is_unknown
            )
        text = text_of(result)
        if details := _own_failure(result):
            return Failure(details["code"], text, details["may_have_run"])
        if result.get("isError") and line not in text:
            return Failure("tool_error", text)
        return None if set(LINE.findall(text)) == {line} else Failure("wrong reply", text)


async def until(condition):
    while not condition():  # noqa: ASYNC110
        await trio.sleep(0.03)


def _own_failure(result):
    return result.get("_meta", {}).get("hermes-actors/error")
