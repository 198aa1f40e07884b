"""Only a proof of refusal makes us say that a write did not run, or send it again."""

import json
from contextlib import nullcontext

import pytest
import trio

from hermes_actors import BrokenCircuit, CallError, OutcomeUnknown, RpcError
from tests.sources.api_server import ApiServer
from tests.support.gateway import open_web_gateway

pytestmark = pytest.mark.slow

QUICKLY = {"retry": {"backoff_ms": 1}}
JSON = {"content-type": "application/json"}


@pytest.fixture
async def api(nursery):
    return await ApiServer().start(nursery)


class Script(dict):
    """Gives an `ApiServer` a function of the latest request in place of its table of answers."""

    def __init__(self, answer):
        self.get = lambda path, usual: answer(path) or usual


def serve_mcp(api, on_call, *, moved=None):
    """Make `api` a legacy MCP server with the tool `write`. Return the paths of its runs."""

    def answer(path):
        line, _, body = api.last
        if moved and path == "/old":
            return moved, {"location": "/"}, b""
        if "id" not in (message := json.loads(body or "{}")):
            return 202 if line.startswith("POST") else 405, {}, b""
        if message["method"] == "tools/call":
            runs.append(path)
            if special := on_call(message):
                return special
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "content": []}
        result["tools"] = [{"name": "write", "inputSchema": {"type": "object"}}]
        return (
            200,
            JSON,
            json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode(),
        )

    runs, api.answers = [], Script(answer)
    return runs


@pytest.mark.parametrize(
    ("transport", "era"),
    [("stdio", "legacy"), ("stdio", "modern"), ("http", "legacy"), ("websocket", "modern")],
)
async def test_a_servers_own_error_32020_passes_through(rig, transport, era):
    server = rig.server(era=era)
    async with (
        nullcontext() if transport == "stdio" else server.listening(transport) as remote,
        rig.open(one=(remote or server).entry()) as gateway,
    ):
        with pytest.raises(RpcError, match="its own") as caught:
            await gateway.call("one.rpc_error", {"code": -32020, "message": "its own"})
    assert (caught.value.code, len(server.received(tool="rpc_error"))) == (-32020, 1)


async def test_a_header_mismatch_of_the_modern_protocol_is_a_refusal(rig, api):
    def answer(path):
        message = json.loads(api.last[2])
        reply = {"jsonrpc": "2.0", "id": message["id"]}
        calls.extend([message] * (message["method"] == "tools/call"))
        if calls == [message]:
            error = {"code": -32020, "message": "Header mismatch"}
            return 400, JSON, json.dumps(reply | {"error": error}).encode()
        result = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "content": []}
        result["tools"] = [{"name": "write", "inputSchema": {"type": "object"}}]
        return 200, JSON, json.dumps(reply | {"result": result}).encode()

    calls, api.answers = [], Script(answer)
    async with rig.open(one={"url": api.url, **QUICKLY}) as gateway:
        assert not (await gateway.call("one.write")).is_error
    assert len(calls) == 2


async def test_our_own_front_does_not_make_a_refusal_of_that_error(rig):
    server = rig.server()
    (folder := rig.folder / "inner").mkdir()
    async with (
        open_web_gateway(folder, {"one": server.entry()}) as inner,
        rig.open(inner={"url": inner.url}) as gateway,
    ):
        with pytest.raises(RpcError, match="its own"):
            await gateway.call("inner.mcp__one__rpc_error", {"code": -32020, "message": "its own"})
        assert gateway.sources()["inner"].protocol == "2026-07-28"
    assert len(server.received(tool="rpc_error")) == 1


@pytest.mark.parametrize(
    ("status", "may_have_run"),
    [(status, True) for status in (301, 302, 303, 408, 409, 422, 424, 499)]
    + [(status, False) for status in (400, 403, 404, 405, 413, 415)],
)
async def test_a_status_after_a_write(rig, api, status, may_have_run):
    runs = serve_mcp(api, lambda _: (status, {"location": "/done"}, b""))
    async with rig.open(one={"url": api.url, **QUICKLY}) as gateway:
        with pytest.raises(CallError, match=f"HTTP {status}") as caught:
            await gateway.call("one.write")
    assert runs == ["/"]
    assert caught.value.may_have_run == may_have_run
    assert ("did not run" in str(caught.value)) != may_have_run


