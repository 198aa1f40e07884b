"""Faulty servers behind a real gateway, and ways to wait for them while the clock jumps."""

import gc
import os
import time
from contextlib import asynccontextmanager

import psutil
import trio
from trio.testing import MockClock, wait_all_tasks_blocked

from hermes_actors import CallError, load_config, open_gateway
from hermes_actors.testing import FaultyServer, is_running, kill
from tests.soak.bugs import all_tasks
from tests.support.gateway import write_config

PATIENCE = 30
# Far longer than any test, so a call of this length ends only if something ends it.
AGES = 100_000


async def until(condition):
    """Return the first true value of `condition`. No jump of the clock shortens the wait."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {PATIENCE} s"
        await trio.sleep(0.005)
    return value


async def running(gateway, name, *, other_than=None):
    """Wait until the server is connected, and return its process id."""
    return await until(lambda: (pid := gateway.sources()[name].pid) != other_than and pid)


async def pid_of(gateway, name):
    """Ask the server itself, which also proves that it answers."""
    return (await gateway.call(f"{name}.whoami")).structured["pid"]


async def wait_for_threads():
    """Wait until every task is blocked, and none of them on a thread."""

    def is_on_a_thread(task):
        return any(it.f_code.co_name == "to_thread_run_sync" for it, _ in task.iter_await_frames())

    await wait_all_tasks_blocked()
    while any(map(is_on_a_thread, all_tasks())):
        await wait_all_tasks_blocked(0.001)


def holdings():
    """How many tasks and file descriptors this process has."""

    def stored():
        return sum("state.db" in file.path for file in process.open_files())

    process = psutil.Process()
    gc.collect()  # A socket that only the collector closes raises a warning, which is an error.
    while True:  # The store's threads open and close its files when they please.
        before, descriptors, after = stored(), process.num_fds(), stored()
        if before == after:
            return len(list(all_tasks())), descriptors - after


class PendingCall:
    """A call in a task of its own."""

    def __init__(self, nursery, gateway, tool, arguments):
        self.progress = []
        self.outcome = None
        self.scope = trio.CancelScope()
        nursery.start_soon(self._run, gateway, tool, arguments)

    async def _run(self, gateway, tool, arguments):
        with self.scope:
            try:
                self.outcome = await gateway.call(tool, arguments, on_progress=self.progress.append)
            except CallError as error:
                self.outcome = error

    async def under_way(self):
        await until(lambda: self.progress or self.outcome)
        assert self.outcome is None
        return self

    async def ended(self):
        """Return its result, or its error."""
        return await until(lambda: self.outcome)


class Rig(trio.abc.Clock):
    """It is a clock, because pytest-trio runs a test on the one among its arguments."""

    def __init__(self, folder, home):
        self.folder = folder
        self.home = home
        # Keeps pace with the real processes, and lets a test jump over the long waits.
        self.clock = MockClock(rate=1)
        self._ledger = folder / "ledger"
        self._servers = []

    def start_clock(self):
        self.clock.start_clock()

    def current_time(self):
        return self.clock.current_time()

    def deadline_to_sleep_time(self, deadline):
        return self.clock.deadline_to_sleep_time(deadline)

    def server(self, **options):
        journal = self.folder / f"journal-{len(self._servers)}"
        self._servers.append(FaultyServer(journal=journal, **options))
        return self._servers[-1]

    @asynccontextmanager
    async def open(self, settings=None, /, **entries):
        config = load_config(write_config(self.folder, entries, **settings or {}))
        async with open_gateway(config) as self.gateway, trio.open_nursery() as self._nursery:
            yield self.gateway
            self._nursery.cancel_scope.cancel()
            # A stop needs time to pass. At any higher rate, the store's last writes could time out.
            self.clock.rate = 1

    def start(self, tool, /, **arguments):
        return PendingCall(self._nursery, self.gateway, tool, arguments)

    def start_write(self, name, line="line", *, seconds=AGES):
        """Start a call that is not safe to repeat, and that leaves a line in the ledger."""
        return self.start(f"{name}.write", path=str(self._ledger), line=line, seconds=seconds)

    @asynccontextmanager
    async def hold(self, server, tool, **arguments):
        """Start a `read` or a `write`, which its server is busy with until the block ends.

        Its ledger is a FIFO, and the server cannot open that until it has a reader.
        """
        os.mkfifo(fifo := self.folder / "fifo")
        name = tool.partition(".")[2]
        count = len(server.received(tool=name))
        call = self.start(tool, path=str(fifo), line="held", **arguments)
        await server.wait_received(tool=name, count=count + 1)
        yield call
        with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as ledger:  # noqa: ASYNC230
            await until(ledger.read)
        await until(lambda: call.outcome or call.scope.cancelled_caught)

    async def reload(self, config):
        """Return the changes, without those that only say how slowly a server starts."""
        return [it for it in await self.gateway.reload(config) if "still starting" not in it]

    async def write(self, name, line="line"):
        assert (await self.start_write(name, line, seconds=0).ended()).text == line

    def ledger(self):
        return self._ledger.read_text().splitlines()

    def log_path(self, name):
        return self.home / "logs" / "servers" / f"{name}.log"

    def log(self, name):
        return self.log_path(name).read_text()

    async def let_pass(self, seconds):
        """Move the clock on in small steps. Each lasts until the servers have done their part."""
        await self.settle()
        for _ in range(seconds):
            self.clock.jump(1)
            await self.settle()

    def processes_naming(self, text):
        every = psutil.process_iter(["cmdline"])
        return [each.pid for each in every if text in " ".join(each.info["cmdline"] or ())]

    def end_survivors(self):
        starts = [start for server in self._servers for start in server.starts()]
        survivors = [pid for start in starts for pid in family(start) if is_running(pid)]
        for pid in survivors:
            kill(pid)
        return survivors

    async def settle(self):
        await wait_all_tasks_blocked()
        await until(lambda: not self.gateway._core.calls.ledger._line)  # A thread stores writes.
        pids = [status.pid for status in self.gateway.sources().values() if status.pid]
        await until(lambda: not any(map(_wants_cpu, pids)))
        await wait_all_tasks_blocked()


def family(start):
    return [start.pid, *start.grandchildren]


def _wants_cpu(pid):
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    except psutil.NoSuchProcess:
        return False
