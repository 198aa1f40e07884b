"""The HTTP and WebSocket fronts: who gets in, what is refused, and how it all ends."""

import json
import re
import signal
import socket
import ssl
import stat

import pytest
import trio
import trio_websocket

from hermes_actors.testing import FaultyServer, wait_gone
from tests.remote.conftest import authority  # noqa: F401
from tests.support.client import failure_of, text_of
from tests.support.gateway import ANONYMOUS, open_run, open_web_gateway, run_command, write_config
from tests.support.web import FRONTS, JSON, bearer, http_client, open_http, ws_client

pytestmark = pytest.mark.slow

SERVERS = {"one": FaultyServer().entry()}
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
PING = {"jsonrpc": "2.0", "id": "7", "method": "ping"}


@pytest.fixture
async def http():
    async with open_http(headers=JSON) as client:
        yield client


async def test_it_prints_its_address_and_a_row_per_server(tmp_path):
    config = write_config(tmp_path, SERVERS | {"two": {"command": "no-such-program"}}, port=0)
    async with open_run(config) as gateway:
        assert (await gateway.wait_listening()).startswith("http://127.0.0.1:")
        await gateway.wait_stderr(r"one +running +\d+ +2025-11-25\ntwo .*could not be started")
        second = await run_command("run", "-c", config, "--listen", f"127.0.0.1:{gateway.port}")
    assert second.returncode == 2
    assert re.fullmatch(r".*:\d+: the port is already in use.*\n", second.stderr)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--listen", "nonsense"], "HOST:PORT"),
        (["--listen", "0.0.0.0:0"], "anonymous"),
        (["--agent", "local"], "--stdio"),
    ],
)
async def test_a_way_to_run_that_cannot_work_is_refused(tmp_path, flags, message):
    done = await run_command("run", "-c", write_config(tmp_path, agents=ANONYMOUS), *flags)
    assert (done.returncode, message in done.stderr) == (2, True)


async def test_beside_stdio_one_server_serves_both(tmp_path):
    config = write_config(
        tmp_path, {"one": SERVERS["one"] | {"connection": "shared"}}, agents=ANONYMOUS
    )
    async with open_run(config, "--stdio", "--listen", "127.0.0.1:0") as gateway:
        await gateway.wait_listening(beside_stdio=True)
        async with http_client(gateway) as client:
            near = await gateway.stdio_client().call("one.whoami")
            assert near == await client.call("one.whoami")


async def test_tokens(tmp_path, home, http):
    agents = {"a": {"token": "token-a", "allow": ["*.whoami"]}, "b": {"token": "token-b"}}
    async with (
        FaultyServer().listening("http") as remote,
        open_web_gateway(tmp_path, {"one": remote.entry()}, agents=agents) as gateway,
    ):
        for credentials in [None, "Bearer", "Bearer token-", "Bearer token-aa", "Basic token-a"]:
            headers = {"authorization": credentials} if credentials else {}
            refused = await http.post(gateway.url, json=HELLO, headers=headers)
            assert refused.status_code == 401
            assert refused.headers["www-authenticate"].startswith("Bearer")
        with pytest.RaisesGroup(trio_websocket.ConnectionRejected) as caught:
            await ws_client(gateway, token="wrong").__aenter__()
        assert caught.value.exceptions[0].status_code == 401

        owner = home / "owner-token"
        assert stat.S_IMODE(owner.stat().st_mode) == 0o600
        async with ws_client(gateway, token=owner.read_text().strip()) as client:
            assert len(await client.tool_names()) > 1
        async with http_client(gateway, token="token-a") as client:
            assert await client.tool_names() == ["mcp__one__whoami"]
            assert "token-a" not in json.dumps(await client.call("one.whoami"))
            stolen = await http.post(
                gateway.url, json=PING, headers=client.headers | bearer("token-b")
            )
            assert stolen.status_code == 404


