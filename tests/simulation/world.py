"""The machine that a schedule runs on: one clock, one database, and gateways that can die.

The gateways are the real ones, from their conversations to their sessions and their SQL. What is
replaced is what has a clock or a scheduler of its own: threads, files, processes and sockets.
"""

import gc
import logging
import math
import random
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from unittest import mock

import trio

from hermes_actors import load_config
from hermes_actors._calls import write
from hermes_actors._calls.call import Caller
from hermes_actors._fronts.backend import Backend
from hermes_actors._gateway import core
from hermes_actors._observe.logfile import RotatingFile
from hermes_actors._observe.redaction import Redactor
from hermes_actors._observe.sweeper import Sweeper
from hermes_actors._sources.mcp.session import Transport
from hermes_actors._sources.mcp.transports import TRANSPORTS
from hermes_actors._store.engines.connection import StoreError
from hermes_actors._store.engines.sqlite import SqliteConnection
from hermes_actors._store.store import Store
from hermes_actors.actors import Supervisor
from tests.simulation.server import open_server

TIMEOUT = 0.7
EPOCH = 1_800_000_000
# No query takes longer than twice this.
SLOWEST_HOP = 0.03
ODDS = {
    "gateway death": 0.006,
    "server death": 0.08,
    "lost request": 0.1,
    "lost answer": 0.1,
    "late answer": 0.2,
    "hang-up": 0.5,
    "unread answer": 0.1,
    "crossed answer": 0.2,
    "denial": 0.2,
}

_BYSTANDERS = ("reaper", "validator", "listings", "tasks", "progress", "pins", "roster", "alerts")

current_world = ContextVar("world")
current_gateway = ContextVar("gateway")


@cache
def config():
    entry = {"command": "simulated", "connection": "shared", "keeps_state": False}
    policies = [
        {"match": "*", "timeout": TIMEOUT, "breaker": {"failures": 100}},
        {"match": "mail.held", "approval": "required"},
        {"match": "mail.queued", "max_concurrency": 1},
    ]
    return load_config({"mcp_servers": {"mail": entry}, "gateway": {"policies": policies}})


class Disk(SqliteConnection):
    """The one database, in memory. It outlives every gateway, and is emptied for each schedule."""

    def __init__(self):
        self._path = Path("memory")
        self._db = sqlite3.connect(":memory:", isolation_level=None)
        self._db.row_factory = sqlite3.Row
        self._migrate()

    def empty(self):
        for table in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'"):
            self.execute(f"DELETE FROM {table['name']}")

    def standing(self, gateway):
        world = current_world.get()
        if (died_at := world.gateways[gateway].died_at) == math.inf:
            return "present"
        return "missing" if trio.current_time() < died_at + world.missing_seconds else "gone"


disk = cache(Disk)


class Database:
    """A query takes effect at one moment between its call and its return, unless it fails."""

    damage = None

    def __init__(self, gateway):
        self._gateway, self._world = gateway, gateway.world
        self._turn = trio.StrictFIFOLock()

    async def run(self, query, *args, **options):
        world, gateway = self._world, self._gateway
        async with self._turn:
            await world.hop()
            gateway.step()
            if gateway.is_dead or world.is_store_away():
                raise StoreError("the store is away")
            result = query(disk(), *args, **options)
            gateway.step()
            await world.hop()
            if gateway.is_dead or world.is_store_away():
                raise StoreError("the store went away before it answered")
            return result


class Gateway:
    """Once it is dead, nothing that it does reaches the store, a server or a client."""

    def __init__(self, world):
        self.world, self.id = world, f"{len(world.gateways):08x}"
        self.died_at = math.inf
        self.scope = trio.CancelScope()
        self.is_up = False
        self.on_death = []
        world.gateways[self.id] = self

    @property
    def is_dead(self):
        return self.died_at < math.inf

    def step(self):
        """Each thing that it does to the world outside is a moment at which it can die."""
        if self.is_up and self.world.happens("gateway death"):
            self.is_up, self.died_at = False, trio.current_time()
            self.scope.cancel()
            for callback in self.on_death:
                callback()
            self.world.start_gateway()

    async def live(self):
        current_gateway.set(self)
        with self.scope:
            async with (
                core.open_core(
                    config(), Path("nowhere"), Redactor(), on_approval=self._approve
                ) as it,
                trio.open_nursery() as self.nursery,
            ):
                self.core, self.is_up = it, True
                self.backend = Backend(it.clients, it.calls, it.relay, it.sources.statuses, self.id)
                self.world.changes.unpark_all()
                await trio.sleep_forever()

    async def _approve(self, request):
        await trio.sleep(self.world.dice.choice([0, 0.01, 0.3]))
        self.step()
        self.world.approvals.append(request.request_id)
        return not self.world.happens("denial")


