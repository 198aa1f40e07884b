"""How long the gateway waits for another party: a server, a browser or a second gateway."""

import json
import socket
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import trio
from trio.testing import MockClock, wait_all_tasks_blocked

from hermes_actors import CallTimeout, load_config, open_gateway
from hermes_actors._calls.ledger import Ledger
from hermes_actors._cli import check
from hermes_actors._cli.servers import wiring
from hermes_actors._gateway.alerts import Alerts, _Queue
from hermes_actors._http.access import AuthorityDown
from hermes_actors._observe.redaction import Redactor
from hermes_actors._program.serving import serve
from hermes_actors._protocol.pages import read_pages
from hermes_actors._sources.oauth import by_link
from hermes_actors._store import logins
from hermes_actors._store.tables import writes
from tests.chaos.rig import AGES, until, wait_for_threads
from tests.clients.local import open_idle_gateway, open_local
from tests.limits.test_times import jump, standing_still
from tests.oauth.conftest import world  # noqa: F401
from tests.oauth.world import consent
from tests.relay.test_tasks import begin, open_client, task_server
from tests.soak.cable import open_cable
from tests.sources.api_server import ApiServer
from tests.support.client import RpcFailure, failure_of
from tests.support.gateway import open_web_gateway, write_config
from tests.support.hosts import user  # noqa: F401
from tests.support.peers import free_port, serve_on_loopback
from tests.support.web import open_http

pytestmark = pytest.mark.slow

GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {}}
LEGACY = {
    "initialize": {"result": GREETING},
    "tools/list": {"result": {"tools": [{"name": "send", "inputSchema": {"type": "object"}}]}},
}


