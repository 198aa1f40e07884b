"""What a caller hears while it waits, and who can decide on a call that is held."""

import re

import pytest
import trio

from hermes_actors import CallTimeout
from hermes_actors._store.tables import approvals
from hermes_actors.testing import FaultyServer
from tests.chaos.rig import AGES, until
from tests.clients.local import open_local
from tests.replicas.cluster import eventually
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_web_gateway, report
from tests.support.web import http_client

BOT = {"agents": {"bot": {"token": "a-token-for-the-bot"}}}


async def decide(gateway, decision):
    store = gateway._core.store
    [question] = await store.reader.run(approvals.waiting)
    await store.writer.run(approvals.decide, question.id, approvals.Verdict(decision, "a test"))
    return question.id


async def test_a_held_call_says_what_to_run_and_its_progress_keeps_rising(rig):
    async with rig.open(one=rig.server().entry(approval="required")) as gateway:
        call = await rig.start("one.progress", steps=3).under_way()
        await rig.let_pass(13)
        await until(lambda: len(call.progress) > 1)
        approval = await decide(gateway, "once")
        await call.ended()
    *ours, one, two, three = call.progress
    assert all(f"`hermes-actors approve {approval}`" in it["message"] for it in ours[:2])
    assert [it["progress"] for it in (one, two, three)] == [1, 2, 3]
    numbers = [it["progress"] for it in call.progress]
    assert numbers == sorted(set(numbers))


async def test_a_quiet_call_says_what_it_waits_for(rig):
    async with rig.open(one=rig.server().entry(max_concurrency=1)):
        first = await rig.start("one.sleep", seconds=AGES).under_way()
        second = rig.start("one.echo", text="hi")
        await rig.let_pass(13)
        await until(lambda: first.progress[1:] and second.progress)
        assert re.match(r"Waiting for one to answer.*logs one`", first.progress[1]["message"])
        assert first.progress[0]["progress"] < first.progress[1]["progress"]
        assert "its turn, since one takes 1 at a time" in second.progress[0]["message"]


@pytest.mark.parametrize(("keys", "ends_at"), [({}, 3600), ({"timeout": 300}, 300)])
async def test_progress_restarts_only_the_default_timeout(rig, keys, ends_at):
    async with rig.open(one=rig.server().entry(**keys)) as gateway:
        call, began = await rig.start_write("one").under_way(), trio.current_time()
        [instance] = gateway._core.clients.instances()
        session = instance.state.ready_session()
        [token] = session.workload.calls
        for step in range(2, 100):
            progress = {"progressToken": token, "progress": step}
            session.peer.receive({"method": "notifications/progress", "params": progress})
            rig.clock.jump(100)
            await rig.let_pass(0)
            if call.outcome:
                break
        assert isinstance(call.outcome, CallTimeout)
        assert ends_at <= trio.current_time() - began < ends_at + 200
        assert f"within {ends_at} s" in str(call.outcome)


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("choice", ["Allow once", "Always allow", "Deny"])
async def test_the_owners_own_client_decides_in_a_form(rig, era, choice):
    async def choose(params):
        forms.append(params)
        return {"action": "accept", "content": {"decision": choice}}

    forms, answers = [], {"elicitation/create": choose}
    async with (
        rig.open(one=rig.server().entry(approval="required")) as gateway,
        open_local(gateway, rig.folder, era=era, answers=answers) as client,
    ):
        for _ in range(2):
            result = await client.call("one.echo", text="h\u202ei")
            assert (
                failure_of(result)["code"] == "approval_denied"
                if choice == "Deny"
                else text_of(result) == "h\u202ei"
            )
    assert len(forms) == (1 if choice == "Always allow" else 2)
    assert '{"text":"h\\u202ei"}' in forms[0]["message"]


@pytest.mark.parametrize(
    "answer",
    [
        {"action": "accept"},
        {"action": "accept", "content": {}},
        {"action": "accept", "content": {"decision": "Decide later"}},
        {"action": "decline"},
        {"action": "cancel", "content": {"decision": "Allow once"}},
    ],
)
async def test_a_form_with_no_explicit_choice_decides_nothing(rig, answer):
    async def by_itself(params):
        assert params["requestedSchema"]["properties"]["decision"]["enum"][0] == "Decide later"
        has_answered.set()
        return answer

    has_answered = trio.Event()
    async with (
        rig.open(one=rig.server().entry(approval="required")) as gateway,
        open_local(gateway, rig.folder, answers={"elicitation/create": by_itself}) as client,
    ):
        request = await client.start_call("one.echo", text="hi")
        await has_answered.wait()
        await rig.let_pass(1)
        await decide(gateway, "once")
        assert text_of(await client.finish(request)) == "hi"


async def test_no_other_agent_is_given_the_form(rig):
    async def allow(params):
        return {"action": "accept", "content": {"decision": "Allow once"}}

    async with (
        rig.open(BOT, one=rig.server().entry(approval="required")) as gateway,
        open_local(gateway, rig.folder, agent="bot", answers={"elicitation/create": allow}) as bot,
    ):
        request = await bot.start_call("one.echo", text="hi")
        await rig.let_pass(1)
        await decide(gateway, "deny")
        assert failure_of(await bot.finish(request))["code"] == "approval_denied"
        assert not bot.notifications("elicitation/create")


async def test_a_held_call_is_withdrawn_when_a_modern_link_goes_with_its_form_open(rig):
    async with rig.open(one=rig.server().entry(approval="required")) as gateway:
        async with open_local(
            gateway, rig.folder, era="modern", capabilities={"elicitation": {}}
        ) as client:
            request = await client.start("tools/call", name="one.echo", arguments={"text": "hi"})
            assert (await client.finish(request))["resultType"] == "input_required"
        await until(lambda: not len(gateway._core.calls.approvals))


@pytest.mark.slow
async def test_a_held_call_is_withdrawn_when_its_http_connection_breaks(tmp_path):
    servers = {"one": FaultyServer().entry(approval="required")}
    async with open_web_gateway(tmp_path, servers) as gateway, http_client(gateway) as client:
        request = await client.start_call("one.echo", text="hi")
        await eventually(lambda: report("approvals"))
        client.posts[request].cancel()
        while await report("approvals"):
            pass
        while not (calls := await report("calls")):
            pass
        assert "its caller had gone" in calls[0]["error"]


@pytest.mark.parametrize(
    ("version", "kinds"),
    [
        ("2024-11-05", ["resource", "text"]),
        ("2025-03-26", ["audio", "text"]),
        ("2025-06-18", ["audio", "resource_link"]),
    ],
)
async def test_an_old_client_gets_only_blocks_that_it_knows(rig, version, kinds):
    sound = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
    blocks = [sound, {"type": "resource_link", "uri": "file:///a", "name": "a"}]
    async with (
        rig.open(one=rig.server().entry()) as gateway,
        open_local(gateway, rig.folder) as client,
    ):
        await client.shake_hands(version)
        content = (await client.call("one.raw", result={"content": blocks}))["content"]
    assert [it["type"] for it in content] == kinds
    assert "AAAA" in str(content[0])
    assert "file:///a" in str(content[1])
