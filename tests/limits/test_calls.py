"""What bounds one call, and what is kept of it."""

import json
import re
import subprocess
import threading

import pytest
import trio

from hermes_actors import ApprovalDenied, RpcError, ValidationError, load_config, open_gateway
from hermes_actors._observe.records import Record
from hermes_actors._observe.redaction import Redactor
from hermes_actors._observe.tallies import Tallies
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import until
from tests.hermes.homes import CLUB, PIP, SESSIONS, connect, copy_home, open_bridge, say
from tests.support import peers
from tests.support.gateway import open_stdio_gateway, run_command, write_config

pytestmark = pytest.mark.slow

MB = 2**20


def size_of(value):
    return len(json.dumps(value, separators=(",", ":")))


async def test_a_search_gives_50_tools_and_reads_4000_characters_of_each(rig):
    tools = [{"name": f"t{n}", "description": "common"} for n in range(60)]
    tools += [{"name": f"w{n}", "description": "zebra".rjust(n)} for n in (4000, 4001)]
    settings = {"agents": {"ann": {"discovery": "search"}}, "naming": "bare"}
    async with rig.open(settings, one=rig.server(tools=tools).entry()) as gateway:

        async def found(**arguments):
            result = await gateway.call("search_tools", arguments, agent="ann")
            return [tool["name"] for tool in result.structured["tools"]]

        await gateway.wait_started()
        assert len(await found(query="common")) == 5
        assert len(await found(query="common", limit=50)) == 50
        with pytest.raises(ValidationError, match="maximum of 50"):
            await found(query="common", limit=51)
        assert await found(query="zebra") == ["w4000"]


async def test_an_error_names_8_fields(rig):
    schema = {"type": "object", "properties": {f"f{n}": {"type": "string"} for n in range(9)}}
    server = rig.server(tools=[{"name": "t", "inputSchema": schema}])
    async with rig.open(one=server.entry()) as gateway:
        for count in (8, 9):
            with pytest.raises(ValidationError) as caught:
                await gateway.call("one.t", {f"f{n}": n for n in range(count)})
            assert str(caught.value).count("is not of type") == 8


async def test_a_person_is_shown_1_mb():
    def take(text: str) -> int:
        return len(text)

    async def approve(request):
        return "once"

    config = load_config({"gateway": {"policies": [{"match": "take", "approval": "required"}]}})
    async with open_gateway(config, tools=[take], on_approval=approve) as gateway:
        room = MB - size_of({"text": ""})
        assert (await gateway.call("take", {"text": "x" * room})).text == str(room)
        with pytest.raises(ApprovalDenied, match="over 1 MB"):
            await gateway.call("take", {"text": "x" * (room + 1)})


async def test_a_task_keeps_16_mb(rig):
    settings = {"policies": [{"match": "one.big", "mode": "async"}]}
    async with rig.open(settings, one=rig.server().entry()) as gateway:

        async def ended(size):
            task = (await gateway.call("one.big", {"size": size})).structured
            while task["status"] == "working":
                asking = {"task_id": task["task_id"], "wait_seconds": 50}
                task = (await gateway.call("task_status", asking)).structured
            return task

        room = 16 * MB - size_of((await ended(0))["result"])
        assert (await ended(room))["status"] == "completed"
        assert "only up to 16 MB" in (await ended(room + 1))["result"]["content"][0]["text"]


async def test_64_sync_calls_of_a_plugin_run_at_once():
    def wait() -> None:
        began.append(True)
        released.wait()

    began, released = [], threading.Event()
    async with open_gateway(load_config({}), tools=[wait]) as gateway, trio.open_nursery() as calls:
        try:
            for _ in range(65):
                calls.start_soon(gateway.call, "wait")
            await until(lambda: len(began) >= 64)
            await trio.testing.wait_all_tasks_blocked()
            assert len(began) == 64
        finally:
            released.set()
    assert len(began) == 65


async def test_a_log_message_of_over_256_kb_is_cut(rig):
    config = write_config(rig.folder, {"one": rig.server().entry()})
    async with open_stdio_gateway(config) as (_, client):
        await client.request("logging/setLevel", level="info")

        async def relayed(size):
            await client.call("one.log", level="error", data="x" * size)
            return client.notifications("notifications/message")[-1]

        room = 256 * 1024 - size_of(await relayed(0))
        assert len((await relayed(room))["data"]) == room
        assert 2000 <= len((await relayed(room + 1))["data"]) <= 2002


