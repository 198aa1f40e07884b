"""`notify`, to a webhook on loopback and to a command."""

import base64
import hmac
import json
import shlex
import sys
from contextlib import suppress

import pytest
import trio

from hermes_actors import CallError
from hermes_actors._http.server import HttpServer, bind
from tests.chaos.rig import until

KEY = b"a key of twenty-four b.."
HELD = {
    "agents": {"<!channel> `bot`": {}},
    "policies": [{"match": "one.echo", "approval": "required"}],
}


class Webhook:
    def __init__(self):
        self.posts, self.statuses, self.may_answer = [], [], trio.Event()

    async def answer(self, exchange):
        self.posts.append((exchange.headers, await exchange.read(10**6)))
        await self.may_answer.wait()
        await exchange.respond(self.statuses.pop(0) if self.statuses else 204)

    @property
    def messages(self):
        return [json.loads(body) for _, body in self.posts]

    @property
    def events(self):
        return [alert["event"] for message in self.messages for alert in message["alerts"]]


@pytest.fixture
async def hook(nursery):
    async def serve():
        with listener.socket:
            await HttpServer(webhook.answer, lambda: 10).serve([listener])

    (listener,), webhook = await bind("127.0.0.1", 0), Webhook()
    webhook.url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/a-secret-path"
    nursery.start_soon(serve)
    return webhook


async def hold(gateway, text):
    with suppress(CallError):
        await gateway.call("one.echo", {"text": text}, agent="<!channel> `bot`")


async def test_an_alert_is_signed_plain_and_tried_again_and_holds_up_no_call(rig, hook):
    notify = {"url": hook.url, "secret": f"whsec_{base64.b64encode(KEY).decode()}"}
    hook.statuses = [503]
    async with rig.open(HELD | {"notify": notify}, one=rig.server().entry()) as gateway:
        rig._nursery.start_soon(hold, gateway, "a private argument")
        await until(lambda: hook.posts)
        await gateway.call("one.whoami")
        hook.may_answer.set()
        await until(lambda: len(hook.posts) == 2)
    (first, _), (headers, body) = hook.posts
    assert first["webhook-id"] == headers["webhook-id"]
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert (
        headers["webhook-signature"]
        == f"v1,{base64.b64encode(hmac.digest(KEY, signed, 'sha256')).decode()}"
    )
    message = json.loads(body)
    assert "The agent `_!channel___bot_` wants to call `one.echo`" in message["text"]
    assert (message["content"], message["event"]) == (message["text"], "approval")
    assert b"private" not in body


async def test_a_storm_is_a_few_messages(rig, hook):
    def told():
        return len(hook.events) + sum(it["more"] for it in hook.messages)

    hook.may_answer.set()
    async with rig.open(HELD | {"notify": [hook.url]}, one=rig.server().entry()) as gateway:
        for number in range(60):
            rig._nursery.start_soon(hold, gateway, str(number))
            await until(lambda n=number: len(gateway._core.calls.approvals) > n)
        began = trio.current_time()
        rig.clock.rate = 10
        await until(lambda: told() == 60)
    assert len(hook.posts) <= 4 + (trio.current_time() - began) / 10 + 3
    assert all(len(it["alerts"]) <= 10 and len(it["text"]) < 2000 for it in hook.messages)


async def test_a_command_is_told_once_that_a_source_is_down_and_then_that_it_is_back(rig):
    def lines():
        return log.read_text().splitlines() if log.exists() else []

    log, program = rig.folder / "alerts", rig.folder / "server"
    script = "import json, sys; event = json.load(sys.stdin)['event']\n"
    script += "print(event, sys.argv[2], file=open(sys.argv[1], 'a'))"
    notify = {"command": [sys.executable, "-c", script, log], "events": "source_down, source_up"}
    async with rig.open({"notify": notify}, one={"command": str(program)}) as gateway:
        await rig.let_pass(4)
        await until(lines)
        await rig.let_pass(5)
        program.write_text(f"#!/bin/sh\nexec {shlex.join(rig.server().command)}\n")
        program.chmod(0o755)
        gateway._core.sources.restart("one")
        await until(lambda: len(lines()) == 2)
    assert [it.split()[0] for it in lines()] == ["source_down", "source_up"]
    assert lines()[1].endswith(": `one` is back.")


async def test_failed_calls_raise_their_events_once(rig, hook):
    hook.may_answer.set()
    settings = {"notify": {"url": hook.url}, "policies": [{"match": "one.echo", "rate": "1/day"}]}
    async with rig.open(settings, one=rig.server().entry()) as gateway:
        for _ in range(5):
            with suppress(CallError):
                await gateway.call("one.echo", {"text": ""})
        with suppress(CallError):
            await gateway.call("one.crash")
        await until(lambda: "outcome_unknown" in hook.events)
    assert hook.events == ["limit", "outcome_unknown"]
