"""How much the store keeps. The oldest goes first."""

import time
from contextlib import closing

import pytest

from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import configs, links, pins, tasks

pytestmark = pytest.mark.slow

WEEK = 7 * 24 * 3600


@pytest.fixture
def run(home):
    with closing(Database(home, None, patience=100)) as database:
        yield database.run_blocking


@pytest.fixture
def run_shared(home, postgres):
    with closing(Database(home, postgres.new_database(), patience=100)) as database:
        yield database.run_blocking


def fill(db, table, rows):
    with db.transaction(table):
        db.insert(table, rows)


def column(db, table, name):
    return [row[name] for row in db.rows(f"SELECT {name} FROM {table}")]


@pytest.mark.parametrize(
    ("ages", "size", "kept"),
    [
        (range(10_001), 1, 10_000),
        (range(33), 16 * 2**20, 32),
        ([WEEK - 600, WEEK + 1], 1, 1),
    ],
    ids=["10000", "512 MB", "7 days"],
)
def test_results_of_tasks(run, ages, size, kept):
    common = dict.fromkeys(["gateway", "agent", "tool", "result"], "x")
    common |= {"status": "completed", "size": size, "cancel_wanted": 0}
    now = time.time()
    run(fill, "tasks", [common | {"id": str(age), "updated_at": now - age} for age in ages])
    run(tasks.prune)
    assert set(run(column, "tasks", "id")) == set(map(str, ages[:kept]))


def test_50000_tools_and_those_that_are_pinned(run):
    common = dict.fromkeys(["source", "hash", "accepted"], "x")
    rows = [common | {"tool": f"t{n}", "noted_at": n, "enforced": n == 0} for n in range(49_999)]
    run(fill, "pins", rows)
    for name, gone in [("a", set()), ("b", set()), ("c", {"t1"})]:
        run(
            lambda db, name=name: pins.note(db, name, {f"{name}.t": {}}, enforced=False, redact=str)
        )
        assert {"t0", "t1", "t2"} - set(run(column, "pins", "tool")) == gone


def test_100000_links(run_shared):
    run_shared(
        fill, "links", [{"digest": str(n), "source": "x", "noted_at": n} for n in range(100_001)]
    )
    run_shared(links.prune)
    assert min(run_shared(column, "links", "noted_at")) == 1


def test_1000_versions_of_the_configuration(run_shared):
    common = dict.fromkeys(["name", "text", "pushed_by"], "x") | {"pushed_at": 0}
    run_shared(fill, "configs", [common | {"version": n} for n in range(1, 1000)])
    for text, oldest in [("a", 1), ("b", 2)]:
        run_shared(configs.push, "c.yaml", text, "owner")
        assert [each.version for each in run_shared(configs.history)] == [
            *range(oldest, oldest + 1000)
        ]
