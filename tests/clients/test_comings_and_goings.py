"""Clients stay apart, and get what is current, as they come and go and as servers change."""

import json
import os
import sys
from pathlib import Path

import psutil
import pytest
import trio

from hermes_actors import load_config
from hermes_actors._admin.control import answer_owner
from hermes_actors._calls.client import Features
from hermes_actors._config.models import Place
from hermes_actors._protocol.codec import encode
from hermes_actors._sources.clients import Arrival
from hermes_actors._store.tables import approvals
from tests.chaos.rig import until
from tests.clients.local import folder, open_idle_gateway, open_local, whoami
from tests.support.client import RpcFailure, text_of
from tests.support.gateway import write_config

MIRROR = str(Path(__file__).with_name("mirror.py"))
CHANGED = "notifications/tools/list_changed"


@pytest.fixture
def mode(tmp_path):
    return tmp_path / "mode"


@pytest.fixture
def mirror(mode):
    def entry(env=(), **keys):
        env = {"MODE": str(mode), **dict(env)}
        return {"command": sys.executable, "args": ["-S", MIRROR], "env": env, **keys}

    return entry


async def reload(rig, settings=None, **entries):
    config = load_config(write_config(rig.folder, entries, **settings or {}))
    return await rig.gateway.reload(config)


async def command(gateway, cwd, **env):
    params = {"name": "one.whoami", "arguments": {}, "folder": str(cwd), "env": os.environ | env}
    result = json.loads(encode(await answer_owner(gateway._core, None, "call", params)))
    return text_of(result) if result.get("isError") else result["structuredContent"]


def instances(gateway):
    return list(gateway._core.clients.instances())


async def test_a_stateless_server_that_becomes_a_program_is_not_shared(rig, mirror, shop, blog):
    async with (
        rig.server(era="modern").listening("http") as remote,
        open_idle_gateway(rig, one=remote.entry()) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, blog) as b,
    ):
        await whoami(a), await whoami(b)
        await reload(rig, one=mirror())
        assert [(await whoami(client))["folder"] for client in (b, a)] == ["blog", "shop"]


@pytest.mark.parametrize("capabilities", [{}, {"roots": {}}])
async def test_nor_is_one_that_begins_to_keep_sessions(rig, shop, blog, capabilities):
    async with (
        rig.server(era="modern").listening("http") as stateless,
        rig.server(era="legacy").listening("http") as stateful,
        open_idle_gateway(rig, one=stateless.entry()) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, blog, capabilities=capabilities) as b,
    ):
        await whoami(a), await whoami(b)
        await reload(rig, one=stateful.entry())
        await whoami(b), await whoami(a)
        async with open_local(gateway, shop) as c:
            await whoami(c)
            assert len({it.state.snapshot.session.id for it in instances(gateway)}) == 3


async def test_a_command_never_has_an_earlier_commands_variables(rig, mirror, shop):
    async def call_with(value):
        seen[value] = (await command(gateway, shop, WHICH=value))["db"]

    seen, entry = {}, mirror({"DB": "${WHICH}"}, inherit_env=["PROFILE"])
    async with open_idle_gateway(rig, one=entry) as gateway:
        first = await command(gateway, shop, WHICH="x", PROFILE="prod")
        assert (await command(gateway, shop, WHICH="x", PROFILE="dev"))["profile"] == "dev"
        assert await command(gateway, shop, WHICH="x", PROFILE="prod", UNSEEN="1") == first
        assert "WHICH" in await command(gateway, shop)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(call_with, "a")
            nursery.start_soon(call_with, "b")
        assert seen == {"a": "a", "b": "b"}


async def test_lists_are_not_shared_between_environments(rig, mirror, shop):
    async with (
        open_idle_gateway(rig, one=mirror(inherit_env=True)) as gateway,
        open_local(gateway, shop, env={"PROFILE": "prod"}, source="one") as a,
    ):
        await a.request("resources/list")
        async with open_local(gateway, shop, env={"PROFILE": "dev"}, source="one") as b:
            assert b.greeting["instructions"] == "The account is dev."
            assert sorted(await b.tool_names()) == ["only_dev", "whoami"]
            assert (await b.request("resources/list"))["resources"][0]["uri"] == "db://dev"


async def test_another_window_has_the_remembered_list(rig, mirror, mode, shop):
    for window in "12":
        env = {"TERM_SESSION_ID": window, "VSCODE_PID": window, "SHLVL": window}
        async with (
            open_idle_gateway(rig, one=mirror(inherit_env=True)) as gateway,
            open_local(gateway, shop, env=env, source="one") as client,
        ):
            assert "whoami" in await client.tool_names()
        mode.write_text("broken")


