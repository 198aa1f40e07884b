"""Whatever a client writes to a link is refused, or is passed on as it came and is answered."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors import RpcError, Unavailable
from hermes_actors._link.memory import Memory
from hermes_actors._link.messages import parse_client_line, split_batch, with_id
from hermes_actors._protocol.values import encode_plainly
from tests.fuzz.mutating import examples, mutations, typos

pytestmark = pytest.mark.slow

MODERN = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
REQUESTS = {
    "initialize": {"capabilities": {}},
    "tools/call": {"name": "t", "arguments": {"id": 1}, "_meta": MODERN},
    "resources/subscribe": {"uri": "a:b"},
    "subscriptions/listen": {"notifications": {"toolsListChanged": True}},
}
MESSAGES = [
    *({"jsonrpc": "2.0", "id": 1, "method": k, "params": v} for k, v in REQUESTS.items()),
    {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}},
    {"jsonrpc": "2.0", "id": "0-1", "result": {}},
]
CHANGED = mutations([*MESSAGES, MESSAGES], most=2).map(json.dumps).map(str.encode)
SYNTAX = [
    *(b"{", b"}", b"[", b"]", b",", b'"', b"\\", b" ", b"\t", b"\r", b"\xff", b"\xef\xbb\xbf"),
    *(b'"id":2,', b'"\\u0069d":2,', b"NaN", b"1e999", b"9" * 5000, b"[" * 2000, "é".encode()),
]


@examples(200)
@given(st.lists(CHANGED | typos(CHANGED, SYNTAX), min_size=1, max_size=3), st.booleans())
def test_a_clients_lines(lines, is_answered):
    memory = Memory(is_for_one_source=True)
    memory.from_gateway(b'{"jsonrpc":"2.0","id":1,"method":"roots/list"}')
    for line in lines:
        try:
            message = parse_client_line(line)
        except RpcError:
            continue
        sent = memory.from_client(line, message)
        if isinstance(message, list):
            assert repr(list(map(parse_client_line, split_batch(line)))) == repr(message)
        elif isinstance(message, dict) and isinstance(message.get("method"), str):
            assert sent == line
            renamed = message | ({"id": "x"} if "id" in message else {})
            assert repr(parse_client_line(with_id(line, "x"))) == repr(renamed)
    if is_answered:
        memory.from_gateway(b'{"jsonrpc":"2.0","id":1,"result":{}}')
    told = [*memory.on_loss(), *memory.news()]
    assert all(isinstance(parse_client_line(it), dict) for it in memory.replay())
    for message in [*told, *memory.give_up(Unavailable("No gateway has come."))]:
        assert json.loads(encode_plainly(message))["jsonrpc"] == "2.0"
    assert not memory.awaits_answers
