"""The actor that stores what must be on record before a call is sent, and what follows from it.

All that has gathered while one transaction ran goes into the next, so concurrent calls share the
cost. Changes keep their order, and those that fail are tried again.
"""

import logging
import math
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import Never, Protocol

import trio

from .._observe.journal import Journal
from .._observe.records import Record
from .._store.engines.connection import Connection, Row, StoreError
from .._store.store import Store
from .._store.tables import calls, rates, writes
from .._store.tables.rates import Take
from .._store.tables.writes import Claim, Entry, Verdict
from ..actors import Context

logger = logging.getLogger(__name__)

# How long a write waits for the store; and how long while that is known to be failing.
PATIENCE_SECONDS, _HASTE_SECONDS = 3, 0.1
# A caller often makes its next call at once, and the end of the last can then go with that.
_LINGER_SECONDS = 0.001
_RETRY_SECONDS = 0.5
_LAST_WRITE_SECONDS = 2.5
_VOUCH_SECONDS = 0.2
_PROLONG_SECONDS = 60
# While the store is away, so much waits for it.
_MAX_CHANGES, _MAX_CHANGE_BYTES = 10_000, 64 * 1024 * 1024

Change = Callable[[Connection], object]


class Party(Protocol):
    """A call that runs a write, or waits to tell its caller of one."""

    entry: Entry
    record: Record

    @property
    def is_caller_there(self) -> bool: ...

    @property
    def is_leaving(self) -> bool: ...

    def tend(self) -> None:
        """Called every so often, for what only time can settle."""


class _Batch:
    """One transaction. Rows are dropped and marked first, then changed, and then claims judged."""

    def __init__(self) -> None:
        self.records: dict[Record, None] = {}
        self.drops: list[str] = []
        self.written: list[str] = []
        # Each with its size.
        self.changes: list[tuple[Change, int]] = []
        self.claims: dict[Claim, Verdict] = {}
        self.takes: dict[Take, None] = {}
        self.failure: str | None = "the gateway has stopped storing writes"
        self.is_awaited = False
        self.is_over = False
        self.waiters = trio.lowlevel.ParkingLot()

    def __bool__(self) -> bool:
        return bool(self.is_awaited or self.records or self.drops or self.written or self.changes)


