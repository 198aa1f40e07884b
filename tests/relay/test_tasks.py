"""MCP's tasks, between clients and servers of either era."""

import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trio

from hermes_actors.testing import kill
from tests.chaos.rig import AGES, until
from tests.clients.local import open_local
from tests.soak.cable import open_cable
from tests.support.client import RpcFailure, failure_of, text_of
from tests.support.gateway import open_web_gateway

EXTENSION, RELATED = "io.modelcontextprotocol/tasks", "io.modelcontextprotocol/related-task"
ERAS = ["legacy", "modern"]
# A legacy client cannot know that a modern server's tool may be a task, but it may still ask.
across_eras = pytest.mark.parametrize(("era", "theirs"), [(a, b) for a in ERAS for b in ERAS])


def task_server(era, **keys):
    program = str(Path(__file__).with_name("task_server.py"))
    return {"command": sys.executable, "args": ["-I", "-S", program, era], **keys}


async def accept(params):
    return {"action": "accept", "content": {"said": params["message"]}}


@asynccontextmanager
async def open_client(rig, era, **options):
    capabilities = {"extensions": {EXTENSION: {}}} if era == "modern" else {}
    answers = {"elicitation/create": accept}
    async with open_local(
        rig.gateway, rig.folder, era=era, capabilities=capabilities, answers=answers, **options
    ) as client:
        yield client


async def begin(client, tool, **arguments):
    """Return the id of the task that the call becomes."""
    asking = {"task": {"ttl": 1000}} if client.era == "legacy" else {}
    result = await client.request("tools/call", name=tool, arguments=arguments, **asking)
    task = result["task"] if asking else result
    assert (task["status"], result.get("resultType")) == ("working", None if asking else "task")
    return task["taskId"]


async def poll(client, task_id, *statuses):
    while (task := await client.request("tasks/get", taskId=task_id))["status"] not in statuses:  # noqa: ASYNC110
        await trio.sleep(0.01)
    return task


async def result_of(client, task_id):
    if client.era == "legacy":
        result = await client.request("tasks/result", taskId=task_id)
        assert result["_meta"][RELATED] == {"taskId": task_id}
        return result
    while True:
        task = await poll(client, task_id, "completed", "failed", "input_required")
        if task["status"] == "failed":
            raise RpcFailure(task["error"])
        if task["status"] == "completed":
            return task["result"]
        answers = {key: await accept(it["params"]) for key, it in task["inputRequests"].items()}
        await client.request("tasks/update", taskId=task_id, inputResponses=answers)


async def seen(client):
    return (await client.call("one.seen"))["structuredContent"]


async def recorded(rig, tool):
    await rig.gateway._core.calls.journal.wait_written()
    lines = rig.home / "logs" / "gateway.log"
    await until(lambda: lines.exists() and tool in lines.read_text())
    return [it for it in map(json.loads, lines.read_text().splitlines()) if it["tool"] == tool]


@across_eras
async def test_a_task_is_relayed_and_recorded_once(rig, era, theirs):
    async with rig.open(one=task_server(theirs)), open_client(rig, era) as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        assert (await poll(client, task_id, "working"))["statusMessage"] == "computing"
        await client.call("one.finish")
        assert text_of(await result_of(client, task_id)) == '"done"'
        assert (await client.request("tasks/get", taskId=task_id))["status"] == "completed"
        [record] = await recorded(rig, "one.slow_compute")
        assert (record["request_id"], record["outcome"]) == (task_id, "ok")
        assert "upstream-" not in json.dumps(client.received)


@across_eras
async def test_failures_take_the_form_of_the_clients_era(rig, era, theirs):
    async with rig.open(one=task_server(theirs)), open_client(rig, era) as client:
        task_id = await begin(client, "one.failing_job")
        assert (await result_of(client, task_id))["isError"]
        assert await poll(client, task_id, "failed" if era == "legacy" else "completed")
        with pytest.raises(RpcFailure) as failure:
            await result_of(client, task_id := await begin(client, "one.protocol_error_job"))
        assert failure.value.error == {"code": -32603, "message": "it broke"}
        assert await poll(client, task_id, "failed")


@across_eras
async def test_a_tasks_questions_reach_its_client(rig, era, theirs):
    async with rig.open(one=task_server(theirs)), open_client(rig, era) as client:
        await poll(client, task_id := await begin(client, "one.multi_input"), "input_required")
        answers = json.loads(text_of(await result_of(client, task_id)))
        said = {key: it["content"]["said"] for key, it in answers.items()}
        assert said == {key: f"The server one asks: {key}" for key in ("name", "confirm")}
        for asked in client.notifications("elicitation/create"):
            assert asked["_meta"] == {RELATED: {"taskId": task_id}}


