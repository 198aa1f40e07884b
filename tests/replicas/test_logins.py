"""One login for all replicas, and `store copy`."""

import os
from contextlib import closing

import pytest
import trio

from hermes_actors import Unavailable
from hermes_actors._store.engines.database import Database
from hermes_actors._store.store import logins_in
from hermes_actors._store.tables import configs
from hermes_actors.testing import FaultyServer
from tests.oauth.world import refreshes
from tests.replicas.cluster import eventually, open_replicas, push
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config
from tests.support.postgres import sql
from tests.support.web import http_client

pytestmark = pytest.mark.slow


async def test_a_login_is_sealed_and_opens_with_its_key_alone(world, url, store_key, monkeypatch):
    monkeypatch.setenv("HERMES_ACTORS_STORE", url)
    await world.log_in()
    [(sealed,)] = sql(url, "SELECT sealed FROM logins")
    await world.assert_nothing_leaked(sealed.decode("latin-1"))
    assert not (world.home / "logins").exists()
    for key, message in [("", "is not set"), ("x" * 32, "does not open")]:
        monkeypatch.setenv("HERMES_ACTORS_STORE_KEY", key)
        async with world.open() as gateway:
            with pytest.raises(Unavailable, match=message):
                await gateway.call("notes.read")
    assert sql(url, "SELECT sealed FROM logins") == [(sealed,)]

    monkeypatch.setenv("HERMES_ACTORS_STORE_KEY", f"{'new' * 11},{store_key}")
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
        wrong = os.environ | {"HERMES_ACTORS_STORE_KEY": "typo" * 8}
        refused = await run_command("logout", "notes", "--config", world.config, env=wrong)
        assert "not that of the replicas" in refused.stderr
    monkeypatch.setenv("HERMES_ACTORS_STORE_KEY", "new" * 11)
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"

    monkeypatch.setenv("HERMES_ACTORS_STORE_KEY", "lost" * 8)
    outcome = await report("logout", "notes", "--config", world.config)
    assert (outcome["forgotten"], outcome["revoked"]) == (True, False)
    await world.log_in()


async def test_commands_find_the_store_that_a_files_gateway_was_given(world, url, monkeypatch):
    monkeypatch.setenv("HERMES_ACTORS_STORE", url)
    await world.log_in()
    monkeypatch.delenv("HERMES_ACTORS_STORE")
    monkeypatch.setenv("HERMES_ACTORS_CONFIG", str(world.config))
    async with open_stdio_gateway(world.config, "--store", url):
        assert await report("config", "history", "--config", world.config) == []
        assert (await report("check", "--config", world.config))[0]["state"] == "ok"
        assert (await report("logout", "notes"))["forgotten"]


async def test_a_restart_of_the_database_in_mid_refresh_spends_no_token_twice(
    world, own_postgres, store_key, monkeypatch, tmp_path
):
    async def read(replica):
        async with http_client(replica, era="modern") as client:
            return text_of(await client.call("notes.read"))

    monkeypatch.setenv("HERMES_ACTORS_STORE", url := own_postgres.new_database())
    await world.control(lifetime=2)
    await world.log_in()
    await push(url, tmp_path, {"notes": {"url": world.url, "auth": "oauth"}})
    async with open_replicas(url, tmp_path, 2) as replicas:
        for answers_first in (True, False):
            await world.control(hold=True)
            await world.until(lambda seen: seen["held"])
            own_postgres.stop()
            await world.control(hold=not answers_first)
            for replica in replicas:
                await replica.wait_stderr("Calls go on")
                replica.stderr = ""
            own_postgres.start()
            for replica in replicas:
                await replica.wait_stderr("The store is back")
            before = refreshes(await world.control(hold=False))
            await world.until(lambda seen, before=before: refreshes(seen) >= before + 2)
            for replica in replicas:
                await eventually(lambda it=replica: read(it), lambda text: text == "ada")
    assert (await world.control())["refusals"] == []


