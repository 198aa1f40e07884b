"""The actor that writes call records and the audit trail in batches, off the call path.

The database and the log file each have a bounded backlog, so trouble with one costs neither the
other nor any call. What does not fit is dropped, and counted.
"""

import itertools
import logging
import math
import re
import time
from collections.abc import Awaitable, Callable
from operator import attrgetter, itemgetter
from typing import Never

import trio

from .._config.live import LiveConfig
from .._protocol.codec import encode
from .._shares import latest_within
from .._store.engines.connection import Row, StoreError
from .._store.store import Store
from .._store.tables import audit, calls
from ..actors import Context
from .floods import Floods
from .logfile import RotatingFile, journal_path
from .records import Record
from .redaction import Redactor
from .sweeper import Sweeper

logger = logging.getLogger(__name__)

_BACKLOG = 10_000
_LOG_BYTES = 10 * 1024 * 1024
_BATCH_SECONDS = 0.1
_SLOW_SECONDS = 1
_RETRY_SECONDS = 1
_LAST_WRITE_SECONDS = 2.5
# So many of an agent's refusals, and so many refused tokens, are listed before they are summed.
_LISTED_REFUSALS, _LISTED_TOKENS = 100, 10
_REFUSALS = frozenset(
    {"unknown_tool", "validation_error", "overloaded", "unavailable", "broken_circuit"}
    | {"tool_changed", "needs_login", "rpc_error", "denied", "rate_limited"}
)
# Redacting is work for the event loop, so calls get up to this many turns during a batch.
# A call takes several turns, and waits in each for all the records that are rendered at once.
_TURNS = 256
_LEAST_AT_ONCE = 2
_AGENT_IN_LINE = re.compile(rb'"agent":"[^"]*|$')


class _Sink:
    """One place that rows are written to, with its backlog. A failed batch is tried again."""

    def __init__(self, name: str, write: Callable[[list[Row]], Awaitable[None]]) -> None:
        self.name = name
        self.dropped = 0
        # Why the latest write failed, if it did.
        self.failure: str | None = None
        self._write = write
        self._backlog: list[Row] = []
        self._has_work = trio.Event()
        self._lock = trio.Lock()
        self._next_flush = trio.Event()

    def put(self, rows: list[Row]) -> None:
        self._backlog += rows
        if (count := len(self._backlog)) > _BACKLOG:
            self._backlog = list(latest_within(_BACKLOG, self._backlog.copy, itemgetter("agent")))
            self.dropped += count - len(self._backlog)
        if self._backlog:
            self._has_work.set()

    async def run(self) -> None:
        while True:
            await self._has_work.wait()
            self._has_work = trio.Event()
            await self.flush()
            if self.failure is not None:
                await trio.sleep(_RETRY_SECONDS)

    async def flush(self) -> None:
        async with self._lock:
            batch, self._backlog = self._backlog, []
            flushed, self._next_flush = self._next_flush, trio.Event()
            try:
                if batch:
                    await self._write(batch)
            except (StoreError, OSError) as error:
                if self.failure is None:
                    logger.warning("Call records cannot be written to the %s: %s", self.name, error)
                later, self._backlog, self.failure = self._backlog, batch, str(error)
                self.put(later)
            else:
                self.failure = None
            flushed.set()

    async def wait_written(self) -> None:
        if self._backlog or self._lock.locked():
            self._has_work.set()
            await self._next_flush.wait()

    def report_losses(self) -> None:
        if lost := self.dropped + len(self._backlog):
            logger.warning("%d call records never reached the %s", lost, self.name)


