"""Calls that wait for a person."""

import json

import pytest

from hermes_actors import ApprovalDenied, Unavailable, load_config, open_gateway
from hermes_actors.testing import FaultyServer, freeze
from tests.chaos.rig import until
from tests.relay.asking import ELICIT, FORM
from tests.support.client import RpcFailure, failure_of, text_of
from tests.support.gateway import open_stdio_gateway, report, run_command, write_config

pytestmark = pytest.mark.usefixtures("each_store")

AGENTS = {"worker": {"can_approve": True}, "boss": {"can_approve": True}, "other": {}}


async def held(gateway, client, tool="one.echo", **arguments):
    """Return the ids of a call and of its approval."""
    gateway.stderr = ""
    request_id = await client.start("tools/call", name=tool, arguments=arguments)
    return request_id, (await gateway.wait_stderr(r"approve (\w+)`"))[1]


@pytest.mark.slow
async def test_once_deny_always_and_revoke(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    config = write_config(tmp_path, {"one": server.entry(approval="required")}, agents=AGENTS)
    async with open_stdio_gateway(config, "--agent", "worker") as (gateway, client):
        call, approval = await held(gateway, client, text="first\x1b[2J")
        [pending] = await report("approvals")
        assert (pending["id"], pending["agent"], pending["tool"]) == (
            approval,
            "worker",
            "one.echo",
        )
        assert pending["arguments"] == {"text": "first\x1b[2J"}
        assert "\x1b" not in (await run_command("approvals")).stdout
        for agent, reason in [("worker", "its own call"), ("other", "can_approve")]:
            refused = await run_command("approve", approval, "--agent", agent)
            assert (refused.returncode, reason in refused.stderr) == (1, True)
        assert not server.received(tool="echo")
        await report("approve", approval, "--agent", "boss")
        assert text_of(await client.finish(call)).startswith("first")
        assert (await run_command("deny", approval)).returncode == 1

        call, approval = await held(gateway, client, text="second")
        await report("deny", approval)
        assert failure_of(await client.finish(call))["code"] == "approval_denied"

        call, approval = await held(gateway, client, text="third")
        await report("approve", approval, "--always")
        await client.finish(call)
    async with open_stdio_gateway(config, "--agent", "worker") as (gateway, client):
        assert text_of(await client.call("mcp__one__echo", text="fourth")) == "fourth"
        [grant] = await report("approvals", "--grants")
        assert await report("approvals", "--revoke", grant["id"]) == []
        call, approval = await held(gateway, client, text="fifth")
        gateway.process.terminate()
        assert failure_of(await client.finish(call))["code"] == "approval_denied"
    assert len(server.received(tool="echo")) == 3


async def test_a_question_lives_as_long_as_its_gateway_and_no_longer(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer().entry(approval="required")})
    async with open_stdio_gateway(config) as (gateway, client):
        _, approval = await held(gateway, client, text="")
        with freeze(gateway.pid):
            async with open_stdio_gateway(config):
                assert len(await report("approvals")) == 1
        gateway.process.kill()
        await gateway.process.wait()
    assert await report("approvals") == []
    assert "gateway ended" in (await run_command("approve", approval)).stderr


async def test_a_resource_cannot_be_read_around_an_approval(tmp_path):
    entry = FaultyServer(resources=True).entry(approval="required")
    config = write_config(tmp_path, {"one": entry}, limits={"approval_timeout_ms": 100})
    async with open_stdio_gateway(config) as (_, client):
        with pytest.raises(RpcFailure, match="approval_denied"):
            await client.request("resources/read", uri="faulty://shared")


@pytest.mark.slow
@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_a_form_that_the_client_cannot_show_goes_to_the_owner(tmp_path, era):
    config = write_config(tmp_path, {"one": FaultyServer(era=era).entry()})
    async with open_stdio_gateway(config) as (gateway, client):
        question = {"method": ELICIT, "params": FORM, "if_capable": True}
        call, approval = await held(gateway, client, "one.ask", **question)
        assert (await report("approvals"))[0]["request"] == FORM
        assert "name" in (await run_command("approve", approval, "--content", '{"name": 1}')).stderr
        await report("approve", approval, "--content", '{"name": "Ada"}')
        answer = json.loads(text_of(await client.finish(call)))["result"]
        assert answer == {"action": "accept", "content": {"name": "Ada"}}


async def test_an_untrusted_servers_writes_wait_and_silence_denies(rig, caplog):
    async with rig.open(one=rig.server().entry(trust="untrusted")) as gateway:
        assert (await gateway.call("one.echo", {"text": "read"})).text == "read"
        call = rig.start_write("one", seconds=0)
        await until(lambda: "waits for a person" in caplog.text)
        assert call.outcome is None
        rig.clock.jump(300)
        error = await call.ended()
        assert (type(error), error.may_have_run) == (ApprovalDenied, False)
    assert not (rig.folder / "ledger").exists()


@pytest.mark.slow
async def test_the_wait_for_a_person_counts_against_no_timeout(rig, caplog):
    async with rig.open(one=rig.server().entry(approval="required", timeout=100)):
        call = rig.start("one.echo", text="late")
        await until(lambda: "waits for a person" in caplog.text)
        rig.clock.jump(200)
        [held] = await report("approvals")
        await report("approve", held["id"])
        assert (await call.ended()).text == "late"


async def test_a_program_answers_through_its_callback(nursery):
    answers, seen = [], []

    async def decide(request):
        seen.append((request.agent, request.tool, request.arguments))
        return await answers.pop()()

    def configured(**rights):
        servers = {"one": FaultyServer().entry(approval="required")}
        return load_config({"mcp_servers": servers, "gateway": {"agents": {"a": rights, "b": {}}}})

    async def call(answer, agent="a"):
        async def say():
            return answer

        answers.append(answer if callable(answer) else say)
        return (await gateway.call("one.echo", {"text": "hi"}, agent=agent)).text

    async def fail():
        raise ValueError

    async def withdraw_the_right():
        await gateway.reload(configured(deny=["one.echo"]))
        return "once"

    async with open_gateway(configured(), on_approval=decide) as gateway:
        for answer in ["deny", False, None, "yes", 1, fail]:
            with pytest.raises(ApprovalDenied):
                await call(answer)
        assert await call(True) == await call("always", "b") == await call("deny", "b") == "hi"
        with pytest.raises(Unavailable, match="withdrawn"):
            await call(withdraw_the_right)
    assert (len(seen), seen[0]) == (9, ("a", "one.echo", {"text": "hi"}))
