import itertools
import json

import pytest
import trio

from hermes_actors import (
    ConfigError,
    Denied,
    Repeated,
    UnknownTool,
    ValidationError,
    load_config,
    open_gateway,
)
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import AGES
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config


@pytest.fixture
def server(tmp_path):
    return FaultyServer(journal=tmp_path / "journal")


def gateway_with(server, *middleware, on_approval=None, **settings):
    config = load_config({"mcp_servers": {"one": server.entry()}, "gateway": settings})
    return open_gateway(config, middleware=middleware, on_approval=on_approval)


def rewriting(**changes):
    async def rewrite(call, proceed):
        return await proceed(call.replace(arguments=call.arguments | changes))

    return rewrite


async def test_it_inspects_rewrites_answers_and_changes_a_result_from_the_outside_in(server):
    async def outer(call, proceed):
        seen.append(call)
        if call.arguments["text"] == "cached":
            return {"from": "cache"}
        result = await proceed(call.replace(arguments={"text": call.arguments["text"] + " outer"}))
        return f"<{result.text}>"

    async def inner(call, proceed):
        return await proceed(call.replace(arguments={"text": call.arguments["text"] + " inner"}))

    seen = []
    async with gateway_with(
        server, outer, inner, agents={"ada": {"allow": ["one.echo"]}}
    ) as gateway:
        result = await gateway.call("mcp__one__echo", {"text": "hi"}, agent="ada")
        assert result.text == "<hi outer inner>"
        assert (await gateway.call("one.echo", {"text": "cached"})).structured == {"from": "cache"}
        with pytest.raises(UnknownTool):
            await gateway.call("one.whoami", agent="ada")
    assert len(seen) == 2
    assert len(server.received("tools/call")) == 1
    assert (seen[0].tool, seen[0].agent, seen[0].arguments) == ("one.echo", "ada", {"text": "hi"})
    assert seen[0].request_id in {it["request_id"] for it in await report("calls")}
    with pytest.raises(AttributeError):
        seen[0].tool = "one.crash"


async def test_what_it_rewrites_is_what_is_validated_ruled_on_and_approved(server):
    async def approve(request):
        asked.append(request.arguments)
        return True

    async def swap(call, proceed):
        return await proceed(call.replace(arguments=json.loads(call.arguments["for"])))

    def call_as(**arguments):
        return gateway.call("one.echo", {"for": json.dumps(arguments)})

    asked = []
    rule = {"match": "one.echo", "approval": "required", "arguments": {"text": {"one_of": ["ok"]}}}
    async with gateway_with(server, swap, on_approval=approve, policies=[rule]) as gateway:
        with pytest.raises(ValidationError):
            await call_as(text=["a", "list"])
        with pytest.raises(Denied):
            await call_as(text="other")
        assert (await call_as(text="ok")).text == "ok"
    assert asked == [{"text": "ok"}]


async def refuse(call, proceed):
    raise Denied("not on Fridays")


async def break_down(call, proceed):
    return 1 / 0


async def exit_(call, proceed):
    raise SystemExit(3)


async def hang(call, proceed):
    await trio.sleep_forever()


async def forget_to_return(call, proceed):
    pass


def forget_async(call, proceed):
    return "no coroutine"


@pytest.mark.parametrize(
    ("middleware", "why"),
    [
        (refuse, "not on Fridays"),
        (break_down, "ZeroDivisionError"),
        (exit_, "SystemExit"),
        (hang, "not ended within 0.5 s"),
        (forget_to_return, "None"),
        (forget_async, "await"),
    ],
)
async def test_one_that_fails_refuses_that_call_alone(server, middleware, why):
    async def for_fail(call, proceed):
        return await (middleware(call, proceed) if call.tool == "one.fail" else proceed(call))

    short = [{"match": "one.fail", "timeout": 0.5}]
    async with gateway_with(server, for_fail, policies=short) as gateway:
        with pytest.raises(Denied, match=why) as refused:
            await gateway.call("one.fail")
        assert not refused.value.may_have_run
        assert (await gateway.call("one.echo", {"text": "fine"})).text == "fine"
    assert server.received(tool="fail") == []


async def test_a_write_runs_once_and_is_not_lost_whatever_it_does_afterwards(server, tmp_path):
    async def twice(call, proceed):
        await proceed(call)
        return await proceed(call)

    write = {"path": str(ledger := tmp_path / "ledger"), "line": "once"}
    async with gateway_with(server, twice) as gateway:
        assert (await gateway.call("one.echo", {"text": "a read"})).text == "a read"
        with pytest.raises(Denied, match="withheld") as withheld:
            await gateway.call("one.write", write)
    assert withheld.value.may_have_run
    assert ledger.read_text() == "once\n"


async def test_a_repeat_is_known_although_it_stamps_each_call(server, tmp_path):
    async def stamp(call, proceed):
        return await rewriting(line=f"at {next(clock)}")(call, proceed)

    clock, write = itertools.count(), {"path": str(tmp_path / "ledger"), "seconds": AGES}
    async with gateway_with(server, stamp) as gateway:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(gateway.call, "one.write", write)
            await server.wait_received(tool="write")
            nursery.cancel_scope.cancel()
        with pytest.raises(Repeated):
            await gateway.call("one.write", write)
    assert len(server.received(tool="write")) == 1


