"""What bounds keys, and what is remembered in case a write comes again."""

import pytest
import trio

from hermes_actors import Overloaded, ValidationError, open_gateway
from hermes_actors._protocol.outbox import Outbox
from hermes_actors._protocol.peer import Peer
from hermes_actors._protocol.requests import Request
from hermes_actors._store.tables import writes
from tests.context.conftest import config_of
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, write_config
from tests.writes.mail import code_of


def send():
    return "sent"


async def test_a_key_has_255_characters():
    async with open_gateway(config_of(), tools=[send]) as gateway:
        for is_replay in False, True:
            assert (await gateway.call("send", idempotency_key="é" * 255)).is_replay == is_replay
        with pytest.raises(ValidationError, match="255"):
            await gateway.call("send", idempotency_key="é" * 256)


async def test_an_agent_with_all_its_keys_gets_no_more_but_still_its_replays(monkeypatch):
    async def sweep():
        await gateway._core.calls.journal._sweeper._prune()

    def call(key, agent="ann"):
        return gateway.call("send", agent=agent, idempotency_key=key)

    monkeypatch.setattr(writes, "MAX_KEYS", 2)
    async with open_gateway(config_of(), tools=[send]) as gateway:
        for key in "a", "b":
            await call(key)
            await sweep()
        with pytest.raises(Overloaded, match="2 idempotency keys"):
            await call("c")
        assert (await call("a")).is_replay
        await call(None)
        await call("c", "bob")


@pytest.mark.slow
async def test_the_latest_64_answers_can_be_taken_back_and_are_given_up_to_8_kib(tmp_path, mail):
    def start(line):
        return client.start("tools/call", **mail.params(line))

    async def repeat(line, later=0):
        await client.finish(first := await start(line))
        for other in [await start(str(number)) for number in range(later)]:
            await client.finish(other)
        await client.cancel(first)
        again = await mail.send(client, line)
        return code_of(again), line in text_of(again)

    async with open_stdio_gateway(write_config(tmp_path, mail.servers())) as (_, client):
        assert await repeat("a" * 8100) == ("repeated", True)
        assert await repeat("b" * 8192) == ("repeated", False)
        assert await repeat("one line", later=63) == ("repeated", True)
        assert await repeat("another", later=64) == ("ok", True)


async def test_a_late_answer_is_heard_for_the_last_256_requests(nursery):
    peer, heard = Peer(None, outbox := Outbox(), nursery), []
    for number in range(1, 258):
        request = Request("tools/call")
        request.on_late = lambda _, number=number: heard.append(number)
        async with trio.open_nursery() as asking:
            asking.start_soon(peer.perform, request)
            await trio.testing.wait_all_tasks_blocked()
            outbox.take(2**20)
            asking.cancel_scope.cancel()
    for number in 1, 2, 257:
        peer.receive({"jsonrpc": "2.0", "id": number, "result": {}})
    assert heard == [2, 257]
