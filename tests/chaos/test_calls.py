import pytest
from trio.testing import wait_all_tasks_blocked

from hermes_actors import CallTimeout
from tests.chaos.rig import AGES, pid_of, running, until
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, write_config

either_era = pytest.mark.parametrize("era", ["legacy", "modern"])


async def assert_cancelled(server, tool):
    [notice] = await until(lambda: server.received("notifications/cancelled"))
    assert notice.message["params"]["requestId"] == server.received(tool=tool)[0].message["id"]


async def test_calls_to_one_server_overlap(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        calls = [rig.start_write("one") for _ in range(10)]
        for call in calls:
            await call.under_way()
        assert (await gateway.call("one.echo", {"text": "past them"})).text == "past them"
        assert [call.outcome for call in calls] == [None] * 10


async def test_a_serial_server_gets_one_call_at_a_time_in_order(rig):
    server = rig.server()
    async with rig.open(one=server.entry(supports_parallel_tool_calls=False)):
        first = await rig.start_write("one", "first").under_way()
        queued = {}
        for line in ["second", "withdrawn", "third", "fourth"]:
            queued[line] = rig.start_write("one", line, seconds=0)
            await rig.let_pass(1)
        assert len(server.received("tools/call")) == 1
        queued.pop("withdrawn").scope.cancel()
        await wait_all_tasks_blocked()
        first.scope.cancel()
        assert [(await call.ended()).text for call in queued.values()] == list(queued)
        assert rig.ledger() == ["first", "second", "third", "fourth"]


@either_era
async def test_a_timeout_reaches_the_server(rig, era):
    server = rig.server(era=era)
    async with rig.open(one=server.entry(timeout=60)) as gateway:
        pid = await pid_of(gateway, "one")
        call = await rig.start_write("one").under_way()
        await rig.let_pass(40)
        assert call.outcome is None
        rig.clock.jump(20)
        error = await call.ended()
        assert isinstance(error, CallTimeout)
        assert error.may_have_run
        await assert_cancelled(server, "write")
        assert await pid_of(gateway, "one") == pid
        assert rig.ledger() == ["line"]


@either_era
async def test_a_cancellation_reaches_the_server(rig, era):
    server = rig.server(era=era)
    async with rig.open(one=server.entry()):
        doomed = await rig.start_write("one").under_way()
        spared = await rig.start_write("one").under_way()
        doomed.scope.cancel()
        await assert_cancelled(server, "write")
        await rig.write("one")
        assert spared.outcome is None


async def test_an_answer_that_comes_after_its_cancellation_goes_to_nobody(rig):
    # Being serial, the server sends the late answer just before the next call's.
    async with rig.open(one=(server := rig.server(serial=True)).entry()) as gateway:
        pid = await running(gateway, "one")
        async with rig.hold(server, "one.write", block=True) as late:
            late.scope.cancel()
            following = rig.start("one.echo", text="mine")
            await wait_all_tasks_blocked()
        assert (await following.ended()).text == "mine"
        assert await pid_of(gateway, "one") == pid


@either_era
async def test_a_client_gets_progress_in_order_and_can_cancel(rig, era):
    server = rig.server(era=era)
    config = write_config(rig.folder, {"one": server.entry()})
    async with open_stdio_gateway(config, era=era) as (_, client):
        params = {"name": "mcp__one__progress", "arguments": {"steps": 300}}
        ids = [await client.start("tools/call", progress=True, **params) for _ in range(3)]
        for request_id in ids:
            assert text_of(await client.finish(request_id)) == "done"
            answered_at = [message.get("id") for message in client.received].index(request_id)
            before = [message.get("params", {}) for message in client.received[:answered_at]]
            steps = [p["progress"] for p in before if p.get("progressToken") == request_id]
            assert steps == list(range(1, 301))

        await client.cancel(await client.start_call("mcp__one__sleep", seconds=AGES))
        await assert_cancelled(server, "sleep")
