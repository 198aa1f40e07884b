"""Each fault on the wire really happens."""

import json

import pytest

from hermes_actors.testing import FaultyServer
from tests.testing.bare_client import ENVELOPE, spawn


@pytest.mark.parametrize(
    ("script", "method", "reply_id", "key"),
    [
        ({}, "server/discover", 1, "error"),
        ({"on_probe": "error", "era": "both"}, "server/discover", 1, "error"),
        ({"on_probe": "null_id"}, "server/discover", None, "error"),
        ({"on_probe": "empty"}, "server/discover", 1, "result"),
        ({}, "ping", 1, "result"),
        ({"on_ping": "error"}, "ping", 1, "error"),
        ({"era": "modern"}, "ping", 1, "error"),
        ({"string_ids": True}, "ping", "1", "result"),
    ],
)
def test_answers_to_probe_and_ping(script, method, reply_id, key):
    with spawn(FaultyServer(**script), handshake=False) as client:
        reply = client.request(method, _meta=ENVELOPE)
    body = {} if key == "result" else {"code": -32601, "message": f"Method not found: {method}"}
    assert reply == {"jsonrpc": "2.0", "id": reply_id, key: body}


@pytest.mark.parametrize(
    ("option", "method"), [("on_probe", "server/discover"), ("on_ping", "ping")]
)
def test_probe_and_ping_can_be_ignored_or_fatal(option, method):
    with spawn(FaultyServer(**{option: "ignore"})) as client:
        client.send(method)
        later = client.send("tools/list")
        assert client.receive()["id"] == later
    with spawn(FaultyServer(**{option: "exit"}, exit_status=4)) as client:
        client.send(method)
        assert client.process.wait() == 4


@pytest.mark.parametrize(
    ("era", "method", "params", "code"),
    [
        ("legacy", "tools/list", {"_meta": ENVELOPE}, -32600),
        ("modern", "tools/list", {}, -32602),
        ("modern", "initialize", {"protocolVersion": "2025-11-25"}, -32022),
        ("both", "tools/list", {"_meta": dict.fromkeys(ENVELOPE, "1900-01-01")}, -32022),
    ],
)
def test_a_client_of_the_wrong_era_is_refused(era, method, params, code):
    with spawn(FaultyServer(era=era), handshake=False) as client:
        assert client.request(method, **params)["error"]["code"] == code


