import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors import RpcError, Unavailable
from hermes_actors.actors import RestartScheduled
from hermes_actors.testing import kill
from tests.chaos.rig import pid_of, running, until

# The longest wait after each failure in a row. Jitter takes up to a quarter off.
WAITS = [0, 0.25, 0.5, 1, 2, 4, 8, 30]


async def next_wait(events):
    async for event in events:
        if isinstance(event, RestartScheduled):
            await wait_all_tasks_blocked()
            return event.delay
    raise AssertionError("the events ended")


async def kill_and_skip_the_wait(rig, events):
    pid = await running(rig.gateway, "one")
    kill(pid)
    wait = await next_wait(events)
    rig.clock.jump(wait)
    await running(rig.gateway, "one", other_than=pid)
    return wait


async def test_an_outage_backs_off_parks_and_is_probed_until_it_is_over(rig):
    outage = rig.folder / "outage"
    server = rig.server(fail_while=outage, exit_status=9)
    async with rig.open(one=server.entry(protocol="legacy"), other=rig.server().entry()) as gateway:
        await gateway.wait_started()
        tools = gateway.tools()
        other = await pid_of(gateway, "other")
        with gateway.events() as events:
            outage.touch()
            kill(await pid_of(gateway, "one"))
            waits = []
            for longest in [*WAITS, *[30] * 12]:
                rig.clock.jump(waits[-1] if waits else 0)
                waits.append(await next_wait(events))
                assert 0.75 * longest <= waits[-1] <= longest
                assert (gateway.sources()["one"].state == "parked") == (longest == 30)
            assert len(set(waits[-12:])) > 1

            await rig.let_pass(10)
            assert len(server.starts()) == len(waits)
            assert gateway.tools() == tools
            began = trio.current_time()
            with pytest.raises(Unavailable, match="status 9") as caught:
                await gateway.call("one.write", {"path": "unused", "line": "unused"})
            assert trio.current_time() - began < 3
            assert not caught.value.may_have_run

            outage.unlink()
            rig.clock.jump(20)
            await running(gateway, "one")
            await rig.write("one")
            assert await kill_and_skip_the_wait(rig, events) == 0
        assert await pid_of(gateway, "other") == other


@pytest.mark.parametrize("moment", ["exit_after_handshake", "exit_after_listing"])
async def test_a_handshake_does_not_clear_the_count(rig, moment):
    server = rig.server(on_start=moment)
    async with rig.open(one=server.entry(protocol="legacy")) as gateway:
        with gateway.events() as events:
            while (wait := await next_wait(events)) <= 8:
                rig.clock.jump(wait)
        assert gateway.sources()["one"].state == "parked"
        assert len(server.received("initialize")) == len(WAITS)


@pytest.mark.parametrize("proof", ["result", "tool error", "rpc error", "uptime"])
async def test_an_answered_call_or_thirty_seconds_of_uptime_clears_the_count(rig, proof):
    async with rig.open(one=rig.server().entry()) as gateway:
        with gateway.events() as events:
            assert await kill_and_skip_the_wait(rig, events) == 0
            await rig.let_pass(20)
            assert await kill_and_skip_the_wait(rig, events) > 0
            match proof:
                case "result":
                    await rig.write("one")
                case "tool error":
                    await gateway.call("one.fail")
                case "rpc error":
                    with pytest.raises(RpcError):
                        await gateway.call("one.rpc_error")
                case "uptime":
                    await rig.let_pass(31)
            assert await kill_and_skip_the_wait(rig, events) == 0


async def test_a_call_waits_only_briefly_for_a_restart(rig):
    outage = rig.folder / "outage"
    async with rig.open(one=rig.server(fail_while=outage).entry()) as gateway:
        outage.touch()
        kill(await pid_of(gateway, "one"))
        await until(lambda: gateway.sources()["one"].last_error)
        call = rig.start_write("one")
        await rig.let_pass(1)
        assert call.outcome is None
        rig.clock.rate = 10
        began = trio.current_time()
        error = await call.ended()
        assert isinstance(error, Unavailable)
        assert not error.may_have_run
        assert trio.current_time() - began < 60
