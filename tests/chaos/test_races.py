"""Orders, failures and calls that meet in the same instant, on a real server."""

import logging
import random
from contextlib import suppress

import pytest
import trio

from hermes_actors import OutcomeUnknown, load_config
from hermes_actors.testing import kill, wait_gone
from tests.chaos.rig import AGES, pid_of, running, until


def restart(gateway):
    """What `hermes-actors restart` does, with no checkpoint before or after."""
    gateway._core.sources.restart("one")


def version(server, number, **keys):
    return load_config({"mcp_servers": {"one": server.entry(env={"N": str(number)}, **keys)}})


async def test_a_restart_during_a_start_is_no_failure(rig, caplog):
    server = rig.server(start_delay=0.3)
    async with rig.open(one=server.entry()) as gateway:
        restart(gateway)
        interrupted = await server.wait_started(2)
        restart(gateway)
        assert await pid_of(gateway, "one") != interrupted.pid
        assert gateway.sources()["one"].last_error is None
    assert not caplog.records


async def test_a_call_straight_after_a_restart_never_reaches_the_old_process(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        pids = [await pid_of(gateway, "one")]
        for _ in range(3):
            restart(gateway)
            assert gateway.sources()["one"].state == "restarting"
            pids.append(await pid_of(gateway, "one"))
        assert len(set(pids)) == 4
        assert gateway.sources()["one"].restarts == 3


async def test_the_death_of_a_process_that_was_being_replaced_is_no_crash(rig, caplog):
    server = rig.server()
    async with rig.open(one=server.entry()) as gateway, trio.open_nursery() as nursery:
        old, call = await pid_of(gateway, "one"), await rig.start_write("one").under_way()
        nursery.start_soon(gateway.reload, version(server, 2))
        await until(lambda: gateway.sources()["one"].state == "restarting")
        kill(old)
        assert isinstance(await call.ended(), OutcomeUnknown)
        await running(gateway, "one", other_than=old)
        status = gateway.sources()["one"]
        assert (status.restarts, status.last_error) == (1, None)
    assert not caplog.records


async def test_a_restart_cuts_a_drain_short(rig):
    server = rig.server()
    async with rig.open(one=server.entry()) as gateway, trio.open_nursery() as nursery:
        old, call = await pid_of(gateway, "one"), await rig.start_write("one").under_way()
        nursery.start_soon(gateway.reload, version(server, 2))
        await until(lambda: "restarting" in rig.log("one"))
        restart(gateway)
        assert isinstance(await call.ended(), OutcomeUnknown)
        await wait_gone(old)
        assert (await gateway.call("one.whoami")).structured["env"]["N"] == "2"


async def test_a_call_straight_after_the_restart_of_a_parked_server_waits_for_it(rig):
    server = rig.server(fail_while=(broken := rig.folder / "broken"))
    async with rig.open(one=server.entry()) as gateway:
        broken.touch()
        kill(await pid_of(gateway, "one"))
        rig.clock.rate = 50
        await until(lambda: gateway.sources()["one"].state == "parked")
        rig.clock.rate = 1
        broken.unlink()
        restart(gateway)
        assert gateway.sources()["one"].last_error is None
        assert await pid_of(gateway, "one") == server.starts()[-1].pid


@pytest.mark.parametrize("ticks", range(0, 12, 2))
async def test_a_restart_that_meets_a_crash_leaves_no_backoff(rig, ticks):
    async with rig.open(one=rig.server().entry()) as gateway:
        old = await pid_of(gateway, "one")
        kill(old)
        await wait_gone(old)
        for _ in range(ticks):
            await trio.lowlevel.checkpoint()
        restart(gateway)
        rig.clock.rate = 0.01  # A backoff would now outlast the wait below.
        await running(gateway, "one", other_than=old)
        assert gateway.sources()["one"].last_error is None


async def test_calls_that_meet_a_recycling_each_run_once(rig):
    server, chance = rig.server(), random.Random(1)
    async with rig.open(one=server.entry(idle_timeout_seconds=1)) as gateway:
        for number in range(8):
            await rig.write("one", str(number))
            rig.clock.jump(1)
            for _ in range(chance.randrange(6)):
                await trio.lowlevel.checkpoint()
        assert gateway.sources()["one"].restarts == 0
    assert rig.ledger() == list("01234567")
    assert len(server.starts()) > 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_no_order_of_events_is_impossible(rig, caplog, seed):
    server, chance, calls = rig.server(), random.Random(seed), []
    keys = {"idle_timeout_seconds": 2, "breaker": {"failures": 999}}

    def kill_it():
        if pid := gateway.sources()["one"].pid:
            with suppress(ProcessLookupError):
                kill(pid)

    async with rig.open(one=server.entry(**keys)) as gateway:
        async with trio.open_nursery() as reloads:
            moves = [
                lambda n: calls.append(rig.start_write("one", str(n), seconds=chance.random() / 9)),
                lambda n: reloads.start_soon(gateway.reload, version(server, n, **keys)),
                lambda n: restart(gateway),
                lambda n: kill_it(),
                lambda n: rig.clock.jump(2),
            ]
            for number in range(80):
                chance.choices(moves, [4, 1, 1, 1, 1])[0](number)
                await trio.sleep(chance.choice([0, 0, 0.001, 0.05]))
        for call in calls:
            await call.ended()
        restart(gateway)
        await rig.start("one.sleep", seconds=AGES).under_way()
    assert len(rig.ledger()) == len(set(rig.ledger())) > 0
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
