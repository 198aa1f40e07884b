"""Each limit of the manual, at its value and just past it."""

import resource

import psutil
import pytest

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
