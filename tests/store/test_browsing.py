"""The history in order of start, and its sums, are what a plain sort and count would give."""

import json
import random
from bisect import bisect_left
from collections import Counter
from contextlib import closing

import pytest

from hermes_actors._observe.stories import stored_text_of
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import browsing, calls
from hermes_actors._store.tables.browsing import END, START, Position

TOOLS = {"a.x": "a.", "a.y.z": "a.", "bb.x": "bb.", "run_script": ""}


@pytest.fixture
def history(home, each_store):
    """Many calls begin together, and some last long."""
    dice, rows = random.Random(1), []
    for _ in range(400):
        record = {"request_id": f"{dice.getrandbits(64):016x}", "agent": dice.choice("ab")}
        record |= {"tool": dice.choice(list(TOOLS)), "count": dice.choice([1, 1, 7]), "tokens": 3}
        record |= {"outcome": dice.choice(["ok", "timeout", "running", "unknown_tool"])}
        record |= {"gateway": "", "session_id": "", "client": "", "project": "", "script": None}
        began = 1000 + dice.randrange(150) / 2
        span = began, began + dice.choice([0, 0.25, 1.5, 40])
        rows.append(calls.as_row(record, json.dumps(record).encode(), span, 1))
    with closing(Database(home, each_store)) as database:
        database.run_blocking(calls.save, rows)
        yield database.run_blocking, rows


def test_pages_are_in_order_of_start(history):
    run, rows = history
    wanted = calls.Wanted(among={"agent": ["a"]})
    order = sorted(
        Position(it["started_at"], it["request_id"]) for it in rows if it["agent"] == "a"
    )
    assert run(browsing.before, wanted, END, 7) == order[:-8:-1]
    assert run(browsing.after, wanted, START, 7) == order[:7]
    assert run(browsing.count, wanted) == len(order)
    for index, place in enumerate(order):
        assert run(browsing.count, wanted, place) == index
        assert run(browsing.before, wanted, place, 7) == order[:index][:-8:-1]
        assert run(browsing.after, wanted, place, 7) == order[index + 1 : index + 8]


def test_sums(history):
    run, rows = history
    bounds, expected = [0.1, 0.25, 1, 10], Counter()
    for it in (it for it in rows if it["started_at"] >= 1010 and it["outcome"] != "running"):
        source = None if it["outcome"] == "unknown_tool" else TOOLS[it["tool"]]
        bin = bisect_left(bounds, it["ended_at"] - it["started_at"])
        key = source, (it["started_at"] - 1010) // 4, bin
        expected[key, "calls"] += it["count"]
        expected[key, "tokens"] += it["tokens"]
        expected[key, "failures"] += it["count"] * (it["outcome"] != "ok")
    assert dict(expected) == {
        ((row["source"], row["bucket"], row["bin"]), name): row[name]
        for row in run(browsing.sums, calls.Wanted(since=1010.0), 4, bounds)
        for name in ("calls", "tokens", "failures")
    }


def test_a_result_that_was_cut_anywhere_still_reads_as_text():
    text = 'Line "one" \\ é\nand 😀 two'
    whole = json.dumps({"content": [{"type": "text", "text": text}], "isError": True})
    assert stored_text_of(whole) == text
    for end in range(whole.index("Line"), len(whole)):
        shown = stored_text_of(f"{whole[:end]}…")
        assert text.startswith(shown.removesuffix("…").removesuffix("\ud83d")), shown