async def test_hosts_and_origins(tmp_path, http):
    settings = {"allowed_hosts": ["*.example.com"], "allowed_origins": ["https://app.example.com"]}
    async with open_web_gateway(tmp_path, {}, **settings) as gateway:
        for headers, status in [
            ({"host": "rebound.example.net"}, 403),
            ({"host": "localhost.example.net"}, 403),
            ({"host": "[broken"}, 403),
            ({"origin": "http://example.net"}, 403),
            ({"origin": "null"}, 403),
            ({"origin": "http://localhost:1"}, 403),
            ({"origin": f"http://localhost:{gateway.port}"}, 200),
            ({"host": "MCP.example.com:443"}, 200),
            ({"origin": "https://app.example.com"}, 200),
        ]:
            response = await http.post(gateway.url, json=HELLO, headers=headers)
            assert response.status_code == status, headers
        preflight = await http.options(gateway.url, headers=headers)
        assert preflight.headers["access-control-allow-origin"] == "https://app.example.com"


async def test_tls(tmp_path, authority):  # noqa: F811
    cert, key = authority.issue("127.0.0.1")
    trust = ssl.create_default_context(cafile=authority.file)
    async with open_web_gateway(tmp_path, SERVERS, tls={"cert": cert, "key": key}) as gateway:
        async with await trio.open_tcp_stream("127.0.0.1", gateway.port) as plain:
            await plain.send_all(b"GET / HTTP/1.1\r\n\r\n")
        async with http_client(gateway) as first, ws_client(gateway, tls=trust) as second:
            assert gateway.url.startswith("https:")
            assert await first.call("one.whoami") == await second.call("one.whoami")
    done = await run_command("run", "-c", write_config(tmp_path, port=0, tls={"cert": key}))
    assert (done.returncode, "gateway.tls" in done.stderr) == (2, True)


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_the_answer_is_plain_json_unless_something_streams(tmp_path, era):
    async with (
        open_web_gateway(tmp_path, SERVERS) as gateway,
        http_client(gateway, era=era) as client,
    ):
        for progress, media_type in [(False, "application/json"), (True, "text/event-stream")]:
            call = {"name": "one.progress", "arguments": {"steps": 1}, "progress": progress}
            await client.finish(request_id := await client.start("tools/call", **call))
            assert client.media_types[request_id] == media_type


async def test_bad_requests_get_a_reason_and_cost_nothing(tmp_path, http):
    async def endless():
        for _ in range(100):
            yield b" " * 50_000

    async with (
        open_web_gateway(tmp_path, SERVERS, max_message_bytes=100_000) as gateway,
        http_client(gateway) as client,
    ):
        for body, headers, status, words in [
            (b"{", {}, 400, "Parse error"),
            (b"[]", {}, 400, "not a JSON-RPC"),
            (json.dumps([PING] * 1001), {}, 400, "batch"),
            (b'{"method": 1, "id": {}}', {}, 400, "not a JSON-RPC"),
            (b"[" * 300 + b"]" * 300, {}, 400, "nested"),
            (b" " * 2_000_000, {}, 413, "max_message_bytes"),
            (endless(), {}, 413, "max_message_bytes"),
            (json.dumps(PING), {"content-type": "text/plain"}, 415, "application/json"),
            (json.dumps(PING), {"mcp-protocol-version": "1999"}, 400, "Unsupported"),
            (json.dumps(PING), {"mcp-session-id": "old"}, 404, "initialize"),
        ]:
            response = await http.post(gateway.url, content=body, headers=client.headers | headers)
            assert (response.status_code, words in response.text) == (status, True), words
        assert (await http.post(gateway.url, json=PING)).status_code == 400
        assert (await http.get(gateway.url)).status_code == 405
        page = await http.head(gateway.url.removesuffix("mcp"))
        assert (page.status_code, page.content) == (200, b"")
        assert (await http.get(gateway.url + "/x")).status_code == 404
        for junk in [b"GET /\xff HTTP/1.1\r\nhost: localhost\r\n\r\n", b"\0" * 100_000]:
            async with await trio.open_tcp_stream("127.0.0.1", gateway.port) as stream:
                await stream.send_all(junk)
        batch = await http.post(gateway.url, json=[PING, PING | {"id": 7}], headers=client.headers)
        assert {response["id"] for response in batch.json()} == {"7", 7}

        async with ws_client(gateway) as other:
            assert (
                failure_of(await other.call("one.echo", text="x" * 150_000))["code"] == "too_large"
            )
            await other.send(b"{")
            assert text_of(await other.call("one.echo", text="still here")) == "still here"