@pytest.mark.parametrize("banner", ["Welcome\n", "Welcome"])
def test_banner(banner):
    with spawn(FaultyServer(banner=banner), handshake=False) as client:
        output, _ = client.process.communicate(b'{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
    assert output.decode() == banner + '{"jsonrpc":"2.0","id":1,"result":{}}\n'


def test_print_writes_raw_bytes():
    with spawn(FaultyServer()) as client:
        client.call("print", text="junk \udcff")
        assert client.process.stdout.readline() == b"junk \xff\n"
        client.call("print", text="oops", stream="stderr", end="")
        assert client.process.communicate()[1] == b"oops"


@pytest.mark.parametrize("serial", [False, True])
def test_a_call_holds_up_a_ping_only_in_serial_mode(serial):
    with spawn(FaultyServer(serial=serial)) as client:
        sleeping = client.call("sleep", seconds=600)
        assert client.receive()["method"] == "notifications/progress"
        ping = client.send("ping")
        if serial:
            assert client.is_silent()
            client.cancel(sleeping)
        assert client.receive()["id"] == ping


@pytest.mark.parametrize("block", [False, True])
def test_a_cancelled_sleep_answers_only_if_it_blocks(block):
    with spawn(FaultyServer(serial=True)) as client:
        sleeping = client.call("sleep", seconds=0.5 if block else 600, block=block)
        client.receive()
        client.cancel(sleeping)
        ping = client.send("ping")
        assert client.receive()["id"] == (sleeping if block else ping)


@pytest.mark.parametrize("block", [False, True])
def test_a_call_is_held_while_a_file_exists(tmp_path, block):
    (hold := tmp_path / "hold").touch()
    with spawn(FaultyServer(hold_while=hold)) as client:
        held = client.call("sleep", seconds=0, block=block)
        client.receive()
        for _ in range(20):
            assert client.send("ping") == client.receive()["id"]
        hold.unlink()
        assert client.receive()["id"] == held


def test_progress_comes_in_order_before_the_result():
    with spawn(FaultyServer()) as client:
        client.call("progress", steps=3)
        assert [client.receive()["params"]["progress"] for _ in range(3)] == [1, 2, 3]
        assert "result" in client.receive()


@pytest.mark.parametrize("id_last", [False, True])
def test_big(id_last):
    with spawn(FaultyServer()) as client:
        client.call("big", size=100_000, id_last=id_last)
        reply = client.receive()
    assert len(reply["result"]["content"][0]["text"]) == 100_000
    assert list(reply)[-1] == ("id" if id_last else "result")


@pytest.mark.parametrize("result", [None, [1], {"odd": 2**70, "half": "\ud800"}])
def test_raw_adds_nothing_even_in_the_modern_era(result):
    with spawn(FaultyServer(era="modern"), handshake=False) as client:
        reply = client.request(
            "tools/call", name="raw", arguments={"result": result}, _meta=ENVELOPE
        )
    assert reply == {"jsonrpc": "2.0", "id": 1, "result": result}


def test_malformed_tools_are_listed_as_given():
    tools = [None, 7, {"name": 1}, {"name": "echo", "inputSchema": "?", "x-new": []}]
    with spawn(FaultyServer(tools=tools, builtin_tools=False)) as client:
        assert client.request("tools/list")["result"] == {"tools": tools}
        client.call("echo", a=1)
        echoed = client.receive()["result"]["structuredContent"]
        assert echoed == {"name": "echo", "arguments": {"a": 1}}


def test_a_script_may_be_longer_than_one_argument_can():
    tools = [{"name": f"tool{number}", "description": "d" * 100} for number in range(2000)]
    with spawn(FaultyServer(tools=tools, builtin_tools=False)) as client:
        client.send("tools/list")
        assert json.loads(client.process.communicate()[0])["result"]["tools"] == tools


def test_an_endless_cursor_never_repeats():
    with spawn(FaultyServer(endless_cursor=True)) as client:
        cursors = [client.request("tools/list")["result"]["nextCursor"]]
        for _ in range(20):
            cursors.append(client.request("tools/list", cursor=cursors[-1])["result"]["nextCursor"])
    assert len(set(cursors)) == 21


def test_a_change_of_tools_is_announced_mid_call():
    with spawn(FaultyServer()) as client:
        changing = client.call("set_tools", tools=[])
        assert client.receive()["method"] == "notifications/tools/list_changed"
        assert client.receive()["id"] == changing


@pytest.mark.parametrize("tool", ["write", "read"])
def test_the_ledger_is_written_before_the_wait(tool, tmp_path):
    with spawn(FaultyServer()) as client:
        for line in "one", "two":
            client.call(tool, path=str(tmp_path / "ledger"), line=line, seconds=600)
            assert client.receive()["method"] == "notifications/progress"
    assert (tmp_path / "ledger").read_text() == "one\ntwo\n"


def test_cancelling_a_call_cancels_its_question():
    with spawn(FaultyServer()) as client:
        asking = client.call("ask", method="roots/list")
        question = client.receive()
        client.cancel(asking)
        assert client.receive()["params"] == {"requestId": question["id"]}


def test_an_altered_request_state_is_refused():
    call = {"name": "ask", "arguments": {"method": "roots/list"}, "_meta": ENVELOPE}
    with spawn(FaultyServer(era="modern"), handshake=False) as client:
        state = client.request("tools/call", **call)["result"]["requestState"]
        call["inputResponses"] = {"answer": {"roots": []}}
        assert "error" in client.request("tools/call", **call, requestState=state + " ")
        assert "result" in client.request("tools/call", **call, requestState=state)


async def test_the_journal_holds_all_that_arrived(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    assert server.starts() == []
    with spawn(server) as client:
        client.process.stdin.write(b"not json\n[]\n")
        assert [client.receive()["error"]["code"] for _ in range(2)] == [-32700, -32600]
        for text in "one", "two":
            client.call("fail")
            client.call("echo", text=text)
        second = await server.wait_received(tool="echo", count=2)
    assert second.message["params"]["arguments"] == {"text": "two"}
    assert second.pid == (await server.wait_started()).pid == client.process.pid
    assert [entry.message for entry in server.received()[2:4]] == ["not json", []]
    assert (len(server.received()), len(server.received("tools/call"))) == (8, 4)
