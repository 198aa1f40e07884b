"""A write with no key, sent again by a caller that never got its answer."""

import json
import os
import random
import re
import signal
import socket
import time

import pytest
import trio

from hermes_actors import CallTimeout, OutcomeUnknown, Repeated
from hermes_actors._calls.call import Caller
from hermes_actors._protocol.receipts import Receipt
from hermes_actors._protocol.results import error_result, text_result
from hermes_actors.testing import FaultyServer, kill
from tests.chaos.rig import AGES, until
from tests.clients.local import folder, open_link
from tests.relay.asking import ELICIT, FORM, answering
from tests.replicas.cluster import eventually
from tests.support.client import MODERN, failure_of, text_of
from tests.support.gateway import (
    PROGRAM,
    open_program,
    open_stdio_gateway,
    open_web_gateway,
    report,
    run_command,
    write_config,
)
from tests.support.web import http_client, ws_client
from tests.writes.blind import open_call
from tests.writes.mail import code_of

slow = pytest.mark.slow
RAN = "The first call ran, and this is its result:\nhello"
UNKNOWN = "The outcome of the first call is unknown"


async def lose(gateway, mail, tool="mail.write", *, seconds=0, **options):
    """Cancel a call once its tool is under way."""
    mail.hold()
    arguments = mail.arguments(seconds=seconds)
    with trio.CancelScope() as scope:
        await gateway.call(tool, arguments, on_progress=lambda _: scope.cancel(), **options)
    assert scope.cancelled_caught
    # The server reads in order, so by this answer it has the cancellation.
    await gateway.call(re.sub("(write|read)$", "echo", tool), {"text": ""}, **options)
    mail.release()


async def hang_up(client, mail, *args):
    """Close the connection of a write that is under way. The server still holds that write."""
    mail.hold()
    (post := client.posts[await mail.begin(client, *args)]).cancel()
    await until(lambda: post.cancelled_caught)


@pytest.fixture
def no_hope(monkeypatch):
    """The faulty server never answers a write that is cancelled, so nothing need wait for that."""
    monkeypatch.setattr("hermes_actors._calls.write._HOPE_SECONDS", 0)


@slow
@pytest.mark.parametrize(("era", "fate"), [("legacy", RAN), ("modern", UNKNOWN)])
async def test_a_write_whose_http_connection_breaks_runs_once(tmp_path, mail, era, fate):
    async with (
        open_web_gateway(tmp_path, mail.servers()) as gateway,
        http_client(gateway, era=era) as client,
    ):
        await hang_up(client, mail)
        if era == "legacy":  # Only in the other era does a closed connection cancel its call.
            mail.release()
        told = await mail.send(client)
        assert (code_of(told), failure_of(told)["may_have_run"]) == ("repeated", True)
        assert fate in text_of(told)
        assert mail.runs() == {"hello": 1}
        mail.release()
        assert text_of(await mail.send(client)) == "hello"
        assert mail.runs() == {"hello": 2}
    first, repeat, _ = await report("calls")
    assert f"as request {first['request_id']}" in text_of(told)
    assert (repeat["outcome"], repeat["attempts"]) == ("repeated", 0)


@slow
async def test_an_answer_that_the_client_closes_on_unread_is_lost(tmp_path, mail):
    async with open_web_gateway(tmp_path, mail.servers()) as gateway:
        async with open_call(gateway.port, mail.params()) as (_, stream):
            await trio.lowlevel.wait_readable(stream.socket)
        async with http_client(gateway, era="modern") as client:
            assert RAN in text_of(await mail.send(client))
    assert mail.runs() == {"hello": 1}


@slow
async def test_a_write_whose_websocket_closes_runs_once(tmp_path, mail):
    async with open_web_gateway(tmp_path, mail.servers(connection="shared")) as gateway:
        mail.hold()
        async with ws_client(gateway) as client:
            await mail.begin(client)
        async with ws_client(gateway) as client:
            assert code_of(await mail.send(client)) == "repeated"
    assert mail.runs() == {"hello": 1}


@slow
async def test_an_editor_that_restarts_is_told_and_another_project_is_not(tmp_path, mail, gateways):
    config = write_config(tmp_path, mail.servers())
    shop, blog = folder(tmp_path, "shop"), folder(tmp_path, "blog")
    async with open_link(config, blog) as other:
        mail.hold()
        async with open_link(config, shop) as editor:
            await mail.begin(editor)
        mail.release()
        assert code_of(await mail.send(other)) == "ok"
        async with open_link(config, shop) as editor:
            assert code_of(await mail.send(editor)) == "repeated"
    assert mail.runs() == {"hello": 2}
    records = await report("calls")
    assert [it["project"].split("-")[0] for it in records] == ["shop", "blog", "shop"]
    assert len({it["client"] for it in records}) == 3
    assert await report("calls", "--project", blog) == records[1:2]
    assert await report("calls", "--client", records[2]["client"].split()[-1]) == records[2:]


