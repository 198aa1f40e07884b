"""The three routes of a sampling request, and the gates on all of them."""

import json
import logging
import re
from contextlib import asynccontextmanager

import pytest
import trio
from trio.testing import MockClock

from hermes_actors import Unavailable, load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.relay.asking import PROMPT, REPLY, SAMPLE, answering, ask
from tests.support.gateway import open_stdio_gateway
from tests.support.peers import serve_on_loopback

TOOL_USE = {"type": "tool_use", "id": "1", "name": "look", "input": {"at": "sky"}}
TOOL_CALL = {
    "id": "1",
    "type": "function",
    "function": {"name": "look", "arguments": '{"at":"sky"}'},
}


def hinting(*models):
    return PROMPT | {"modelPreferences": {"hints": [{"name": model} for model in models]}}


class Endpoint:
    """An OpenAI-compatible endpoint."""

    def __init__(self):
        self.requests = []
        self.status = 200
        # By parameter, the message with which it is refused.
        self.refusals = {}
        self.choice = {"message": {"content": "Hello"}, "finish_reason": "length"}

    async def start(self, nursery):
        port = await serve_on_loopback(nursery, self._serve)
        url = f"http://127.0.0.1:{port}/v1"
        return {"mcp": {"base_url": url, "model": "usual", "api_key": "key-12345"}}

    async def _serve(self, stream):
        data = b""
        while not data.endswith(b"}"):
            data += await stream.receive_some()
        self.head, _, body = data.decode().partition("\r\n\r\n")
        self.requests.append(json.loads(body))
        reply = json.dumps({"model": "served", "choices": [self.choice]})
        status = self.status
        if refused := [why for key, why in self.refusals.items() if key in self.requests[-1]]:
            status, reply = 400, json.dumps({"error": {"message": refused[0]}})
        head = f"HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {len(reply)}\r\n\r\n"
        await stream.send_all((head + reply).encode())