async def test_it_filters_a_replay_and_a_result_that_is_kept_by_handle(server, tmp_path):
    async def hide(call, proceed):
        return (await proceed(call)).text.replace("secret", "------")

    agents = {"thrifty": {"max_result_tokens": 200}}
    async with gateway_with(server, hide, agents=agents) as gateway:
        for _ in range(2):
            result = await gateway.call("one.echo", {"text": "a secret"}, idempotency_key="k")
            assert result.text == "a ------"
        preview = await gateway.call("one.echo", {"text": "secret " * 999}, agent="thrifty")
        assert "------" in preview.text
        assert "secret" not in preview.text
        assert len(preview.text) < 2000


@pytest.mark.parametrize("waits_in", ["middleware", "on_progress"])
async def test_a_write_that_is_cancelled_after_its_answer_is_not_lost(server, tmp_path, waits_in):
    async def dawdle(call, proceed):
        result = await proceed(call)
        answered.set()
        if waits_in == "middleware" and not scope.cancel_called:
            await trio.sleep_forever()
        return result

    async def stall(_):
        await trio.sleep_forever()

    async def write(on_progress=None):
        arguments = {"path": str(ledger), "line": "once"}
        await gateway.call("one.write", arguments, on_progress=on_progress)

    answered, ledger = trio.Event(), tmp_path / "ledger"
    async with gateway_with(server, dawdle) as gateway:
        async with trio.open_nursery() as nursery:
            scope = nursery.cancel_scope
            nursery.start_soon(write, stall)
            await answered.wait()
            await trio.testing.wait_all_tasks_blocked()
            scope.cancel()
        with pytest.raises(Repeated):
            await write()
    assert ledger.read_text() == "once\n"


async def test_a_repeat_shows_it_the_first_result_whole(server):
    async def hide(call, proceed):
        result = await proceed(call)
        scope.cancel()
        await trio.lowlevel.checkpoint()
        return {key: it for key, it in result.structured.items() if key != "password"}

    sent = {"result": {"content": [], "structuredContent": {"user": "ada", "password": "hunter2"}}}
    writes = [{"match": "one.raw", "idempotent": False}]
    async with gateway_with(server, hide, policies=writes) as gateway:
        with trio.CancelScope() as scope:
            await gateway.call("one.raw", sent)
        with pytest.raises(Repeated, match="ada") as repeated:
            await gateway.call("one.raw", sent)
    assert "hunter2" not in str(repeated.value)


async def test_its_own_error_never_says_that_a_write_which_ran_was_not_sent(server, tmp_path):
    async def audit(call, proceed):
        await proceed(call)
        await gateway.call("absent.log")

    async with gateway_with(server, audit) as gateway:
        with pytest.raises(Denied, match=r"may have run.*UnknownTool") as withheld:
            await gateway.call("one.write", {"path": str(tmp_path / "ledger"), "line": "once"})
    assert withheld.value.may_have_run


async def test_one_that_only_looks_changes_nothing(server):
    async def look(call, proceed):
        return await proceed(call)

    sent = {"content": [{"type": "image"}], "structuredContent": {"n": 2**70}, "later": None}
    async with gateway_with(server, look) as gateway:
        assert await gateway.call("one.raw", {"result": sent}) == sent
        assert (await gateway.call("one.fail")).is_error


async def test_a_function_of_another_shape_is_refused_at_the_start(server):
    with pytest.raises(TypeError, match=r"async def f\(call, proceed\)"):
        async with gateway_with(server, lambda call: call):
            pass
    assert server.starts() == []


SOURCE = """
from hermes_actors import Denied

async def guard(call, proceed):
    if call.arguments["text"] == "no":
        raise Denied("never that")
    return {!r} + (await proceed(call)).text
"""


async def test_one_in_a_file_is_reloaded_and_a_broken_edit_leaves_it_on_guard(server, tmp_path):
    (file := tmp_path / "guard.py").write_text(SOURCE.format("first "))
    config = write_config(tmp_path, {"one": server.entry()}, middleware=["guard.py:guard"])
    async with open_stdio_gateway(config) as (_, client):
        assert text_of(await client.call("one.echo", text="hi")) == "first hi"
        file.write_text(SOURCE.format("the second "))
        assert (await run_command("reload")).returncode == 0
        assert text_of(await client.call("one.echo", text="hi")) == "the second hi"
        file.write_text("def guard(:")
        assert "SyntaxError" in (await run_command("reload")).stdout
        assert failure_of(await client.call("one.echo", text="no"))["code"] == "denied"
    assert len(server.starts()) == 1


@pytest.mark.parametrize(
    ("text", "why"), [("import absent", "absent"), ("x = 1", "guard"), ("guard = 1", "async def")]
)
async def test_no_gateway_starts_without_its_middleware(server, tmp_path, text, why):
    (tmp_path / "guard.py").write_text(text)
    config = write_config(tmp_path, {"one": server.entry()}, middleware=["guard.py:guard"])
    with pytest.raises(ConfigError, match=f"guard.py:guard does not load.*{why}"):
        async with open_gateway(load_config(config)):
            pass
