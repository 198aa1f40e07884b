"""An approver sees what will run, and is told the same outcome as the caller."""

import json
import re

import pytest
import trio

from hermes_actors import ApprovalDenied, OutcomeUnknown, Unavailable, load_config, open_gateway
from hermes_actors.testing import FaultyServer, freeze
from tests.chaos.rig import AGES, until, wait_for_threads
from tests.hermes.conftest import hermes_home  # noqa: F401
from tests.hermes.homes import open_bridge
from tests.policies.test_approvals import held
from tests.relay.asking import ELICIT
from tests.replicas.cluster import eventually
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("each_store")]

SECRET = "hunter2-of-the-gateway"
ANYTHING = {"name": "run", "inputSchema": {"type": "object"}}


async def test_an_approver_sees_everything_but_the_secrets_that_we_hold(tmp_path):
    arguments = {
        "command": 'curl -H "Cookie: a=b" -X DELETE host/all && rm -rf dist',
        "script": 'password="$(cmd)"; echo Bearer a1b2c3d4e5f6 sk-a1b2c3d4e5f6a1b2c3d4e5f6',
        "token": "USDC",
        "argv": ["--token", "x; reboot"],
        "masked": "ls \x9d; rm -rf home\x9c \u200b\u202e",
    }
    entry = FaultyServer(tools=[ANYTHING]).entry(approval="required", env={"API_KEY": SECRET})
    async with open_stdio_gateway(write_config(tmp_path, {"one": entry})) as (gateway, client):
        await held(gateway, client, "one.run", **arguments, ours=f"key {SECRET}")
        [pending] = await report("approvals")
        shown = (await run_command("approvals")).stdout
    assert pending["arguments"] == arguments | {"ours": "key [REDACTED]"}
    assert shown.isascii()
    assert json.loads(shown.partition("\n")[2]) == pending["arguments"]


async def test_a_form_is_shown_whole_and_the_server_gets_nothing_redacted(tmp_path):
    fields = {
        "token": {"type": "integer", "default": 3},
        "requires_auth": {"type": "boolean"},
        "key": {"type": "string", "default": SECRET},
    }
    form = {"message": "Which?", "requestedSchema": {"type": "object", "properties": fields}}
    entry = FaultyServer().entry(env={"API_KEY": SECRET})
    async with open_stdio_gateway(write_config(tmp_path, {"one": entry})) as (gateway, client):
        call, approval = await held(gateway, client, "one.ask", method=ELICIT, params=form)
        [pending] = await report("approvals")
        assert pending["request"] == json.loads(json.dumps(form).replace(SECRET, "[REDACTED]"))
        for content, why in [('{"requires_auth": 1}', "auth"), ('{"key": "[REDACTED]"}', "secret")]:
            wrong = await run_command("approve", approval, "--content", content)
            assert (wrong.returncode, why in wrong.stderr) == (1, True)
        await report("approve", approval, "--content", '{"requires_auth": true}')
        answer = json.loads(text_of(await client.finish(call)))["result"]
    assert answer["content"] == {"token": 3, "requires_auth": True}


async def test_a_call_that_is_sent_again_replaces_the_one_that_waits(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal", tools=[ANYTHING])
    config = write_config(tmp_path, {"one": server.entry(approval="required")})
    async with (
        open_stdio_gateway(config) as (gateway, client),
        open_stdio_gateway(config) as (next_gateway, next_client),
    ):
        older_call, older = await held(gateway, client, "one.run", a=1, b=2)
        _, other = await held(gateway, client, "one.run", a=1, b=3)
        newer_call, newer = await held(next_gateway, next_client, "mcp__one__run", b=2, a=1)
        assert [it["id"] for it in await report("approvals")] == [other, newer]
        refused = await run_command("approve", older)
        assert (refused.returncode, newer in refused.stderr) == (1, True)
        failure = failure_of(await client.finish(older_call))
        assert (failure["code"], failure["may_have_run"]) == ("approval_denied", False)
        await report("approve", newer)
        assert not (await next_client.finish(newer_call)).get("isError")
    assert len(server.received(tool="run")) == 1


async def test_a_yes_that_comes_just_before_the_timeout_counts(rig, caplog):
    async with rig.open(one=rig.server().entry(approval="required")):
        call = rig.start_write("one", seconds=0)
        [approval] = await until(lambda: re.findall(r"approve (\w+)`", caplog.text))
        rig.clock.rate = 0  # The gateway will not look at the store again before its time is up.
        await wait_for_threads()
        await report("approve", approval, "--always")
        rig.clock.jump(300)
        rig.clock.rate = 1
        assert (await call.ended()).text == "line"
    assert len(await report("approvals", "--grants")) == 1


async def test_a_yes_that_comes_just_before_the_gateway_stops_counts(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer().entry(approval="required")})
    async with open_stdio_gateway(config) as (gateway, client):
        call, approval = await held(gateway, client, text="late")
        with freeze(gateway.pid):
            await report("approve", approval)
            gateway.process.terminate()
        assert text_of(await client.finish(call)) == "late"


