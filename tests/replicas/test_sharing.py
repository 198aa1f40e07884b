"""What one replica begins, another can finish."""

import json

import pytest
import trio

from hermes_actors.testing import FaultyServer, freeze
from tests.chaos.rig import AGES
from tests.relay.asking import ELICIT, FORM
from tests.replicas.cluster import TOKEN, eventually, open_balancer, open_replicas, push
from tests.support.client import RpcFailure, text_of
from tests.support.gateway import open_program, report, run_command
from tests.support.web import JSON, http_client, open_http, ws_client

pytestmark = pytest.mark.slow

PUBLIC = "https://mcp.example.com"


async def api(replica, token, name, **params):
    async with open_http(headers={"authorization": f"Bearer {token}", "origin": PUBLIC}) as http:
        return await http.post(replica.url.replace("/mcp", f"/api/{name}"), json=params)


async def test_an_approval_is_answered_once_and_all_is_seen_from_anywhere(url, tmp_path):
    async def answer(replica):
        response = await api(replica, token, "decide", id=approval, decision="always")
        statuses.append(response.status_code)

    server, statuses = FaultyServer(journal=tmp_path / "journal"), []
    await push(url, tmp_path, {"one": server.entry(approval="required")}, public_url=PUBLIC)
    async with open_replicas(url, tmp_path, 3) as replicas:
        asker, *others = replicas
        links = json.loads((await run_command("console", "--json", env=asker.env)).stdout)
        own, public = (links[it].partition("=")[2] for it in ("url", "public_url"))
        assert (await api(others[0], "none", "enter", ticket=own)).status_code == 401
        token = (await api(others[0], "none", "enter", ticket=public)).json()["token"]
        async with http_client(asker, era="modern") as client:
            call = await client.start("tools/call", name="one.echo", arguments={"text": "a"})
            approval = (await asker.wait_stderr(r"approve (\w+)`"))[1]
            async with trio.open_nursery() as nursery:
                for replica in others * 5:
                    nursery.start_soon(answer, replica)
            assert text_of(await client.finish(call)) == "a"
        assert sorted(statuses) == [200] + [400] * 9
        for replica in others:
            async with http_client(replica, era="modern") as client:
                assert text_of(await client.call("one.echo", text="granted")) == "granted"
        assert len(server.received(tool="echo")) == 3

        ids = {replica.id for replica in replicas}
        calls = await eventually(lambda: report("calls", "--store", url), lambda it: len(it) == 3)
        assert {record["gateway"] for record in calls} == ids
        shown = (await api(asker, token, "calls")).json()["calls"]
        assert [it["request_id"] for it in shown] == [it["request_id"] for it in calls[::-1]]
        for tree in [
            await report("tree", "--store", url),
            json.loads((await run_command("tree", "--json", env=asker.env)).stdout),
            (await api(asker, token, "tree")).json(),
        ]:
            assert {it["gateway"] for it in tree["replicas"]} == ids
        chosen = await run_command("tree", "--json", "-g", others[0].id, env=asker.env)
        assert json.loads(chosen.stdout)["pid"] == others[0].pid


async def test_the_balancer_keeps_together_what_must_be_and_spreads_the_rest(url, tmp_path):
    async def fill_in(params):
        return {"action": "accept", "content": {"name": "Ada"}}

    async def ask(client):
        result = await client.call("one.ask", method=ELICIT, params=FORM)
        return json.loads(text_of(result))["result"]["content"]["name"]

    async def pids(client):
        return {(await client.call("one.whoami"))["structuredContent"]["pid"] for _ in range(6)}

    await push(url, tmp_path, {"one": FaultyServer(era="legacy").entry()})
    async with open_replicas(url, tmp_path, 3) as replicas, open_balancer(tmp_path, replicas) as it:
        for connect, era, spread in [
            (http_client, "modern", 3),
            (http_client, "legacy", 1),
            (ws_client, "legacy", 1),
        ]:
            async with connect(it, token=TOKEN, era=era, answers={ELICIT: fill_in}) as client:
                assert len(await pids(client)) == spread
                assert [await ask(client) for _ in range(4)] == ["Ada"] * 4

        async with http_client(replicas[0], era="legacy") as client:
            ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
            astray = await client.http.post(replicas[1].url, headers=client.headers, json=ping)
            assert (astray.status_code, "initialize" in astray.text) == (404, True)
        async with http_client(replicas[0], era="modern", answers={ELICIT: fill_in}) as client:
            call = {"name": "one.ask", "arguments": {"method": ELICIT, "params": FORM}}
            parked = await client.finish(await client.start("tools/call", **call))
            client.url = replicas[1].url
            with pytest.raises(RpcFailure, match="another replica"):
                await client.request("tools/call", **call, requestState=parked["requestState"])
            assert await ask(client) == "Ada"


async def test_nobody_is_anonymous_through_the_balancer(url, tmp_path):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
    await push(url, tmp_path, {})
    async with (
        open_replicas(url, tmp_path, 1) as replicas,
        open_balancer(tmp_path, replicas) as balancer,
        open_http(headers=JSON) as http,
        http_client(replicas[0]) as local,
    ):
        assert await local.request("tools/list") == {"tools": []}
        assert (await http.post(balancer.url, json=ping)).status_code == 401


async def test_connect_reaches_the_replica_of_its_home(url, tmp_path):
    await push(url, tmp_path, {"one": FaultyServer().entry(connection="shared")})
    async with (
        open_replicas(url, tmp_path, 1) as (replica,),
        open_program("connect", env=replica.env) as link,
        http_client(replica) as direct,
    ):
        await (client := link.stdio_client()).shake_hands()
        assert await client.call("one.whoami") == await direct.call("one.whoami")


async def test_a_link_from_one_replica_is_read_on_another(url, tmp_path):
    link = {"type": "resource_link", "name": "it", "uri": "faulty://shared"}
    servers = {name: FaultyServer(resources=True).entry() for name in ("one", "two")}
    await push(url, tmp_path, servers)
    async with (
        open_replicas(url, tmp_path, 2) as (first, second),
        http_client(first, era="modern") as client,
    ):
        with pytest.raises(RpcFailure, match="Several servers"):
            await client.request("resources/read", uri=link["uri"])
        await client.call("two.raw", result={"content": [link]})
        client.url = second.url
        assert (await client.request("resources/read", uri=link["uri"]))["contents"]


async def test_a_task_outlives_a_restart_of_the_database_but_not_its_replica(
    own_postgres, tmp_path
):
    async def status():
        result = await client.call("task_status", task_id=task_id)
        return result.get("structuredContent", {}).get("status")

    url, server = own_postgres.new_database(), FaultyServer(journal=tmp_path / "journal")
    await push(url, tmp_path, {"one": server.entry(mode="async")})
    async with (
        open_replicas(url, tmp_path, 2) as (runner, other),
        http_client(runner, era="modern") as client,
    ):
        task_id = (await client.call("one.sleep", seconds=AGES))["structuredContent"]["task_id"]
        client.url = other.url
        own_postgres.stop()
        await runner.wait_stderr("Calls go on")
        with freeze(runner.pid):  # So that the other is back first.
            own_postgres.start()
            assert await eventually(status) == "working"
        await runner.wait_stderr("The store is back")
        assert await status() == "working"
        runner.process.kill()
        assert await eventually(status, lambda it: it != "working") == "outcome_unknown"
    assert len(server.received(tool="sleep")) == 1
