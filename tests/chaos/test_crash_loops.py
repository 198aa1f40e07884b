"""Whatever keeps crashing parks alone, while a sibling has a write in flight."""

import logging
from contextlib import asynccontextmanager, nullcontext
from types import SimpleNamespace

import httpx2
import pytest
import trio

from hermes_actors import OutcomeUnknown, Unavailable, load_config, open_gateway
from hermes_actors._sources.hermes import sending
from hermes_actors.actors import Escalated
from tests.chaos.rig import AGES, PATIENCE, until
from tests.hermes.homes import bridge_config, copy_home
from tests.soak.bugs import Bugs, is_planted
from tests.sources.api_server import ApiServer

pytestmark = pytest.mark.slow

# Enough to pass the usual limit of 5 restarts at two levels of the tree.
TIMES = 40
PLUGIN = "from hermes_actors import HermesTool\n\n@HermesTool()\ndef hello():\n    return 'hi'\n"


@pytest.fixture
async def api(nursery):
    return await ApiServer().start(nursery)


@pytest.fixture(autouse=True)
def without_planted_tracebacks(caplog):
    def is_news(record):
        return not (record.exc_info and is_planted(record.exc_info[1]))

    logging.getLogger("hermes_actors.actors").addFilter(is_news)
    yield
    logging.getLogger("hermes_actors.actors").removeFilter(is_news)


@asynccontextmanager
async def beside_a_write(rig, settings=None, **entries):
    """Yield the gateway. The sibling's process, and its write, must outlast the block."""
    async with rig.open(settings, sibling=rig.server().entry(), **entries) as gateway:
        await gateway.wait_started()
        write = await rig.start_write("sibling").under_way()
        before = gateway.sources()["sibling"]
        with gateway.events() as events:
            yield gateway
            with trio.move_on_after(0.01):
                async for event in events:
                    assert not isinstance(event, Escalated)
        assert write.outcome is None
        assert gateway.sources()["sibling"] == before
        assert rig.ledger() == ["line"]


async def park(gateway, *paths, times=TIMES):
    for path in paths:
        states = []
        with trio.move_on_after(PATIENCE):
            states = await Bugs(gateway).crash_loop(f"gateway/{path}", times)
        assert (len(states), states[-1:]) == (times, ["parked"]), path


@pytest.mark.parametrize(
    "path", ["reaper", "journal", "approvals", "pins", "validator", "listings", "tasks"]
)
async def test_an_actor_of_the_gateways_own(rig, path):
    async with beside_a_write(rig) as gateway:
        await park(gateway, path)
        assert (await gateway.call("sibling.echo", {"text": "still here"})).text == "still here"


async def test_a_stdio_server(rig):
    async with beside_a_write(rig, one=rig.server().entry()) as gateway:
        await park(gateway, "sources/one/instance 1/keepalive")
        assert gateway.sources()["one"].restarts == 0
        await park(gateway, "sources/one/instance 1/connection", "sources/one", times=12)
        await until(lambda: gateway.sources()["one"].state == "running")
        assert not (await gateway.call("one.whoami")).is_error


async def test_a_remote_server(rig):
    async with (
        rig.server().listening("http") as remote,
        beside_a_write(rig, one=remote.entry()) as gateway,
    ):
        await park(gateway, "sources/one/instance 1/connection", times=12)
        assert "PlantedBug" in gateway.sources()["one"].last_error


async def test_an_http_api_a_bridge_a_plugin_and_a_resource(rig, api):
    (rig.folder / "hello.py").write_text(PLUGIN + "\ndef pen():\n    return 'pen'\n")
    tools = {
        "api": {"type": "remote", "endpoint": api.url},
        "chats": {"type": "bridge", "home": copy_home(rig.folder)},
        "hello": {"type": "local", "entry": "hello.py", "isolation": "inline"},
    }
    settings = {"tools": tools, "resources": {"pen": "hello.py:pen"}}
    async with beside_a_write(rig, settings) as gateway:
        await park(gateway, "sources/api/requests", "sources/api", times=12)
        await park(gateway, "sources/hello/connection", "resources/pen")
        await park(gateway, *(f"sources/chats/{it}" for it in ["sender", "approvals", "waits"]))
        await park(gateway, "sources/chats/poller")


async def test_the_actor_that_drains_a_removed_source(rig):
    async with beside_a_write(rig, one=rig.server().entry()) as gateway:
        last = await rig.start("one.sleep", seconds=AGES).under_way()
        kept = load_config(rig.folder / "gateway.json").entries[0]
        entry = {"command": kept.command, "args": list(kept.args)}
        await gateway.reload(load_config({"mcp_servers": {"sibling": entry}}))
        await park(gateway, "sources/finish")
        assert last.outcome is None


async def test_an_odd_content_type_is_just_text(rig, api):
    api.answers["/"] = 200, {"content-type": "text/plain; charset*=a%00b''x%00y"}, b"hello"
    tools = {"api": {"type": "remote", "endpoint": api.url}}
    async with beside_a_write(rig, {"tools": tools}) as gateway:
        assert [(await gateway.call("api")).text for _ in range(3)] == ["hello"] * 3


@pytest.mark.parametrize("kind", ["api", "server"])
@pytest.mark.parametrize(
    ("owner", "method", "error"),
    [(httpx2.AsyncClient, "send", Unavailable), (httpx2.Response, "aiter_bytes", OutcomeUnknown)],
)
async def test_an_exception_costs_only_its_request(
    rig, api, monkeypatch, kind, owner, method, error
):
    api.answers["/hang"] = "hang"
    async with rig.server().listening("http") if kind == "server" else nullcontext() as remote:
        keys = {"breaker": {"failures": 99}}
        entry = {"type": "remote", "endpoint": api.url + "/{line}", "method": "POST", **keys}
        servers = {"one": remote.entry(**keys)} if remote else {}
        async with rig.open({} if remote else {"tools": {"one": entry}}, **servers) as gateway:
            tool = "one.write" if remote else "one"
            bystander = rig.start(tool, path="/dev/null", line="hang", seconds=AGES)
            await until(lambda: bystander.progress or api.requests)
            with monkeypatch.context() as patch:
                patch.setattr(owner, method, lambda *_, **__: 1 / 0)
                for _ in range(10):
                    with pytest.raises(error, match="a bug in the gateway") as caught:
                        await gateway.call(tool, {"path": "/dev/null", "line": "x"})
                    assert caught.value.may_have_run == (error is OutcomeUnknown)
            assert (bystander.outcome, gateway.sources()["one"].restarts) == (None, 0)


async def test_an_exception_in_one_send_spares_the_others(tmp_path, monkeypatch):
    async def on_send(target, message):
        began.set()
        await may_end.wait()

    async def send():
        return await gateway.call("chats.messages_send", {"target": "telegram:1", "message": "hi"})

    began, may_end = trio.Event(), trio.Event()
    async with (
        open_gateway(bridge_config(copy_home(tmp_path)), on_send=on_send) as gateway,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(send)
        await began.wait()
        with monkeypatch.context() as patch:
            patch.setattr(sending, "trio", SimpleNamespace(**vars(trio) | {"move_on_after": None}))
            with pytest.raises(Unavailable, match="It was not sent"):
                await send()
        may_end.set()