@pytest.mark.parametrize("status", [301, 302, 307, 308])
async def test_a_server_that_has_moved_still_takes_writes(rig, api, status):
    runs = serve_mcp(api, lambda _: None, moved=status)
    async with rig.open(one={"url": f"{api.url}/old"}) as gateway:
        assert not (await gateway.call("one.write")).is_error
    assert runs == ["/"]


@pytest.mark.parametrize("status", [200, 424, 500])
async def test_a_session_that_ends_under_a_write_is_replaced_but_the_write_is_not_resent(
    rig, api, status
):
    def expire(message):
        def answer(path):
            if (asked := json.loads(api.last[2] or "{}")).get("method") == "ping":
                api.answers = usual
                return expired(asked)
            return usual.get(path, None)

        if len(runs) == 1:
            usual, api.answers = api.answers, Script(answer)
            return expired(message)
        return None

    def expired(message):
        error = {"code": -32000, "message": "Session expired"}
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "error": error})
        return status, JSON, body.encode()

    runs = serve_mcp(api, expire)
    async with rig.open(one={"url": api.url, **QUICKLY}) as gateway:
        with pytest.raises(OutcomeUnknown, match="Session expired"):
            await gateway.call("one.write")
        assert len(runs) == 1
        assert not (await gateway.call("one.write")).is_error


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_an_expiry_that_is_told_only_in_words_costs_a_read_nothing(rig, transport):
    async with (
        rig.server().listening(transport, expired="200_error") as remote,
        rig.open(one=remote.entry()) as gateway,
    ):
        await gateway.call("one.forget_sessions")
        assert (await gateway.call("one.echo", {"text": "again"})).text == "again"


def endpoint(api, method, **keys):
    entry = {"type": "remote", "endpoint": api.url, "method": method, **QUICKLY, **keys}
    return {"tools": {"api": entry}}


@pytest.mark.parametrize(
    ("method", "status", "attempts"),
    [("GET", status, 2) for status in (429, 500, 502, 503, 504)]
    + [("GET", 404, 1), ("GET", 501, 1), ("POST", 429, 2), ("POST", 503, 1), ("POST", 424, 1)],
)
async def test_an_api_is_retried_as_a_server_is(rig, api, method, status, attempts):
    api.answers = Script(lambda _: len(api.requests) == 1 and (status, {}, b"not now"))
    async with rig.open(endpoint(api, method)) as gateway:
        result = await gateway.call("api")
    assert (len(api.requests), result.is_error) == (attempts, attempts == 1)


async def test_an_apis_breaker_opens_and_its_last_response_is_the_tools_error(rig, api):
    api.answers = Script(lambda _: (503, {}, f"try {len(api.requests)}".encode()))
    async with rig.open(endpoint(api, "GET")) as gateway:
        for number in range(1, 6):
            result = await gateway.call("api")
            assert result.is_error
            assert result.text == f"HTTP 503 Service Unavailable: try {3 * number}"
        with pytest.raises(BrokenCircuit):
            await gateway.call("api")
    assert len(api.requests) == 15


async def test_an_apis_retry_after_is_honoured_and_429_opens_no_breaker(rig, api):
    def answer(path):
        times.append(trio.current_time())
        return (429, {"retry-after": 3600 if times[2:] else 20}, b"") if len(times) != 2 else None

    times, api.answers = [], Script(answer)
    async with rig.open(endpoint(api, "POST")) as gateway:
        rig.clock.rate = 20
        assert not (await gateway.call("api")).is_error
        rig.clock.rate = 1
        assert times[1] - times[0] >= 20
        for _ in range(7):
            assert (await gateway.call("api")).text == "HTTP 429 Too Many Requests"
    assert len(times) == 9


async def test_an_apis_redirect_after_a_write_says_that_it_may_have_run(rig, api):
    api.answers["/"] = 302, {"location": "/done"}, b""
    async with rig.open(endpoint(api, "POST")) as gateway:
        assert "may have run" in (await gateway.call("api")).text
    assert len(api.requests) == 1