async def test_a_programs_yes_does_not_overrule_an_earlier_no(rig):
    async def approve(request):
        rig.clock.rate = 0
        await wait_for_threads()
        await report("deny", request.id)
        return "always"

    config = load_config({"mcp_servers": {"one": rig.server().entry(approval="required")}})
    async with open_gateway(config, on_approval=approve) as gateway:
        with pytest.raises(ApprovalDenied, match="by the owner"):
            await gateway.call("one.echo", {"text": ""})
        rig.clock.rate = 1
    assert await report("approvals", "--grants") == []


async def test_an_agent_sees_and_decides_only_on_tools_that_it_may_use(
    tmp_path,
    hermes_home,  # noqa: F811
    caplog,
):
    rights = {
        "chatter": {"allow": ["chats"]},
        "denied": {"deny": ["ECHO"]},
        "harness": {"profile": "harness"},
        "fit": {"allow": ["chats", "mcp__one__echo"]},
    }
    agents = {name: {"can_approve": True, **keys} for name, keys in rights.items()}
    servers = {"one": FaultyServer().entry(approval="required", exposure="host-owned")}
    config = write_config(tmp_path, servers, agents=agents)
    async with (
        open_bridge(hermes_home, {"agents": agents}, servers) as bridge,
        trio.open_nursery() as nursery,
    ):
        await bridge.gateway.wait_started()
        nursery.start_soon(bridge.gateway.call, "one.echo", {"text": "private"})
        approval = (await bridge.next_event())["approval_id"]
        for agent in rights:
            listed = await bridge("permissions_list_open", agent)
            events = await bridge("events_poll", agent)
            assert listed["count"] == len(events["events"]) == (agent == "fit")
            if agent != "fit":
                refused = await run_command(
                    "approve", approval, "--agent", agent, "--config", config
                )
                assert (refused.returncode, "may not use" in refused.stderr) == (1, True)
            answer = await bridge("permissions_respond", agent, id=approval, decision="allow-once")
            assert ("resolved" in answer) == (agent == "fit")


async def test_a_removed_agents_calls_end_and_give_up_their_slots(rig, caplog):
    server = rig.server()
    policies = [{"match": "one.echo", "approval": "required"}, {"match": "*.read", "mode": "async"}]
    settings = {"policies": policies, "limits": {"max_tasks": 1, "max_calls_in_flight": 4}}
    entry, failures = server.entry(max_concurrency=2), {}
    job = {"path": str(rig.folder / "ledger"), "line": "", "seconds": AGES}

    async def call(name, tool, arguments):
        with pytest.raises((OutcomeUnknown, Unavailable), match="agent has been removed") as caught:
            await gateway.call(tool, arguments, agent="leaver")
        failures[name] = caught.value.may_have_run

    async with rig.open(settings | {"agents": {"leaver": {}}}, one=entry) as gateway:
        async with trio.open_nursery() as nursery:
            await gateway.call("one.read", job, agent="leaver")
            await server.wait_received(tool="read")
            nursery.start_soon(call, "running", "one.write", job)
            await server.wait_received(tool="write")
            nursery.start_soon(call, "queued", "one.write", job)
            nursery.start_soon(call, "held", "one.echo", {"text": ""})
            await until(lambda: "waits for a person" in caplog.text)
            await gateway.reload(load_config(write_config(rig.folder, {"one": entry}, **settings)))
        assert failures == {"running": True, "queued": False, "held": False}
        await server.wait_received("notifications/cancelled", count=2)
        await eventually(lambda: report("approvals"), lambda waiting: waiting == [])
        await rig.write("one")
        assert (await gateway.call("one.read", job)).structured["status"] == "working"