class Journal:
    """Takes finished calls' records, redacts them, and writes them to the store and the log.

    A write's record is stored sooner by the ledger, and then only goes to the log from here.
    """

    def __init__(
        self, store: Store, live: LiveConfig, redactor: Redactor, sweeper: Sweeper
    ) -> None:
        self.store = store
        self.running: dict[Record, None] = {}
        self.to_store = _Sink("store", self._save_records)
        self._to_log = _Sink("log", self._append)
        self._to_audit = _Sink("audit trail", self._save_events)
        self.sinks = self.to_store, self._to_log, self._to_audit
        self._live = live
        self._redactor = redactor
        self._sweeper = sweeper
        self._file = RotatingFile(
            journal_path(store.home), max_bytes=_LOG_BYTES, owner_of=_agent_in
        )
        self._file_thread = trio.CapacityLimiter(1)
        self._records: dict[Record, None] = {}
        self._refusals = Floods[Record](_LISTED_REFUSALS)
        self._refused_tokens = Floods[audit.Event](_LISTED_TOKENS)
        self._revisions = itertools.count(1)
        self._has_news = trio.Event()

    def begin(self, record: Record) -> None:
        """Take the record of a call that has begun."""
        self.running[record] = None
        self._has_news.set()

    def add(self, record: Record) -> None:
        """Take the record of a call that has ended, or take it again since it has changed."""
        record.row, record.is_stored = None, False
        record.ended_at = record.ended_at or time.time()
        self._has_news.set()
        is_refusal = not record.attempts and record.outcome in _REFUSALS and not record.was_shown
        if not (is_refusal and self._refusals.absorbs(record, record.agent, record.outcome)):
            self._records[record] = None
        if (count := len(self._records)) > 2 * _BACKLOG:
            kept = latest_within(_BACKLOG, self._records.keys, attrgetter("agent"))
            self._records = dict.fromkeys(kept)
            for sink in (self.to_store, self._to_log):
                sink.dropped += count - len(self._records)

    def audit(self, kind: audit.Kind, detail: str, agent: str = "") -> None:
        event = audit.Event(kind, self._redactor.text(detail), agent)
        if kind == "refused_token" and self._refused_tokens.absorbs(event, None, None):
            self._has_news.set()
        else:
            self._to_audit.put([audit.as_row(event)])

    def row_of(self, record: Record) -> Row:
        """Return the record as it stands now, redacted."""
        if record.row is not None:
            return record.row
        limit = self._live.config.settings.journal.max_payload_bytes
        fields = record.to_json(self.store.lease.id, self._redactor, limit)
        span = record.started_at, record.ended_at or time.time()
        row = calls.as_row(fields, encode(fields), span, next(self._revisions))
        if record.ended_at:
            record.row = row
        else:
            record.was_shown = True
        return row

    async def wait_written(self) -> None:
        """Wait for one try at storing all so far, running calls too. The caller must bound this."""
        self.to_store.put([self.row_of(it) for it in self.running if not it.is_handed_over])
        await self._render(with_sums=True)
        await self.to_store.wait_written()
        await self._to_audit.wait_written()

    async def store_error(self) -> str | None:
        """Return what is wrong with the store. A failed write counts, since a probe only reads."""
        return await self.store.probe() or self.to_store.failure

    async def run(self, ctx: Context[Never]) -> None:
        # The shield protects writes under way when we are stopped. The last flush bounds it.
        writing = trio.CancelScope(shield=True)

        async def write() -> None:
            with writing:
                async with trio.open_nursery() as sinks:
                    for sink in self.sinks:
                        sinks.start_soon(sink.run)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            try:
                ctx.ready()
                next_slow_at = math.inf
                while True:
                    with trio.move_on_at(min(self._sums_due_at, next_slow_at)):
                        await self._has_news.wait()
                    await trio.sleep(_BATCH_SECONDS)
                    self._has_news = trio.Event()
                    next_slow_at = self._store_slow_calls()
                    await self._render(with_sums=trio.current_time() >= self._sums_due_at)
            finally:
                with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                    await self._render(with_sums=True)
                    async with trio.open_nursery() as last_writes:
                        for sink in self.sinks:
                            last_writes.start_soon(sink.flush)
                writing.cancel()
                for sink in self.sinks:
                    sink.report_losses()

    @property
    def _sums_due_at(self) -> float:
        return min(self._refusals.due_at, self._refused_tokens.due_at)

    def _store_slow_calls(self) -> float:
        """Each is stored once while it runs, for other gateways to see. Return when the next is."""
        now, unseen = trio.current_time(), [it for it in self.running if not it.was_shown]
        due_at = {it: it.began + _SLOW_SECONDS for it in unseen if not it.is_handed_over}
        self.to_store.put([self.row_of(it) for it, at in due_at.items() if at <= now])
        return min((at for at in due_at.values() if at > now), default=math.inf)

    async def _render(self, *, with_sums: bool) -> None:
        if with_sums:
            self._records |= dict.fromkeys(self._refusals.take_sums())
            self._to_audit.put(list(map(audit.as_row, self._refused_tokens.take_sums())))
        rows, unstored, at_once = [], [], max(_LEAST_AT_ONCE, len(self._records) // _TURNS)
        left = at_once
        try:
            for record in list(self._records):
                if record in self._records:  # Another task may have rendered it meanwhile.
                    del self._records[record]
                    rows.append(row := self.row_of(record))
                    if not record.is_stored:
                        unstored.append(row)
                if (left := left - 1) == 0:
                    before = len(self._records)
                    await trio.lowlevel.checkpoint()
                    # Rendering must outpace the calls that end meanwhile.
                    left = at_once + 2 * max(0, len(self._records) - before)
        finally:
            self.to_store.put(unstored)
            self._to_log.put(rows)
            if len(unstored) < len(rows):  # The ledger has stored the others.
                self._sweeper.note_growth(_size_of(rows) - _size_of(unstored))
                self._sweeper.checkpoint_soon()

    async def _save_records(self, rows: list[Row]) -> None:
        await self.store.history.run(calls.save, rows)
        self._sweeper.note_growth(_size_of(rows))

    async def _save_events(self, rows: list[Row]) -> None:
        await self.store.history.run(audit.save, rows)
        self._sweeper.note_growth(_size_of(rows))

    async def _append(self, rows: list[Row]) -> None:
        data = "\n".join([*(row["record"] for row in rows), ""]).encode()
        await trio.to_thread.run_sync(
            self._file.write, data, limiter=self._file_thread, abandon_on_cancel=True
        )


def _size_of(rows: list[Row]) -> int:
    return sum(map(itemgetter("size"), rows))


def _agent_in(line: bytes) -> object:
    return _AGENT_IN_LINE.findall(line, 0, 500)[0]
