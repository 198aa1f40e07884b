"""The size, depth and number of messages, from clients and from servers."""

import json

import pytest
import trio

from hermes_actors import CallError, LoginFailed, TooLarge, ValidationError, load_config
from hermes_actors._fronts.web.issuer import Issuer
from hermes_actors._http.server import HttpServer
from hermes_actors._protocol.outbox import Outbox
from hermes_actors._protocol.pages import read_pages
from hermes_actors._protocol.requests import Congested, Request
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.relay.asking import ELICIT, FORM, PROMPT
from tests.relay.test_sampling import Endpoint, sampler
from tests.support.client import RpcFailure, failure_of, text_of
from tests.support.gateway import open_stdio_gateway, open_web_gateway, write_config
from tests.support.web import http_client, ws_client

pytestmark = pytest.mark.slow

LIMIT = 100_000
JSON = {"content-type": "application/json"}
PLUGIN = """
from hermes_actors import HermesTool

@HermesTool()
def take(a: dict) -> str:
    return "ran"
"""


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def ping(request_id, size=0):
    return json.dumps({"jsonrpc": "2.0", "id": request_id, "method": "ping"}).encode().ljust(size)


async def check_frames(client):
    await client.send(ping("fits", LIMIT))
    assert await client.finish("fits") == {}
    await client.send(ping("over", LIMIT + 1))
    with pytest.raises(RpcFailure, match="100,001 bytes, over the limit of 100,000"):
        await client.finish("over")

    assert await client.request("ping", a=nested(198)) == {}
    with pytest.raises(RpcFailure, match="more than 200 deep"):
        await client.request("ping", a=nested(199))

    for count in (1000, 1001):
        await client.send(b"[%s]" % b",".join(map(ping, range(count))))
    await client.wait_for(lambda: any(map(is_batch, client.received)))
    with pytest.raises(RpcFailure, match="A batch may hold 1000"):
        await client.finish(None)
    assert [len(each) for each in client.received if is_batch(each)] == [1000]


def is_batch(message):
    return isinstance(message, list)


async def test_on_stdio(tmp_path):
    async with open_stdio_gateway(write_config(tmp_path, max_message_bytes=LIMIT)) as (_, client):
        await check_frames(client)


async def test_on_the_network(tmp_path):
    async with open_web_gateway(tmp_path, {}, max_message_bytes=LIMIT) as gateway:
        async with http_client(gateway) as client:
            for size, status in [(LIMIT, 200), (LIMIT + 1, 413)]:
                post = client.http.post(gateway.url, content=ping(1, size), headers=client.headers)
                assert (await post).status_code == status
        async with ws_client(gateway) as client:
            await check_frames(client)
            await client.send(ping("twice", 2 * LIMIT))
            with pytest.raises(RpcFailure, match="over the limit"):
                await client.finish("twice")
            await client.send(ping("more", 2 * LIMIT + 1))
            with pytest.raises(EOFError):
                await client.finish("more")


async def test_what_passes_through_is_200_deep_at_most(tmp_path):
    (tmp_path / "tools.py").write_text(PLUGIN)
    config = write_config(
        tmp_path,
        {"one": FaultyServer().entry()},
        agents={"ann": {"discovery": "search"}},
        tools=[{"name": "take", "type": "local", "entry": "tools.py"}],
    )
    async with open_stdio_gateway(config, "--agent", "ann") as (_, client):

        def as_text(tool, arguments):
            return client.call("call_tool", name=tool, arguments=json.dumps(arguments))

        assert text_of(await as_text("take", nested(200))) == "ran"
        refused = await as_text("take", nested(201))
        assert failure_of(refused)["code"] == "validation_error"
        assert "more than 200 deep" in text_of(refused)

        assert (await as_text("one.raw", {"result": nested(199)}))["a"] == nested(198)


async def test_answers_and_a_programs_arguments_are_200_deep_at_most(rig, api):
    tools = [{"name": "get", "type": "remote", "endpoint": api.url}]
    server = rig.server()
    async with rig.open({"tools": tools}, one=server.entry()) as gateway:
        for depth, is_structured in [(200, True), (201, False)]:
            body = json.dumps(nested(depth))
            api.answers["/"] = 200, {"content-type": "application/json"}, body.encode()
            result = await gateway.call("get")
            assert (result.text, result.structured is not None) == (body, is_structured)
        with pytest.raises(ValidationError, match="more than 200 deep"):
            await gateway.call("one.raw", {"result": nested(199)})

        async def answered_with(result):
            """The server prints an answer to this call, ahead of its own."""
            last = server.received("tools/call")[-1].message["id"]
            answer = json.dumps({"jsonrpc": "2.0", "id": last + 1, "result": result})
            return await gateway.call("one.print", {"text": answer})

        await gateway.call("one.echo", {"text": ""})
        assert (await answered_with(nested(199)))["a"] == nested(198)
        with pytest.raises(CallError, match="more than 200 deep"):
            await answered_with(nested(200))
        assert gateway.sources()["one"].restarts == 0


