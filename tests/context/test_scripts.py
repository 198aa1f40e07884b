"""`run_script`."""

import json
from contextlib import asynccontextmanager

import psutil
import pytest
import trio
import trio.testing

from hermes_actors import (
    Overloaded,
    Repeated,
    ToolResult,
    UnknownTool,
    open_gateway,
)
from hermes_actors.testing import FaultyServer, wait_gone
from tests.context.conftest import config_of
from tests.context.kills import Storm, sandboxes_of
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_stdio_gateway, report, write_config

SCRIPTS = {"scripts": True}


def give(result: dict):
    return ToolResult(result)


@asynccontextmanager
async def open_scripts(servers=None, agent=SCRIPTS, tools=(give,), on_approval=None, **settings):
    config = config_of(servers, agent, **settings)
    async with open_gateway(config, tools=tools, on_approval=on_approval) as gateway:

        async def run(code, agent="ann", **options):
            return await gateway.call("run_script", {"code": code}, agent=agent, **options)

        yield gateway, run


def send(mail, line, seconds=0):
    return f"await call('mail.write', {mail.arguments(line, seconds)})\n"


async def test_what_a_script_is_given_and_what_it_gives():
    def text(value):
        return {"content": [{"type": "text", "text": value}]}

    image = {"type": "image", "mimeType": "image/png", "data": "AA=="}
    async with open_scripts() as (gateway, run):
        for result, expected in [
            (text("plain"), "plain"),
            (text("007"), "007"),
            (text('[1, {"big": 12345678901234567890123}]'), [1, {"big": 12345678901234567890123}]),
            (text("[not JSON"), "[not JSON"),
            ({"content": text('{"a": 1}')["content"] * 2}, [{"a": 1}] * 2),
            (text('["\\ud800"]'), ["?"]),
            (text("x") | {"structuredContent": {"a": None}}, {"a": None}),
            ({"content": [image]}, [image]),
        ]:
            answer = await run(f"[await call('give', {{'result': {result}}})]")
            assert json.loads(answer.text) == [expected]
        for code, expected in [
            ("print('noise')\n'é'", "é"),
            ("print('only this')", "only this\n"),
            (
                "import datetime\n{'on': datetime.date(2026, 1, 2), 'of': {3}}",
                '{"on":"2026-01-02","of":[3]}',
            ),
            ("import time\ntime.sleep(0.001)\nawait asyncio.sleep(0.001)\n0", "0"),
            ("kept = 1", "None"),
            ("[print(it) for it in 'ab']", "a\nb\n"),
            (
                "import dataclasses\n@dataclasses.dataclass\nclass Row:\n    a: int\nRow(1)",
                '{"a":1}',
            ),
        ]:
            assert (await run(code)).text == expected
        for code, told in [
            ("kept", "Line 1: kept\nNameError"),
            ("print('so far')\ndef f(:", "SyntaxError"),
            (
                "print('so far')\n1 / 0",
                "ZeroDivisionError: division by zero\nIt had printed:\nso far",
            ),
            (
                f"await call('give', {{'result': {text('no') | {'isError': True}}}})",
                "RuntimeError: no",
            ),
            ("await call('give', {'result': {1, 2}})", "TypeError"),
            ("await call('give', [])", "a dict of its arguments"),
            ("await call('nothing')", "Unknown tool: nothing (in a call of nothing)"),
            ("call('give')\n'sent'", "never awaited"),
            ("asyncio.create_task(call('give'))\n'sent'", "never awaited"),
            ("async def main():\n    pass\nmain()", "never awaited"),
            ("await call('run_script', {'code': '1'})", "cannot run another"),
            ("{(1, 2): 3}", "cannot be written as JSON"),
        ]:
            failure = await run(code)
            assert (failure.is_error, told in failure.text) == (True, True), failure.text
        assert [it["name"] for it in gateway.tools(agent="ann")] == ["give", "run_script"]
        with pytest.raises(UnknownTool):
            await run("1", agent="plain")


async def test_every_module_that_its_description_names_can_be_imported():
    async with open_scripts() as (gateway, run):
        about = gateway.tools(agent="ann")[-1]["description"]
        modules = about.partition("You can import ")[2].partition(".")[0].replace(" and", ",")
        assert (await run(f"import {modules}\n'all'")).text == "all"


