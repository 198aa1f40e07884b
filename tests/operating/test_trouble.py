"""`check`, `tree` and the metrics say when the store, the home or a source is not there."""

import json
import shutil
import sqlite3
import sys
from contextlib import closing

import pytest

from hermes_actors.testing import FaultyServer, freeze
from tests.replicas.cluster import eventually
from tests.support.client import text_of
from tests.support.gateway import open_web_gateway, report, run_command, write_config
from tests.support.web import bearer, http_client, open_http

pytestmark = pytest.mark.slow

SERVERS = {"one": FaultyServer().entry()}


async def scrape(gateway, token=None):
    async with open_http() as http:
        response = await http.get(gateway.url.replace("/mcp", "/metrics"), headers=bearer(token))
    lines = (line.rpartition(" ") for line in response.text.splitlines() if line[0] != "#")
    return {name.removeprefix("hermes_actors_"): float(value) for name, _, value in lines}


async def failures_of_check(folder):
    done = await run_command("check", "--config", folder / "gateway.json", "--json")
    failures = {row["name"]: row for row in json.loads(done.stdout) if row["error"]}
    assert done.returncode == bool(failures)
    return failures


async def drawn_tree():
    return (await run_command("tree")).stdout


async def call_once(gateway):
    async with http_client(gateway) as client:
        assert text_of(await client.call("one.echo", text="hi")) == "hi"


def overwrite(path):
    path.write_text("not a database" * 100)


def spoil_a_table(path, name="calls"):
    with closing(sqlite3.connect(path)) as database:
        [(page,)] = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name])
        [(size,)] = database.execute("PRAGMA page_size")
    with path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


def spoil_an_index(path):
    spoil_a_table(path, "calls_by_time")


async def test_a_healthy_gateway_reports_no_trouble(tmp_path, each_store):
    async with open_web_gateway(tmp_path, SERVERS) as gateway:
        await call_once(gateway)
        metrics, tree = await scrape(gateway), await report("tree")
        assert (metrics["store_up"], metrics["home_up"]) == (1, 1)
        assert (tree["store_error"], tree["home_error"]) == (None, None)
        assert await failures_of_check(tmp_path) == {}


@pytest.mark.parametrize("spoil", [overwrite, spoil_a_table, spoil_an_index])
async def test_a_corrupt_state_file(tmp_path, home, spoil):
    await report("call", "one.echo", '{"text": ""}', "--config", write_config(tmp_path, SERVERS))
    spoil(home / "state.db")
    [failure] = (await failures_of_check(tmp_path)).values()
    assert "state.db is damaged" in failure["error"]
    assert "move" in failure["fix"]
    async with open_web_gateway(tmp_path, SERVERS) as gateway:
        await call_once(gateway)
        await gateway.wait_stderr("Call records cannot be written")
        assert (await scrape(gateway))["store_up"] == 0
        assert "state.db is damaged" in await drawn_tree()
    (home / "state.db").rename(home / "damaged.db")
    assert await failures_of_check(tmp_path) == {}


async def test_a_state_file_that_is_overwritten_under_an_idle_gateway(tmp_path, home):
    async with open_web_gateway(tmp_path, {}) as gateway:
        assert (await scrape(gateway))["store_up"] == 1
        with closing(sqlite3.connect(home / "state.db")) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        assert (await scrape(gateway))["store_up"] == 1
        overwrite(home / "state.db")
        assert (await scrape(gateway))["store_up"] == 0


async def test_a_deleted_state_file_is_reported_and_costs_no_later_record(tmp_path, home):
    async with open_web_gateway(tmp_path, SERVERS) as gateway:
        await call_once(gateway)
        assert len(await report("calls")) == 1
        (home / "state.db").unlink()
        await call_once(gateway)
        assert len(await report("calls")) == 1
        assert (await scrape(gateway))["store_up"] == 0
        assert "state.db was deleted" in await drawn_tree()
    assert len(await report("calls")) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux shows who holds a deleted file")
async def test_a_deleted_home(tmp_path, home, each_store):
    async with open_web_gateway(tmp_path, SERVERS) as gateway:
        await call_once(gateway)
        await report("calls")
        with freeze(gateway.pid):  # Or it would make files anew while they are being deleted.
            shutil.rmtree(home)
        metrics = await scrape(gateway)
        assert (metrics["home_up"], metrics["store_up"]) == (0, bool(each_store))
        [failure] = (await failures_of_check(tmp_path)).values()
        assert f"pid {gateway.pid}" in failure["error"]
        if each_store:  # A shared store still has its tree, which tells at its next report.
            said = await eventually(drawn_tree, lambda tree: "was deleted" in tree)
        else:
            said = (await run_command("tree")).stderr
        assert f"{home} was deleted" in said
        assert f"pid {gateway.pid}" in said
    assert await failures_of_check(tmp_path) == {}


async def test_a_home_that_cannot_be_made(tmp_path, home, each_store):
    home.write_text("a file")
    write_config(tmp_path, SERVERS)
    assert str(home) in (await failures_of_check(tmp_path))["(home)"]["error"]


async def test_a_store_that_is_away_and_comes_back(tmp_path, own_postgres):
    async with open_web_gateway(tmp_path, SERVERS, store=own_postgres.url()) as gateway:
        own_postgres.stop()
        assert (await scrape(gateway))["store_up"] == 0
        assert "cannot be used" in await drawn_tree()
        assert "cannot be used" in (await failures_of_check(tmp_path))["(store)"]["error"]
        async with open_http() as http:  # Calls go on, so a balancer must keep sending them.
            assert (await http.get(gateway.url.replace("/mcp", "/readyz"))).status_code == 200
        own_postgres.start()
        await eventually(lambda: scrape(gateway), lambda metrics: metrics["store_up"])


async def test_refused_and_detached_sources_are_shown_as_down(tmp_path):
    servers = SERVERS | {"bad.one": {"command": "x", "env": {"A": "${NEVER_SET}"}}}
    agents = {
        "away": {"token": "a" * 32, "can_provide": True},
        "few": {"token": "f" * 32, "allow": ["one"]},
    }
    async with open_web_gateway(tmp_path, servers, agents=agents) as gateway:
        metrics, tree = await scrape(gateway, "a" * 32), await drawn_tree()
        for name, state in [("bad_one", "refused"), ("away", "detached")]:
            assert metrics[f'source_up{{source="{name}"}}'] == 0
            assert metrics[f'source_state{{source="{name}",state="{state}"}}'] == 1
            assert f"{name}  {state}" in tree
        shown = [name for name in await scrape(gateway, "f" * 32) if name.startswith("source_up")]
        assert shown == ['source_up{source="one"}']