@slow
async def test_a_write_that_a_kill_cut_off_runs_once(tmp_path, mail, each_store):
    config = write_config(tmp_path, mail.servers())
    async with open_stdio_gateway(config) as (first, client):
        await mail.begin(client, seconds=AGES)
        async with open_stdio_gateway(config) as (_, other):
            kill(first.pid)
            told = await mail.send(other, seconds=AGES)
            assert code_of(told) == "repeated"
            assert UNKNOWN in text_of(told)
            assert mail.runs() == {"hello": 1}
            await other.cancel(await mail.begin(other, seconds=AGES))
    assert mail.runs() == {"hello": 2}


@slow
async def test_equal_writes_whose_callers_all_wait_all_run(tmp_path, mail, each_store):
    config = write_config(tmp_path, mail.servers())
    async with open_stdio_gateway(config) as (_, one), open_stdio_gateway(config) as (_, two):
        calls = [(it, await mail.begin(it, seconds=AGES)) for it in (one, one, two, two, one)]
        assert mail.runs() == {"hello": 5}
        for client, request_id in calls:
            await client.cancel(request_id)


async def test_writes_whose_answers_arrived_all_run(rig, mail):
    async with rig.open(**mail.servers()) as gateway:
        for _ in range(20):
            await gateway.call("mail.write", mail.arguments())
    assert mail.runs() == {"hello": 20}


@slow
async def test_reads_and_writes_leave_in_the_order_in_which_they_came(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    async with open_stdio_gateway(write_config(tmp_path, {"one": server.entry()})) as (_, client):
        await client.call("one.echo", text="")
        writes = [{"name": "one.touch", "arguments": {"uri": f"a:{n}"}} for n in range(100)]
        reads = [{"name": "one.echo", "arguments": {"text": str(n)}} for n in range(100)]
        calls = random.Random(1).sample(writes + reads, 200)
        for request_id in [await client.start("tools/call", **it) for it in calls]:
            await client.finish(request_id)
    arrived = [it.message["params"]["arguments"] for it in server.received("tools/call")]
    assert arrived[1:] == [it["arguments"] for it in calls]


@slow
async def test_a_cancellation_that_crosses_its_answer_loses_that(tmp_path, mail):
    async with open_stdio_gateway(write_config(tmp_path, mail.servers())) as (_, client):
        for expected in "ok", "repeated", "repeated":
            request_id = await client.start("tools/call", **mail.params())
            answer = await client.finish(request_id)
            assert code_of(answer) == expected
            await client.cancel(request_id)
        assert RAN in text_of(await mail.send(client))
        assert mail.runs() == {"hello": 1}
        assert code_of(await mail.send(client)) == "ok"


@pytest.mark.parametrize(("later", "is_lost"), [(4.9, True), (5.1, False)])
async def test_only_a_prompt_cancellation_takes_an_answer_back(autojump_clock, later, is_lost):
    (receipt := Receipt()).arrive()
    await trio.sleep(later)
    receipt.retract()
    assert receipt.is_lost == is_lost


async def test_only_the_same_call_of_the_same_agent_is_a_repeat(rig, mail, no_hope):
    arguments = mail.arguments()
    async with rig.open({"agents": {"a": {}, "b": {}}}, **mail.servers()) as gateway:
        await lose(gateway, mail, agent="a")
        await gateway.call("mail.write", arguments, agent="b")
        await gateway.call("mail.write", arguments | {"line": "other"}, agent="a")
        with pytest.raises(Repeated, match=UNKNOWN):
            await gateway.call("mcp__mail__write", dict(reversed(arguments.items())), agent="a")
    assert mail.runs() == {"hello": 2, "other": 1}


@pytest.mark.parametrize(("later", "is_repeat"), [(590, True), (610, False)])
async def test_a_lost_answer_is_remembered_across_a_restart_for_ten_minutes(
    rig, mail, monkeypatch, later, is_repeat
):
    async with rig.open(**mail.servers()) as gateway:
        await lose(gateway, mail)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + later)
    async with rig.open(**mail.servers()):
        outcome = await rig.start("mail.write", **mail.arguments()).ended()
    assert (isinstance(outcome, Repeated), mail.runs()["hello"]) == (is_repeat, 2 - is_repeat)


