"""Refreshes, races, kills and outages. The provider signs out whoever reuses a refresh token."""

import json
from contextlib import AsyncExitStack

import pytest
import trio

from hermes_actors import LoginFailed, NeedsLogin, Unavailable
from hermes_actors._sources.oauth import credentials
from hermes_actors._sources.oauth.renewal import Renewal
from hermes_actors._store.logins import LoginFiles
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.oauth.world import browse, is_free, redirect_of, refreshes
from tests.support.gateway import open_run, open_stdio_gateway

pytestmark = pytest.mark.slow


def oauth_actor(gateway):
    return gateway._core.sources.credentials("notes")._ref


async def state_becomes(gateway, *states):
    await until(lambda: gateway.sources()["notes"].state in states)


async def test_a_restart_after_expiry_refreshes_before_it_asks_the_server_anything(world):
    await world.log_in()
    world.age_tokens(4000)
    old, earlier = world.stored()["tokens"]["access_token"], (await world.control())["requests"]
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
    seen = await world.control()
    assert refreshes(seen) == 1
    assert not {old, None} & {each.get("bearer") for each in seen["requests"][len(earlier) :]}


async def test_calls_wait_neither_for_the_disk_nor_for_a_refresh(world, monkeypatch):
    await world.log_in()
    async with world.open() as gateway:
        await world.control(hold=True)
        world.age_tokens(3400)
        await world.until(lambda seen: seen["held"])
        with monkeypatch.context() as patch:
            patch.setattr(LoginFiles, "read", None)
            assert (await gateway.call("notes.read")).text == "ada"
        await world.control(hold=False)


async def test_a_revoked_token_costs_many_calls_one_refresh(world, each_store):
    await world.log_in()
    async with world.open() as gateway:
        for round in (1, 2):
            await world.control(revoke=True)
            async with trio.open_nursery() as nursery:
                for _ in range(100):
                    nursery.start_soon(gateway.call, "notes.read")
            seen = await world.control()
            assert (refreshes(seen), seen["runs"]) == (round, 100 * round)


async def test_four_processes_race_through_many_expiries(world, each_store):
    async def keep_calling(client):
        while not done.is_set():
            results.append(await client.call("notes.read"))
            await trio.sleep(0.02)

    await world.control(lifetime=2)
    await world.log_in()
    results, done = [], trio.Event()
    async with AsyncExitStack() as stack:
        running = [
            await stack.enter_async_context(open_stdio_gateway(world.config)) for _ in "1234"
        ]
        for _, client in running:
            while not await client.tool_names():  # Each waits a while for the server's start.
                pass
        before = refreshes(await world.control())
        async with trio.open_nursery() as nursery:
            for _, client in running:
                nursery.start_soon(keep_calling, client)
            seen = await world.until(lambda seen: refreshes(seen) >= before + 10)
            done.set()
    assert {result["content"][0]["text"] for result in results} == {"ada"}
    assert seen["refusals"] == []
    await world.assert_nothing_leaked(*(gateway.stderr for gateway, _ in running))


async def test_the_actor_killed_mid_refresh_still_stores_the_new_token(world):
    await world.log_in()
    async with world.open() as gateway:
        await world.control(hold=True)
        world.age_tokens(3400)
        await world.until(lambda seen: seen["held"])
        oauth_actor(gateway).restart_soon()
        await trio.testing.wait_all_tasks_blocked()
        await world.control(hold=False)
        await until(lambda: oauth_actor(gateway).statistics().restarts)
        await world.control(revoke=True)
        assert (await gateway.call("notes.read")).text == "ada"
    seen = await world.control()
    assert (refreshes(seen), seen["refusals"]) == (2, [])


async def test_a_process_killed_mid_refresh_costs_a_login_at_worst(world):
    await world.log_in()
    world.age_tokens(4000)
    await world.control(hold=True)
    async with open_run(world.config, "--stdio") as victim:
        await victim.stdio_client().start("tools/list")
        await world.until(lambda seen: seen["held"])
        victim.process.kill()
    await world.control(hold=False)
    async with world.open() as gateway:
        with pytest.raises(NeedsLogin, match="invalid_grant"):
            await gateway.call("notes.read")
        await gateway.login("notes", browse)
        assert (await gateway.call("notes.read")).text == "ada"


