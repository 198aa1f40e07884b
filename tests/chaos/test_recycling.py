import pytest

from hermes_actors.testing import is_running
from tests.chaos.rig import family, pid_of, running, until

either_limit = pytest.mark.parametrize("limit", ["idle_timeout_seconds", "max_lifetime_seconds"])


async def recycled(gateway, start):
    await until(lambda: not any(map(is_running, family(start))))
    assert gateway.sources()["one"].state == "idle"


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_an_idle_server_is_stopped_until_the_next_call(rig, era):
    server = rig.server(era=era, grandchild="group")
    async with rig.open(one=server.entry(idle_timeout_seconds=60, keepalive_interval=5)) as gateway:
        pid = await running(gateway, "one")
        tools = gateway.tools()
        for _ in range(3):
            await rig.let_pass(40)
            assert await pid_of(gateway, "one") == pid
        await rig.let_pass(61)  # The keepalive's probes do not count as use.
        await recycled(gateway, server.starts()[0])
        await rig.let_pass(100)
        assert len(server.starts()) == 1
        assert gateway.tools() == tools

        calls = [rig.start("one.whoami") for _ in range(5)]
        pids = {(await call.ended()).structured["pid"] for call in calls}
        assert pids == {start.pid for start in server.starts()[1:]}
        assert len(pids) == 1
        status = gateway.sources()["one"]
        assert (status.state, status.restarts, status.last_error) == ("running", 0, None)


async def test_use_does_not_extend_a_lifetime(rig):
    server = rig.server()
    async with rig.open(one=server.entry(max_lifetime_seconds=60)) as gateway:
        pid = await running(gateway, "one")
        await rig.let_pass(40)
        assert await pid_of(gateway, "one") == pid
        await rig.let_pass(21)
        # The old process may still be on its way out.
        assert await pid_of(gateway, "one") != pid
        assert not is_running(pid)


@either_limit
async def test_a_server_is_never_recycled_during_a_call(rig, limit):
    server = rig.server()
    async with rig.open(one=server.entry(**{limit: 30})) as gateway:
        call = await rig.start_write("one").under_way()
        await rig.let_pass(150)
        assert call.outcome is None
        assert gateway.sources()["one"].pid == server.starts()[0].pid
        call.scope.cancel()
        await rig.let_pass(31)
        await recycled(gateway, server.starts()[0])


async def test_calls_that_follow_without_a_pause_do_not_extend_a_lifetime(rig):
    async with rig.open(one=rig.server().entry(max_lifetime_seconds=60)) as gateway:
        pids = set()
        for _ in range(20):
            pids.add(await pid_of(gateway, "one"))
            rig.clock.jump(10)
        assert len(pids) >= 3


async def test_a_server_that_fails_to_wake_is_restarted_like_any_other(rig):
    outage = rig.folder / "outage"
    server = rig.server(fail_while=outage)
    async with rig.open(one=server.entry(idle_timeout_seconds=60)) as gateway:
        await running(gateway, "one")
        await rig.let_pass(61)
        await recycled(gateway, server.starts()[0])
        outage.touch()
        call = rig.start("one.echo", text="awake")
        await until(lambda: gateway.sources()["one"].last_error)
        outage.unlink()
        assert (await call.ended()).text == "awake"
