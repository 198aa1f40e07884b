"""`state_reset`: who gets it, and that it comes once and unsent."""

import pytest

from hermes_actors import OutcomeUnknown, StateReset, load_config, open_gateway
from hermes_actors._protocol.requests import ConnectionLost
from hermes_actors.testing import kill, wait_gone
from tests.chaos.rig import AGES, pid_of, running


async def kill_unnoticed(gateway):
    kill(old := await pid_of(gateway, "one"))
    await running(gateway, "one", other_than=old)


async def test_the_next_write_is_refused_once_and_reads_go_on(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        await rig.write("one", "begin")
        await kill_unnoticed(gateway)
        assert (await gateway.call("one.echo", {"text": "read"})).text == "read"
        refusal = await rig.start_write("one", "delete", seconds=0).ended()
        assert (type(refusal), refusal.may_have_run) == (StateReset, False)
        await rig.write("one", "begin again")
    assert rig.ledger() == ["begin", "begin again"]


async def test_nobody_is_asked_to_approve_a_write_that_would_be_refused(rig):
    async def approve(request):
        asked.append(request.arguments["line"])
        return True

    asked, policies = [], [{"match": "one.write", "approval": "required"}]
    config = {"mcp_servers": {"one": rig.server().entry()}, "gateway": {"policies": policies}}
    write = {"path": str(rig.folder / "file"), "seconds": 0}
    async with open_gateway(load_config(config), on_approval=approve) as gateway:
        await gateway.call("one.write", write | {"line": "begin"})
        await kill_unnoticed(gateway)
        with pytest.raises(StateReset):
            await gateway.call("one.write", write | {"line": "delete"})
        await gateway.call("one.write", write | {"line": "begin again"})
    assert asked == ["begin", "begin again"]


async def test_a_read_that_was_retried_has_told_its_client_nothing(rig):
    async with rig.open(one=(server := rig.server()).entry()) as gateway:
        await rig.write("one")
        async with rig.hold(server, "one.read") as read:
            kill(gateway.sources()["one"].pid)
            await server.wait_received(tool="read", count=2)
        assert not read.outcome.is_error
        assert isinstance(await rig.start_write("one", seconds=0).ended(), StateReset)


async def test_a_reload_that_restarts_the_server_is_told_too(rig):
    server = rig.server()
    async with rig.open(one=server.entry()) as gateway:
        await rig.write("one")
        await gateway.reload(load_config({"mcp_servers": {"one": server.entry(env={"A": "b"})}}))
        assert isinstance(await rig.start_write("one", seconds=0).ended(), StateReset)


async def test_each_client_of_a_shared_instance_is_told_if_it_has_written(rig):
    entry = rig.server().entry(connection="shared")
    async with rig.open({"agents": {name: {} for name in "abc"}}, one=entry) as gateway:
        write = {"path": str(rig.folder / "file"), "line": "", "seconds": 0}
        for agent in "ab":
            await gateway.call("one.write", write, agent=agent)
        await kill_unnoticed(gateway)
        await gateway.call("one.write", write, agent="c")
        for agent in "ab":
            with pytest.raises(StateReset):
                await gateway.call("one.write", write, agent=agent)


async def test_none_for_a_client_that_has_had_an_error(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        cut_off = await rig.start_write("one", "first", seconds=AGES).under_way()
        kill(gateway.sources()["one"].pid)
        assert isinstance(await cut_off.ended(), OutcomeUnknown)
        await rig.write("one", "second")


async def test_none_for_a_client_that_has_only_read(rig):
    async with rig.open(one=rig.server().entry()) as gateway:
        await kill_unnoticed(gateway)
        await rig.write("one")


async def test_none_for_a_server_that_keeps_no_state(rig):
    async with rig.open(one=rig.server().entry(keeps_state=False)) as gateway:
        await rig.write("one")
        await kill_unnoticed(gateway)
        await rig.write("one")


@pytest.mark.parametrize("key", ["idle_timeout_seconds", "max_lifetime_seconds"])
async def test_none_after_a_recycling(rig, key):
    async with rig.open(one=rig.server().entry(**{key: 50})) as gateway:
        await rig.write("one")
        pid = await pid_of(gateway, "one")
        rig.clock.jump(51)
        await wait_gone(pid)
        await rig.write("one")


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_none_for_an_expired_or_a_stateless_remote_session(rig, era):
    async with rig.server(era=era).listening("http") as remote, rig.open(one=remote.entry()) as it:
        await rig.write("one")
        if era == "legacy":
            await it.call("one.forget_sessions")
        else:
            it._core.sources.restart("one")
        await rig.write("one")


async def test_an_error_that_comes_before_its_session_is_known_to_be_lost_has_told_the_client(rig):
    async with rig.server().listening("http") as remote, rig.open(one=remote.entry()) as gateway:
        [instance] = gateway._core.clients.instances()
        write = await rig.start_write("one", "cut off").under_way()
        session = instance.state.ready_session()
        [request] = session.peer._pending.values()
        request.settle(ConnectionLost("broke off its answer"))
        assert isinstance(await write.ended(), OutcomeUnknown)
        session.close("cannot be reached")
        await rig.write("one", "again")
