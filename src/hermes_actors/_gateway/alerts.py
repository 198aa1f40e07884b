"""The actor that notices what a person should know, and tells each target of `notify`.

An alert is made of names and of our own words, so it holds no argument, no secret and nothing that
a server has said. Raising one never waits.
"""

import importlib
import math
import re
import time
from collections import Counter
from collections.abc import Callable
from typing import Never

import trio
from attrs import field, frozen

from .._addresses import source_name
from .._calls.destination import NEEDS_LOGIN, UNRESPONSIVE, SourceStatus
from .._calls.pipeline import Pipeline
from .._config.models import AlertKind, Notify
from .._observe.records import Record
from .._sources.services import Services
from .._store.tables.approvals import Pending
from ..actors import Context

_LOOK_SECONDS = 1
# A source that is back sooner than this was not down.
_DOWN_SECONDS = 3
# The same alert is not raised again for so long.
_QUIET_SECONDS = 600
# A target gets so many messages at once, and after that one for each pause.
_BURST, _PAUSE_SECONDS = 3, 10
_GATHER_SECONDS = 0.2
# So many of each kind wait for a target. The rest are only counted.
_MAX_WAITING = 10
_MAX_REMEMBERED = 10_000
_DOWN = ("parked", "restarting", "refused", UNRESPONSIVE)
_OF_CALLS: dict[str, tuple[AlertKind, str]] = {
    "needs_login": ("needs_login", "The agent {agent} needs a login to {source}."),
    "tool_changed": (
        "tool_changed",
        "{tool} has changed, and is held back. See `hermes-actors pins`.",
    ),
    "rate_limited": ("limit", "The agent {agent} has reached a rate, at {tool}."),
    "outcome_unknown": ("outcome_unknown", "A write of {agent} to {tool} may or may not have run."),
}


@frozen
class Alert:
    """One thing to tell a person. `names` are what it is about, such as `agent` and `tool`."""

    kind: AlertKind
    text: str
    names: dict[str, str]
    at: float = field(factory=time.time)


class _Queue:
    """What waits for one target."""

    def __init__(self) -> None:
        self.alerts: list[Alert] = []
        self.counts = Counter[AlertKind]()
        self.has_news = trio.Event()
        self.scope = trio.CancelScope()

    def put(self, alert: Alert) -> None:
        self.counts[alert.kind] += 1
        self.alerts += [alert] * (self.counts[alert.kind] <= _MAX_WAITING)
        self.has_news.set()

    def take(self) -> tuple[list[Alert], int]:
        """Return the alerts, and how many more there were."""
        taken = self.alerts, self.counts.total() - len(self.alerts)
        self.alerts, self.counts, self.has_news = [], Counter(), trio.Event()
        return taken