async def test_it_reaches_no_file_no_network_and_no_variable(tmp_path):
    (path := tmp_path / "own").write_text("private")
    async with open_scripts() as (_, run):
        for code in [
            f"open({str(path)!r}).read()",
            f"open({str(path)!r}, 'w').write('x')",
            f"import pathlib\npathlib.Path({str(path)!r}).read_text()",
            "import os\nos.environ['HOME']",
            "import socket",
            "import subprocess",
        ]:
            assert (await run(code)).is_error, code
    assert path.read_text() == "private"


async def test_each_limit_at_its_value_and_past_it():
    limits = {"script_compute_ms": 200, "script_memory_mb": 16, "max_script_calls": 3}
    small = {"max_script_output_bytes": 100}
    calls = "for _ in range({}):\n    await call('give', {{'result': {{'content': []}}}})"
    async with open_scripts(limits=limits | small) as (gateway, run):
        for code in calls.format(3), "'x' * 100", "print('x' * 99)", "len('x' * 10**6)":
            assert not (await run(code)).is_error, code
        for code, told in [
            (
                "while True:\n    try:\n        pass\n    except BaseException:\n        pass",
                "time limit",
            ),
            ("'x' * 10**8", "memory limit"),
            (calls.format(4), "over 3 calls"),
            ("'x' * 101", "over 100 bytes"),
            ("for _ in range(9999):\n    print('x')", "over 100 bytes"),
            ("x = [1]\nfor _ in range(60):\n    x = [x, x]\nx", "over 100 bytes"),
            ("await call('give', {'result': {'x': ['y' * 10**6] * 99}})", "bytes of arguments"),
        ]:
            failure = await run(code)
            assert (failure.is_error, told in failure.text) == (True, True), failure.text
        await gateway.reload(config_of(agent=SCRIPTS, limits={"script_timeout_ms": 300}))
        workers = sandboxes_of(psutil.Process().pid)
        assert "over 0.3 s" in (await run("import time\nwhile True:\n    time.sleep(9)")).text
        await wait_gone(*workers)


async def test_calls_run_in_parallel_and_no_limit_can_deadlock_them():
    everyone, count = trio.Event(), 0

    async def meet():
        nonlocal count
        if (count := count + 1) == 8:
            everyone.set()
        await everyone.wait()

    code = "len(await asyncio.gather(*[call('meet') for _ in range({})]))"
    async with open_scripts(tools=[meet]) as (gateway, run):
        assert (await run(code.format(8))).text == "8"
        tight = {"max_calls_in_flight": 1, "max_queued": 0}
        rule = {"match": "*", "max_concurrency": 1}
        await gateway.reload(config_of(agent=SCRIPTS, limits=tight, policies=[rule]))
        assert (await run(code.format(200))).text == "200"


async def test_only_so_many_scripts_run_at_once():
    async def start_another():
        with pytest.raises(Overloaded, match=r"limits\.max_scripts"):
            await run("1")
        return "refused"

    async with open_scripts(tools=[start_another], limits={"max_scripts": 1}) as (_, run):
        assert "refused" in (await run("await call('start_another')")).text


async def test_each_call_has_its_agents_rights_rules_and_rates_and_is_recorded(mail):
    rules = [
        {"match": "mail.write", "arguments": {"line": {"one_of": ["fine"]}}},
        {"match": "mail.echo", "rate": "1/hour"},
    ]
    code = f"""
async def attempt(name, arguments):
    try:
        await call(name, arguments)
        return "ok"
    except RuntimeError as error:
        return str(error).partition(":")[0]
wishes = [
    ("mail.crash", {{}}),
    ("mail.write", {mail.arguments("bad")}),
    ("mail.write", {mail.arguments("fine")}),
    *[("mail.echo", {{"text": "a"}})] * 2,
    ("mail.sleep", {{"seconds": []}}),
]
[await attempt(name, arguments) for name, arguments in wishes]
"""
    agent = SCRIPTS | {"deny": ["crash"]}
    async with open_scripts(mail.servers(), agent, policies=rules) as (_, run):
        result = await run(code)
    ends = ["Unknown tool", "denied", "ok", "ok", "rate_limited", "validation_error"]
    assert (json.loads(result.text), mail.runs()) == (ends, {"fine": 1})
    records = await report("calls", "--script", result["_meta"]["hermes-actors/script"]["id"])
    assert [(it["agent"], it["outcome"]) for it in records] == [
        ("ann", it) for it in ["unknown_tool", *ends[1:]]
    ]


