"""The queries that are written once, on each kind of database."""

import json
import threading
from contextlib import closing

import pytest

from hermes_actors._store.engines import migrations as schema
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import approvals, calls, listings, pins, pruning, tasks

ALL = calls.Wanted()
ODD = "a\0b\ud800'?%\\é[*]"


@pytest.fixture
def run(each_store, home):
    with closing(Database(home, each_store)) as database:
        yield database.run_blocking


def row(number, tool="one.echo", revision=1):
    record = dict.fromkeys(["gateway", "session_id", "agent", "client", "project", "outcome"], "x")
    record |= {"version": 2, "request_id": f"{number:04x}", "tool": tool}
    record |= {"script": None, "count": 1, "tokens": 0}
    return calls.as_row(record, json.dumps(record).encode(), (1e9 + number / 1e3,) * 2, revision)


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("*", [0, 1, 2, 3]),
        ("one.*", [0]),
        ("one?echo", [0, 1]),
        ("one[^.]e*", [1]),
        ("[n-p]ne.echo", [0]),
        ("One.echo", []),
        ("*[[][*]]", [2]),
        ("*'?%\\é*", [2]),
        ("(a+", [3]),
        ("[z-a]", []),
        ("one[", []),
    ],
)
def test_a_glob_means_the_same(run, glob, found):
    tools = ["one.echo", "one_echo", ODD, "(a+"]
    run(calls.save, [row(number, tool) for number, tool in enumerate(tools)])
    records = run(calls.latest, 9, calls.Wanted(globs={"tool": [glob]}))
    assert [it["tool"] for it in records] == [tools[n] for n in found]


def test_a_batch_that_is_given_twice_is_kept_once_and_the_oldest_go_first(run):
    for _ in range(2):
        run(calls.save, [row(number) for number in range(20)])
    assert len(run(calls.latest, 99, ALL)) == 20
    assert len(run(calls.starting_with, "001")) == 4
    for cut in run(pruning.plan, pruning.CALLS, 1e12, 3 * row(0)["size"]):
        run(pruning.step, cut)
    assert [it["request_id"] for it in run(calls.latest, 99, ALL)] == ["0011", "0012", "0013"]


def test_a_records_highest_revision_stands_in_whatever_order_they_come(run):
    run(calls.save, [row(1, "second", 2), row(1, "first", 1)])
    run(calls.save, [row(1, "fourth", 4)])
    run(calls.save, [row(1, "third", 3)])
    assert [it["tool"] for it in run(calls.latest, 9, ALL)] == ["fourth"]


def test_any_text_can_be_stored_and_found_again(run):
    texts = dict.fromkeys(["id", "gateway", "request_id", "agent", "tool"], ODD)
    asked = approvals.Pending(
        **texts, kind="call", details={}, asked_at=0, expires_at=0, subject={}
    )
    run(approvals.ask, asked, approvals.Terms(ODD, ODD), ODD)
    run(approvals.conclude, asked, approvals.Terms(ODD, ODD), approvals.Verdict("always", ODD))
    assert run(approvals.is_granted, ODD, ODD, ODD, ODD)
    assert not run(approvals.is_granted, ODD, "a", ODD, ODD)
    run(listings.save, ODD, "old", {})
    run(listings.save, ODD, "new", {ODD: ODD})
    assert [run(listings.load, ODD, it) for it in ("old", "new")] == [None, {ODD: ODD}]
    run(tasks.save, tasks.Task("id", "0000", ODD, ODD, "completed", {ODD: ODD}))
    run(tasks.prune)
    assert (run(tasks.find, "id", ODD).result, run(tasks.find, ODD, ODD)) == ({ODD: ODD}, None)
    for now, changes in [(ODD, 0), ("other", 1), ("other", 0)]:
        seen = {f"{ODD}.{ODD}": now}
        assert len(run(pins.note, ODD, seen, enforced=True, redact=str)) == changes
    run(pins.accept, "*")
    [hashes] = run(pins.accepted_hashes, [ODD]).values()
    assert list(hashes.values()) == [pins.hash_of("other")]


def test_a_later_migration_is_made_once_and_keeps_what_is_there(each_store, home, monkeypatch):
    def open_it():
        with closing(Database(home, each_store)) as database:
            together.wait()
            seen.append(len(database.run_blocking(calls.latest, 9, ALL)))

    with closing(Database(home, each_store)) as database:
        database.run_blocking(calls.save, [row(1)])
    for kind in ("SQLITE", "POSTGRES"):
        later = ("ALTER TABLE calls ADD COLUMN more TEXT",)
        monkeypatch.setattr(schema, kind, (*getattr(schema, kind), later))
    seen, together = [], threading.Barrier(6)
    threads = [threading.Thread(target=open_it) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [1] * 6


@pytest.mark.parametrize("count", [1, 63, 64, 65, 1000])
def test_a_batch_of_any_size_is_stored_whole(run, count):
    assert run(lambda db: db.insert("calls", [row(n) for n in range(count)])) == count
    stored = [record["request_id"] for record in run(calls.latest, 2000, ALL)]
    assert stored == [f"{n:04x}" for n in range(count)]