class Ledger:
    """The way to the tables of writes and of rates."""

    def __init__(self, store: Store, journal: Journal) -> None:
        # The writes that were sent though their record could not be stored first.
        self.unrecorded = 0
        self.failure: str | None = None
        self._store, self._journal = store, journal
        self._batch = _Batch()
        self._parties: dict[str, dict[Party, None]] = {}
        # The calls that wait, in the order in which they came, and how many each session has there.
        self._line: OrderedDict[object, trio.Event | None] = OrderedDict()
        self.sessions_in_line: dict[str, int] = {}
        self._idle, self._unattended = trio.lowlevel.ParkingLot(), trio.lowlevel.ParkingLot()
        self._pause = trio.CancelScope()

    # For calls

    def join(self, party: Party) -> None:
        self._parties.setdefault(party.entry.mark, {})[party] = None
        if self._unattended:
            self._unattended.unpark()

    def leave(self, party: Party) -> None:
        if (equals := self._parties.get(mark := party.entry.mark)) is not None:
            equals.pop(party, None)
            if not equals:
                del self._parties[mark]

    def has_equals(self, party: Party) -> bool:
        return len(self._parties.get(party.entry.mark, ())) > 1

    def parties_before(self, party: Party) -> Iterator[Party]:
        """Yield this gateway's earlier calls that are equal to this one."""
        for other in self._parties.get(party.entry.mark, ()):
            if other is party:
                return
            yield other

    def keep(self, record: Record) -> None:
        """Store it as it stands when its batch leaves."""
        self._batch.records[record] = None
        self._wake()

    def drop(self, request_id: str) -> None:
        self._batch.drops.append(request_id)
        self._wake()

    def note_written(self, request_id: str) -> None:
        self._batch.written.append(request_id)
        self._wake()

    def change(self, change: Change, size: int = 0) -> None:
        self._batch.changes.append((change, size))
        self._wake()

    async def claim(self, claim: Claim, session: str, *, may_fail: bool) -> Verdict:
        """Raises `StoreError`. A claim that fails, or is cancelled, may still have been entered."""
        (batch := self._batch).claims[claim] = None
        try:
            await self.wait_stored(session, may_fail=may_fail)
            return batch.claims[claim]
        finally:
            del batch.claims[claim]

    async def count(self, take: Take, session: str, *, may_fail: bool) -> None:
        """Raises `StoreError`. A call for which this fails may still have been counted."""
        (batch := self._batch).takes[take] = None
        try:
            await self.wait_stored(session, may_fail=may_fail)
        finally:
            del batch.takes[take]

    async def wait_stored(self, session: str, *, may_fail: bool) -> None:
        """Wait for what has been asked so far. One that `may_fail` waits little for a bad store.

        Raises:
            StoreError: if it is not known to be stored.
        """
        seconds = _HASTE_SECONDS if may_fail and self.failure else PATIENCE_SECONDS
        if not (batch := self._batch).is_awaited:
            batch.is_awaited = True
            self._wake()
            self._pause.cancel()
        place = self._join_line(session, None)
        try:
            with trio.move_on_after(seconds):
                await batch.waiters.park()
            if not batch.is_over:
                self._note_failure(self.failure or f"the store has not answered in {seconds} s")
                raise StoreError(self.failure)
            # All who are ahead have been woken too. If each woke the next, each would take a turn
            # of the loop, and a write to its server, for itself.
            while next(iter(self._line)) is not place:
                await trio.lowlevel.checkpoint()
        finally:
            self._leave_line(session, place)
        if batch.failure is not None:
            raise StoreError(batch.failure)

    async def wait_behind(self, session: str) -> None:
        """Let the calls that are in line go first. One of them must be this session's."""
        place = self._join_line(session, turn := trio.Event())
        try:
            await turn.wait()
        finally:
            self._leave_line(session, place)

    def _join_line(self, session: str, turn: trio.Event | None) -> object:
        """Trio wakes tasks in any order, and calls must leave in the one in which they came."""
        self._line[place := object()] = turn
        self.sessions_in_line[session] = self.sessions_in_line.get(session, 0) + 1
        return place

    def _leave_line(self, session: str, place: object) -> None:
        del self._line[place]
        if others := self.sessions_in_line.pop(session) - 1:
            self.sessions_in_line[session] = others
        if (turn := next(iter(self._line.values()), None)) is not None:
            turn.set()

    # The actor

    async def run(self, ctx: Context[Never]) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._attend)
                ctx.ready()
                while True:
                    while not self._batch:
                        await self._idle.park()
                    if not self._batch.is_awaited:
                        seconds = _RETRY_SECONDS if self.failure else _LINGER_SECONDS
                        with trio.move_on_after(seconds) as self._pause:
                            await trio.sleep_forever()
                    await self._flush()
        finally:
            with trio.move_on_after(_LAST_WRITE_SECONDS, shield=True):
                if self._batch:
                    await self._flush()

    def _wake(self) -> None:
        if self._idle:
            self._idle.unpark()

    async def _flush(self) -> None:
        batch, self._batch = self._batch, _Batch()
        try:
            rows = {record: self._journal.row_of(record) for record in batch.records}
            claims, gateway = list(batch.claims), self._store.lease.id
            changes, written = [it for it, _ in batch.changes], {*batch.written} - {*batch.drops}
            work = batch.drops, written, changes, list(rows.values()), claims, list(batch.takes)
            verdicts = await self._store.ledger.run(_write, gateway, *work)
        except StoreError as error:
            batch.failure = str(error)
            self._note_failure(batch.failure)
        else:
            batch.failure = self.failure = None
            batch.claims.update(zip(claims, verdicts, strict=True))
            for record, row in rows.items():
                record.is_stored = record.row is row
        finally:
            if batch.failure is not None:
                self._take_back(batch)
            batch.is_over = True
            batch.waiters.unpark_all()

    def _take_back(self, failed: _Batch) -> None:
        """Every change can be made twice. The journal takes the record of a call that has ended."""
        batch = self._batch
        batch.records = {it: None for it in failed.records | batch.records if not it.ended_at}
        batch.drops = (failed.drops + batch.drops)[-_MAX_CHANGES:]
        batch.written = (failed.written + batch.written)[-_MAX_CHANGES:]
        batch.changes = (failed.changes + batch.changes)[-_MAX_CHANGES:]
        excess = sum(size for _, size in batch.changes) - _MAX_CHANGE_BYTES
        while excess > 0:
            excess -= batch.changes.pop(0)[1]

    def _note_failure(self, why: str) -> None:
        if self.failure is None:
            logger.warning("Writes cannot be recorded before they are sent: %s", why)
        self.failure = why

    async def _attend(self) -> None:
        """Vouch for the callers that other gateways ask about, and keep long calls' rows alive."""
        prolong_at = -math.inf
        while True:
            if not self._parties:
                await self._unattended.park()
                prolong_at = trio.current_time() + _PROLONG_SECONDS
            await trio.sleep(_VOUCH_SECONDS)
            for party in self._every_party():
                party.tend()
            settled = trio.current_time() - _VOUCH_SECONDS / 2
            if not (parties := [it for it in self._every_party() if it.record.began < settled]):
                continue
            ids = {party.entry.request_id for party in parties}
            with suppress(StoreError):
                self._vouch(parties, await self._store.reader.run(writes.doubted, ids))
            if trio.current_time() > prolong_at:
                prolong_at = trio.current_time() + _PROLONG_SECONDS
                self.change(partial(writes.prolong, ids=ids))

    def _every_party(self) -> list[Party]:
        return [party for equals in self._parties.values() for party in equals]

    def _vouch(self, parties: Collection[Party], doubts: dict[str, int]) -> None:
        for party in parties:
            if (waiter := party.record.request_id) in doubts and party.is_caller_there:
                mark = party.entry.mark
                self.change(partial(writes.vouch, mark=mark, waiter=waiter, doubt=doubts[waiter]))


def _write(
    db: Connection,
    gateway: str,
    drops: list[str],
    written: Collection[str],
    changes: list[Change],
    records: list[Row],
    claims: list[Claim],
    takes: list[Take],
) -> list[Verdict]:
    with db.transaction("writes"):
        if drops:
            writes.drop(db, drops)
        if written:
            writes.note_written(db, written)
        for change in changes:
            change(db)
        if takes:
            rates.count(db, takes)
        verdicts = writes.judge(db, gateway, claims) if claims else []
        new = [it.record for it, verdict in zip(claims, verdicts, strict=True) if verdict is None]
        if records or new:
            calls.save(db, records + new)
        return verdicts