async def test_a_client_has_1000_subscriptions_even_if_it_asks_for_more_at_once(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer(resources=True).entry()})
    async with open_stdio_gateway(config) as (_, client):
        uris = [f"faulty://faulty/items/{n}" for n in range(1001)]
        await client.request("resources/list")
        refused = []
        asked = {await client.start("resources/subscribe", uri=uri): uri for uri in uris}
        for request_id, uri in asked.items():
            try:
                await client.finish(request_id)
            except RpcFailure as failure:
                refused.append((uri, failure.error["message"]))
        assert [message for _, message in refused] == ["A client may have 1000 subscriptions"]
        kept = next(uri for uri in uris if uri != refused[0][0])
        await client.request("resources/subscribe", uri=kept)
        await client.request("resources/unsubscribe", uri=kept)
        await client.request("resources/subscribe", uri=refused[0][0])


@pytest.mark.parametrize(("over", "count"), [(0, 2), (1, 1)])
async def test_32_mb_wait_for_a_reader(over, count):
    outbox = Outbox()
    outbox.send({"method": "x" * (32 * 2**20 - len('{"method":""}') + over)})
    outbox.send({"method": "next"})
    assert len(outbox) == count
    with pytest.raises(Congested):
        outbox.send({"method": "call"}, Request("call"))


@pytest.mark.parametrize(
    ("pages", "each", "kept"),
    [(1000, 1, 1000), (1001, 1, 1000), (1, 20_000, 20_000), (1, 20_001, 20_000)],
)
async def test_a_list_has_1000_pages_and_20000_items(caplog, pages, each, kept):
    async def page(params):
        number = params.get("cursor", 1)
        return {"tools": [0] * each, "nextCursor": number + 1 if number < pages else None}

    assert len(await read_pages(page, "tools", source="one")) == kept
    assert ("cut off" in caplog.text) == (pages * each > kept)


@pytest.mark.parametrize("size", [600, 601])
async def test_a_server_is_told_600_characters_of_why_sampling_failed(nursery, size):
    endpoint, opening = Endpoint(), "no reply: the model's endpoint answered HTTP 400: "
    why = opening.ljust(size, "é")
    endpoint.refusals = {"model": why.removeprefix(opening)}
    async with sampler({}, auxiliary=await endpoint.start(nursery)) as sample:
        assert await sample(PROMPT) == f"Refused: {why[:600]}"


async def test_a_question_whose_answer_is_too_large_ends_at_once(tmp_path):
    async def answer(params):
        return {"action": "accept", "content": {"a": "x" * LIMIT}}

    config = write_config(tmp_path, {"one": FaultyServer().entry()}, max_message_bytes=LIMIT)
    async with open_stdio_gateway(config, answers={ELICIT: answer}) as (gateway, client):
        told = await client.call("one.ask", method=ELICIT, params=FORM)
        assert told["structuredContent"] == {"result": {"action": "cancel"}}
    assert "the client failed: too_large: The request is 100," in gateway.stderr


async def test_a_question_stays_open_when_its_answer_gets_http_413(tmp_path):
    async def answer(params):
        [question] = [it for it in client.received if it.get("method") == ELICIT]
        large = {"action": "accept", "content": {"a": "x" * LIMIT}}
        message = {"jsonrpc": "2.0", "id": question["id"], "result": large}
        refusals.append(await client.http.post(gateway.url, headers=client.headers, json=message))
        return {"action": "decline"}

    refusals, servers = [], {"one": FaultyServer().entry()}
    async with (
        open_web_gateway(tmp_path, servers, max_message_bytes=LIMIT) as gateway,
        http_client(gateway, answers={ELICIT: answer}) as client,
    ):
        told = await client.call("one.ask", method=ELICIT, params=FORM)
    assert [it.status_code for it in refusals] == [413]
    assert told["structuredContent"] == {"result": {"action": "decline"}}


