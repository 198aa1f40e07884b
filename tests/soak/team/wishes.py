"""A wish is a write that is wanted once. Its caller sends it again until it has an answer."""

import itertools
import math
from collections import Counter

import trio
from attrs import define, field

from tests.support.client import RpcFailure, text_of
from tests.writes.mail import KEY, REPLAY

from ..audit import HANG_SECONDS
from ..records import LINE

TOOLS = {
    "write": "desk.write",
    "approval": "desk.guarded",
    "task": "desk.later",
    "script": "run_script",
    "own login": "notes.read",  # It has no hints, so it is a write.
    "project's instance": "index.write",
    "project's server": "db.write",
}
_SCRIPT = """
async def send(line):
    return await call("desk.write", {{"line": line, "seconds": {seconds}}})
lines = {lines!r}
[await send(lines[0]), await asyncio.gather(send(lines[1]), send(lines[2]))]
"""
# After these the call was not sent, and a caller may send it again.
_NOT_SENT = ("unavailable", "broken_circuit", "state_reset", "needs_login")
_FINAL = ("ok", "replayed", "repeated", "outcome_unknown", "approval_denied", "script failed")
_SLOW_SECONDS = 8


class Gone(Exception):
    """The caller itself has been ended."""


@define(eq=False)
class Attempt:
    site: object
    hangs_up: bool
    began: float = field(factory=trio.current_time)
    ended: float = math.inf


@define(eq=False)
class Wish:
    kind: str
    # A `Person` or a `Link`.
    caller: object
    lines: list[str]
    seconds: float = 0
    has_key: bool = False
    # How often its caller hangs up, or cancels, before it waits for an answer.
    hang_ups: int = 0
    # What the approver will say.
    is_welcome: bool = True
    # Where a person's first attempt goes. Any other goes to any replica.
    site: object = None
    attempts: list[Attempt] = field(factory=list)
    outcome: str = "nothing"
    ended: float = math.inf

    def __str__(self):
        key = "a key" if self.has_key else "no key"
        tries = ", ".join(it.site.name + " (hung up)" * it.hangs_up for it in self.attempts[:9])
        return f"{self.kind} {self.lines[0]} of {self.caller} with {key}, sent to {tries}"

    def params(self, notes):
        arguments = {"line": self.lines[0], "seconds": self.seconds}
        if self.kind == "script":
            arguments = {"code": _SCRIPT.format(lines=self.lines, seconds=self.seconds)}
        elif self.kind == "own login":
            arguments |= {"path": str(notes), "as": self.caller.name, "ms": self.seconds * 1000}
        meta = {"_meta": {KEY: self.lines[0]}} if self.has_key else {}
        return {"name": TOOLS[self.kind], "arguments": arguments, **meta}


class Wishes:
    """All of them by line, and the callers' side of each."""

    def __init__(self, notes, report):
        self.by_line, self.events, self.outcomes = {}, Counter(), set()
        self._notes, self._find = notes, report.find
        self._serials, self._waiting_since = itertools.count(), {}

    def make(self, kind, caller, **details):
        count = 3 if kind == "script" else 1
        lines = [f"line-{next(self._serials)}-end" for _ in range(count)]
        self.by_line |= dict.fromkeys(lines, wish := Wish(kind, caller, lines, **details))
        return wish

    def are_brisk(self):
        return min(self._waiting_since.values(), default=math.inf) > (
            trio.current_time() - _SLOW_SECONDS
        )

    async def pursue(self, wish):
        self._waiting_since[wish] = trio.current_time()
        try:
            with trio.move_on_after(HANG_SECONDS + _SLOW_SECONDS):
                await self._settle(wish)
                return
            wish.outcome, last = "hung", wish.outcome
            self._find("hung call", f"{wish}. The last that it heard: {last}")
        except Gone:
            wish.outcome = "abandoned"
        except RpcFailure as failure:
            self._find("unexpected answer", f"{wish}: {failure}")
        finally:
            wish.ended = trio.current_time()
            del self._waiting_since[wish]
            self.outcomes.add(wish.outcome)

    async def _settle(self, wish):
        while True:
            if (result := await self._attempt(wish)) is None:
                continue
            if "task_id" in result.get("structuredContent", {}):
                result = await self._follow_task(wish, result)
            wish.outcome, failure = _outcome_of(wish, result), _failure_of(result)
            if wish.outcome not in _NOT_SENT or failure["may_have_run"]:
                break
            self.events[f"sent again after {wish.outcome}"] += 1
            if wish.outcome == "needs_login" and await wish.caller.log_in(result):
                self.events["login at a server"] += 1
            await trio.sleep(0.1)
        told = set(LINE.findall(text_of(result)))
        is_whole = told == set(wish.lines) or wish.outcome not in ("ok", "replayed")
        if not (is_whole and told <= set(wish.lines)):
            self._find("reply to the wrong caller", f"{wish}: {result}")
        elif wish.outcome not in _FINAL:
            self._find("unexpected answer", f"{wish}: {result}")

    async def _attempt(self, wish):
        """Return `None` if the caller has hung up, or its gateway has ended."""
        site = wish.caller.choose_site(None if wish.attempts else wish.site)
        wish.attempts.append(attempt := Attempt(site, len(wish.attempts) < wish.hang_ups))
        try:
            result = await wish.caller.send(site, wish.params(self._notes), attempt.hangs_up)
        finally:
            attempt.ended = trio.current_time()
        if attempt.hangs_up:
            self.events[f"blind repeat by a {wish.caller.sort}"] += 1
        elif result is None:
            self.events[f"repeat after the {site.name}'s death"] += 1
            await trio.sleep(0.05)
        return result

    async def _follow_task(self, wish, result):
        """Return the task's own result. Any replica is asked for it."""
        caller, task = wish.caller, result["structuredContent"]
        asked = {"task_id": task["task_id"], "wait_seconds": 5}
        while task["status"] == "working":
            params = {"name": "task_status", "arguments": asked}
            result = await caller.send(caller.choose_site(), params, False)
            if result is None or _failure_of(result).get("code") == "unavailable":
                await trio.sleep(0.1)
            elif not (task := result.get("structuredContent")):
                return result
        return task.get("result", result)


def _failure_of(result):
    return result.get("_meta", {}).get("hermes-actors/error", {})


def _outcome_of(wish, result):
    if failure := _failure_of(result):
        return failure["code"]
    if task := result.get("structuredContent"):
        return task["status"]
    if result.get("isError"):
        is_cut_short = any(it in text_of(result) for it in ("RuntimeError", "worker has ended"))
        return "script failed" if wish.kind == "script" and is_cut_short else "tool_error"
    return "replayed" if REPLAY in result.get("_meta", {}) else "ok"
