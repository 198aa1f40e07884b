"""Idempotency keys: those that callers give us, and those that we give an HTTP API."""

import json
import time

import pytest
import trio

from hermes_actors import (
    OutcomeUnknown,
    Repeated,
    RpcError,
    UnknownTool,
    ValidationError,
    load_config,
    open_gateway,
)
from hermes_actors.testing import FaultyServer, kill
from tests.chaos.rig import AGES, until
from tests.relay.asking import ELICIT, FORM, answering
from tests.support.client import RpcFailure, text_of
from tests.support.gateway import (
    open_stdio_gateway,
    open_web_gateway,
    report,
    run_command,
    write_config,
)
from tests.support.web import http_client
from tests.writes.mail import KEY, REPLAY, code_of

slow = pytest.mark.slow


async def test_a_key_gives_the_first_result_again_with_no_second_approval(rig, mail, monkeypatch):
    async def send(key):
        async with open_gateway(config, on_approval=approve) as gateway:
            return await gateway.call("mail.write", mail.arguments(), idempotency_key=key)

    async def approve(request):
        asked.append(request)
        return True

    asked, config = [], load_config({"mcp_servers": mail.servers(approval="required")})
    first = await send("one")
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 23.9 * 3600)
    again = await send("one")
    assert (first.is_replay, again.is_replay, again["content"]) == (False, True, first["content"])
    assert again["_meta"][REPLAY]["request_id"] == asked[0].request_id
    assert len(asked) == mail.runs()["hello"] == 1

    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 0.2 * 3600)
    assert not (await send("one")).is_replay
    assert not (await send("two")).is_replay
    assert mail.runs()["hello"] == 3


async def test_a_key_is_for_one_call_of_one_agent_that_still_has_the_right(rig, mail):
    def send(agent, line="hello", key="k", tool="mail.write"):
        return gateway.call(tool, mail.arguments(line), agent=agent, idempotency_key=key)

    async with rig.open({"agents": {"a": {}, "b": {}}}, **mail.servers()) as gateway:
        await send("a")
        assert not (await send("b")).is_replay
        for other in (lambda: send("a", "other"), lambda: send("a", tool="mail.read")):
            with pytest.raises(ValidationError, match="key was used for another"):
                await other()
        for key in ("", "k" * 256, 7):
            with pytest.raises(ValidationError, match="1 to 255 characters"):
                await send("a", key=key)
        agents = {"a": {"deny": ["mail.write"]}, "b": {}}
        await gateway.reload(load_config(write_config(rig.folder, mail.servers(), agents=agents)))
        with pytest.raises(UnknownTool):
            await send("a")
        assert (await send("b")).is_replay
    assert mail.runs() == {"hello": 2}


async def test_calls_with_one_key_at_once_run_once(rig, mail):
    async def send():
        arguments = mail.arguments(seconds=0.1)
        results.append(await gateway.call("mail.write", arguments, idempotency_key="k"))

    results = []
    async with rig.open(**mail.servers()) as gateway, trio.open_nursery() as nursery:
        for _ in range(10):
            nursery.start_soon(send)
    assert sorted(it.is_replay for it in results) == [False] + [True] * 9
    assert ({it.text for it in results}, mail.runs()) == ({"hello"}, {"hello": 1})


async def test_errors_are_replayed_and_no_server_sees_the_key(rig):
    server = rig.server()
    async with rig.open(one=server.entry(idempotent=False)) as gateway:
        for _ in range(2):
            assert (await gateway.call("one.fail", {"text": "no"}, idempotency_key="a")).is_error
            with pytest.raises(RpcError, match="broken"):
                await gateway.call("one.rpc_error", {"message": "broken"}, idempotency_key="b")
    assert len(received := server.received("tools/call")) == 2
    assert KEY not in str(received)


async def test_an_unknown_outcome_stays_unknown(rig, mail):
    def kill_it(_):
        kill(gateway.sources()["mail"].pid)

    arguments = mail.arguments(seconds=AGES)
    async with rig.open(**mail.servers()) as gateway:
        for _ in range(3):
            with pytest.raises(OutcomeUnknown) as caught:
                await gateway.call(
                    "mail.write", arguments, idempotency_key="k", on_progress=kill_it
                )
            assert caught.value.may_have_run
    assert mail.runs() == {"hello": 1}


async def test_a_key_whose_call_was_never_sent_is_free(rig, mail):
    async with rig.open(**mail.servers()) as gateway:
        with pytest.raises(ValidationError):
            await gateway.call("mail.write", {}, idempotency_key="k")
        await gateway.call("mail.write", mail.arguments(), idempotency_key="k")
    assert mail.runs() == {"hello": 1}


@pytest.mark.parametrize(
    ("size", "payloads", "is_kept"), [(10**6, True, True), (2**20, True, False), (1, False, False)]
)
async def test_an_answer_that_is_not_kept_still_runs_once(rig, size, payloads, is_kept):
    def send():
        return gateway.call("one.big", {"size": size}, idempotency_key="k")

    server = rig.server()
    async with rig.open({"journal": {"payloads": payloads}}, one=server.entry()) as gateway:
        first = await send()
        if is_kept:
            assert (await send()).text == first.text
        else:
            with pytest.raises(Repeated, match="its answer was not kept"):
                await send()
    assert len(server.received(tool="big")) == 1