class World:
    """Each schedule has its own odds for each fault, and many of those are zero."""

    def __init__(self, seed, nursery):
        self.dice, self.nursery = (dice := random.Random(seed)), nursery
        self.odds = {fault: odds * dice.choice([0, 1, 1, 2]) for fault, odds in ODDS.items()}
        self.odds["hang-up"] = min(0.7, self.odds["hang-up"])
        self.tally = Counter()
        # PostgreSQL takes a while to be sure that a replica has gone.
        self.missing_seconds = dice.choice([0, 0, 1])
        away_from = dice.uniform(0, 1.5) if dice.random() < 0.1 else math.inf
        self.outage = away_from, away_from + dice.choice([0.01, 0.3])
        self.gateways, self.changes = {}, trio.lowlevel.ParkingLot()
        # By the id that a client gave its request: our request's id and record.
        self.records = {}
        # The ids of the requests that have reached a server; whether each was on record by then.
        self.received = {}
        self.runs, self.approvals = [], []
        self.on_run = lambda tag: None

    def happens(self, fault):
        if (fault == "gateway death" and self.tally[fault] >= 2) or (
            self.dice.random() >= self.odds[fault]
        ):
            return False
        self.tally[fault] += 1
        return True

    def is_store_away(self):
        is_away = self.outage[0] <= trio.current_time() < self.outage[1]
        self.tally["store failure"] += is_away
        return is_away

    async def hop(self):
        if seconds := self.dice.choice([0, 0, 0, 0.0003, 0.002, SLOWEST_HOP]):
            await trio.sleep(seconds)
        else:
            await trio.lowlevel.checkpoint()

    def start_gateway(self):
        self.nursery.start_soon(Gateway(self).live)

    async def some_gateway(self):
        while not (living := [it for it in self.gateways.values() if it.is_up]):
            await self.changes.park()
        return self.dice.choice(living)

    def is_on_record(self, tag):
        """Whether the store would say, if all ended now, that this request may have run."""
        query = "SELECT record ->> 'may_have_run' AS may FROM calls WHERE request_id = ?"
        return any(row["may"] for row in disk().rows(query, self.records[tag].request_id))


@contextmanager
def _open_store(home, lease, keys):
    gateway = current_gateway.get()
    lease.id = gateway.id
    yield Store(home, lease, None, None, *(Database(gateway) for _ in range(6)))


@asynccontextmanager
async def _open_families(home, owns_process):
    yield None


async def _spawn(supervisor, body, *args, usual=Supervisor.spawn, **options):
    """The actors that have no part in these calls are left out, which halves a schedule's cost."""
    is_needed = options.get("name", body.__name__) not in _BYSTANDERS
    return await usual(supervisor, body, *args, **options) if is_needed else None


async def _run_inline(function, *args, **options):
    await trio.lowlevel.checkpoint()
    return function(*args)


def _new_record(caller, method, tool, usual=Caller.new_record):
    record = usual(caller, method, tool)
    record.started_at = time.time()
    current_world.get().records[caller.message_id] = record
    return record


@contextmanager
def simulating():
    """Replace all that would make one seed run in two ways."""
    config()
    thresholds = gc.get_threshold()
    transport = Transport(open=lambda session: open_server(session, current_gateway.get()))
    replacements = [
        (core, "open_store", _open_store),
        (core, "open_families", _open_families),
        (Supervisor, "spawn", _spawn),
        # A long wait only adds polls, and no new order of events.
        (write, "_HOPE_SECONDS", 0.5),
        (Sweeper, "note_growth", lambda sweeper, size: None),
        (RotatingFile, "write", lambda file, data: None),
        (Caller, "new_record", _new_record),
        (trio.to_thread, "run_sync", _run_inline),
        (trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
        (time, "time", lambda: EPOCH + trio.current_time()),
        (logging.getLogger("hermes_actors"), "level", logging.ERROR),
    ]
    with ExitStack() as stack, mock.patch.dict(TRANSPORTS, stdio=transport):
        for replacement in replacements:
            stack.enter_context(mock.patch.object(*replacement))
        stack.callback(logging.getLogger().manager._clear_cache)
        logging.getLogger().manager._clear_cache()
        stack.callback(gc.set_threshold, *thresholds)
        gc.set_threshold(50_000)  # A schedule leaves whole gateways to the collector.
        yield