async def test_a_home_is_copied_whole_and_its_login_moves(world, url, tmp_path):
    await world.log_in()
    entry = FaultyServer().entry(pin=True, mode="async", approval="required")
    (folder := tmp_path / "other").mkdir()
    config = write_config(folder, {"one": entry})
    async with open_stdio_gateway(config) as (gateway, client):
        task_id = (await client.call("one.echo", text="é\0"))["structuredContent"]["task_id"]
        await report("approve", (await gateway.wait_stderr(r"approve (\w+)`"))[1], "--always")
        await client.call("task_status", task_id=task_id, wait_seconds=30)
        assert "Stop it first" in (await run_command("store", "copy", url)).stderr
    views = [["calls"], ["approvals", "--grants"], ["pins", "--all"]]
    before = [await report(*view) for view in views]
    assert all(before)

    keyless = await run_command(
        "store", "copy", url, env=os.environ | {"HERMES_ACTORS_STORE_KEY": ""}
    )
    assert "is not set" in keyless.stderr
    first, second = [await report("store", "copy", url) for _ in "12"]
    assert (first["calls"]["copied"], first["logins"]["copied"]) == (2, 1)
    assert not any(count["copied"] for count in second.values())
    assert [await report(*view, "--store", url) for view in views] == before
    assert [await report(*view) for view in views] == before
    assert not list(world.home.glob("logins/*.json"))

    async with open_stdio_gateway(world.config, "--store", url) as (_, client):
        assert text_of(await client.call("notes.read")) == "ada"
        assert text_of(await client.call("task_status", task_id=task_id)).endswith("é\0")


async def test_a_login_that_was_never_finished_does_not_keep_out_one_that_is_copied(
    world, url, store_key
):
    await world.log_in()
    with closing(Database(world.home, url)) as database:
        stored = logins_in(database, "0000000a", [store_key]).of("notes", world.url)
        async with stored.locked():
            await stored.write({"tokens": None, "registration": {}})
    assert (await report("store", "copy", url))["logins"]["copied"] == 1


async def test_a_command_takes_over_from_a_dead_replica_with_no_other_to_say_so(
    url, tmp_path, store_key
):
    with closing(Database(tmp_path, url)) as database:
        await database.run(configs.newest)
        sql(url, "INSERT INTO replicas VALUES ('dead', 1, now(), now())")
        sql(url, "INSERT INTO logins VALUES ('it', NULL, 'claim', 'dead', now())")
        began = trio.current_time()
        async with logins_in(database, "0000000a", [store_key]).at("it").locked():
            assert trio.current_time() > began + 5


async def test_a_stop_waits_for_the_store_to_take_the_only_refresh_token(
    world, own_postgres, store_key, monkeypatch, tmp_path
):
    monkeypatch.setenv("HERMES_ACTORS_STORE", url := own_postgres.new_database())
    await world.control(lifetime=2)
    await world.log_in()
    await push(url, tmp_path, {"notes": {"url": world.url, "auth": "oauth"}})
    async with open_replicas(url, tmp_path, 1) as (replica,):
        await world.control(hold=True)
        await world.until(lambda seen: seen["held"])
        own_postgres.stop()
        await world.control(hold=False)
        replica.process.terminate()
        await replica.wait_stderr("Waiting for the store")
        own_postgres.start()
        assert await replica.process.wait() == 0
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
    assert (await world.control())["refusals"] == []


async def test_a_logout_needs_none_of_the_agents_tokens(world, url, tmp_path):
    servers = {"notes": {"url": world.url, "auth": "oauth"}}
    await push(url, tmp_path, servers, agents={"a": {"token": "${ONLY_THE_SERVICE_HAS}"}})
    done = await run_command("logout", "notes", env=os.environ | {"HERMES_ACTORS_STORE": url})
    assert (done.returncode, done.stdout) == (0, "Nobody was logged in to notes.\n")
