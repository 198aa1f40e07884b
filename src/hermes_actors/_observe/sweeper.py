"""The actor that keeps the store within its bounds, and ends the records of dead gateways."""

import logging
import math
from contextlib import suppress
from typing import Never

import trio

from .._config.live import LiveConfig
from .._store.engines.connection import StoreError
from .._store.store import Store
from .._store.tables import pruning, rates, results, runs, scripts, writes
from ..actors import Context

logger = logging.getLogger(__name__)

_PRUNE_SECONDS = 3600
# SQLite's other writers poll for its lock, so they need a gap in which to find it free.
_GAP_SECONDS = 0.03
_LOOK_SECONDS = 2
_LAST_SECONDS = 1


class Sweeper:
    """One that `is_brief` leaves the news of an unclean end to a gateway that somebody starts."""

    def __init__(self, store: Store, live: LiveConfig, *, is_brief: bool) -> None:
        # The agents that have as many idempotency keys as they may.
        self.full_agents: set[str] = set()
        self._store, self._database = store, store.sweeper
        self._live = live
        self._is_brief = is_brief
        self._has_told = is_brief
        self._growth, self._pruned_at = 0, -math.inf
        self._is_due, self._has_commits = trio.Event(), trio.Event()

    def checkpoint_soon(self) -> None:
        """Otherwise about one write in a hundred would wait for the disk before it is sent."""
        self._has_commits.set()

    def note_growth(self, size: int) -> None:
        self._growth += size
        most = min(self._live.config.settings.journal.max_bytes, writes.KEPT_BYTES) / 10
        if size and (self._growth > most or trio.current_time() > self._pruned_at + _PRUNE_SECONDS):
            self._is_due.set()

    async def run(self, ctx: Context[Never]) -> None:
        ctx.ready()
        try:
            async with trio.open_nursery() as nursery:
                if not self._is_brief:
                    nursery.start_soon(self._watch_for_deaths)
                    nursery.start_soon(self._checkpoint)
                while True:
                    await self._is_due.wait()
                    await self._prune()
        finally:
            with trio.move_on_after(_LAST_SECONDS, shield=True), suppress(StoreError):
                if not self._is_brief:
                    await self._store.ledger.run(runs.end, self._store.lease.id)
                if self._is_due.is_set():
                    await self._prune()

    async def _watch_for_deaths(self) -> None:
        """In one home, a command or a start finds the dead. Replicas also watch each other."""
        gateway = self._store.lease.id
        # A stop must not overtake this, or it would be taken for an unclean one.
        with trio.move_on_after(_LAST_SECONDS, shield=True), suppress(StoreError):
            await self._store.ledger.run(runs.begin, gateway)
        while True:
            with suppress(StoreError):
                is_unsure = await self._database.run(runs.close_the_dead, gateway)
                if not self._has_told:
                    for news in await self._database.run(runs.take_news):
                        logger.warning("%s", news)
                    self._has_told = not is_unsure
            if not self._store.is_shared:
                return
            await trio.sleep(_LOOK_SECONDS)

    async def _checkpoint(self) -> None:
        while True:
            await self._has_commits.wait()
            self._has_commits = trio.Event()
            with suppress(StoreError):
                await self._database.run(lambda db: db.checkpoint())

    async def _prune(self) -> None:
        """A prune that is cut short stays due."""
        bounds, run = self._live.config.settings.journal, self._database.run
        self._growth, self._pruned_at = 0, trio.current_time()
        self._is_due, age = trio.Event(), bounds.max_age_days * 86400
        try:
            for history in (pruning.CALLS, pruning.AUDIT):
                for cut in await run(pruning.plan, history, age, bounds.max_bytes):
                    while await run(pruning.step, cut):  # noqa: ASYNC110 (It waits for nothing.)
                        await trio.sleep(_GAP_SECONDS)
            for prune in rates.prune, results.prune, scripts.prune:
                await run(prune)
            expired, surplus, self.full_agents = await run(writes.survey)
            for query, steps in (writes.drop, expired), (writes.forget_answers, surplus):
                for ids in steps:
                    await run(query, ids)
                    await trio.sleep(_GAP_SECONDS)
        except StoreError:
            pass  # The journal tells of a store that is away.
        except trio.Cancelled:
            self._is_due.set()
            raise
