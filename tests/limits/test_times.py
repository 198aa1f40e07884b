"""Limits of time. The clock stands still between its jumps, so the machine's speed is no matter."""

import threading
from contextlib import contextmanager

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from hermes_actors import ConfigError, OutcomeUnknown, UnknownTool, load_config
from hermes_actors._gateway import middleware
from hermes_actors._observe.redaction import Redactor
from hermes_actors._program.serving import serve
from hermes_actors._store.tables import results
from tests.chaos.rig import AGES, until
from tests.chaos.test_relisting import Lister
from tests.clients.local import open_idle_gateway, open_local
from tests.sources.test_openapi import shop
from tests.support.gateway import ANONYMOUS, write_config
from tests.support.web import JSON, open_http

pytestmark = pytest.mark.slow

HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}


@contextmanager
def standing_still(rig):
    rig.clock.rate = 0
    try:
        yield
    finally:
        rig.clock.rate = 1


async def jump(rig, seconds):
    await wait_all_tasks_blocked()
    rig.clock.jump(seconds)
    await wait_all_tasks_blocked()


async def test_idle_sessions(rig):
    async def on_listening(core, port):
        addresses.append(f"http://127.0.0.1:{port}")

    async def post(path, body, session=None):
        headers = JSON | {"connection": "close"} | ({"mcp-session-id": session} if session else {})
        return await http.post(addresses[0] + path, json=body, headers=headers)

    addresses = []
    path = write_config(rig.folder, port=0, agents=ANONYMOUS, limits={"max_sessions": 1})
    options = {"load": lambda: load_config(path), "on_listening": on_listening}
    async with trio.open_nursery() as nursery, open_http() as http:
        nursery.start_soon(lambda: serve(load_config(path), rig.home, Redactor(), **options))
        await until(lambda: addresses)
        with standing_still(rig):
            assert (await post("/mcp", HELLO)).status_code == 200
            await jump(rig, 59.9)
            assert (await post("/mcp", HELLO)).status_code == 503
            await jump(rig, 0.2)
            session = (await post("/mcp", HELLO)).headers["mcp-session-id"]
            for seconds, status in [(1799.9, 200), (1800.1, 404)]:
                await jump(rig, seconds)
                response = await post("/mcp", HELLO | {"method": "ping"}, session)
                assert response.status_code == status
        nursery.cancel_scope.cancel()


async def test_a_task_is_waited_for_50_s_and_runs_an_hour(rig):
    server = rig.server()
    settings = {"policies": [{"match": "one.sleep", "mode": "async"}]}
    async with rig.open(settings, one=server.entry(keepalive_interval=AGES)) as gateway:
        await gateway.wait_started()
        with standing_still(rig):
            task = (await gateway.call("one.sleep", {"seconds": AGES})).structured["task_id"]
            waiting = rig.start("task_status", task_id=task, wait_seconds=51)
            await jump(rig, 49.9)
            assert waiting.outcome is None
            await jump(rig, 0.2)
            assert waiting.outcome.structured["status"] == "working"
            await jump(rig, 3549.8)
            assert not server.received("notifications/cancelled")
            status = await gateway.call("task_status", {"task_id": task})
            assert status.structured["status"] == "working"
            await jump(rig, 0.2)
            status = await gateway.call("task_status", {"task_id": task, "wait_seconds": 1})
            assert status.structured["status"] != "working"
            assert "timeout" in status.text


async def test_a_spec_has_60_s_to_arrive(rig, api):
    api.answers["/"] = "hang"
    async with rig.open() as gateway, trio.open_nursery() as nursery:
        with standing_still(rig):
            nursery.start_soon(gateway.reload, load_config({"gateway": shop(api.url)}))
            while not api.requests:
                await wait_all_tasks_blocked(0.01)
            await jump(rig, 59.9)
            assert gateway.sources()["shop"].last_error is None
            await jump(rig, 0.2)
            while not (error := gateway.sources()["shop"].last_error):
                await wait_all_tasks_blocked(0.01)
        assert "was not read within 60 s" in error
        nursery.cancel_scope.cancel()


