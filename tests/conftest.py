import gc
import os

import pytest
from hypothesis import HealthCheck, settings

from hermes_actors._store.leases import Leases
from hermes_actors.testing import kill
from tests.support import forking, order, outside
from tests.support.peers import free_port
from tests.support.postgres import find_programs, open_postgres

# A test that uses one of these is slow without saying so.
OUTSIDE_FIXTURES = {"postgres", "own_postgres", "page", "world", "with_node"}

# No test may reach the real OSV. This covers the fixtures that outlast a test, and `home` the rest.
os.environ["HERMES_ACTORS_OSV_URL"] = "off"

# Each run tries the same examples, and none is timed, so neither luck nor load can fail it.
settings.register_profile(
    "steady",
    derandomize="FUZZ_FACTOR" not in os.environ,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("steady")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if OUTSIDE_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")
    yield  # Here `-m` picks by the marks.
    if hasattr(config, "workerinput"):
        items[:] = order.spread(items, config.workerinput["workercount"])


def pytest_collection_finish():
    gc.freeze()  # What has been imported stays, so no collection need go through it.


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    outside.is_in_quick_test = item.get_closest_marker("slow") is None


@pytest.fixture(scope="session", autouse=True)
def _quick_starts(tmp_path_factory):
    os.environ["NODE_COMPILE_CACHE"] = str(tmp_path_factory.mktemp("node"))
    with forking.open_servers() as forking.servers:
        yield


@pytest.fixture
def afresh(monkeypatch):
    """No start is a fork. It is for tests of the process itself, such as of its memory."""
    monkeypatch.setattr(forking, "servers", None)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Keep every test away from the user's own files and proxies. Returns the gateway's home."""
    for name in list(os.environ):
        if name.startswith("HERMES_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HERMES_ACTORS_OSV_URL", "off")
    folder = tmp_path_factory.mktemp("homes")
    monkeypatch.setenv("HERMES_HOME", str(folder / "hermes"))
    monkeypatch.setenv("HERMES_ACTORS_HOME", str(folder / "gateway"))
    return folder / "gateway"


@pytest.fixture
def gateways(home):
    """Those that the test's links have started in its own home end with it."""
    leases = Leases(home)
    yield lambda: [lease.pid for lease in leases.living()]
    for lease in leases.living():
        kill(lease.pid)


def _server():
    outside.require(find_programs(), "PostgreSQL is not installed")
    return open_postgres(free_port(), fsync="off")


@pytest.fixture(scope="session")
def postgres():
    with _server() as server:
        yield server


@pytest.fixture
def own_postgres():
    """For a test that stops or freezes it."""
    with _server() as server:
        yield server


@pytest.fixture
def store_key(monkeypatch, home):
    monkeypatch.setenv("HERMES_ACTORS_STORE_KEY", key := "0123456789abcdef" * 4)
    return key


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def each_store(request, monkeypatch, store_key):
    """Run the test on each kind of store. Returns the URL of one that is shared."""
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("postgres").new_database()
    monkeypatch.setenv("HERMES_ACTORS_STORE", url)
    return url
