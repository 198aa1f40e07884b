"""A server that goes silent under a call, with the keepalive's default settings."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors import CallTimeout
from hermes_actors.testing import FaultyServer, is_running
from tests.chaos.rig import AGES, pid_of, running, until
from tests.support.gateway import open_stdio_gateway, run_command, write_config

pytestmark = pytest.mark.slow


def state(gateway):
    return gateway.sources()["one"].state


async def let_pass(rig, seconds):
    """For a clock that stands still, and a server that does nothing."""
    for _ in range(seconds):
        rig.clock.jump(1)
        await wait_all_tasks_blocked()


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("keys", [{"timeout": 60}, {"timeout_ms": 60_000}])
async def test_it_is_shown_within_30_s_and_restarted_at_the_timeout(rig, era, keys):
    server = rig.server(era=era)
    async with rig.open(one=server.entry(keeps_state=False, **keys)) as gateway:
        pid = await running(gateway, "one")
        call = rig.start("one.hang")
        await until(lambda: server.received(tool="hang"))
        rig.clock.rate = 0  # Then a slow machine cannot add to the time.
        try:
            await let_pass(rig, 30)
            assert (state(gateway), gateway.sources()["one"].pid) == ("unresponsive", pid)
            await let_pass(rig, 25)
            assert (call.outcome, gateway.sources()["one"].pid) == (None, pid)
            await let_pass(rig, 11)
            assert isinstance(call.outcome, CallTimeout)
            assert gateway.sources()["one"].pid != pid
        finally:
            rig.clock.rate = 1
        await rig.write("one")
        assert (state(gateway), is_running(pid)) == ("running", False)


async def test_a_short_timeout_does_not_wait_for_the_usual_probe(rig):
    server = rig.server()
    async with rig.open(one=server.entry(timeout=2)) as gateway:
        pid = await running(gateway, "one")
        rig.start("one.hang")
        await until(lambda: server.received(tool="hang"))
        await rig.let_pass(20)
        assert gateway.sources()["one"].pid != pid


async def test_a_timeout_does_not_end_a_server_that_is_busy_with_another_call(rig):
    settings = {"policies": [{"match": "one.echo", "timeout": 2}]}
    async with rig.open(settings, one=rig.server(serial=True).entry(timeout=1000)) as gateway:
        pid = await running(gateway, "one")
        write = await rig.start_write("one").under_way()
        echo = rig.start("one.echo", text="behind")
        await rig.let_pass(250)
        assert isinstance(echo.outcome, CallTimeout)
        assert (write.outcome, state(gateway)) == (None, "unresponsive")
        write.scope.cancel()
        assert await pid_of(gateway, "one") == pid
        assert state(gateway) == "running"


async def test_a_server_that_answers_the_probe_outlives_slow_calls_and_their_timeouts(rig):
    server = rig.server(on_ping="exit")
    async with rig.open(one=server.entry(timeout=60)) as gateway:
        pid = await running(gateway, "one")
        call = await rig.start_write("one", seconds=AGES).under_way()
        for _ in range(20):
            await rig.let_pass(5)
            assert state(gateway) == "running"
        assert isinstance(call.outcome, CallTimeout)
        assert await pid_of(gateway, "one") == pid
    assert len(server.received("tools/list")) > 1


async def test_tree_shows_it(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer().entry(keepalive_interval=5)})
    async with open_stdio_gateway(config) as (_, client):
        await client.start("tools/call", name="one.hang", arguments={})
        for _ in range(40):
            if "one  unresponsive" in (await run_command("tree")).stdout:
                return
            await trio.sleep(1)
    pytest.fail("`tree` never showed it")