async def test_sessions_and_calls_are_bounded(tmp_path, http):
    limits = {"max_sessions": 3, "max_calls_in_flight": 1, "session_idle_ms": 5000}
    async with open_web_gateway(tmp_path, SERVERS, limits=limits) as gateway:
        async with http_client(gateway) as client:
            sleeping = await client.start_call("one.sleep", seconds=1000)
            assert failure_of(await client.call("one.echo", text=""))["code"] == "overloaded"
            idle = (await http.post(gateway.url, json=HELLO)).headers["mcp-session-id"]
            assert "max_sessions" in (await http.post(gateway.url, json=HELLO)).text
            while (await http.post(gateway.url, json=HELLO)).status_code == 503:  # noqa: ASYNC110
                await trio.sleep(0.1)
            expired = await http.post(gateway.url, json=PING, headers={"mcp-session-id": idle})
            assert expired.status_code == 404
            await client.cancel(sleeping)
            assert await client.request("ping") == {}
        assert (await http.delete(gateway.url, headers=client.headers)).status_code == 200
        assert (await http.post(gateway.url, json=PING, headers=client.headers)).status_code == 404


async def test_connections_are_bounded(tmp_path, http):
    async with open_web_gateway(tmp_path, {}, limits={"max_connections": 1}) as gateway:
        assert (await http.post(gateway.url, json=HELLO)).status_code == 200
        async with open_http(headers=JSON) as second:
            assert "max_connections" in (await second.post(gateway.url, json=HELLO)).text


@pytest.mark.parametrize("front", FRONTS)
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_sigterm_gives_calls_a_grace_and_then_an_answer(tmp_path, front, era):
    async with (
        open_web_gateway(tmp_path, SERVERS, limits={"shutdown_grace_ms": 4000}) as gateway,
        FRONTS[front](gateway, era=era) as client,
    ):
        calls = [await client.start_call("one.sleep", seconds=seconds) for seconds in (1000, 0.5)]
        gateway.process.terminate()
        assert text_of(await client.finish(calls[1])) == "slept"
        assert failure_of(await client.call("one.echo", text=""))["code"] == "unavailable"
        assert failure_of(await client.finish(calls[0]))["code"] == "outcome_unknown"
        assert await gateway.process.wait() == 0


@pytest.mark.parametrize("signals", [1, 2])
async def test_a_client_that_does_not_read_holds_up_neither_others_nor_the_end(tmp_path, signals):
    limits = {"shutdown_grace_ms": 60_000 * (signals - 1)}
    async with open_web_gateway(tmp_path, SERVERS, limits=limits) as gateway:
        async with http_client(gateway) as client:
            pid = (await client.call("one.whoami"))["structuredContent"]["pid"]
            params = {"name": "one.big", "arguments": {"size": 30_000_000}}
            body = json.dumps(PING | {"method": "tools/call", "params": params})
            head = client.headers | {"host": "localhost", "content-length": len(body)}
            lines = ["POST /mcp HTTP/1.1", *(f"{k}: {v}" for k, v in head.items()), "", body]
            stuck = await trio.open_tcp_stream("127.0.0.1", gateway.port)
            await stuck.send_all("\r\n".join(lines).encode())
            await stuck.socket.recv(1, socket.MSG_PEEK)
            await client.start_call("one.sleep", seconds=1000)
            if signals == 2:
                gateway.process.terminate()
                while not (await client.call("one.echo", text="")).get("isError"):
                    pass
        async with stuck:
            gateway.process.send_signal(signal.SIGTERM)
            with trio.fail_after(20):
                await gateway.process.wait()
                await wait_gone(pid)


async def test_a_long_answer_has_the_whole_grace_to_be_read(tmp_path):
    async with open_web_gateway(tmp_path, SERVERS, limits={"shutdown_grace_ms": 60_000}) as gateway:
        params = {"name": "one.big", "arguments": {"size": 30_000_000}}
        call = PING | {"method": "tools/call", "params": params}
        async with (
            http_client(gateway) as client,
            open_http(headers=client.headers) as http,
            http.stream("POST", f"{gateway.url}", json=call) as response,
        ):
            gateway.process.terminate()
            with trio.move_on_after(2):  # Longer than it gives anything else.
                await gateway.process.wait()
            assert len(text_of(json.loads(await response.aread())["result"])) == 30_000_000
        assert await gateway.process.wait() == 0