@across_eras
async def test_cancelling_reaches_the_server(rig, era, theirs):
    async with rig.open(one=task_server(theirs)), open_client(rig, era) as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        await client.request("tasks/cancel", taskId=task_id)
        assert (await client.request("tasks/get", taskId=task_id))["status"] == "cancelled"
        while "tasks/cancel" not in (await seen(client))["requests"]:  # noqa: ASYNC110
            await trio.sleep(0.01)
        if era == "legacy":
            assert (await client.wait_notified("notifications/tasks/status"))["taskId"] == task_id
            with pytest.raises(RpcFailure, match="since it is cancelled"):
                await client.request("tasks/cancel", taskId=task_id)


@across_eras
async def test_a_client_without_tasks_can_call_a_tool_that_requires_one(rig, era, theirs):
    async with rig.open(one=task_server(theirs)) as gateway:
        assert (await gateway.call("one.report")).text == '"done"'
        async with open_local(gateway, rig.folder, era=era) as client:
            assert text_of(await client.call("one.report")) == '"done"'
            assert '"required"' not in json.dumps(
                [it.get("execution") for it in (await client.request("tools/list"))["tools"]]
            )


@pytest.mark.parametrize("era", ERAS)
async def test_async_work_is_a_real_task_from_a_server_that_has_none(rig, era):
    entry = rig.server(era=era).entry(mode="async")
    async with rig.open(one=entry), open_client(rig, era, source="one") as client:
        declared = client.greeting["capabilities"]
        assert "tasks" in declared if era == "legacy" else EXTENSION in declared["extensions"]
        assert text_of(await result_of(client, await begin(client, "echo", text="hi"))) == "hi"
        tools = {it["name"]: it for it in (await client.request("tools/list"))["tools"]}
        assert ("task_status" in tools) == (era == "legacy")
        if era == "legacy":
            assert tools["echo"]["execution"] == {"taskSupport": "optional"}


@pytest.mark.parametrize("era", ERAS)
async def test_a_task_is_private_to_its_agent_and_listed_to_its_client(rig, era):
    async with (
        rig.open({"agents": {"bot": {"token": "a-token-for-the-bot"}}}, one=task_server(era)),
        open_client(rig, "legacy") as mine,
        open_client(rig, "legacy") as neighbour,
        open_client(rig, era, agent="bot") as bot,
    ):
        task_id = await begin(mine, "one.slow_compute", seconds=AGES)
        for method in (
            "tasks/get",
            "tasks/cancel",
            "tasks/result" if era == "legacy" else "tasks/update",
        ):
            with pytest.raises(RpcFailure, match="no task with this id"):
                await bot.request(method, taskId=task_id, inputResponses={})
        assert [it["taskId"] for it in (await mine.request("tasks/list"))["tasks"]] == [task_id]
        assert await neighbour.request("tasks/list") == {"tasks": []}
        assert await poll(mine, task_id, "working")


@pytest.mark.parametrize("theirs", ERAS)
async def test_an_instance_with_a_task_outlives_its_timers_and_its_client(rig, theirs):
    entry = task_server(
        theirs, idle_timeout_seconds=5, max_lifetime_seconds=5, timeout=5, connection="shared"
    )
    async with rig.open(one=entry):
        async with open_client(rig, "modern") as client:
            task_id = await begin(client, "one.slow_compute", seconds=AGES)
        await rig.let_pass(12)
        async with open_client(rig, "modern") as client:
            await client.call("one.finish")
            assert text_of(await result_of(client, task_id)) == '"done"'


@across_eras
async def test_a_task_whose_server_dies_says_that_it_may_have_run(rig, era, theirs):
    async with rig.open(one=task_server(theirs)), open_client(rig, era) as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        kill((await seen(client))["pid"])
        failure = failure_of(await result_of(client, task_id))
        assert (failure["code"], failure["may_have_run"]) == ("outcome_unknown", True)


async def test_a_legacy_tasks_progress_goes_on_after_its_answer(rig):
    async with rig.open(one=task_server("legacy")), open_client(rig, "legacy") as client:
        request = await client.start(
            "tools/call",
            progress=True,
            name="one.slow_compute",
            arguments={"seconds": AGES},
            task={},
        )
        assert "task" in await client.finish(request)
        assert (await client.wait_for(lambda: client.progress(request)))[0]["progress"] == 1