@asynccontextmanager
async def sampler(rules, *, era="legacy", on_sampling=None, **document):
    async def sample(params):
        result = await gateway.call("one.ask", {"method": SAMPLE, "params": params})
        return result.structured.get("result") or result.structured["error"]["message"]

    entry = FaultyServer(era=era).entry(sampling=rules)
    config = load_config({"mcp_servers": {"one": entry}, **document})
    async with open_gateway(config, on_sampling=on_sampling) as gateway:
        yield sample


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_an_endpoint_answers_for_a_client_that_cannot(nursery, era):
    endpoint = Endpoint()
    async with sampler({}, era=era, auxiliary=await endpoint.start(nursery)) as sample:
        reply = await sample(PROMPT | {"systemPrompt": "Be brief", "maxTokens": 10**6})
        assert reply == REPLY | {"model": "served", "stopReason": "maxTokens"}

        endpoint.choice = {"message": {"tool_calls": [TOOL_CALL]}, "finish_reason": "tool_calls"}
        result = {"type": "tool_result", "toolUseId": "1", "content": [REPLY["content"]]}
        messages = [
            {"role": "user", "content": {"type": "image", "mimeType": "image/png", "data": "AA"}},
            {"role": "assistant", "content": [TOOL_USE]},
            {"role": "user", "content": [result]},
        ]
        tools = [{"name": "look", "inputSchema": {"type": "object"}}]
        reply = await sample(hinting("wanted") | {"messages": messages, "tools": tools})
        assert (reply["content"], reply["stopReason"]) == ([TOOL_USE], "toolUse")

    assert re.match(r"(?is)POST /v1/chat/completions .*bearer key-12345", endpoint.head)
    plain, rich = endpoint.requests
    assert plain == {
        "model": "usual",
        "max_tokens": 4096,
        "messages": [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}],
    }
    assert (rich["model"], rich["tools"][0]["function"]["name"]) == ("usual", "look")
    assert rich["messages"][0]["content"][0]["image_url"] == {"url": "data:image/png;base64,AA"}
    assert rich["messages"][1:] == [
        {"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "Hello"},
    ]


@pytest.mark.parametrize(
    ("rules", "chosen"),
    [
        ({}, {("claude",): "usual"}),
        ({"model": "own"}, {("claude",): "own"}),
        (
            {"allowed_models": ["big-2", "big", "claude-9", "usual"]},
            {("gpt", "Claude", "big"): "claude-9", ("big",): "big", ("gpt",): "usual", (): "usual"},
        ),
        ({"allowed_models": ["only"]}, {("usual",): "only", (): "only"}),
    ],
)
async def test_hints_only_choose_among_the_allowed_models(nursery, rules, chosen):
    endpoint = Endpoint()
    async with sampler(rules, auxiliary=await endpoint.start(nursery)) as sample:
        for hints in chosen:
            await sample(hinting(*hints))
    assert [request["model"] for request in endpoint.requests] == list(chosen.values())


async def test_whoever_else_answers_is_hinted_only_allowed_models():
    seen = []
    async with sampler({"allowed_models": ["a", "b"]}, on_sampling=answering(REPLY, seen)) as ask:
        await ask(hinting("c", "b"))
        await ask(hinting("c"))
    assert seen == [hinting("b"), hinting("a", "b")]
    async with sampler(
        {"allowed_models": ["a"], "model": "c"}, on_sampling=answering(REPLY)
    ) as ask:
        assert "not in allowed_models" in await ask(PROMPT)


async def test_what_a_model_refuses_is_left_out_or_else_told(nursery):
    endpoint = Endpoint()
    endpoint.refusals = {
        "max_tokens": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
        "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
    }
    async with sampler({}, auxiliary=await endpoint.start(nursery)) as sample:
        assert (await sample(PROMPT | {"temperature": 0}))["content"] == REPLY["content"]
        assert endpoint.requests[-1].keys() == {"model", "messages", "max_completion_tokens"}
        assert endpoint.requests[-1]["max_completion_tokens"] == PROMPT["maxTokens"]

        endpoint.requests.clear()
        endpoint.refusals = {"max_tokens": "max_tokens is too large for key-12345" + "." * 9999}
        told = await sample(PROMPT)
        assert "HTTP 400: max_tokens is too large for [REDACTED]" in told
        assert (len(endpoint.requests), len(told) < 700) == (1, True)


async def test_a_failing_route_is_a_refusal(nursery):
    async def broken(params):
        raise ValueError

    endpoint = Endpoint()
    async with sampler({}, auxiliary=await endpoint.start(nursery)) as sample:
        endpoint.choice = None
        assert "did not send a chat completion" in await sample(PROMPT)
        endpoint.status = 500
        assert "HTTP 500" in await sample(PROMPT)
    async with sampler({}, on_sampling=broken) as sample:
        assert "callback failed" in await sample(PROMPT)
    async with sampler({}) as sample:
        assert "no model is configured" in await sample(PROMPT)
    async with sampler({"enabled": False}, era="modern", on_sampling=answering(REPLY)) as sample:
        with pytest.raises(Unavailable, match="turned off"):
            await sample(PROMPT)


@pytest.fixture
def clock():
    return MockClock(rate=1)


async def test_the_gates(clock, caplog):
    caplog.set_level(logging.INFO, "hermes_actors.audit")
    replies = [REPLY | {"content": [TOOL_USE]}] * 3

    async def model(params):
        if not replies:
            clock.jump(31)
            await trio.sleep_forever()
        return replies.pop()

    rules = {"max_rpm": 3, "max_tool_rounds": 1, "allowed_models": ["good"]}
    async with sampler(rules, on_sampling=model) as sample:
        assert (await sample(hinting("good")))["content"] == [TOOL_USE]
        assert "max_tool_rounds" in await sample(PROMPT)
        assert (await sample(PROMPT))["content"] == [TOOL_USE]
        assert "max_rpm" in await sample(PROMPT)
        clock.jump(61)
        assert "timeout of 30 s" in await sample(PROMPT)
    assert caplog.text.count("sampling for one") == 5


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_the_client_comes_first_and_passes_the_same_gates(tmp_path, nursery, era):
    endpoint, seen = Endpoint(), []
    entry = FaultyServer(era=era).entry(sampling={"max_tokens_cap": 5, "max_rpm": 2, "model": "m"})
    config = tmp_path / "config.json"
    document = {"mcp_servers": {"one": entry}, "auxiliary": await endpoint.start(nursery)}
    config.write_text(json.dumps(document))
    answers = {SAMPLE: answering(REPLY, seen)}
    async with open_stdio_gateway(config, era=era, answers=answers) as (gateway, client):
        assert await ask(client, SAMPLE, hinting("other")) == {"result": REPLY}
        assert seen == [hinting("m") | {"maxTokens": 5}]
        await ask(client, SAMPLE, PROMPT | {"tools": [{"name": "look"}]})  # It declared no tools.
        assert len(endpoint.requests) == len(seen) == 1
        assert "max_rpm" in (await ask(client, SAMPLE, PROMPT))["error"]["message"]
        await gateway.wait_stderr("route client.*answered")