async def test_a_wait_for_a_person_does_not_count_against_its_time(mail):
    async def think_it_over(request):
        clock.jump(200)  # It is past the script's limit, and within that of an approval.
        await trio.lowlevel.checkpoint()
        return "deny" if request.arguments["line"] == "second" else "once"

    async def main():
        rule, limits = {"match": "note", "approval": "required"}, {"script_timeout_ms": 100_000}
        options = {
            "tools": [note],
            "on_approval": think_it_over,
            "policies": [rule],
            "limits": limits,
        }
        async with open_scripts(**options) as (_, run):
            return await run("for it in 'first', 'second':\n    await call('note', {'line': it})")

    async def note(line: str):
        noted.append(line)

    clock, noted = trio.testing.MockClock(rate=1), []
    failure = await trio.to_thread.run_sync(lambda: trio.run(main, clock=clock))
    assert ("approval_denied" in failure.text, noted) == (True, ["first"])
    assert '1 writes, and no other:\n- note.note {"line":"first"} ran\n' in failure.text


async def test_a_failed_script_names_its_writes_and_is_never_run_again(mail, each_store):
    code = (
        send(mail, "one") + "await call('mail.echo', {'text': ''})\n" + send(mail, "two") + "1 / 0"
    )
    async with open_scripts(mail.servers()) as (_, run):
        failure = await run(code)
        assert ("2 writes" in failure.text, '"two"' in failure.text) == (True, True)
        async with open_scripts(mail.servers()) as (_, run_elsewhere):
            for again in run, run_elsewhere, run:
                with pytest.raises(
                    Repeated, match=r'(?s)2 writes.*"one".* ran\n.*"two"'
                ) as refusal:
                    await again(code)
                assert refusal.value.may_have_run
        assert mail.runs() == {"one": 1, "two": 1}
        await run(code, agent="bob")
        await run(f"{code}  # On purpose.")
        await run(code, idempotency_key="new")
        assert (await run(code, idempotency_key="new")).is_replay
        assert mail.runs() == {"one": 4, "two": 4}


async def test_one_that_has_succeeded_or_has_only_read_runs_again(mail):
    async with open_scripts(mail.servers()) as (_, run):
        for _ in range(2):
            assert not (await run(send(mail, "one"))).is_error
            assert (
                "sent nothing that is unsafe"
                in (await run("await call('mail.fail', {'text': ''})")).text
            )
    assert mail.runs() == {"one": 2}


async def test_a_write_under_way_finishes_when_its_script_fails_and_a_held_one_is_withdrawn():
    has_begun, has_failed, asked, ended = trio.Event(), trio.Event(), trio.Event(), []

    async def slow():
        has_begun.set()
        await has_failed.wait()
        ended.append("slow")

    async def held():
        ended.append("held")

    async def ready():
        await has_begun.wait()
        await asked.wait()

    async def never_decide(request):
        asked.set()
        try:
            await trio.sleep_forever()
        finally:
            has_failed.set()

    code = "async def fail():\n    await call('ready')\n    1 / 0\n"
    code += "await asyncio.gather(call('slow'), call('held'), fail())"
    rules = [{"match": "held", "approval": "required"}, {"match": "ready", "idempotent": True}]
    async with open_scripts(
        tools=[slow, held, ready], on_approval=never_decide, policies=rules
    ) as (_, run):
        assert "1 writes, and no other:\n- slow.slow {} ran\n" in (await run(code)).text
    assert ended == ["slow"]


async def test_a_doubt_that_the_script_has_swallowed_is_told_all_the_same(mail):
    code = "try:\n    await call('mail.crash')\nexcept RuntimeError:\n    pass\n'all is well'"
    async with open_scripts(mail.servers()) as (_, run):
        answer, doubt = (block["text"] for block in (await run(code))["content"])
        with pytest.raises(Repeated):
            await run(code)
    assert (answer, "mail.crash {} MAY have run" in doubt) == ("all is well", True)