async def test_a_legacy_tasks_progress_names_its_task(rig):
    async with rig.open(one=rig.server().entry(mode="async")), open_client(rig, "legacy") as client:
        call = {"name": "one.progress", "arguments": {"steps": 1}, "task": {}}
        request = await client.start("tools/call", progress=True, **call)
        task_id = (await client.finish(request))["task"]["taskId"]
        [progress] = await client.wait_for(lambda: client.progress(request))
        assert progress["_meta"] == {RELATED: {"taskId": task_id}}


async def test_a_legacy_client_that_asks_for_a_task_gets_one_or_an_error(rig):
    """The SDK rejects any other result, and with it the reason for a refusal."""
    settings = {"policies": [{"match": "one.report", "arguments": {"n": {"max": 1}}}]}
    async with rig.open(settings, one=task_server("legacy")), open_client(rig, "legacy") as client:
        with pytest.raises(RpcFailure) as refusal:
            await begin(client, "one.report", n=2)
        assert refusal.value.error["data"]["code"] == "denied"
        call = {"name": "one.report", "arguments": {"n": 1}}
        call["_meta"] = {"hermes-actors/idempotency-key": "once"}
        await client.request("tools/call", **call)
        again = await client.request("tools/call", task={}, **call)
        assert text_of(await result_of(client, again["task"]["taskId"])) == '"done"'
        assert (await seen(client))["requests"].count("tools/call") == 2


async def test_a_task_is_called_cancelled_only_once_it_is(rig, monkeypatch):
    async def not_yet(task_id, agent):
        """As when the replica that runs it has stalled."""

    async with rig.open(one=task_server("legacy")) as gateway, open_client(rig, "legacy") as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        monkeypatch.setattr(gateway._core.calls.tasks, "cancel", not_yet)
        monkeypatch.setattr("hermes_actors._fronts.tasks._CANCEL_SECONDS", 0)
        with pytest.raises(RpcFailure, match="told to stop"):
            await client.request("tasks/cancel", taskId=task_id)


async def test_a_modern_client_can_listen_to_its_task(rig):
    async with rig.open(one=task_server("modern")), open_client(rig, "modern") as client:
        task_id = await begin(client, "one.slow_compute", seconds=AGES)
        await client.start("subscriptions/listen", notifications={"taskIds": [task_id, "other"]})
        agreed = await client.wait_notified("notifications/subscriptions/acknowledged")
        assert agreed["notifications"] == {"taskIds": [task_id]}
        await client.call("one.finish")
        assert text_of((await client.wait_notified("notifications/tasks"))["result"]) == '"done"'


async def test_another_gateway_shows_a_tasks_questions_and_takes_its_answers(rig):
    async with rig.open(one=task_server("modern")), open_client(rig, "modern") as first:
        task_id = await begin(first, "one.confirm_delete")
        async with rig.open(), open_client(rig, "modern") as second:
            assert "confirm" in text_of(await result_of(second, task_id))


async def test_a_call_that_is_cancelled_before_it_is_a_task_leaves_one_true_record(rig):
    entry = task_server("modern", approval="required")
    async with rig.open(one=entry) as gateway, open_client(rig, "modern") as client:
        client.capabilities.pop("elicitation")
        await client.cancel(await client.start_call("one.slow_compute"))
        [record] = await recorded(rig, "one.slow_compute")
        assert (record["outcome"], record["may_have_run"]) == ("cancelled", False)
        assert not len(gateway._core.calls.tasks)


@pytest.mark.slow
async def test_a_remote_task_is_followed_through_an_outage(rig, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    async with (
        open_web_gateway(inner, {"one": task_server("modern")}) as remote,
        open_cable(urlsplit(remote.url).port) as cable,
        rig.open(one={"url": f"http://127.0.0.1:{cable.port}/mcp/one"}) as gateway,
    ):
        await gateway.wait_started()
        async with open_client(rig, "modern") as client:
            task_id = await begin(client, "one.slow_compute", seconds=AGES)
            await cable.unplug()
            await until(lambda: gateway.sources()["one"].state != "running")
            await cable.plug()
            await until(lambda: gateway.sources()["one"].state == "running")
            await client.call("one.finish")
            assert text_of(await result_of(client, task_id)) == '"done"'
            assert (await seen(client))["requests"].count("tools/call") == 3