@pytest.mark.parametrize("over", [0, 1])
async def test_oauth_metadata_has_256_kb(rig, api, over):
    document = b'{"authorization_servers": []}'.ljust(256 * 1024 + over)
    api.answers["/mcp"] = 401, {}, b""
    api.answers["/.well-known/oauth-protected-resource"] = 200, {}, document
    async with rig.open(one={"url": f"{api.url}/mcp"}) as gateway:
        await until(lambda: gateway.sources()["one"].last_error)
        assert (gateway.sources()["one"].state == "needs login") == (not over)


@pytest.mark.parametrize("over", [0, 1])
async def test_tokens_that_come_as_a_form_have_256_kb(rig, api, over):
    """A form that is cut short still parses, with a part of its token."""
    form = b"token_type=Bearer&access_token=whole".ljust(256 * 1024 + over, b"&")
    resource = {"resource": f"{api.url}/mcp", "authorization_servers": [api.url]}
    issuer = {"issuer": api.url, "token_endpoint": f"{api.url}/token"}
    issuer |= {"authorization_endpoint": f"{api.url}/ask", "response_types_supported": ["code"]}
    api.answers = {
        "/mcp": (401, {}, b""),
        "/.well-known/oauth-protected-resource/mcp": (200, JSON, json.dumps(resource).encode()),
        "/.well-known/oauth-authorization-server": (200, JSON, json.dumps(issuer).encode()),
        "/token": (200, {"content-type": "application/x-www-form-urlencoded"}, form),
    }
    oauth = {"flow": "client_credentials", "client_id": "machine", "client_secret": "secret-123"}
    async with rig.open(one={"url": f"{api.url}/mcp", "auth": "oauth", "oauth": oauth}) as gateway:
        await until(lambda: gateway.sources()["one"].last_error)
        assert ("over the limit of 262,144 bytes" in gateway.sources()["one"].last_error) == over
    assert any(it[1].get("authorization") == "Bearer whole" for it in api.requests) == (not over)


async def test_an_issuers_keys_have_1_mib(api):
    metadata = json.dumps({"issuer": api.url, "jwks_uri": f"{api.url}/keys"}).encode()
    api.answers["/.well-known/openid-configuration"] = 200, JSON, metadata
    settings = {"auth": {"issuer": api.url}, "public_url": "https://mcp.example.com"}
    auth = load_config({"gateway": settings}).auth
    api.answers["/keys"] = 200, JSON, b'{"keys": [{"use": "enc"}]}'.ljust(2**20)
    assert (await Issuer.read(auth)).published == [{"use": "enc"}]
    api.answers["/keys"] = 200, JSON, b'{"keys": [{"use": "enc"}]}'.ljust(2**20 + 1)
    with pytest.raises(LoginFailed, match="over the limit of 1,048,576 bytes"):
        await Issuer.read(auth)


async def test_a_models_reply_has_16_mb(api):
    reply = json.dumps({"choices": [{"message": {"content": "Hello"}}]}).encode()
    async with sampler({}, auxiliary={"mcp": {"base_url": api.url, "model": "usual"}}) as sample:
        api.answers["/chat/completions"] = 200, JSON, reply.ljust(16 * 2**20)
        assert (await sample(PROMPT))["content"]["text"] == "Hello"
        api.answers["/chat/completions"] = 200, JSON, reply.ljust(16 * 2**20 + 1)
        assert "over the limit of 16,777,216 bytes" in await sample(PROMPT)


async def test_what_an_sse_server_answers_to_the_post_itself_is_bounded_too(rig, nursery):
    results = {
        "initialize": {"protocolVersion": "2024-11-05", "capabilities": {"tools": {}}},
        "tools/list": {"tools": [{"name": "pad", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "padded"}]},
    }

    async def serve(exchange):
        if exchange.method == "GET":
            return await exchange.stream(Outbox(), b"event: endpoint\ndata: /post\n\n")
        message = json.loads(await exchange.read(LIMIT))
        if "id" not in message:
            return await exchange.respond(202)
        size = message.get("params", {}).get("arguments", {}).get("size", 0)
        answer = {
            "jsonrpc": "2.0",
            "id": message["id"],
            "result": results.get(message["method"], {}),
        }
        return await exchange.respond(
            200, json.dumps(answer).encode().ljust(size), "application/json"
        )

    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    with listener.socket:
        nursery.start_soon(HttpServer(serve, lambda: 8).serve, [listener])
        entry = {"url": f"http://127.0.0.1:{listener.socket.getsockname()[1]}", "transport": "sse"}
        async with rig.open({"max_message_bytes": LIMIT}, one=entry) as gateway:
            assert (await gateway.call("one.pad", {"size": LIMIT})).text == "padded"
            with pytest.raises(TooLarge, match="over the limit of 100,000"):
                await gateway.call("one.pad", {"size": LIMIT + 1})