async def test_a_call_takes_32_rounds_of_input(rig):
    server = rig.server(era="modern")
    asking = {"resultType": "input_required", "requestState": "again"}
    async with rig.open(one=server.entry(timeout=AGES)) as gateway:
        await gateway.wait_started()
        rig.clock.rate = 10  # For the pauses between the rounds.
        with pytest.raises(OutcomeUnknown, match="32 times over"):
            await gateway.call("one.raw", {"result": asking})
        assert len(server.received("tools/call")) == 32


async def test_middleware_has_60_s_to_load(rig, monkeypatch):
    async def reload():
        with pytest.raises(ConfigError, match="over 60 s"):
            await gateway.reload(load_config(write_config(rig.folder, middleware=["m.py:guard"])))
        refused.set()

    began, may_end, refused = threading.Event(), threading.Event(), trio.Event()
    monkeypatch.setattr(middleware, "load_middleware", lambda *_: began.set() or may_end.wait(60))
    (rig.folder / "m.py").touch()
    async with rig.open() as gateway, trio.open_nursery() as nursery:
        with standing_still(rig):
            nursery.start_soon(reload)
            await trio.to_thread.run_sync(began.wait, 60)
            await jump(rig, 59.9)
            assert not refused.is_set()
            await jump(rig, 0.2)
            await refused.wait()
    may_end.set()


async def test_a_result_is_given_whole_if_it_is_not_stored_in_15_s(rig, monkeypatch):
    async def call():
        given.append(await gateway.call("one.big", {"size": 9000}, agent="ann"))

    began, may_end, given = threading.Event(), threading.Event(), []
    monkeypatch.setattr(results, "save", lambda *_: began.set() or may_end.wait(60))
    settings = {"agents": {"ann": {"max_result_tokens": 500}}}
    async with rig.open(settings, one=rig.server().entry(keepalive_interval=AGES)) as gateway:
        await gateway.wait_started()
        with standing_still(rig):
            rig._nursery.start_soon(call)
            await trio.to_thread.run_sync(began.wait, 60)
            await jump(rig, 14.9)
            assert not given
            await jump(rig, 0.2)
        await until(lambda: given)
        may_end.set()
    assert len(given[0].text) == 9000


async def test_a_list_is_fresh_for_a_day_at_most(rig):
    server = Lister(rig.folder, tools=["a"], ttlMs=2 * 24 * 3600 * 1000)
    with standing_still(rig):
        async with rig.open(one=server.entry(keepalive_interval=AGES)) as gateway:
            await gateway.call("one.a")
            server.change(tools=["b"])
            await jump(rig, 24 * 3600 - 0.1)
            with pytest.raises(UnknownTool):
                await gateway.call("one.b")
            await jump(rig, 0.2)
            rig.clock.rate = 1
            assert (await gateway.call("one.b")).text == "b"


@pytest.mark.parametrize(("seconds", "starts"), [(599.9, 1), (600.1, 2)])
async def test_a_remembered_list_is_not_checked_again_for_ten_minutes(rig, seconds, starts):
    server = rig.server()
    async with open_idle_gateway(rig, one=server.entry()) as gateway:
        with standing_still(rig):
            async with open_local(gateway, rig.folder) as first:
                names = await first.tool_names()
                await jump(rig, seconds)  # The instance that has listed is stopped meanwhile.
                while gateway.sources()["one"].state != "idle":
                    await wait_all_tasks_blocked(0.01)
                async with open_local(gateway, rig.folder) as second:
                    assert await second.tool_names() == names
                    # Its state is "idle" until it has connected, and so would not show a start.
                    [instance] = gateway._core.clients.instances()
                    assert instance.is_running == (starts == 2)
                    rig.clock.rate = 1
                    await until(lambda: len(server.starts()) == starts)