@pytest.mark.parametrize(("tool", "keys"), [("write", {"repeats": "allow"}), ("read", {})])
async def test_a_read_and_a_tool_that_allows_repeats_run_again(rig, mail, tool, keys):
    async with rig.open(**mail.servers(**keys)) as gateway:
        await lose(gateway, mail, f"mail.{tool}")
        await gateway.call(f"mail.{tool}", mail.arguments())
    assert mail.runs() == {"hello": 2}


async def test_a_caller_that_was_told_of_an_unknown_outcome_may_try_again(rig):
    async with rig.open(one=rig.server().entry(keeps_state=False)) as gateway:
        for _ in range(2):
            call = await rig.start_write("one").under_way()
            kill(gateway.sources()["one"].pid)
            assert isinstance(await call.ended(), OutcomeUnknown)
    assert rig.ledger() == ["line"] * 2


@slow
@pytest.mark.parametrize("transport", ["stdio", "http", "sse", "websocket"])
async def test_an_answer_that_comes_after_the_timeout_is_kept(rig, home, transport):
    async def check(entry):
        async with rig.open(one=entry | {"timeout": 100, "idempotent": False}) as gateway:
            call = await rig.start("one.sleep", seconds=0, block=True).under_way()
            rig.clock.jump(100)
            error = await call.ended()
            assert isinstance(error, CallTimeout)
            hold.unlink()
            await until(lambda: "late answer" in log())
            with pytest.raises(Repeated, match="this is its result:\nslept"):
                await gateway.call("one.sleep", {"seconds": 0, "block": True})
        story = (await run_command("why", error.request_id)).stdout
        assert "The server answered after all, with a result." in story
        assert "may have run." not in story.splitlines()[-1]
        assert len(server.received(tool="sleep")) == 1

    def log():
        return path.read_text() if (path := home / "logs/gateway.log").exists() else ""

    (hold := rig.folder / "hold").touch()
    server = rig.server(era="legacy", hold_while=hold)
    if transport == "stdio":
        await check(server.entry())
    else:
        async with server.listening(transport) as remote:
            await check(remote.entry())


@slow
async def test_with_payloads_off_a_repeat_is_told_without_the_answer(tmp_path, home, mail):
    async with (
        open_web_gateway(tmp_path, mail.servers(), journal={"payloads": False}) as gateway,
        http_client(gateway) as client,
    ):
        await hang_up(client, mail, "private")
        mail.release()
        assert "its answer was not kept" in text_of(await mail.send(client, "private"))
    assert mail.runs() == {"private": 1}
    assert not any(b"private" in it.read_bytes() for it in home.glob("state.db*"))


@slow
@pytest.mark.parametrize("command", [("connect",), ("run", "--stdio")], ids=["link", "stdio"])
async def test_a_write_whose_editor_dies_runs_once(tmp_path, mail, gateways, command):
    config = write_config(tmp_path, mail.servers())
    async with (
        open_program(*command, "--config", config) as dying,
        open_program(*command, "--config", config) as living,
    ):
        await (client := living.stdio_client()).shake_hands()
        await client.call("mail.echo", text="")
        mail.hold()
        params = mail.params()
        params["arguments"]["block"] = True
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        await dying.process.stdin.send_all(json.dumps(call).encode() + b"\n")
        await until(mail.runs)
        await dying.process.stdout.aclose()
        await dying.process.stdin.aclose()
        mail.release()
        if command == ("connect",):
            await dying.process.wait()
        assert code_of(await client.request("tools/call", **params)) == "repeated"
    assert mail.runs() == {"hello": 1}


