import pytest

from hermes_actors import CallTimeout, OutcomeUnknown
from hermes_actors.testing import freeze, is_running
from tests.chaos.rig import AGES, pid_of, running, until


def is_connected(gateway, pid):
    return gateway.sources()["one"].pid == pid


async def test_the_interval_is_three_minutes_by_default_and_five_seconds_at_least(rig):
    usual, eager = rig.server(), rig.server()
    async with rig.open(usual=usual.entry(), eager=eager.entry(keepalive_interval=0.1)) as gateway:
        await gateway.wait_started()
        await rig.let_pass(160)
        assert not usual.received("ping")
        assert 20 <= len(eager.received("ping")) <= 36
        await rig.let_pass(25)
        assert len(usual.received("ping")) == 1


@pytest.mark.parametrize(
    ("options", "probe"),
    [
        ({}, "ping"),
        ({"on_ping": "error"}, "ping"),
        ({"on_ping": "ignore"}, "tools/list"),
        ({"era": "modern"}, "server/discover"),
    ],
)
async def test_a_quiet_server_is_probed_and_left_alone(rig, options, probe):
    server = rig.server(**options)
    async with rig.open(one=server.entry(keepalive_interval=5)) as gateway:
        pid = await running(gateway, "one")
        await rig.let_pass(120)
        assert len(server.received(probe)) >= 8
        assert await pid_of(gateway, "one") == pid


async def test_a_ping_that_killed_a_server_is_not_repeated(rig):
    server = rig.server(on_ping="exit")
    async with rig.open(one=server.entry(keepalive_interval=5)) as gateway:
        await running(gateway, "one")
        await rig.let_pass(6)
        await until(lambda: len(server.starts()) == 2)
        pid = await running(gateway, "one")
        await rig.let_pass(60)
        assert len(server.received("ping")) == 1
        assert len(server.received("tools/list")) >= 6
        assert await pid_of(gateway, "one") == pid


async def test_a_server_that_is_too_busy_to_answer_is_left_alone(rig):
    server = rig.server(serial=True)
    async with rig.open(one=server.entry(keepalive_interval=5, timeout=1000)) as gateway:
        pid = await running(gateway, "one")
        call = await rig.start_write("one").under_way()
        await rig.let_pass(400)
        assert server.received("ping")
        assert call.outcome is None
        call.scope.cancel()
        assert await pid_of(gateway, "one") == pid


async def test_work_that_its_caller_gave_up_excuses_silence_until_the_timeout(rig):
    server = rig.server(serial=True)
    async with rig.open(one=server.entry(keepalive_interval=5, timeout=200)) as gateway:
        pid = await running(gateway, "one")
        call = await rig.start("one.sleep", seconds=AGES, block=True).under_way()
        call.scope.cancel()
        await rig.let_pass(190)
        assert is_connected(gateway, pid)
        await rig.let_pass(55)
        assert not is_connected(gateway, pid)


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_hung_server_is_replaced_although_calls_keep_coming(rig, era):
    server = rig.server(era=era)
    async with rig.open(one=server.entry(keepalive_interval=5, timeout=60)) as gateway:
        pid = await running(gateway, "one")
        cause = rig.start("one.hang")
        await until(lambda: server.received(tool="hang"))
        await rig.let_pass(50)
        later = rig.start_write("one")
        await rig.let_pass(20)
        assert isinstance(cause.outcome, CallTimeout)
        assert isinstance(later.outcome, OutcomeUnknown)
        assert "stopped answering" in str(later.outcome)
        await running(gateway, "one", other_than=pid)
        assert not is_running(pid)
        await rig.write("one")


async def test_a_frozen_server_is_replaced_without_the_usual_patience(rig):
    async with rig.open(one=rig.server().entry(keepalive_interval=5)) as gateway:
        pid = await running(gateway, "one")
        with freeze(pid):
            await rig.let_pass(22)
            assert not is_connected(gateway, pid)
            await running(gateway, "one", other_than=pid)
            assert not is_running(pid)
        await rig.write("one")
