"""Requests and tokens that must not get in over HTTP."""

import pytest

from hermes_actors.testing import FaultyServer
from tests.support.client import MODERN, PREFIX
from tests.support.gateway import open_run, open_web_gateway, run_command, write_config
from tests.support.web import JSON, bearer, http_client, open_http

pytestmark = pytest.mark.slow

LONG = "sixteen-in-total"
# The gateway does not take this for loopback, though the resolver makes it 127.0.0.1.
ELSEWHERE = "127.1:0"
UPGRADE = {
    "connection": "upgrade",
    "upgrade": "websocket",
    "sec-websocket-version": "13",
    "sec-websocket-key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}


async def status_of(gateway, path, headers):
    method, body = ("POST", HELLO) if path == "/mcp" else ("GET", None)
    headers = JSON | headers | (UPGRADE if path in ("/ws", "/attach") else {})
    url = f"http://127.0.0.1:{gateway.port}{path}"
    async with open_http() as http, http.stream(method, url, headers=headers, json=body) as answer:
        return answer.status_code


async def test_a_request_that_came_through_a_proxy_is_never_anonymous(tmp_path):
    agents = {"local": {"anonymous": True, "can_provide": True}, "far": {"token": LONG}}
    names = ["Forwarded", "X-Forwarded-For", "X-Forwarded-Proto", "X-Real-IP", "Via"]
    async with open_web_gateway(tmp_path, {}, agents=agents) as gateway:
        for path, usual in {"/mcp": 200, "/metrics": 200, "/ws": 101, "/attach": 101}.items():
            assert await status_of(gateway, path, {}) == usual
            assert await status_of(gateway, path, {"X-Forwarded-For": ""}) == 401, path
        for name in [*names, "CF-Connecting-IP"]:
            assert await status_of(gateway, "/mcp", {name: "127.0.0.1"}) == 401, name
        assert await status_of(gateway, "/mcp", {"Via": "1.1 proxy", **bearer(LONG)}) == 200
        assert await status_of(gateway, "/readyz", {"Via": "1.1 proxy"}) == 200


async def test_a_short_token_gets_a_warning_on_loopback(tmp_path):
    async with open_web_gateway(tmp_path, {}, agents={"a": {"token": "x"}}) as gateway:
        assert await status_of(gateway, "/mcp", bearer("x")) == 200
        assert "agents.a.token - has under 16 characters" in gateway.stderr
        write_config(tmp_path, agents={"a": {"token": LONG}, "b": {"token": LONG[1:]}})
        done = await run_command("reload")
        assert (done.returncode, done.stdout.count("under 16")) == (0, 1)
        assert "agents.b.token" in done.stdout


@pytest.mark.parametrize("holder", ["agent", "owner"])
async def test_a_short_token_is_refused_elsewhere_at_start(tmp_path, home, holder):
    tokens = {"agent": LONG, "owner": LONG.upper(), holder: LONG[1:]}
    home.mkdir()
    (home / "owner-token").write_text(tokens["owner"])
    config = write_config(tmp_path, agents={"a": {"token": tokens["agent"]}})
    async with open_run(config, "--listen", ELSEWHERE) as gateway:
        await gateway.wait_stderr(f"token of the {holder}.* under 16 characters")
        assert await gateway.process.wait() == 2


async def test_a_short_token_is_refused_elsewhere_at_a_reload(tmp_path):
    config = write_config(tmp_path, agents={"a": {"token": LONG}})
    async with open_run(config, "--listen", ELSEWHERE) as gateway:
        await gateway.wait_listening()
        write_config(tmp_path, agents={"a": {"token": LONG}, "b": {"token": "x"}})
        done = await run_command("reload")
        assert (done.returncode, "under 16 characters" in done.stderr) == (2, True)
        assert await status_of(gateway, "/mcp", bearer("x")) == 401
        assert await status_of(gateway, "/mcp", bearer(LONG)) == 200


async def test_the_modern_protocol_has_no_batches(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    meta = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}
    params = {"name": "one.echo", "arguments": {"text": "hi"}, "_meta": meta}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    ping = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
    modern = JSON | {"mcp-protocol-version": MODERN, "mcp-method": "tools/list"}
    async with (
        open_web_gateway(tmp_path, {"one": server.entry()}) as gateway,
        http_client(gateway) as legacy,
    ):
        for headers, batch, status in [
            (modern, [call], 400),
            (modern, [ping], 400),
            (legacy.headers | {"mcp-method": "tools/list"}, [ping, call], 400),
            (legacy.headers, [ping], 200),
        ]:
            response = await legacy.http.post(gateway.url, headers=headers, json=batch)
            assert response.status_code == status, response.text
    assert server.received("tools/call") == []
