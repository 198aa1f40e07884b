"""Remote servers that forget, drop, die, freeze and come back."""

import pytest
import trio

from hermes_actors import CallTimeout, OutcomeUnknown, RpcError, Unavailable
from hermes_actors.testing import freeze
from tests.chaos.rig import holdings, pid_of, until

pytestmark = pytest.mark.slow

REMOTES = [("http", "legacy"), ("http", "modern"), ("sse", "legacy"), ("websocket", "legacy")]
NEW_TOOL = {"name": "new", "inputSchema": {"type": "object"}}


@pytest.mark.parametrize("transport", ["http", "sse"])
@pytest.mark.parametrize("wording", ["404", "400_text", "400_json"])
async def test_an_expired_session_costs_its_callers_nothing(rig, transport, wording):
    async with (
        rig.server().listening(transport, expired=wording) as remote,
        rig.open(one=remote.entry()) as gateway,
    ):
        earlier = await rig.start_write("one", "earlier", seconds=1).under_way()
        await gateway.call("one.forget_sessions")
        calls = [rig.start_write("one", str(n), seconds=0) for n in range(8)]
        assert [(await call.ended()).text for call in calls] == list("01234567")
        assert (await earlier.ended()).text == "earlier"
        assert gateway.sources()["one"].restarts == 0
    assert sorted(rig.ledger()) == [*"01234567", "earlier"]


async def test_a_tools_own_talk_of_sessions_is_not_taken_for_expiry(rig):
    server = rig.server()
    async with server.listening("http") as remote, rig.open(one=remote.entry()) as gateway:
        with pytest.raises(RpcError, match="database session expired"):
            await gateway.call("one.rpc_error", {"message": "database session expired"})
    assert len(server.received(tool="rpc_error")) == 1


async def test_a_server_that_keeps_expiring_idle_sessions_is_never_parked(rig):
    server = rig.server()
    async with (
        server.listening("http", session_idle=0.3) as remote,
        rig.open(one=remote.entry()) as gateway,
    ):
        for number in range(10):
            await trio.sleep(0.31)  # The server's own clock has to pass.
            await rig.write("one", str(number))
        assert gateway.sources()["one"].restarts == 0
    assert rig.ledger() == list("0123456789")
    assert len(server.received("initialize")) > 10


@pytest.mark.parametrize(("transport", "era"), REMOTES)
async def test_a_dead_notification_stream_is_reopened_and_the_list_read_again(rig, transport, era):
    def has_new_tool():
        return "mcp__one__new" in [tool["name"] for tool in gateway.tools()]

    server = rig.server(era=era)
    async with (
        server.listening(transport) as remote,
        rig.open(one=remote.entry(keeps_state=False)) as gateway,
    ):
        if (transport, era) == ("http", "legacy"):
            await server.wait_received("GET")
        while not (await gateway.call("one.drop_streams")).structured["dropped"]:
            pass
        await until(lambda: transport == "http" or len(server.received("initialize")) == 2)
        await gateway.call("one.set_tools", {"tools": [NEW_TOOL]})
        await until(has_new_tool)
        await gateway.call("one.set_tools", {"tools": []})
        await until(lambda: not has_new_tool())


@pytest.mark.parametrize("options", [{}, {"json_replies": True}, {"resumable": True}])
async def test_an_answer_that_is_cut_off_is_resumed_or_fails_alone(rig, options):
    server = rig.server()
    async with server.listening("http", **options) as remote, rig.open(one=remote.entry()):
        bystander = rig.start_write("one", seconds=0.5)
        outcome = await rig.start("one.cut").ended()
        assert (
            outcome.text == "resumed"
            if "resumable" in options
            else isinstance(outcome, OutcomeUnknown)
        )
        assert (await bystander.ended()).text == "line"
    assert len(server.received(tool="cut")) == 1


@pytest.mark.parametrize(("transport", "era"), REMOTES)
async def test_kills_and_freezes_end_every_call_and_leak_nothing(rig, transport, era):
    server = rig.server(era=era)
    async with server.listening(transport) as remote:
        outside = holdings()
        entry = remote.entry(timeout=20, keepalive_interval=5, breaker={"failures": 99})
        async with rig.open(one=entry) as gateway:
            await pid_of(gateway, "one")
            tasks, descriptors = holdings()
            for number in range(3):
                calls = [await rig.start_write("one", f"{number}{n}").under_way() for n in range(3)]
                await remote.kill()
                assert all([isinstance(await call.ended(), OutcomeUnknown) for call in calls])
                await remote.start()
                assert await pid_of(gateway, "one") == remote.pid

            call = await rig.start_write("one", "frozen").under_way()
            with freeze(remote.pid):
                await rig.let_pass(21)
                assert isinstance(await call.ended(), CallTimeout)
                await rig.let_pass(45)
                await until(lambda: "stopped answering" in str(gateway.sources()["one"].last_error))
            assert await pid_of(gateway, "one") == remote.pid
            # Idle connections are kept for reuse, and a call, a notice and a stream may overlap.
            await until(lambda: holdings()[0] <= tasks and holdings()[1] <= descriptors + 2)
        assert holdings() == outside
    assert len(rig.ledger()) == len(set(rig.ledger())) == 10


@pytest.mark.parametrize(("transport", "era"), REMOTES)
async def test_a_server_that_was_away_for_an_hour_takes_the_next_call(rig, transport, era):
    async with (
        rig.server(era=era).listening(transport) as remote,
        rig.open(one=remote.entry()) as gateway,
    ):
        await pid_of(gateway, "one")
        await remote.kill()
        rig.clock.rate = 100
        await until(lambda: gateway.sources()["one"].state == "parked")
        rig.clock.rate = 1
        rig.clock.jump(3600)
        with pytest.raises(Unavailable, match="connection refused"):
            await gateway.call("one.whoami")
        assert gateway.tools()
        await remote.start()
        assert await pid_of(gateway, "one") == remote.pid


@pytest.mark.parametrize(("transport", "era"), REMOTES)
async def test_a_cancelled_call_is_cancelled_at_the_server(rig, transport, era):
    server = rig.server(era=era, serial=era == "modern")
    async with server.listening(transport) as remote, rig.open(one=remote.entry()) as gateway:
        (await rig.start_write("one").under_way()).scope.cancel()
        if era == "legacy":
            await server.wait_received("notifications/cancelled")
        assert await pid_of(gateway, "one") == remote.pid
    assert len(server.received("DELETE")) == ((transport, era) == ("http", "legacy"))