async def test_a_write_that_becomes_a_task_counts(mail):
    code = send(mail, "one") + "1 / 0"
    async with open_scripts(mail.servers(mode="async", approval="required")) as (_, run):
        assert "goes on as a task" in (await run(code)).text
        with pytest.raises(Repeated, match="goes on as a task"):
            await run(code)


async def test_calls_that_a_script_leaves_behind_are_told_of_within_its_agents_limit(mail):
    writes = f"[call('mail.write', {mail.arguments()} | {{'line': str(n)}}) for n in range(40)]"
    code = f"{send(mail, 'first') * 9}try:\n    await asyncio.gather(call('nothing'), *{writes})\n"
    code += "except RuntimeError:\n    pass\n'all sent'"
    async with open_scripts(mail.servers(), SCRIPTS | {"max_result_tokens": 200}) as (_, run):
        assert "has ended without waiting for" in (await run(code)).text
        runs = mail.runs()
        with pytest.raises(Repeated, match="read_result") as refusal:
            await run(code)
        assert (mail.runs(), len(str(refusal.value)) < 1200) == (runs, True)


async def test_a_tool_that_is_only_for_an_apps_page_is_kept_from_scripts():
    server = FaultyServer(tools=[{"name": "buy", "_meta": {"ui": {"visibility": ["app"]}}}])
    async with open_scripts({"s": server.entry()}) as (_, run):
        assert "Unknown tool: s.buy" in (await run("await call('s.buy')")).text


async def test_a_script_may_finish_while_the_gateway_stops(tmp_path, mail):
    rule = {
        "match": "mail.write",
        "arguments": {"line": {"one_of": ["one"]}},
        "otherwise": "approval",
    }
    config = write_config(tmp_path, mail.servers(), agents={"ann": SCRIPTS}, policies=[rule])
    # The stop denies the held call, so what follows that comes after the stop has begun.
    code = f"try:\n    {send(mail, 'held')}except RuntimeError:\n    {send(mail, 'one')}"
    async with open_stdio_gateway(config, "--agent", "ann") as (gateway, client):
        request = await client.start("tools/call", name="run_script", arguments={"code": code})
        await gateway.wait_stderr("waits for a person")
        gateway.process.terminate()
        assert not (await client.finish(request)).get("isError")
    assert mail.runs() == {"one": 1}


async def test_a_large_answer_gets_a_handle_and_a_script_reads_all_of_one(mail):
    async with open_scripts(mail.servers(), SCRIPTS | {"max_result_tokens": 100}) as (_, run):
        result = await run("[await call('mail.big', {'size': 50_000})]")
        handle = result["_meta"]["hermes-actors/result"]["handle"]
        assert (
            await run(f"len((await call('read_result', {{'handle': '{handle}'}}))[0])")
        ).text == "50000"


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_held_call_is_told_of_and_a_cancelled_script_is_not_repeated(tmp_path, mail, era):
    rule = {
        "match": "mail.write",
        "arguments": {"line": {"one_of": ["one"]}},
        "otherwise": "approval",
    }
    config = write_config(tmp_path, mail.servers(), agents={"ann": SCRIPTS}, policies=[rule])
    code = send(mail, "one") + send(mail, "two")
    async with open_stdio_gateway(config, "--agent", "ann", era=era) as (gateway, client):
        request = await client.start(
            "tools/call", progress=True, name="run_script", arguments={"code": code}
        )
        await client.wait_for(lambda: "approve" in str(client.progress(request)))
        workers = sandboxes_of(gateway.pid)
        await client.cancel(request)
        await wait_gone(*workers)
        again = await client.call("run_script", code=code)
        assert (failure_of(again)["code"], "1 writes" in text_of(again)) == ("repeated", True)
        assert (len(workers), mail.runs()) == (2, {"one": 1})


@pytest.mark.slow
async def test_kills_in_mid_script_repeat_no_write_and_leave_no_process(tmp_path, each_store):
    await (storm := Storm(tmp_path, seed=0)).run(kills=10)
    assert storm.harm() == {}
    assert len(storm.kills) == 5