@pytest.mark.parametrize("is_used", [True, False])
async def test_a_later_client_is_told_of_an_upgrade(rig, mirror, mode, shop, is_used):
    async with (
        open_idle_gateway(rig, one=mirror()) as gateway,
        open_local(gateway, shop, source="one") as a,
    ):
        await (a.call("whoami") if is_used else a.tool_names())
        mode.write_text("2")
        rig.clock.jump(700)
        await until(lambda: is_used or not instances(gateway)[0].is_running)
        async with open_local(gateway, shop, source="one") as b:
            if "only_none2" not in await b.tool_names():
                assert b.greeting["capabilities"]["tools"] == {"listChanged": True}
                await b.wait_notified(CHANGED)
            assert "only_none2" in await b.tool_names()


async def test_a_client_that_is_moved_off_a_broken_instance_still_lists(rig, mirror, mode, shop):
    async with (
        open_idle_gateway(rig, one=mirror()) as gateway,
        open_local(gateway, shop, source="one") as a,
        open_local(gateway, shop, source="one") as b,
    ):
        tools = await b.tool_names()
        mode.write_text("broken")
        await reload(rig, one=mirror({"NEW": "1"}))
        await a.start("tools/call", name="whoami", arguments={})
        await until(lambda: len(instances(gateway)) == 2)
        assert await b.tool_names() == tools


async def test_a_server_that_had_no_room_comes_when_there_is(rig, mirror, shop, blog):
    async def occupy(task_status):
        async with open_local(gateway, shop) as a:
            await whoami(a)
            task_status.started()
            await leave.wait()

    leave, settings = trio.Event(), {"limits": {"max_instances": 1}}
    async with (
        open_idle_gateway(rig, settings, one=mirror()) as gateway,
        trio.open_nursery() as nursery,
    ):
        await nursery.start(occupy)
        async with open_local(gateway, blog) as b:
            assert await b.tool_names() == []
            assert "max_instances" in text_of(await b.call("one.whoami"))
            leave.set()
            await b.wait_notified(CHANGED)
            assert (await whoami(b))["folder"] == "blog"


@pytest.mark.parametrize("turns", range(5))
async def test_a_client_that_leaves_during_a_reload_leaves_no_process(
    rig, mirror, shop, blog, turns
):
    async def leave():
        pool = clients.pools["one"]
        while not pool.seat_of(b).is_running or pool.seat_of(b) is before:
            await trio.lowlevel.checkpoint()
        for _ in range(turns):
            await trio.lowlevel.checkpoint()
        b.release()

    async with open_idle_gateway(rig, one=mirror()) as gateway:
        clients = gateway._core.clients
        arrivals = [Arrival(place=Place(it, dict(os.environ))) for it in (shop, blog)]
        _, b = [await clients.open_local("owner", it, Features(), None) for it in arrivals]
        before, own = clients.pools["one"].seat_of(b), {"one": mirror({"NEW": "1"})}
        async with trio.open_nursery() as nursery:
            nursery.start_soon(leave)
            await reload(rig, {"projects": {str(blog): {"mcp_servers": own}}}, one=mirror())
        await until(lambda: len(clients.pools["one"].subtree.statistics().children) == 1)
        assert str(blog) not in [child.cwd() for child in psutil.Process().children()]


async def test_a_new_client_does_not_inherit_a_parked_server(rig, mirror, mode, shop):
    def is_parked():
        rig.clock.jump(1)
        return instances(gateway)[0].status().state == "parked"

    mode.write_text("broken")
    async with open_idle_gateway(rig, one=mirror()) as gateway, open_local(gateway, shop):
        await until(is_parked)
        mode.unlink()
        async with open_local(gateway, shop) as b:
            assert (await whoami(b))["folder"] == "shop"


async def test_adding_a_project_restarts_nothing_else(rig, mirror, shop):
    async with (
        open_idle_gateway(rig, one=mirror()) as gateway,
        open_local(gateway, folder(shop, "src")) as client,
    ):
        before = await whoami(client)
        await reload(rig, {"projects": {str(shop): {"mcp_servers": {"b": mirror()}}}}, one=mirror())
        assert await whoami(client) == before


@pytest.mark.parametrize("connection", ["shared", "per_agent"])
@pytest.mark.parametrize(("change", "stays"), [({"pin": True}, True), ({"env": {"A": "1"}}, False)])
async def test_a_reload_between_two_clients_of_one_instance(
    rig, mirror, shop, connection, change, stays
):
    async with open_idle_gateway(rig, one=mirror(connection=connection)) as gateway:
        async with open_local(gateway, shop) as a:
            before = await whoami(a)
        await reload(rig, one=mirror(connection=connection, **change))
        assert len(instances(gateway)) == stays
        async with open_local(gateway, shop) as b:
            assert (await whoami(b) == before) == stays


