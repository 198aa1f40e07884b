"""How much the store keeps. The oldest goes first."""

import time
from contextlib import closing

import pytest

from hermes_actors._config.live import Proof
from hermes_actors._config.roster import Member
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import (
    agents,
    configs,
    links,
    listings,
    passes,
    pins,
    results,
    tasks,
    vectors,
    writes,
)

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


def test_2000_lists_of_tools(run):
    common = {"fingerprint": "x", "listing": "{}"}
    run(fill, "listings", [common | {"source": str(n), "saved_at": n} for n in range(1999)])
    for source, oldest in [("a", 0), ("b", 1)]:
        run(listings.save, source, "x", {})
        assert min(run(column, "listings", "saved_at")) == oldest


def test_the_oldest_list_is_found_without_reading_the_lists(run):
    """Writes wait meanwhile, and the lists can be hundreds of megabytes."""
    query = "EXPLAIN QUERY PLAN SELECT saved_at FROM listings ORDER BY saved_at DESC"
    [step] = run(lambda db: db.rows(query))
    assert "COVERING INDEX" in step["detail"]


def test_50000_vectors(run):
    run(fill, "vectors", [{"key": str(n), "saved_at": n, "vector": "x"} for n in range(49_999)])
    for key, oldest in [("a", 0), ("b", 1)]:
        run(vectors.save, {key: "x"})
        assert min(run(column, "vectors", "saved_at")) == oldest


def test_10000_people(run):
    def enrol(name):
        run(agents.enrol, Member(name=name, person=("issuer", name)), 0, ())

    enrol("first")
    [row] = run(lambda db: db.rows("SELECT * FROM agents"))
    run(fill, "agents", [row | {"name": str(n), "subject": str(n)} for n in range(9998)])
    enrol("last")
    with pytest.raises(agents.Full, match="10,000 people"):
        enrol("one more")
    enrol("first")


def test_a_kept_result_counts_as_16_kib(run):
    for handle, kept in [("a", {"a"}), ("b", {"a", "b"}), ("c", {"b", "c"})]:
        run(results.save, handle, "ann", b"{}", 60, 3 * 16 * 1024 - 1)
        assert set(run(column, "results", "handle")) == kept


def test_256_mib_of_answers_to_writes(run):
    common = dict.fromkeys(["mark", "digest", "agent", "gateway"], "x") | {"stage": "answered"}
    for number, size, surplus in [(1, 256 * 2**20, []), (2, 1, [["1"]])]:
        times = {"started_at": number, "expires_at": time.time() + 60}
        run(writes.restore, writes.Entry(request_id=str(number), size=size, **common, **times))
        assert run(writes.survey)[1] == surplus


@pytest.mark.parametrize("store", ["run", "run_shared"])
def test_100_passes_of_an_agent(request, store):
    """A link and the token that it gives have the same end."""
    run, end = request.getfixturevalue(store), time.time() + 900
    for number in range(101):
        run(passes.add, str(number), passes.Pass("owner", Proof(), end + number // 2))
    assert set(map(int, run(column, "passes", "digest"))) == set(range(101)) - {1}
