"""What bounds keys, and what is remembered in case a write comes again."""

import threading
import time
from urllib.parse import urlsplit

import pytest
import trio

from hermes_actors import (
    Overloaded,
    Repeated,
    ValidationError,
    open_gateway,
)
from hermes_actors._calls import ledger
from hermes_actors._protocol.outbox import Outbox
from hermes_actors._protocol.peer import Peer
from hermes_actors._protocol.requests import Request
from hermes_actors._store.tables import writes
from tests.chaos.rig import AGES, until
from tests.context.conftest import config_of
from tests.context.test_handles import give, text
from tests.limits.test_calls import size_of
from tests.limits.test_network import open_served
from tests.limits.test_times import jump, standing_still
from tests.limits.test_waits import serve_legacy, still_until
from tests.support.client import text_of
from tests.support.gateway import ANONYMOUS, open_stdio_gateway, write_config
from tests.writes.blind import open_call
from tests.writes.mail import code_of
from tests.writes.test_repeats import lose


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


@pytest.mark.slow
async def test_an_answer_of_1_mib_is_kept():
    def call(size):
        result = text("x" * (size - size_of(text(""))))
        return gateway.call("give", {"result": result}, idempotency_key=str(size))

    async with open_gateway(config_of(), tools=[give]) as gateway:
        first = await call(2**20)
        assert (await call(2**20)).text == first.text
        await call(2**20 + 1)
        with pytest.raises(Repeated, match="its answer was not kept"):
            await call(2**20 + 1)


@pytest.mark.slow
async def test_a_write_waits_3_s_for_its_record_and_then_a_tenth(rig, mail, monkeypatch):
    def write(*work):
        may_end.wait(60)
        return store(*work)

    may_end, store = threading.Event(), ledger._write
    async with rig.open(**mail.servers()) as gateway:
        await gateway.wait_started()
        monkeypatch.setattr(ledger, "_write", write)
        with standing_still(rig):
            try:
                for count, seconds in enumerate([3, 0.1]):
                    call = rig.start("mail.write", **mail.arguments(str(seconds)))
                    await jump(rig, seconds - 0.01)
                    assert gateway._core.calls.ledger.unrecorded == count
                    assert str(seconds) not in mail.runs()
                    await jump(rig, 0.02)
                    assert gateway._core.calls.ledger.unrecorded == count + 1
                    assert (await still_until(lambda: call.outcome)).text == str(seconds)  # noqa: B023
            finally:
                may_end.set()


@pytest.mark.slow
async def test_a_repeat_waits_5_s_for_a_late_answer(rig, mail, monkeypatch):
    def find(*arguments):
        looks.append(time.time() - began)
        return look(*arguments)

    looks, look, began = [], writes.find, time.time()
    arguments = mail.arguments(seconds=AGES)
    async with rig.open(**mail.servers()) as gateway:
        monkeypatch.setattr(writes, "find", find)
        monkeypatch.setattr(time, "time", lambda: began)
        await lose(gateway, mail, seconds=AGES)
        monkeypatch.setattr(time, "time", lambda: began + 4.9)
        again = rig.start("mail.write", **arguments)
        await until(lambda: len(looks) > 2 or again.outcome)
        assert again.outcome is None
        monkeypatch.setattr(time, "time", lambda: began + 5.1)
        assert "The outcome of the first call is unknown" in str(await again.ended())
    assert mail.runs() == {"hello": 1}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["api", "mcp"])
async def test_64_writes_keep_their_connections_for_a_late_answer(rig, nursery, kind):
    async def hold(message, stream):
        if "line" in str(message):
            held.append(stream)
            assert await stream.receive_some() == b""
            held.remove(stream)

    held = []
    url = await serve_legacy(nursery, hold)
    if kind == "api":
        tool = {"name": "send", "type": "remote", "endpoint": url, "method": "POST"}
        name, opening = "send", rig.open({"tools": [tool]})
    else:
        name, opening = "one.send", rig.open(one={"url": url})
    async with opening as gateway:
        await gateway.wait_started()
        calls = [rig.start(name, line=str(number)) for number in range(65)]
        await until(lambda: len(held) == 65)
        with standing_still(rig):
            for some, left in [(calls[:64], 65), (calls[64:], 64)]:
                for call in some:
                    call.scope.cancel()
                await trio.testing.wait_all_tasks_blocked(0.05)
                await still_until(lambda: len(held) <= left)  # noqa: B023
                assert len(held) == left


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "runs"), [(4.9, 1), (5.1, 2)])
async def test_a_reset_within_5_s_takes_an_answer_back(rig, mail, seconds, runs):
    async with open_served(rig, mail.servers(), agents=ANONYMOUS) as address:
        port = urlsplit(address).port
        with standing_still(rig):
            async with open_call(port, mail.params()) as (_, stream):
                await trio.lowlevel.wait_readable(stream.socket)
                await jump(rig, seconds)  # To close it with the answer unread resets it.
            await trio.testing.wait_all_tasks_blocked(0.05)
        async with open_call(port, mail.params()) as (_, stream):
            assert (await stream.receive_some()).startswith(b"HTTP/1.1 200")
        assert mail.runs() == {"hello": runs}