@slow
async def test_a_links_last_cancellation_counts_though_it_reads_no_more(
    tmp_path, home, mail, gateways
):
    async def send(**message):
        await stream.send_all(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def receive(text):
        while text not in await stream.receive_some():
            pass

    async with open_link(write_config(tmp_path, mail.servers()), tmp_path) as living:
        [path] = home.glob("run/*.link")
        async with await trio.open_unix_socket(path) as stream:
            await send(folder=str(tmp_path), env=dict(os.environ))
            await receive(b"{}")
            await send(id=1, method="tools/call", params=mail.params())
            await receive(b'"id":1')
            stream.socket.shutdown(socket.SHUT_RD)
            await send(id=2, method="ping")
            await living.call("mail.echo", text="")  # By now the gateway has failed to answer.
            await send(method="notifications/cancelled", params={"requestId": 1})
        assert RAN in text_of(await mail.send(living))
    assert mail.runs() == {"hello": 1}


@slow
async def test_a_gateway_behind_another_leaves_the_check_to_that_one(rig, mail, no_hope):
    inner = write_config(folder(rig.folder, "inner"), mail.servers())
    entry = {"command": [*PROGRAM, "run", "--stdio", "--config", inner], "connection": "shared"}
    arguments, tool = mail.arguments(), "inner.mcp__mail__write"
    async with rig.open({"agents": {"a": {}, "b": {}}}, inner=entry) as gateway:
        await lose(gateway, mail, tool, agent="a")
        assert (await gateway.call(tool, arguments, agent="b")).text == "hello"
        with pytest.raises(Repeated):
            await gateway.call(tool, arguments, agent="a")
        assert (await gateway.call(tool, arguments, agent="a")).text == "hello"


def caller_with(receipt, gateway, **more):
    core = gateway._core
    client = core.clients.of_agent((principal := core.principal(None)).agent)
    return Caller(
        principal=principal, client=client, session_id="s", receipt=lambda: receipt, **more
    )


async def test_a_task_whose_caller_has_gone_to_another_replica_is_not_sent(rig, mail):
    """Its repeat may have run there already, and have left no row to be found."""
    async with rig.open(**mail.servers(mode="async")) as gateway:
        caller = caller_with(receipt := Receipt(), gateway, protocol=MODERN)
        await gateway._core.calls.call_tool("mail.write", {"arguments": mail.arguments()}, caller)
        receipt.lose()
        await gateway._core.calls.tasks.wait_idle()
    assert not mail.runs()


async def test_a_repeat_gets_all_of_the_first_result_and_its_record_none(rig, home):
    image = {"type": "image", "data": "AAAA", "mimeType": "image/png"}
    result = {"content": [*text_result("Made.")["content"], image], "structuredContent": {"id": 7}}
    async with rig.open(one=rig.server().entry(idempotent=False)) as gateway:
        caller = caller_with(receipt := Receipt(), gateway)
        await gateway._core.calls.call_tool("one.raw", {"arguments": {"result": result}}, caller)
        receipt.lose()
        with pytest.raises(Repeated) as caught:
            await gateway.call("one.raw", {"result": result})
    text, block = error_result(caught.value)["content"]
    assert (text["text"].endswith('its result:\nMade.\n{"id":7}'), block) == (True, image)
    record = json.loads((home / "logs/gateway.log").read_text().splitlines()[-1])
    assert record["error"].endswith("its result:")


@slow
async def test_a_write_that_lost_its_last_round_of_input_is_not_begun_again(tmp_path):
    server = FaultyServer(era="modern", journal=tmp_path / "journal")
    call = {"name": "one.ask", "arguments": {"method": ELICIT, "params": FORM}}
    config = write_config(tmp_path, {"one": server.entry()})
    answers = {ELICIT: answering({"action": "accept", "content": {}})}
    async with open_stdio_gateway(config, era="modern", answers=answers) as (_, client):
        asked = await client.finish(await client.start("tools/call", **call))
        responses = {key: {"action": "accept", "content": {}} for key in asked["inputRequests"]}
        os.kill(pid := server.starts()[0].pid, signal.SIGSTOP)
        last = {"requestState": asked["requestState"], "inputResponses": responses}
        request_id = await client.start("tools/call", **call, **last)
        await eventually(lambda: report("calls", "--outcome", "running"))
        await client.cancel(request_id)
        await client.request("server/discover")
        os.kill(pid, signal.SIGCONT)
        assert code_of(await client.request("tools/call", **call)) == "repeated"


async def test_a_timeout_that_proves_unread_is_not_taken_as_told(rig, mail, no_hope):
    async with rig.open(**mail.servers(timeout=100)) as gateway, trio.open_nursery() as nursery:
        caller, arguments = caller_with(receipt := Receipt(), gateway), mail.arguments(seconds=AGES)

        async def let_it_time_out():
            await until(mail.runs)
            rig.clock.jump(100)

        nursery.start_soon(let_it_time_out)
        with pytest.raises(CallTimeout):
            await gateway._core.calls.call_tool("mail.write", {"arguments": arguments}, caller)
        receipt.note_written()
        receipt.lose()
        with pytest.raises(Repeated):
            await gateway.call("mail.write", arguments)
