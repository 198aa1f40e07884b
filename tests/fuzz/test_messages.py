"""JSON-RPC from a client and from a server, through the real peer, backend and call path."""

import json
import logging
from contextlib import asynccontextmanager

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors import load_config, open_gateway
from hermes_actors._fronts.backend import Backend
from hermes_actors._fronts.conversation import Conversation
from hermes_actors._fronts.frames import receive_frame
from hermes_actors._protocol.outbox import Outbox
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import PATIENCE
from tests.fuzz.mutating import examples, mutations, typos
from tests.support.client import MODERN, PREFIX

pytestmark = pytest.mark.slow

ENVELOPE = {
    f"{PREFIX}protocolVersion": MODERN,
    f"{PREFIX}clientCapabilities": {"elicitation": {"form": {}}},
    f"{PREFIX}clientInfo": {"name": "test"},
    f"{PREFIX}logLevel": "debug",
}
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"roots": {}}, "clientInfo": {}}
PROMPT = {"type": "ref/prompt", "name": "mcp__s__greet"}
ASKED = [
    ("initialize", GREETING),
    ("server/discover", {}),
    ("tools/list", {"cursor": "a"}),
    ("tools/call", {"name": "s.echo", "arguments": {"text": "a"}, "_meta": {"progressToken": 1}}),
    ("tools/call", {"name": "s.echo", "requestState": "a/b/c", "inputResponses": {"a": {}}}),
    ("tools/call", {"name": "add", "arguments": {"a": 1, "b": [2.5]}}),
    ("tools/call", {"name": "s.read_resource", "arguments": {"uri": "faulty://shared"}}),
    ("tools/call", {"name": "call_tool", "arguments": {"name": "add", "arguments": '{"a": 1}'}}),
    ("tools/call", {"name": "search_tools", "arguments": {"query": "echo", "limit": 2}}),
    ("tools/call", {"name": "describe_tool", "arguments": {"name": "add"}}),
    ("prompts/get", {"name": "mcp__s__greet", "arguments": {"who": "a"}}),
    ("resources/templates/list", {}),
    ("resources/read", {"uri": "hermes-actors:s:faulty://shared"}),
    ("resources/subscribe", {"uri": "faulty://shared"}),
    ("resources/unsubscribe", {"uri": "faulty://shared"}),
    ("completion/complete", {"ref": PROMPT, "argument": {"name": "who", "value": ""}}),
    ("logging/setLevel", {"level": "debug"}),
    ("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["faulty://shared"]}}),
]
TEXT = {"type": "text", "text": "a"}
TOLD = [
    ("notifications/progress", {"progressToken": 1, "progress": 1, "total": 2}),
    ("notifications/message", {"level": "error", "logger": "a", "data": {"a": 1}}),
    ("notifications/cancelled", {"requestId": 1}),
    ("notifications/resources/updated", {"uri": "faulty://shared"}),
    ("notifications/elicitation/complete", {"elicitationId": "a"}),
]
QUESTIONS = [
    ("ping", {}),
    ("roots/list", {}),
    ("elicitation/create", {"mode": "form", "message": "a", "requestedSchema": {}}),
    ("sampling/createMessage", {"messages": [{"role": "user", "content": TEXT}], "maxTokens": 9}),
]
RESULTS = [
    {"content": [TEXT], "structuredContent": {"a": 1}, "isError": True, "_meta": {"a": 1}},
    {"content": [{"type": "resource_link", "uri": "a:b"}, {"resource": {"uri": "a:c"}}]},
    {"resultType": "input_required", "requestState": "a", "inputRequests": {"a": {"method": "a"}}},
]


def request(method, params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def modern(params):
    return params | {"_meta": params.get("_meta", {}) | ENVELOPE}


NOTIFICATIONS = [{"jsonrpc": "2.0", "method": method, "params": params} for method, params in TOLD]
REQUESTS = [request(method, each) for method, params in ASKED for each in (params, modern(params))]
FROM_A_CLIENT = mutations([*REQUESTS, *NOTIFICATIONS, REQUESTS[4:7]], most=2).map(json.dumps)
FROM_A_SERVER = mutations([*NOTIFICATIONS, *(request(*each) for each in QUESTIONS)], most=2)
SYNTAX = [*'{}[]:,"\\\0', "NaN", "1e999", "\\ud800", "9" * 5000]


def add(a: int, b: list[float] | None = None) -> float:
    return a + len(b or ())


async def sample(params):
    return {"role": "assistant", "content": TEXT, "model": "none"}


@asynccontextmanager
async def open_exchange(caplog):
    """Yield a function, for another thread, from a new client's frames to all that it is sent."""

    async def exchange(agent, *frames):
        outbox = Outbox()
        async with trio.open_nursery() as nursery:
            client = Conversation(backend, core.principal(agent), outbox, nursery)
            with client.connected(), trio.fail_after(PATIENCE):
                for frame in frames:
                    receive_frame(client.peer, frame.encode(), 2**20)
                    if "/listen" in frames[0]:  # It lasts as long as its client.
                        await trio.testing.wait_all_tasks_blocked()
                    else:
                        await client.peer.wait_served()
        bugs = [each.exc_text for each in caplog.records if each.levelno >= logging.ERROR]
        caplog.clear()
        assert not bugs
        return list(map(json.loads, outbox.take(2**30)[0]))

    servers = {"s": FaultyServer(resources=True, prompts=True).entry()}
    config = load_config(
        {"servers": servers, "gateway": {"agents": {"a": {"discovery": "search"}}}}
    )
    async with open_gateway(config, tools=[add], on_sampling=sample) as gateway:
        await gateway.wait_started()
        core = gateway._core
        backend = Backend(core.clients, core.calls, core.relay, core.sources.statuses, "fuzz")
        await core.root.spawn(backend.held_calls.run, name="held calls")
        yield lambda *arguments: trio.from_thread.run(exchange, *arguments)
        assert gateway.sources()["s"].restarts == 0


def answers_in(messages):
    flat = [each for m in messages for each in (m if isinstance(m, list) else [m])]
    assert all(each["jsonrpc"] == "2.0" for each in flat)
    answers = [each for each in flat if "method" not in each]
    assert all(("result" in each) != ("error" in each) for each in answers)
    return answers


async def test_a_request_gets_one_answer_whatever_is_in_it(caplog):
    @examples(220)
    @given(FROM_A_CLIENT, st.sampled_from([None, "a"]))
    def changed(frame, agent):
        answers, sent = answers_in(exchange(agent, frame)), json.loads(frame)
        if isinstance(sent, dict) and isinstance(sent.get("method"), str):
            if "id" not in sent:
                assert answers == []
            elif type(sent["id"]) in (int, float, str) and "listen" not in sent["method"]:
                assert [each["id"] for each in answers] == [sent["id"]]

    @examples(100)
    @given(typos(st.sampled_from(REQUESTS).map(json.dumps), SYNTAX))
    def damaged(frame):
        ping = json.dumps(request("ping", {}) | {"id": "last"})
        *others, last = answers_in(exchange(None, frame, ping))
        assert len(others) <= 1
        assert last == {"jsonrpc": "2.0", "id": "last", "result": {}}

    async with open_exchange(caplog) as exchange:
        await trio.to_thread.run_sync(changed)
        await trio.to_thread.run_sync(damaged)


async def test_what_a_server_says_costs_at_most_the_call(caplog):
    @examples(80)
    @given(FROM_A_SERVER, mutations(RESULTS, most=2), st.sampled_from([dict, modern]))
    def changed(message, result, era):
        printing = {"name": "s.print", "arguments": {"text": json.dumps(message)}}
        returning = {"name": "s.raw", "arguments": {"result": result}}
        calls = [json.dumps(request("tools/call", era(each))) for each in (printing, returning)]
        first, _ = answers_in(exchange(None, *calls))
        assert not first["result"].get("isError")

    async with open_exchange(caplog) as exchange:
        await trio.to_thread.run_sync(changed)