@slow
async def test_a_key_in_the_header_holds_across_a_restart(tmp_path, mail):
    async with open_web_gateway(tmp_path, mail.servers()) as web, http_client(web) as client:
        client.headers["idempotency-key"] = '"order-17"'
        assert REPLAY not in (await mail.send(client)).get("_meta", {})
        with pytest.raises(RpcFailure, match="does not match"):
            await mail.send(client, key="order-18")
    async with open_web_gateway(tmp_path, mail.servers()) as web, http_client(web) as client:
        assert REPLAY in (await mail.send(client, key="order-17"))["_meta"]
    assert mail.runs() == {"hello": 1}
    assert [it["outcome"] for it in await report("calls")] == ["ok", "replayed"]


@slow
async def test_a_command_takes_a_key(tmp_path, mail):
    async def call(*flags):
        words = "call", "mail.write", json.dumps(mail.arguments()), "--idempotency-key", "order-17"
        done = await run_command(*words, *flags)
        assert (done.returncode, done.stdout) == (0, "hello\n")
        return done.stderr

    config = write_config(tmp_path, mail.servers())
    assert await call("--config", config) == ""
    async with open_stdio_gateway(config):
        assert "This is a replay" in await call()
    assert mail.runs() == {"hello": 1}


async def test_a_key_gives_the_same_task_again(rig, mail):
    def send(line="hello"):
        return gateway.call("mail.write", mail.arguments(line, AGES), idempotency_key="k")

    async with rig.open(**mail.servers(mode="async")) as gateway:
        first = await send()
        await until(mail.runs)
        again = await send()
        assert (again.is_replay, again.structured) == (True, first.structured)
        with pytest.raises(ValidationError, match="key was used for another"):
            await send("other")


@slow
async def test_a_key_whose_request_for_input_was_lost_is_asked_again(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    call = {"name": "one.ask", "arguments": {"method": ELICIT, "params": FORM}, "_meta": {KEY: "k"}}
    answers = {ELICIT: answering({"action": "accept", "content": {"name": "x"}})}
    config = write_config(tmp_path, {"one": server.entry()})
    async with open_stdio_gateway(config, era="modern", answers=answers) as (_, client):
        assert "inputRequests" in await client.finish(await client.start("tools/call", **call))
        assert "accept" in text_of(await client.request("tools/call", **call))
    assert len(server.received(tool="ask")) == 1


@slow
async def test_a_gateway_of_another_release_is_not_trusted_with_a_key(tmp_path, home, mail):
    async with open_stdio_gateway(write_config(tmp_path, mail.servers())):
        [lease] = home.glob("run/*.lease")
        lease.write_text(lease.read_text().replace('"release"', '"other"'))
        done = await run_command("call", "mail.echo", "--idempotency-key", "k")
        assert (done.returncode, "is of release 0.1.0" in done.stderr) == (1, True)
        assert await report("calls") == []
        assert (await run_command("stop")).returncode == 0


@slow
async def test_a_key_whose_gateway_was_killed_is_never_sent_again(tmp_path, mail, each_store):
    config = write_config(tmp_path, mail.servers())
    async with open_stdio_gateway(config) as (gateway, client):
        await mail.begin(client, seconds=AGES, key="k")
        kill(gateway.pid)
    async with open_stdio_gateway(config) as (_, client):
        for _ in range(2):
            told = await mail.send(client, seconds=AGES, key="k")
            assert (code_of(told), "with the same key" in text_of(told)) == (
                "outcome_unknown",
                True,
            )
    assert mail.runs() == {"hello": 1}


def charging(api, **keys):
    tool = {"name": "charge", "type": "remote", "endpoint": f"{api.url}/pay", "method": "POST"}
    return {"tools": [tool | {"retry": {"max_retries": 3, "backoff_ms": 1}} | keys]}


class InTurn(dict):
    """Gives each request the next answer, and after those the usual one."""

    def __init__(self, *answers):
        self._answers = iter(answers)

    def get(self, path, usual):
        return next(self._answers, usual)


async def test_an_api_gets_one_key_for_all_the_attempts_of_a_call(rig, api):
    api.answers = InTurn("drop", (409, {}, b"busy"), (503, {}, b"away"))
    async with rig.open(charging(api, idempotency_header="Idempotency-Key")) as gateway:
        for _ in range(2):
            assert (await gateway.call("charge")).structured == {"ok": True}
    *first, second = [headers["idempotency-key"] for _, headers, _ in api.requests]
    assert (len(first), len(set(first))) == (4, 1)
    assert second not in first


async def test_an_api_without_the_header_gets_one_attempt(rig, api):
    api.answers = InTurn("drop")
    async with rig.open(charging(api)) as gateway:
        with pytest.raises(OutcomeUnknown):
            await gateway.call("charge")
    assert len(api.requests) == 1


async def test_a_conflict_at_the_first_attempt_is_the_apis_own_answer(rig, api):
    api.answers = InTurn((409, {}, b"that name is taken"))
    async with rig.open(charging(api, idempotency_header="Idempotency-Key")) as gateway:
        assert "that name is taken" in (await gateway.call("charge")).text
    assert len(api.requests) == 1


async def test_an_apis_answer_is_kept_after_its_caller_has_gone(rig, api):
    api.answers["/pay"] = may_answer = trio.Event()
    async with rig.open(charging(api)) as gateway:
        call = rig.start("charge")
        await until(lambda: api.requests)
        call.scope.cancel()
        again = rig.start("charge")
        await until(lambda: len(gateway._core.calls.journal.running) == 1)
        may_answer.set()
        assert 'this is its result:\n{"ok": true}' in str(await again.ended())
    assert len(api.requests) == 1