async def test_10000_links_are_remembered(rig):
    entries = {name: rig.server(name=name, resources=True).entry() for name in ("one", "two")}
    async with rig.open(**entries) as gateway:

        async def show(numbers):
            links = [{"type": "resource_link", "uri": f"shown:{n}"} for n in numbers]
            await gateway.call("one.raw", {"result": {"content": links}})

        async def owner_of(uri):
            core = gateway._core
            return (await core.relay._find_resource(uri, core.caller(None)))[0].source

        await gateway.wait_started()
        await show(range(10_001))
        assert await owner_of("shown:1") == "one"
        with pytest.raises(RpcError, match="not found"):
            await owner_of("shown:0")


@pytest.mark.parametrize("letter", ["x", "é", "😀"])
async def test_a_record_has_100_steps_and_2000_bytes_of_a_payload(letter):
    record, width = Record("id", "session", "agent", "tool", "client", ""), len(letter.encode())
    for number in range(101):
        record.note("step", str(number))
    fitting = letter * (1992 // width)
    record.keep_arguments({"a": fitting}, 2000)
    record.keep_result({"a": f"{fitting}a"}, 2000)
    shown = record.to_json("gateway", Redactor(()), 2000)
    assert shown["steps"][-1]["detail"] == "99"
    assert (shown["arguments"], shown["result"]) == (f'{{"a":"{fitting}"}}', f'{{"a":"{fitting}a"…')


async def test_metrics_name_1000_tools():
    tallies = Tallies()
    for number in range(1001):
        tallies.count(
            Record("id", "session", "agent", f"one.t{number}", "client", "", source="one")
        )
    assert list(tallies.by_tool)[-2:] == ["one.t999", "other"]


async def test_the_bridge_reads_200_messages_of_2000_characters(tmp_path):
    with connect(home := copy_home(tmp_path)) as db:
        db.execute("BEGIN")
        for size in range(1801, 2002):
            say(db, "x" * size)
        db.execute("COMMIT")
    async with open_bridge(home) as bridge:
        for limit in (200, 201):
            messages = (await bridge("messages_read", session_key=PIP, limit=limit))["messages"]
            assert [len(each["content"]) for each in messages] == [*range(1802, 2001), 2000]


@pytest.mark.parametrize("count", [1000, 1001])
async def test_the_bridge_keeps_1000_events(tmp_path, count):
    async with open_bridge(home := copy_home(tmp_path)) as bridge:
        with connect(home) as db:
            db.execute("BEGIN")
            for number in range(count):
                say(db, str(number))
            db.execute("COMMIT")
        await bridge("events_wait", after_cursor=count - 1)
        oldest = await bridge("events_poll", limit=1)
        assert int(oldest["events"][0]["content"]) == oldest.get("missed", 0) == count - 1000


@pytest.mark.parametrize("count", [1000, 1001])
async def test_1000_messages_wait_for_their_session_to_get_a_key(tmp_path, count):
    async with open_bridge(home := copy_home(tmp_path)) as bridge:
        with connect(home) as db:
            db.execute("BEGIN")
            fields = "id, source, parent_session_id, started_at"
            values = ["child", "telegram", SESSIONS[PIP], 2e9]
            db.execute(f"INSERT INTO sessions ({fields}) VALUES (?, ?, ?, ?)", values)
            for number in range(count):
                say(db, str(number), "child")
            say(db, "all were seen", CLUB)
            db.execute("COMMIT")
            assert await bridge.texts_until("all were seen") == []
            db.execute("UPDATE sessions SET session_key = ? WHERE id = 'child'", [PIP])
        first = await bridge.next_event()
        assert (first["cursor"], int(first["content"])) == (2, count - 1000)


async def test_audit_lists_100_events_and_says_if_there_are_more():
    for numbers, first in [(range(100), "event 0"), ([100], "event 1")]:
        async with open_gateway(load_config({})) as gateway:
            for number in numbers:
                gateway._core.calls.journal.audit("login", f"event {number}")
        done = await run_command("audit", "--kind", "login")
        listed = re.findall(r"event \d+", done.stdout)
        assert (len(listed), listed[0], "--all" in done.stderr) == (100, first, first != "event 0")


@pytest.mark.parametrize("slips", [3, 4])
def test_pydantic_ai_may_retry_3_times(tmp_path, slips):
    calls = [("mcp__one__echo", {"text": ["wrong"]})] * slips + [("mcp__one__echo", {"text": "a"})]
    config = {"mcp_servers": {"one": FaultyServer().entry()}, "gateway": {"agents": {"ann": {}}}}
    (plan := tmp_path / "plan").write_text(
        json.dumps({"config": config, "agent": "ann", "calls": calls})
    )
    program = [*peers.frameworks_python(), "-m", "tests.real.frameworks", "pydantic_ai", plan]
    done = subprocess.run([*peers.namespace(tmp_path), *program], capture_output=True, text=True)
    if slips == 3:
        assert json.loads(done.stdout)["answer"] == "done"
    else:
        assert "exceeded max retries count of 3" in done.stderr
