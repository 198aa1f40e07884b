"""Each limit of the manual, at its value and just past it."""

import math
import resource

import psutil
import pytest
import trio
from trio.testing import MockClock

from hermes_actors.testing import _processes
from tests.sources.conftest import api, rig  # noqa: F401
from tests.writes.conftest import mail  # noqa: F401

ROOM = 2 * 1024**3


@pytest.fixture(autouse=True)
def _memory_cap():
    """A test that runs away gets a `MemoryError`. The processes that it starts inherit the cap."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    usage = psutil.Process().memory_info()
    cap = getattr(usage, "data", usage.vms) + ROOM
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (cap, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_DATA, before)


@pytest.fixture
def racing_clock(monkeypatch):
    """It jumps to the next deadline whenever no task, socket or thread has work to do."""

    async def run_sync(*arguments, **options):
        working.append(None)
        clock.autojump_threshold = math.inf
        try:
            return await in_a_thread(*arguments, **options)
        finally:
            working.pop()
            clock.autojump_threshold = math.inf if working else 0.002

    working, in_a_thread, clock = [], trio.to_thread.run_sync, MockClock(autojump_threshold=0.002)
    for name in "trio.to_thread.run_sync", "trio._path.run_sync":
        monkeypatch.setattr(name, run_sync)
    monkeypatch.setattr(_processes, "_POLL_SECONDS", 0.07)
    return clock