async def still_until(condition):
    """Like `until`, for a clock that stands still."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        await wait_all_tasks_blocked(0.005)
    return value


async def test_the_merged_list_waits_7_s_for_a_new_server(rig):
    async def list_tools():
        async with open_local(gateway, rig.folder) as client:
            listed.extend(await client.tool_names())

    listed, hung = [], rig.server(on_start="hang")
    entries = {"quick": rig.server().entry(), "hung": hung.entry()}
    async with open_idle_gateway(rig, **entries) as gateway, trio.open_nursery() as nursery:
        with standing_still(rig):
            nursery.start_soon(list_tools)
            await still_until(lambda: hung.starts() and gateway.sources()["quick"].tools)
            await jump(rig, 6.9)
            assert not listed
            await jump(rig, 0.2)
            await still_until(lambda: listed)


@pytest.mark.parametrize(("seconds", "raised"), [(2.9, []), (3.1, ["source_down"])])
async def test_a_source_is_down_after_3_s(rig, api, monkeypatch, seconds, raised):
    """It is being started again at each look, which must not make the count begin anew."""
    alerts, watchers, look = [], [], Alerts._look
    monkeypatch.setattr(Alerts, "_look", lambda it: watchers.append(it) or look(it))
    monkeypatch.setattr(_Queue, "put", lambda _, alert: alerts.append(alert.kind))
    with standing_still(rig):
        settings = {"notify": {"url": api.url}}
        async with rig.open(settings, one={"command": str(rig.folder / "missing")}) as gateway:
            await still_until(lambda: gateway.sources()["one"].last_error)
            await jump(rig, 1.01)  # The sources are looked at once a second.
            await jump(rig, watchers[0]._down_since["one"] + seconds - trio.current_time())
            assert alerts == raised


@pytest.mark.parametrize("kind", ["api", "mcp"])
async def test_a_writes_connection_stays_open_60_s_for_a_late_answer(rig, nursery, kind):
    async def hold(message, stream):
        if "line" in str(message):
            seen.append("write")
            assert await stream.receive_some() == b""
            seen.append("hang-up")

    seen, url = [], await serve_legacy(nursery, hold)
    if kind == "api":
        tool = {"name": "send", "type": "remote", "endpoint": url, "method": "POST"}
        name, opening = "send", rig.open({"tools": [tool]})
    else:
        name, opening = "one.send", rig.open(one={"url": url, "keepalive_interval": AGES})
    async with opening as gateway:
        await gateway.wait_started()
        call = rig.start(name, line="hello")
        await until(lambda: seen)
        with standing_still(rig):
            await jump(rig, 300)  # The call times out.
            await jump(rig, 59.9)
            await wait_all_tasks_blocked(0.05)
            assert seen == ["write"]
            await jump(rig, 0.2)
            await still_until(lambda: seen == ["write", "hang-up"])
        assert isinstance(await call.ended(), CallTimeout)


async def test_a_silent_gateways_caller_counts_as_gone_after_10_s(rig, mail, monkeypatch):
    async def send_again():
        with scope:
            await second.call("mail.write", arguments)

    def spy(db, claim, *rest):
        verdicts.append(verdict := judge(db, claim, *rest))
        return verdict

    async def verdict_after(seconds):
        await wait_all_tasks_blocked(0.05)
        count = len(verdicts)
        await jump(rig, seconds)
        while len(verdicts) == count:  # A claim lingers a moment for others to join it.
            await jump(rig, 0.001)
            await wait_all_tasks_blocked(0.01)
        return verdicts[-1]

    verdicts, judge, scope = [], writes._judge, trio.CancelScope()
    arguments = mail.arguments(seconds=AGES)
    monkeypatch.setattr(Ledger, "_vouch", lambda *_: None)
    config = load_config({"mcp_servers": mail.servers(keepalive_interval=AGES)})
    async with rig.open(**mail.servers(keepalive_interval=AGES)), open_gateway(config) as second:
        await second.wait_started()
        await rig.start("mail.write", **arguments).under_way()
        monkeypatch.setattr(writes, "_judge", spy)
        with standing_still(rig):
            rig._nursery.start_soon(send_again)
            assert isinstance(await verdict_after(0), dict)
            assert isinstance(await verdict_after(9.7), dict)
            assert isinstance(await verdict_after(0.4), writes.Entry)
        scope.cancel()
        assert mail.runs() == {"hello": 1}


async def test_a_task_is_asked_for_through_5_minutes_of_outage(rig, tmp_path):
    async def status_at(moment):
        while (left := moment - trio.current_time()) > 0:
            # Each step costs an attempt to connect, so only the last ones are short.
            await jump(rig, 20 if left > 30 else min(1, left + 0.001))
            await wait_all_tasks_blocked(0.001)
            await wait_for_threads()
        return await client.request("tasks/get", taskId=task_id)

    (inner := tmp_path / "inner").mkdir()
    async with (
        open_web_gateway(inner, {"one": task_server("modern")}) as remote,
        open_cable(urlsplit(remote.url).port) as cable,
        rig.open(one={"url": f"http://127.0.0.1:{cable.port}/mcp/one"}) as gateway,
    ):
        await gateway.wait_started()
        async with open_client(rig, "modern") as client:
            before = trio.current_time()
            task_id = await begin(client, "one.slow_compute", seconds=AGES)
            await cable.unplug()
            with standing_still(rig):
                after = trio.current_time()  # The server was last heard between the two.
                assert (await status_at(before + 299.9))["status"] == "working"
                task = await status_at(after + 303)
                while task["status"] == "working" and trio.current_time() < after + 304:
                    task = await status_at(trio.current_time() + 0.001)
            assert failure_of(task["result"])["code"] == "outcome_unknown"


async def test_a_step_of_a_login_by_link_has_15_minutes(rig, world, monkeypatch):  # noqa: F811
    async def on_listening(core, port):
        addresses.append(f"http://127.0.0.1:{port}")

    addresses, token, clock = [], "t" * 32, SimpleNamespace(time=lambda: 0)
    monkeypatch.setattr(by_link, "time", clock)
    servers = {"notes": {"url": world.url, "oauth": {"per_agent": True}}}
    path = write_config(rig.folder, servers, port=free_port(), agents={"bot": {"token": token}})
    options = {"load": lambda: load_config(path), "on_listening": on_listening}
    async with trio.open_nursery() as nursery, open_http() as browser:
        nursery.start_soon(lambda: serve(load_config(path), rig.home, Redactor(), **options))
        await until(lambda: addresses)
        for seconds, status in [(900.1, 403), (899.9, 200)]:
            clock.time = lambda: 0
            page = await browser.post(f"{addresses[0]}/login/notes?for=bot", data={"token": token})
            assert "Max-Age=900;" in page.headers["set-cookie"]
            back = await consent(page.headers["location"])
            clock.time = lambda seconds=seconds: seconds
            assert (await browser.get(back)).status_code == status
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(("seconds", "is_wired"), [(9.9, False), (10.1, True)])
def test_wire_tries_a_server_for_10_s(user, monkeypatch, caplog, seconds, is_wired):  # noqa: F811
    """The clock stops at `seconds`. By then the server has asked for a login, or been given up."""

    async def refuse(stream):
        asked.append(stream)
        await trio.sleep_until(seconds)
        with suppress(trio.BrokenResourceError):
            await server._serve(stream)

    async def pass_time():
        await still_until(lambda: asked)
        clock.jump(seconds)
        await still_until(lambda: "notes" in caplog.text)
        clock.rate = 1

    async def trial(config):
        async with trio.open_nursery() as nursery:
            listener = trio.SocketListener(trio.socket.from_stdlib_socket(sock))
            nursery.start_soon(trio.serve_listeners, refuse, [listener])
            nursery.start_soon(pass_time)
            rows = await check._try_all(config, Redactor(), False)
            nursery.cancel_scope.cancel()
        return rows

    asked, clock, server = [], MockClock(), ApiServer()
    server.answers["/mcp"] = "hang" if is_wired else (401, {}, b"")
    monkeypatch.setattr(wiring, "try_sources", lambda it: trio.run(trial, it, clock=clock))
    with socket.create_server(("127.0.0.1", 0)) as sock:
        entry = {"type": "http", "url": f"http://127.0.0.1:{sock.getsockname()[1]}/mcp"}
        user.save(".claude.json", {"mcpServers": {"notes": entry}})
        trio.run(user.run, "import", "--yes")
        wiring.wire(yes=True)
    assert ("command" in user.read(".claude.json")["mcpServers"]["notes"]) == is_wired
    assert ("did not finish starting" in caplog.text) == is_wired


async def serve_legacy(nursery, prepare, answers=LEGACY):
    """Return the URL of a server that awaits `prepare(message, stream)` before each answer."""

    async def answer(stream):
        request = b""
        while not request.endswith(b"}") and not request.startswith((b"GET", b"DELETE")):
            if not (data := await stream.receive_some()):
                return
            request += data
        message = json.loads(request.partition(b"\r\n\r\n")[2] or "{}")
        await prepare(message, stream)
        reply = answers.get(message.get("method"), {"error": {"code": -32601, "message": "No"}})
        body = json.dumps({"jsonrpc": "2.0", "id": message.get("id")} | reply)
        status = 200 if "id" in message else 202 if message else 405
        head = f"HTTP/1.1 {status} X\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n"
        with suppress(trio.BrokenResourceError):
            await stream.send_all((head + body).encode())

    return f"http://127.0.0.1:{await serve_on_loopback(nursery, answer)}"


async def test_a_silent_server_is_probed_after_15_s_and_unresponsive_10_s_later(rig):
    server = rig.server()
    async with rig.open(one=server.entry()) as gateway:
        await gateway.wait_started()
        with standing_still(rig):
            rig.start("one.hang")
            await still_until(lambda: server.received(tool="hang"))
            for seconds in 14.9, 0.2, 9.9:  # The probe goes at the second of these.
                await jump(rig, seconds)
                assert gateway.sources()["one"].state == "running"
            await jump(rig, 0.2)
            assert gateway.sources()["one"].state == "unresponsive"


@pytest.mark.parametrize(("seconds", "count"), [(9.9, 2), (10.1, 1)])
async def test_an_empty_cursor_has_10_s(autojump_clock, seconds, count):
    async def request_page(params):
        await trio.sleep(seconds if params else 0)
        return {"items": ["last"]} if params else {"items": ["first"], "nextCursor": ""}

    assert len(await read_pages(request_page, "items", source="one")) == count


@pytest.mark.parametrize(("seconds", "at_first"), [(0.9, 1), (1.1, 0)])
async def test_a_start_waits_1_s_for_undeclared_tools(racing_clock, nursery, seconds, at_first):
    async def prepare(message, _):
        await trio.sleep(seconds * (message.get("method") == "tools/list"))

    answers = LEGACY | {"initialize": {"result": GREETING | {"capabilities": {}}}}
    entry = {"url": await serve_legacy(nursery, prepare, answers)}
    async with open_gateway(load_config({"mcp_servers": {"one": entry}})) as gateway:
        await gateway.wait_started()
        assert len(gateway.tools()) == at_first
        await until(gateway.tools)


@pytest.mark.parametrize(("seconds", "waited"), [(0.9, 0.9), (1.1, 1)])
async def test_a_stored_login_is_looked_for_1_s(
    racing_clock, nursery, monkeypatch, seconds, waited
):
    async def read(*_):
        looked_at.append(trio.current_time())
        await trio.sleep(seconds)
        return b""

    async def prepare(*_):
        asked_at.append(trio.current_time())

    looked_at, asked_at = [], []
    monkeypatch.setattr(logins.LoginFiles, "read", read)
    entry = {"url": await serve_legacy(nursery, prepare)}
    async with open_gateway(load_config({"mcp_servers": {"one": entry}})) as gateway:
        await gateway.wait_started()
        assert len(gateway.tools()) == 1
    assert asked_at[0] - looked_at[0] == pytest.approx(waited)


async def test_a_token_is_waited_for_15_s_then_2_s_and_its_refresh_120_s(rig, world, caplog):  # noqa: F811
    async def ask():
        with suppress(AuthorityDown):
            await credentials.replace(world.stored()["tokens"]["access_token"])
        given_up.append(None)

    await world.log_in()
    async with world.open() as gateway, trio.open_nursery() as nursery:
        await gateway.call("notes.read")
        await world.control(hold=True)
        given_up, credentials = [], gateway._core.sources.credentials("notes")
        try:
            with standing_still(rig):
                began = trio.current_time()
                for count, seconds in enumerate([15, 2]):
                    nursery.start_soon(ask)
                    while not (await world.control())["held"]:
                        await wait_all_tasks_blocked(0.01)
                    await jump(rig, seconds - 0.1)
                    assert len(given_up) == count
                    await jump(rig, 0.2)
                    assert len(given_up) == count + 1
                await jump(rig, began + 119.9 - trio.current_time())
                await wait_all_tasks_blocked(0.05)
                assert "cannot be renewed" not in caplog.text
                await jump(rig, 0.2)
                await still_until(lambda: "cannot be renewed" in caplog.text)
        finally:  # Otherwise the gateway waits for the refresh before it stops.
            await world.control(hold=False)


async def test_a_list_is_checked_anew_once_the_last_client_has_left(rig):
    async with open_idle_gateway(rig, one=(server := rig.server()).entry()) as gateway:
        async with open_local(gateway, rig.folder) as client:
            names = await client.tool_names()
        await until(lambda: not gateway._core.clients.pools)
        async with open_local(gateway, rig.folder) as client:
            assert await client.tool_names() == names
            await until(lambda: len(server.starts()) == 2)


async def test_one_source_as_itself_is_waited_for_through_its_connect_timeout(rig):
    async def greet():
        with pytest.RaisesGroup(pytest.RaisesExc(RpcFailure, match="20 s")):
            async with open_local(gateway, rig.folder, source="one"):
                pass
        refused.append(None)

    refused, hung = [], rig.server(on_start="hang")
    entry = hung.entry(connect_timeout=20)
    async with open_idle_gateway(rig, one=entry) as gateway, trio.open_nursery() as nursery:
        with standing_still(rig):
            nursery.start_soon(greet)
            await still_until(hung.starts)
            await jump(rig, 19.9)
            await wait_all_tasks_blocked(0.05)
            assert not refused
            await jump(rig, 0.2)
            await still_until(lambda: refused)
