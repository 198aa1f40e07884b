import json

import pytest

from hermes_actors.testing import FaultyServer
from tests.support.client import MODERN, PREFIX, RpcFailure, failure_of, text_of
from tests.support.gateway import open_stdio_gateway, run_command, write_config

pytestmark = pytest.mark.slow

LIST_CHANGED = "notifications/tools/list_changed"
ODD = {"big": 2**80 + 1, "surrogate": "a\ud800b", "lines": "\n\u2028\0é😀", "none": None}
MIRROR = {"name": "mirror", "inputSchema": {"type": "object"}, "x-vendor": ODD}


@pytest.fixture(params=["legacy", "modern"])
def era(request):
    return request.param


def message(era, request_id, method="tools/list", **params):
    if era == "modern":
        params["_meta"] = {f"{PREFIX}protocolVersion": MODERN, f"{PREFIX}clientCapabilities": {}}
    return {"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}


async def exchange(client, sent):
    """Send one line, and return the next that comes."""
    seen = len(client.received)
    await client.send(sent)
    return (await client.wait_for(lambda: client.received[seen:]))[0]


async def error_of(request):
    with pytest.raises(RpcFailure) as caught:
        await request
    return caught.value.error


async def test_messages_reach_servers_of_either_era_and_come_back_as_sent(tmp_path, era):
    servers = {
        name: FaultyServer(era=name, tools=[MIRROR], journal=tmp_path / name)
        for name in ["legacy", "modern"]
    }
    config = write_config(tmp_path, {name: server.entry() for name, server in servers.items()})
    async with open_stdio_gateway(config, era=era) as (_, client):
        for name, server in servers.items():
            assert text_of(await client.call(f"mcp__{name}__echo", text="hello")) == "hello"
            listing = await client.request("tools/list")
            assert MIRROR | {"name": f"mcp__{name}__mirror"} in listing["tools"]
            assert ("ttlMs" in listing) == (era == "modern")

            await client.request(
                "tools/call", name=f"{name}.mirror", arguments=ODD, later=ODD, _meta={"x/y": ODD}
            )
            params = server.received(tool="mirror")[0].message["params"]
            assert params["arguments"] == params["later"] == params["_meta"]["x/y"] == ODD
            assert (f"{PREFIX}protocolVersion" in params["_meta"]) == (name == "modern")

            sent = {"content": [{"type": "hologram", **ODD}], "later": ODD, "_meta": {"x/y": ODD}}
            result = await client.call(f"{name}.raw", result=sent)
            if era == "modern":
                assert result.pop("resultType") == "complete"
                assert result["_meta"].pop(f"{PREFIX}serverInfo")["name"] == "hermes-actors"
            assert result == sent

            call = await client.start(
                "tools/call", progress=True, name=f"{name}.progress", arguments={"steps": 20}
            )
            await client.finish(call)
            assert [update["progress"] for update in client.progress(call)] == [*range(1, 21)]


async def test_ids_batches_and_malformed_input(tmp_path, era):
    config = write_config(tmp_path, max_message_bytes=20_000)
    async with open_stdio_gateway(config, era=era) as (_, client):
        for request_id in [0, -1, 2**70, 1.5, 2.0, "", "7", "é\ud800"]:
            response = await exchange(client, message(era, request_id))
            assert repr(response["id"]) == repr(request_id)
            assert response["result"]["tools"] == []

        deep = b'{"id":5,"method":"ping","params":{"a":%s}}' % (b"[" * 300 + b"]" * 300)
        for sent, request_id, code in [
            *[(message(era, bad), None, -32600) for bad in [None, True, [1], {"a": 1}]],
            (b"hello", None, -32700),
            (b"\xff\xfe", None, -32700),
            (b'{"jsonrpc":"2.0","id":3,"method":"tools/li', 3, -32700),
            *[(bad, None, -32600) for bad in [b"7", b"null", b"[]", b"{}"]],
            ({"jsonrpc": "2.0", "id": 4, "method": 4}, 4, -32600),
            (deep, 5, -32600),
            (message(era, 6) | {"params": [1]}, 6, -32602),
            (message(era, 7, "no/such"), 7, -32601),
            (message(era, 8, "tools/call"), 8, -32602),
            (message(era, 9, "tools/call", name=["x"]), 9, -32602),
        ]:
            response = await exchange(client, sent)
            assert (response["id"], response["error"]["code"]) == (request_id, code), sent

        huge = message(era, 10, "tools/call", name="a", arguments={"a": "x" * 30_000})
        response = await exchange(client, huge)
        details = failure_of(response["result"])
        assert (response["id"], details["code"]) == (10, "too_large")
        assert details["may_have_run"] is False

        notice = {"jsonrpc": "2.0", "method": "notifications/unheard_of"}
        batch = await exchange(client, [message(era, "a"), notice, message(era, "b", "no/such")])
        assert sorted((r["id"], "result" in r) for r in batch) == [("a", True), ("b", False)]

        # None of these is answered, so the next line out is the answer to what follows them.
        for silent in [b"", b" \r", notice, [notice], {"jsonrpc": "2.0", "id": 1, "result": {}}]:
            await client.send(silent)
        response = await exchange(client, json.dumps(message(era, "last")).encode() + b"\r")
        assert response["id"] == "last"


async def test_versions_are_negotiated(tmp_path):
    async with open_stdio_gateway(write_config(tmp_path), era="modern") as (_, client):
        assert MODERN in (await client.shake_hands())["supportedVersions"]
        future = {f"{PREFIX}protocolVersion": "2099-01-01"}
        error = await error_of(client.request("tools/list", _meta=future))
        assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
        assert MODERN in error["data"]["supported"]

    async with open_stdio_gateway(write_config(tmp_path)) as (_, client):
        assert await client.request("ping") == {}
        for asked, agreed in [("2024-11-05", "2024-11-05"), ("2099-01-01", "2025-11-25")]:
            result = await client.shake_hands(asked)
            assert result["protocolVersion"] == agreed
            assert result["capabilities"]["tools"]["listChanged"] is True


async def test_each_kind_of_failure_has_its_shape(tmp_path, era):
    servers = {
        "one": FaultyServer().entry(),
        "slow": FaultyServer().entry(timeout_ms=500),
        "down": FaultyServer(on_start="exit").entry(),
    }
    async with open_stdio_gateway(write_config(tmp_path, servers), era=era) as (_, client):
        for name in ["nothing", "one.nothing", "mcp__one__nothing"]:
            error = await error_of(client.call(name))
            assert error["code"] == -32602
            assert name in error["message"]

        own = await client.call("one.fail", text="no such file")
        assert (own["isError"], text_of(own)) == (True, "no such file")
        assert "hermes-actors/error" not in own.get("_meta", {})
        sent = {"code": -32050, "message": "over quota", "data": ODD}
        assert await error_of(client.call("one.rpc_error", **sent)) == sent

        ledger = str(tmp_path / "ledger")
        results = [
            await client.call("down.echo", text="hello"),
            await client.call("slow.write", path=ledger, line="x", seconds=60),
            await client.call("one.crash", status=3, stderr="out of cheese\n"),
        ]
        failures = [failure_of(result) for result in results]
        assert [(failure["code"], failure["may_have_run"]) for failure in failures] == [
            ("unavailable", False),
            ("timeout", True),
            ("outcome_unknown", True),
        ]
        assert len({failure["request_id"] for failure in failures}) == 3
        assert "out of cheese" in text_of(results[2])
        assert text_of(await client.call("one.echo", text="back")) == "back"


async def test_list_changes_and_cancellations_are_passed_on(tmp_path, era):
    server = FaultyServer(era=era, journal=tmp_path / "journal")
    config = write_config(tmp_path, {"one": server.entry()})
    async with open_stdio_gateway(config, era=era) as (_, client):
        assert "mcp__one__mirror" not in await client.tool_names()
        if era == "modern":
            wanted = {"toolsListChanged": True}
            listening = await client.start("subscriptions/listen", notifications=wanted)
            await client.wait_notified("notifications/subscriptions/acknowledged")
        await client.call("one.set_tools", tools=[MIRROR])
        notice = await client.wait_notified(LIST_CHANGED)
        if era == "modern":
            assert notice["_meta"][f"{PREFIX}subscriptionId"] == listening
        assert "mcp__one__mirror" in await client.tool_names()

        call = await client.start_call("one.sleep", seconds=60)
        await client.cancel(call)
        cancelled = (await server.wait_received("notifications/cancelled")).message
        assert cancelled["params"]["requestId"] == server.received(tool="sleep")[0].message["id"]
        await client.call("one.echo", text="later")
        assert call not in [response.get("id") for response in client.received]


async def test_piped_requests_are_answered_and_stdout_carries_nothing_else(tmp_path, era):
    noisy = FaultyServer(banner="Welcome!\n", stderr="starting\n", tools=[{"name": 5}])
    config = write_config(tmp_path, {"one": noisy.entry(), "broken": {"args": ["no command"]}})
    calls = [("print", {"text": "noise"}), ("echo", {"text": "hi"}), ("sleep", {"seconds": 0.1})]
    lines = [
        json.dumps(message(era, tool, "tools/call", name=f"one.{tool}", arguments=arguments))
        for tool, arguments in calls
    ]
    done = await run_command("run", "--stdio", "-c", config, stdin="\n".join(lines).encode())

    responses = [json.loads(line) for line in done.stdout.splitlines()]
    answers = sorted((response["id"], text_of(response["result"])) for response in responses)
    assert answers == [("echo", "hi"), ("print", "printed"), ("sleep", "slept")]
    assert done.returncode == 0
    assert "broken" in done.stderr


async def test_an_agent_cannot_tell_a_forbidden_tool_from_a_missing_one(tmp_path, era):
    server = FaultyServer(journal=tmp_path / "journal")
    servers = {"one": server.entry(), "down": FaultyServer(on_start="exit").entry()}
    agents = {"reader": {"allow": ["one.echo", "mcp__one__wh*"], "deny": ["*.whoami"]}}
    config = write_config(tmp_path, servers, agents=agents)
    async with open_stdio_gateway(config, "--agent", "reader", era=era) as (_, client):
        assert text_of(await client.call("one.echo", text="hello")) == "hello"
        assert await client.tool_names() == ["mcp__one__echo"]
        missing = json.dumps(await error_of(client.call("one.missing")))
        for name in ["one.whoami", "mcp__one__whoami", "one.fail", "down.whoami"]:
            error = await error_of(client.call(name))
            assert json.dumps(error) == missing.replace("one.missing", name)
        assert len(server.received("tools/call")) == 1