class Alerts:
    """Raises alerts from calls and from the sources' states, and queues them for each target."""

    def __init__(
        self, services: Services, calls: Pipeline, statuses: Callable[[], list[SourceStatus]]
    ) -> None:
        self._services, self._calls, self._statuses = services, calls, statuses
        self._queues: dict[Notify, _Queue] = {}
        self._raised_at: dict[object, float] = {}
        # Since when each source has been down, and what has been told of it.
        self._down_since: dict[str, float] = {}
        self._told: dict[str, AlertKind] = {}
        calls.approvals.on_question = self._on_question
        calls.recording.on_failure = self._on_failure
        calls.shares.on_refusal = self._on_refusal

    async def run(self, ctx: Context[Never]) -> None:
        live, self._queues = self._services.live, {}
        ctx.ready()
        async with trio.open_nursery() as nursery:
            while True:
                for target in self._queues.keys() - live.config.notify:
                    self._queues.pop(target).scope.cancel()
                for target in {*live.config.notify} - self._queues.keys():
                    self._queues[target] = _Queue()
                    nursery.start_soon(self._serve, target, self._queues[target])
                if self._queues:
                    self._look()
                with trio.move_on_after(_LOOK_SECONDS if self._queues else math.inf):
                    await live.wait_changed()

    def _raise(self, kind: AlertKind, words: str, about: object = None, **names: str) -> bool:
        """Queue an alert, unless one like it was raised lately. Return whether it was queued.

        Two are alike if they have the same words, and the same `about` or else the same names.
        """
        now, key = trio.current_time(), (kind, words, about or tuple(names.values()))
        if not self._queues or now < self._raised_at.get(key, -math.inf) + _QUIET_SECONDS:
            return False
        self._raised_at.pop(key, None)
        self._raised_at[key] = now
        if len(self._raised_at) > _MAX_REMEMBERED:
            del self._raised_at[next(iter(self._raised_at))]
        names = {key: _plain(self._services.clean(name)) for key, name in names.items()}
        alert = Alert(kind, words.format_map({k: f"`{v}`" for k, v in names.items()}), names)
        for target, queue in self._queues.items():
            if kind in target.events:
                queue.put(alert)
        return True

    def _on_question(self, question: Pending) -> None:
        wish = "wants to call" if question.kind == "call" else "is asked for input by"
        words = f"The agent {{agent}} {wish} {{tool}}, and waits for a decision on {{id}}."
        words += " See `hermes-actors approvals`."
        self._raise("approval", words, agent=question.agent, tool=question.tool, id=question.id)

    def _on_failure(self, record: Record) -> None:
        is_harmless = record.outcome == "outcome_unknown" and not record.is_write
        if self._queues and record.outcome in _OF_CALLS and record.source and not is_harmless:
            kind, words = _OF_CALLS[record.outcome]
            about = record.tool if kind == "tool_changed" else (record.agent, record.source)
            names = {"agent": record.agent, "source": record.source, "tool": record.tool}
            self._raise(kind, words, about, **names, request_id=record.request_id)

    def _on_refusal(self, limit: str, agent: str) -> None:
        words = "The agent {agent} is refused at {limit}."
        self._raise("limit", words, agent=agent, limit=limit)

    def _look(self) -> None:
        now, servers = trio.current_time(), self._services.config.servers
        statuses = self._statuses()
        states = {status.name: status.state for status in statuses}
        # At a server where each agent has its own login, their calls tell who lacks one.
        personal = {source_name(it.name) for it in servers if it.is_personal}
        self._down_since = {
            it.name: self._down_since.get(it.name, now) for it in statuses if _is_down(it)
        }
        for name, state in states.items():
            if state in ("running", "idle") and self._told.get(name) == "needs_login":
                del self._told[name]
            elif state in ("running", "idle") and self._told.get(name) == "source_down":
                self._tell_once("source_up", "{source} is back.", name)
            elif state == NEEDS_LOGIN and name not in personal:
                self._tell_once("needs_login", "{source} needs a login.", name)
            elif now >= self._down_since.get(name, math.inf) + _DOWN_SECONDS:
                self._tell_once(
                    "source_down", "{source} is down. See `hermes-actors status`.", name
                )
        if self._calls.journal.to_store.failure or self._calls.ledger.failure:
            self._raise("store_down", "The store cannot be written. See `hermes-actors status`.")

    def _tell_once(self, kind: AlertKind, words: str, source: str) -> None:
        if self._told.get(source) != kind and self._raise(kind, words, source=source):
            self._told[source] = kind

    async def _serve(self, target: Notify, queue: _Queue) -> None:
        allowance, counted_at = float(_BURST), trio.current_time()
        with queue.scope:
            while True:
                await queue.has_news.wait()
                now = trio.current_time()
                allowance = min(_BURST, allowance + (now - counted_at) / _PAUSE_SECONDS) - 1
                counted_at = now
                await trio.sleep(max(_GATHER_SECONDS, -allowance * _PAUSE_SECONDS))
                # Its HTTP client is slow to import.
                module = await trio.to_thread.run_sync(
                    importlib.import_module, ".notifying", __package__
                )
                await module.deliver(target, *queue.take(), self._services)


def _is_down(status: SourceStatus) -> bool:
    """One that has failed stays down while it is started again, which may take long."""
    return status.state in _DOWN or (status.state == "starting" and status.last_error is not None)


def _plain(name: str) -> str:
    """Replace what chat services take for markup, a mention or a link, even between backticks."""
    return re.sub(r"[`<>&\\\s]", "_", name[:120])