async def test_the_actor_crashing_mid_login_frees_the_port_and_spares_the_rest(world, monkeypatch):
    async def crash(self):
        monkeypatch.setattr(Renewal, "keep_fresh", keep_fresh)
        raise RuntimeError("chaos")

    async def show(request):
        ports.append(redirect_of(request.url).port)
        monkeypatch.setattr(Renewal, "keep_fresh", crash)

    ports, keep_fresh = [], Renewal.keep_fresh
    await world.log_in()
    world.configure({"plain": FaultyServer().entry()})
    async with world.open() as gateway:
        with pytest.raises(LoginFailed, match="cut off"):
            await gateway.login("notes", show)
        assert is_free(ports[0])
        assert (await gateway.call("notes.read")).text == "ada"
        await gateway.login("notes", browse)
        assert gateway.sources()["plain"].restarts == 0


async def test_an_offered_login_is_offered_again_after_a_kill(world):
    async def show(request):
        shown.append(request.url)
        if len(shown) > 1:
            await browse(request)

    shown = []
    async with world.open(on_login=show) as gateway:
        await until(lambda: shown)
        oauth_actor(gateway).restart_soon()
        await state_becomes(gateway, "running")
    assert len(shown) == 2


async def test_an_authorization_server_that_is_down_is_an_outage(world):
    await world.log_in()
    async with world.open() as gateway:
        await world.control(down=True)
        world.age_tokens(3400)
        assert (await gateway.call("notes.read")).text == "ada"
        world.age_tokens(600)
        await state_becomes(gateway, "restarting", "parked")
        with pytest.raises(Unavailable, match="connection refused") as failed:
            await gateway.call("notes.read")
        assert not failed.value.may_have_run
        await world.control(down=False)
        await state_becomes(gateway, "running")
        assert (await gateway.call("notes.read")).text == "ada"
    assert (await world.control())["grants"] == ["authorization_code", "refresh_token"]


async def test_a_refused_refresh_spends_no_restart_and_is_not_repeated(world):
    await world.log_in()
    async with world.open() as gateway:
        await world.control(revoke="all")
        for _ in range(7):
            with pytest.raises(NeedsLogin, match="hermes-actors login notes"):
                await gateway.call("notes.read")
        status = gateway.sources()["notes"]
        assert (status.state, status.restarts) == ("needs login", 0)
        await world.log_in()  # In another gateway, which this one is not told of.
        await state_becomes(gateway, "running")
    assert (await world.control())["refusals"] == ["invalid_grant"]


async def test_a_server_that_rejects_tokens_for_a_moment_needs_no_login_for_long(world):
    await world.log_in()
    async with world.open() as gateway:
        await world.control(reject_all=True)
        with pytest.raises(NeedsLogin):
            await gateway.call("notes.read")
        await world.control(reject_all=False)
        await state_becomes(gateway, "running")


@pytest.mark.parametrize(
    "content", ["", '{"version": 1, "tok', '{"version": 1, "tokens": 3}', "[]"]
)
async def test_a_damaged_file_means_a_login(world, content):
    file = world.home / "logins" / LoginFiles(world.home).of("notes", world.url).key
    file.parent.mkdir(parents=True)
    file.write_text(content)
    async with world.open() as gateway:
        assert gateway.sources()["notes"].state == "needs login"


async def test_a_newer_file_is_left_alone(world):
    await world.log_in()
    world.file.write_text(content := json.dumps(world.stored() | {"version": 2}))
    async with world.open() as gateway:
        with pytest.raises(Unavailable, match="newer hermes-actors"):
            await gateway.call("notes.read")
        with pytest.raises(LoginFailed, match="newer hermes-actors"):
            await gateway.login("notes", browse)
    assert world.file.read_text() == content


async def test_a_call_does_not_wait_for_ever_on_a_silent_provider(world, monkeypatch):
    monkeypatch.setattr(credentials, "_PATIENCE_SECONDS", 3)
    monkeypatch.setattr(credentials, "_IMPATIENCE_SECONDS", 0.1)
    await world.log_in()
    async with world.open() as gateway:
        await gateway.call("notes.read")
        await world.control(revoke=True, hold=True)
        with pytest.raises(Unavailable, match="no answer so far"):
            await gateway.call("notes.read")
        await world.control(hold=False)