async def test_an_entry_that_is_kept_takes_up_its_rules_and_says_so(rig, mirror, shop, monkeypatch):
    async with (
        open_idle_gateway(rig, one=mirror()) as gateway,
        open_local(gateway, shop) as client,
    ):
        await whoami(client)
        with monkeypatch.context() as only_the_gateway:
            only_the_gateway.setenv("WHICH", "x")
            entry = mirror({"DB": "${WHICH}"}, tools={"exclude": ["whoami"]})
            config = load_config(write_config(rig.folder, {"one": entry}))
        await gateway.reload(config)
        assert "mcp__one__whoami" not in await client.tool_names()
        [it] = (await answer_owner(gateway._core, None, "status", {}))["clients"]
        assert "WHICH" in it["refused"]["one"]


async def test_a_folder_that_is_gone_is_not_named(rig, mirror, caplog):
    gone = rig.folder / "a-telling-path/shop"
    async with open_idle_gateway(rig, one=mirror()) as gateway, open_local(gateway, gone) as client:
        assert "folder is gone" in text_of(await client.call("one.whoami"))
    stored = b"".join(path.read_bytes() for path in rig.home.rglob("*") if path.is_file())
    assert gone.parent.name not in caplog.text + stored.decode("latin-1")


async def test_a_source_as_itself_passes_on_a_list_that_fails(rig, mirror, mode, shop):
    mode.write_text("locked")
    async with (
        open_idle_gateway(rig, one=mirror()) as gateway,
        open_local(gateway, shop, source="one") as client,
    ):
        with pytest.raises(RpcFailure, match="database is locked"):
            await client.request("resources/list")


async def test_approvals_tell_clients_apart_and_grants_projects(rig, mirror, shop, blog):
    async def ask(client):
        count = len(core.calls.approvals)
        request = await client.start("tools/call", name="one.whoami", arguments={})
        while len(waiting := await core.store.reader.run(approvals.waiting)) <= count:
            await trio.lowlevel.checkpoint()
        return request, waiting[-1]

    async def decide(question, decision):
        await core.store.writer.run(approvals.decide, question.id, approvals.Verdict(decision, "x"))

    async with (
        open_idle_gateway(rig, one=mirror(approval="required")) as gateway,
        open_local(gateway, shop, pid=1) as a,
        open_local(gateway, shop, pid=2) as twin,
        open_local(gateway, blog) as b,
    ):
        core = gateway._core
        held = {client: await ask(client) for client in (a, twin)}
        for client, (request, question) in held.items():
            assert question.what.startswith("one.whoami in shop-")
            await decide(question, "always")
            assert not (await client.finish(request)).get("isError")

        request, question = await ask(b)
        await decide(question, "always")
        await b.finish(request)
        assert [(await whoami(client))["folder"] for client in (a, b)] == ["shop", "blog"]


@pytest.mark.parametrize("depth", ["sources", "pool"])
async def test_an_instance_goes_with_a_client_that_leaves_during_a_restart(rig, depth):
    async def slow_to_stop(ctx):
        ctx.ready()
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                is_stopping.set()
                await has_left.wait()

    def instances():
        return [it.name for it in pool.subtree.statistics().children if "instance" in it.name]

    is_stopping, has_left = trio.Event(), trio.Event()
    async with (
        open_idle_gateway(rig, one=rig.server().entry()) as gateway,
        open_local(gateway, folder(rig.folder, "staying")) as staying,
    ):
        await whoami(staying)
        pool = gateway._core.clients.pools["one"]
        own = instances()
        async with open_local(gateway, folder(rig.folder, "leaving")) as leaving:
            await whoami(leaving)
            await pool.subtree.spawn(slow_to_stop, stop_timeout=60)
            (pool.subtree if depth == "pool" else gateway._core.sources.supervisor).restart_soon()
            await is_stopping.wait()
        has_left.set()
        await until(lambda: instances() == own)
        await until(lambda: gateway.sources()["one"].pid)


async def test_an_agents_first_call_is_served_although_a_restart_cuts_its_seating_short(rig):
    settings = {"agents": {"a": {}}}
    async with open_idle_gateway(rig, settings, one=rig.server().entry()) as gateway:
        core = gateway._core
        async with core.clients._seating:
            core.clients.of_agent(core.principal("a").agent)
            await until(lambda: core.clients._seating.statistics().tasks_waiting)
            core.sources.supervisor.restart_soon()
            await until(lambda: core.sources.supervisor.statistics().restarts)
        await until(lambda: gateway.sources().get("one") and gateway.sources()["one"].tools)
        assert (await gateway.call("one.echo", {"text": "hi"}, agent="a")).text == "hi"
