"""`mode: async`."""

import pytest

from hermes_actors import Overloaded, ValidationError
from hermes_actors.testing import FaultyServer, freeze, kill
from tests.chaos.rig import AGES, running
from tests.support.gateway import open_stdio_gateway, report, write_config

pytestmark = pytest.mark.usefixtures("each_store")

SHAPED = {"name": "shaped", "inputSchema": {"type": "object"}, "outputSchema": {"type": "object"}}
SETTINGS = {
    "policies": [{"match": ["*.write", "*.sleep", "*.shaped", "*.fail"], "mode": "async"}],
    "agents": {"a": {"allow": ["one.*"]}, "b": {"allow": ["one.echo"]}},
    "default_timeout_ms": 5000,
    "limits": {"max_tasks": 3},
}


async def test_a_task_is_polled_and_cancelled_by_its_own_agent_alone(rig):
    server = rig.server(tools=[SHAPED])

    async def start(tool, **arguments):
        result = await gateway.call(f"one.{tool}", arguments, agent="a")
        assert result.structured["status"] == "working"
        return result.structured["task_id"]

    async def poll(task_id, tool="task_status", agent="a", **more):
        return await gateway.call(tool, {"task_id": task_id, **more}, agent=agent)

    async with rig.open(SETTINGS, one=server.entry(timeout=5)) as gateway:
        listed = {tool["name"]: tool for tool in gateway.tools(agent="a")}
        assert {"task_status", "task_cancel"} <= listed.keys()
        assert "outputSchema" not in listed["mcp__one__shaped"]
        assert [tool["name"] for tool in gateway.tools(agent="b")] == ["mcp__one__echo"]

        failed = await poll(await start("fail"), wait_seconds="30")
        assert (failed.is_error, failed.structured["status"]) == (True, "failed")
        assert failed.text.endswith("failed as asked")

        first, second = [
            await start("write", path=str(rig.folder / "l"), line="", seconds=AGES) for _ in "12"
        ]
        with pytest.raises(Overloaded):
            await start("sleep", seconds=0)
        await server.wait_received(tool="write", count=2)
        await rig.let_pass(10)
        for tool in ("task_status", "task_cancel"):
            with pytest.raises(ValidationError, match="no task"):
                await poll(first, tool, agent="b")
        assert (await poll(first)).structured["status"] == "working"
        assert (await poll(first, "task_cancel")).structured["status"] == "cancelled"
        await server.wait_received("notifications/cancelled")
        kill(await running(gateway, "one"))
        assert (await poll(second, wait_seconds=30)).structured["status"] == "outcome_unknown"


async def test_tasks_are_shared_by_a_home_and_outlive_their_gateway(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer().entry()}, **SETTINGS)

    async def start(seconds):
        return (await client.call("one.sleep", seconds=seconds))["structuredContent"]["task_id"]

    async def status(task_id, tool="task_status", **more):
        return (await sibling.call(tool, task_id=task_id, **more))["structuredContent"]

    async with open_stdio_gateway(config) as (gateway, client):
        done = await start(0)
        await client.call("task_status", task_id=done, wait_seconds=30)
        unwanted, cut_off = await start(AGES), await start(AGES)
        async with open_stdio_gateway(config) as (_, sibling):
            await status(unwanted, "task_cancel")
            assert (await status(unwanted, wait_seconds=30))["status"] == "cancelled"
            with freeze(gateway.pid):
                assert (await status(cut_off))["status"] == "working"
            [record] = await report("calls", "--tool", "one.*", "--outcome", "ok")
            assert record["request_id"] == done
            gateway.process.kill()
            await gateway.process.wait()
            assert (await status(cut_off, wait_seconds=30))["status"] == "outcome_unknown"
            assert (await status(done))["result"]["content"][0]["text"] == "slept"


@pytest.mark.slow
async def test_a_task_gets_the_grace_and_its_result_outlives_the_rule(tmp_path):
    servers = {"one": FaultyServer().entry()}
    async with open_stdio_gateway(write_config(tmp_path, servers, **SETTINGS)) as (_, client):
        task_id = (await client.call("one.sleep", seconds=1))["structuredContent"]["task_id"]
    async with open_stdio_gateway(write_config(tmp_path, servers)) as (_, client):
        status = (await client.call("task_status", task_id=task_id))["structuredContent"]
        assert status["status"] == "completed"
