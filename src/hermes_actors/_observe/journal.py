"""The actor that writes call records in batches, off the call path.

The database and the log file each have a bounded backlog, so trouble with one costs neither the
other nor any call. What does not fit is dropped, and counted.
"""

import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Generic, Never, TypeVar

import trio

from .._config.live import LiveConfig
from .._protocol.codec import encode
from .._store.engines.connection import Row, StoreError
from .._store.store import Store
from .._store.tables import calls
from ..actors import Context
from .logfile import RotatingFile, journal_path
from .records import Record
from .redaction import Redactor

logger = logging.getLogger(__name__)

T = TypeVar("T")

_BACKLOG = 10_000
_BATCH_SECONDS = 0.1
_RETRY_SECONDS = 1
_LAST_WRITE_SECONDS = 2.5
_PRUNE_SECONDS = 3600
# Redacting is work for the event loop, so calls get about this many turns during a batch.
_TURNS = 32
_LEAST_AT_ONCE = 16


class _Sink(Generic[T]):
    """One place that records are written to, with its backlog. A failed batch is tried again."""

    def __init__(self, name: str, write: Callable[[list[T]], Awaitable[None]]) -> None:
        self.name = name
        self.dropped = 0
        # Why the latest write failed, if it did.
        self.failure: str | None = None
        self._write = write
        self._backlog: list[T] = []
        self._has_work = trio.Event()
        self._lock = trio.Lock()
        self._next_flush = trio.Event()

    def put(self, records: list[T]) -> None:
        self._backlog += records
        if (excess := len(self._backlog) - _BACKLOG) > 0:
            del self._backlog[:excess]
            self.dropped += excess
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
    """Takes finished calls' records, redacts them, and writes them to the store and the log."""

    def __init__(self, home: Path, store: Store, live: LiveConfig, redactor: Redactor) -> None:
        self.store = store
        self._live = live
        self._redactor = redactor
        self._file = RotatingFile(journal_path(home), max_bytes=10 * 1024 * 1024)
        self._file_thread = trio.CapacityLimiter(1)
        self._records: deque[tuple[Record, float]] = deque()
        self._has_records = trio.Event()
        self.sinks = (_Sink("store", self._insert), _Sink("log", self._append))
        self._unpruned_bytes = 0
        self._pruned_at = -math.inf

    def add(self, record: Record) -> None:
        if len(self._records) < _BACKLOG:
            self._records.append((record, time.time()))
            self._has_records.set()
        else:
            for sink in self.sinks:
                sink.dropped += 1

    async def wait_written(self) -> None:
        """Wait for one try at storing the records so far. The caller must bound this wait."""
        await self._render()
        await self.sinks[0].wait_written()

    async def store_error(self) -> str | None:
        """Return what is wrong with the store. A failed write counts, since a probe only reads."""
        return await self.store.probe() or self.sinks[0].failure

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
                while True:
                    await self._has_records.wait()
                    await trio.sleep(_BATCH_SECONDS)
                    self._has_records = trio.Event()
                    await self._render()
            finally:
                with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                    await self._render()
                    async with trio.open_nursery() as last_writes:
                        for sink in self.sinks:
                            last_writes.start_soon(sink.flush)
                writing.cancel()
                for sink in self.sinks:
                    sink.report_losses()

    async def _render(self) -> None:
        limit = self._live.config.settings.journal.max_payload_bytes
        rows, lines, at_once = [], [], max(_LEAST_AT_ONCE, len(self._records) // _TURNS)
        try:
            for _ in range(len(self._records)):
                if self._records:
                    record, ended_at = self._records.popleft()
                    fields = record.to_json(self.store.lease.id, self._redactor, limit)
                    lines.append(line := encode(fields))
                    rows.append(calls.as_row(fields, line, ended_at))
                if len(lines) % at_once == 0:
                    await trio.lowlevel.checkpoint()
        finally:
            self.sinks[0].put(rows)
            self.sinks[1].put(lines)

    async def _insert(self, rows: list[Row]) -> None:
        await self.store.history.run(calls.append, rows)
        bounds = self._live.config.settings.journal
        self._unpruned_bytes += sum(row["size"] for row in rows)
        is_due = trio.current_time() > self._pruned_at + _PRUNE_SECONDS
        if is_due or self._unpruned_bytes > bounds.max_bytes / 10:
            self._unpruned_bytes, self._pruned_at = 0, trio.current_time()
            with suppress(StoreError):
                await self.store.history.run(
                    calls.prune, bounds.max_age_days * 86400, bounds.max_bytes
                )

    async def _append(self, lines: list[bytes]) -> None:
        data = b"\n".join([*lines, b""])
        await trio.to_thread.run_sync(
            self._file.write, data, limiter=self._file_thread, abandon_on_cancel=True
        )
