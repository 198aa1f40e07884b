"""What a release stored opens, whole, in today's code. Each folder in released/ is a parameter."""

import json
import os
import shutil
import sqlite3
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import pytest

from hermes_actors._store.engines.database import Database
from tests.store.released.make import STORE_KEY
from tests.store.released.notes import LATER_TOKEN, open_notes
from tests.support.client import text_of
from tests.support.gateway import open_program, report, run_command
from tests.support.postgres import sql

pytestmark = pytest.mark.slow

FOLDER = Path(__file__).parent / "released"
RELEASES = sorted(path.parent.name for path in FOLDER.glob("*/expected.json"))
# A task is kept for 7 days, which no setting changes. So the copy's task has ended just now.
RENEW_TASKS = "UPDATE tasks SET updated_at = {}"


@pytest.fixture(params=RELEASES)
def release(request, tmp_path, monkeypatch):
    shutil.copy(FOLDER / "shop.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    return FOLDER / request.param


@pytest.fixture
def in_home(release, home):
    shutil.copytree(release / "home", home)
    with closing(sqlite3.connect(home / "state.db")) as database, database:
        database.execute(RENEW_TASKS.format(time.time()))
    return json.loads((release / "expected.json").read_bytes())["home"]


@pytest.fixture
def in_postgres(release, postgres, monkeypatch):
    sql(url := postgres.new_database(), (release / "postgres.sql").read_bytes())
    sql(url, RENEW_TASKS.format(time.time()))
    monkeypatch.setenv("HERMES_ACTORS_STORE", url)
    monkeypatch.setenv("HERMES_ACTORS_STORE_KEY", STORE_KEY)
    return json.loads((release / "expected.json").read_bytes())["postgres"]


@pytest.fixture(params=["in_home", pytest.param("in_postgres", marks=pytest.mark.slow)])
def kept(request, release):
    """Put a copy in place, and return what the release's own commands said was in it."""
    return request.getfixturevalue(request.param)


@asynccontextmanager
async def open_client(*flags):
    """The configuration is the release's too: the home's file, or the one that was pushed."""
    async with open_program("run", "--stdio", *flags) as gateway:
        await (client := gateway.stdio_client()).shake_hands()
        yield client


def assert_whole(rows, old_rows):
    """A later release may add fields."""
    assert len(rows) == len(old_rows) > 0
    for row, old in zip(rows, old_rows, strict=True):
        assert {key: row[key] for key in old} == old


async def assert_listed_as_before(kept):
    assert_whole((await report("calls"))[: len(kept["calls"])], kept["calls"])
    assert_whole(await report("approvals", "--grants"), kept["grants"])
    pins = {pin["tool"]: pin for pin in await report("pins", "--all")}
    assert_whole([pins[old["tool"]] for old in kept["pins"]], kept["pins"])


async def test_records_grants_and_pins_read_as_they_did(kept):
    await assert_listed_as_before(kept)
    [denied] = [record for record in kept["calls"] if record["outcome"] == "approval_denied"]
    story = (await run_command("why", denied["request_id"])).stdout
    for words in ["the agent clerk called shop.order", "denied by the owner", "did not run"]:
        assert words in story


async def test_the_grant_holds_and_the_task_has_its_result(kept):
    async with open_client("--agent", "clerk") as clerk:
        task = await clerk.call("task_status", task_id=kept["task"]["task_id"])
        assert_whole([task["structuredContent"]], [kept["task"]])
        assert text_of(await clerk.call("shop.order", item="rice")) == "order: rice"
    [record] = await report("calls", "--limit", 1)
    assert [step["kind"] for step in record["steps"]] == ["approved", "attempt"]
    # A running gateway prunes records and compares pins, which must have cost nothing.
    await assert_listed_as_before(kept)


async def test_a_pinned_change_still_waits_until_it_is_accepted(kept):
    async with open_client() as client:
        assert text_of(await client.call("depot.weigh", item="box")) == "weigh: box"
        assert (await run_command("call", "depot.ship")).returncode == 1
        assert [pin["tool"] for pin in await report("pins", "--accept", "depot")] == ["depot.ship"]
        assert text_of(await report("call", "depot.ship", '{"item": "box"}')) == "ship: box"


async def test_a_lazy_server_is_listed_without_being_started(kept, tmp_path):
    async with open_client() as client:
        assert "mcp__archive__find" in await client.tool_names()
        assert "archive" not in (tmp_path / "started").read_text()
        assert text_of(await client.call("archive.find", item="tea")) == "find: tea"
        assert "archive" in (tmp_path / "started").read_text()


async def test_the_login_is_used_and_refreshed(kept):
    with open_notes() as notes:
        async with open_client() as client:
            assert text_of(await client.call("notes.read")) == "a private note"
            notes.good_token = LATER_TOKEN
            assert text_of(await client.call("notes.read")) == "a private note"


async def test_the_pushed_configurations_can_be_read_and_rolled_back(in_postgres):
    assert_whole(await report("config", "history"), in_postgres["history"])
    for version, text in enumerate(in_postgres["texts"], 1):
        assert (await run_command("config", "history", version)).stdout == text
    assert (await report("config", "rollback"))["restores"] == 1


async def test_the_home_can_be_moved_to_postgres(in_home, postgres, store_key, monkeypatch):
    copied = await report("store", "copy", url := postgres.new_database())
    empty = {kind for kind, count in copied.items() if not count["copied"]}
    assert empty == {"audit", "writes", "agents", "tokens", "rates", "results", "scripts"}
    monkeypatch.setenv("HERMES_ACTORS_STORE", url)
    await assert_listed_as_before(in_home)


def test_each_record_is_given_the_time_of_its_start(kept, home):
    """A record of version 1 can have a NUL in it, and the words of its own duration."""
    url = os.environ.get("HERMES_ACTORS_STORE")
    odd = json.dumps({"tool": '\0"duration_ms": 1', "duration_ms": 2500.5})
    row = f"INSERT INTO calls VALUES ('odd', 1000, 0, '', '', '', '', 'ok', '{odd}')"
    if url:
        sql(url, row)
    else:
        with closing(sqlite3.connect(home / "state.db")) as old, old:
            old.execute(row)
    with closing(Database(home, url)) as database:
        rows = database.run_blocking(lambda db: db.rows("SELECT * FROM calls"))
    durations = {it["request_id"]: it["duration_ms"] for it in kept["calls"]} | {"odd": 2500.5}
    found = {it["request_id"]: 1000 * (it["ended_at"] - it["started_at"]) for it in rows}
    assert found == pytest.approx(durations, abs=0.01)
