"""`connect` and `stop`: many clients, one gateway."""

import json
import os
import shlex
from contextlib import asynccontextmanager

import psutil
import pytest
import trio

from hermes_actors._platform.locks import try_lock
from hermes_actors._store.leases import Leases
from hermes_actors.testing import FaultyServer, is_running, kill
from tests.chaos.rig import until
from tests.relay.asking import ELICIT, FORM, answering, ask
from tests.support.client import RpcFailure, text_of
from tests.support.gateway import open_program, open_run, run_command, write_config

pytestmark = pytest.mark.slow


@asynccontextmanager
async def open_link(config, *flags, **options):
    async with open_program("connect", "--config", config, *flags) as link:
        await (client := link.stdio_client(**options)).shake_hands()
        yield client


async def server_pid(client):
    return (await client.call("one.whoami"))["structuredContent"]["pid"]


async def test_links_that_start_at_once_share_one_gateway_and_one_server(tmp_path, gateways):
    async def use(*flags):
        async with open_link(config, *flags) as client:
            pids.append(await server_pid(client))
            listed.append(len((await client.request("tools/list"))["tools"]))

    pids, listed, agents = [], [], {"ann": {"allow": ["one.whoami"]}}
    config = write_config(
        tmp_path, {"one": FaultyServer().entry(connection="shared")}, agents=agents
    )
    async with trio.open_nursery() as nursery:
        for flags in [[]] * 9 + [["--agent", "ann"]]:
            nursery.start_soon(use, *flags)
    assert (len(set(pids)), len(gateways()), sorted(listed)[0]) == (1, 1, 1)
    assert sorted(listed)[1] > 1
    stranger = await run_command("connect", "--config", config, "--agent", "bob")
    assert (stranger.returncode, "No agent is named 'bob'" in stranger.stderr) == (2, True)
    assert (await run_command("stop")).returncode == 0
    assert (gateways(), is_running(pids[0])) == ([], False)


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_the_client_carries_on_after_the_gateway_is_killed(tmp_path, gateways, era):
    async def write():
        results.append(await client.call("one.write", path=str(ledger), line="x", seconds=1000))

    results, ledger = [], tmp_path / "ledger"
    config = write_config(tmp_path, {"one": FaultyServer().entry()})
    async with open_link(config, era=era) as client:
        first = await server_pid(client)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(write)
            await until(ledger.exists)
            kill(*gateways())
        assert text_of(results[0]).startswith("outcome_unknown: ")
        assert await server_pid(client) != first
        if era == "legacy":
            await client.wait_notified("notifications/tools/list_changed")
        assert ledger.read_text() == "x\n"

        config.write_text("{")
        await run_command("stop")
        assert "invalid JSON" in text_of(await client.call("one.whoami"))
        with pytest.raises(RpcFailure, match="no gateway takes it"):
            await client.request("tools/list")


async def test_questions_reach_the_client_through_the_link(tmp_path, gateways):
    answer = {"action": "accept", "content": {"name": "Ada"}}
    config = write_config(tmp_path, {"one": FaultyServer().entry()})
    async with open_link(config, answers={ELICIT: answering(answer)}) as client:
        assert await ask(client, ELICIT, FORM) == {"result": answer}


async def test_a_gateway_that_was_started_on_demand_ends_when_it_is_idle(tmp_path, gateways, home):
    config = write_config(tmp_path, {"bad": {"command": "no-such"}}, limits={"idle_exit_ms": 1000})
    async with open_link(config) as client:
        await client.request("tools/list")
    await until(lambda: not gateways())
    assert "bad could not be started" in (await run_command("logs", "shared")).stdout


async def test_a_gateway_that_is_running_is_used_and_stays(tmp_path, gateways):
    config = write_config(tmp_path, {"one": FaultyServer().entry()}, port=0)
    async with open_run(config) as gateway:
        await gateway.wait_listening()
        async with open_link(config) as client:
            await server_pid(client)
        assert gateways() == [gateway.pid]


async def test_a_gateway_starts_in_the_users_home_with_the_links_paths(tmp_path, gateways, home):
    write_config(tmp_path, {"one": FaultyServer().entry()})
    (user := tmp_path / "user" / "ada").mkdir(parents=True)
    relative = {
        "HOME": str(user),
        "HERMES_ACTORS_HOME": str(".." / home.relative_to(tmp_path.parent)),
    }
    options = {"cwd": tmp_path, "env": os.environ | relative}
    async with open_program("connect", "-c", "gateway.json", **options) as link:
        await (client := link.stdio_client()).shake_hands()
        await server_pid(client)
    assert [psutil.Process(pid).cwd() for pid in gateways()] == [str(user)]


async def test_the_next_gateway_has_the_store_of_the_last(
    tmp_path, gateways, home, postgres, store_key
):
    config, url = write_config(tmp_path, port=0), postgres.new_database()
    async with open_run(config, "--store", url) as gateway:
        await gateway.wait_listening()
        async with open_link(config) as client:
            await run_command("stop")
            await client.request("tools/list")
    assert [(it.store, it.pid == gateway.pid) for it in Leases(home).living()] == [(url, False)]


async def test_a_home_may_be_too_long_for_a_sockets_address(tmp_path, monkeypatch):
    monkeypatch.setenv("HERMES_ACTORS_HOME", str(tmp_path / ("long" * 30)))
    async with open_link(write_config(tmp_path, limits={"idle_exit_ms": 5000})) as client:
        assert await client.tool_names() == []
    assert (await run_command("stop")).returncode == 0


async def test_a_broken_configuration_is_reported_by_the_link(tmp_path):
    (config := tmp_path / "gateway.json").write_text("{")
    done = await run_command("connect", "--config", config)
    assert (done.returncode, "invalid JSON" in done.stderr) == (2, True)


async def test_more_than_the_buffers_hold_waits_for_the_next_gateway(tmp_path, gateways):
    async def echo():
        sizes.append(len(text_of(await client.call("one.echo", text="x" * 4_000_000))))

    # A few at a time, or the server's own backlog could pass its bound.
    sizes, config = [], write_config(tmp_path, {"one": FaultyServer().entry(max_concurrency=4)})
    async with open_link(config) as client:
        await run_command("stop")
        async with trio.open_nursery() as nursery:
            for _ in range(20):
                nursery.start_soon(echo)
    assert sizes == [4_000_000] * 20


async def test_a_client_that_hangs_up_gets_an_answer_to_everything(tmp_path, gateways):
    config = write_config(tmp_path, {"one": FaultyServer().entry()})
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t"}}
    requests = [("initialize", hello), ("tools/call", {"name": "one.hang"}), ("ping", {})]
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        for number, (method, params) in enumerate(requests)
    ]
    done = await run_command("connect", "--config", config, stdin="\n".join(lines).encode())
    answers = {
        it["id"]: it["result"] for it in map(json.loads, done.stdout.splitlines()) if "id" in it
    }
    assert (done.returncode, sorted(answers)) == (0, [0, 1, 2])
    assert text_of(answers[1]).startswith("outcome_unknown: ")


async def test_a_gateway_that_was_started_on_demand_follows_its_file(tmp_path, gateways):
    async with open_link(write_config(tmp_path)) as client:
        assert (await client.request("tools/list"))["tools"] == []
        write_config(tmp_path, {"one": FaultyServer().entry()})
        await client.wait_notified("notifications/tools/list_changed")
        assert await server_pid(client)


async def test_a_link_that_is_ended_while_it_starts_the_gateway_leaves_one(
    tmp_path, home, gateways
):
    os.mkfifo(gate := tmp_path / "gate")
    starts = tmp_path / "starts"
    # The first gateway is held up in its secrets command, until the test opens the gate.
    hold = f"echo >> {starts}; if [ -p {gate} ]; then cat {gate}; rm {gate}; fi"
    secrets = {"command": shlex.join(["sh", "-c", hold]), "timeout": 100}
    config = write_config(tmp_path, {"one": FaultyServer().entry()}, secrets=secrets)
    async with open_program("connect", "--config", config) as first:
        await until(starts.exists)
        first.process.kill()
        await first.process.wait()
    async with await trio.open_file(home / "run/start.lock") as lock:
        assert not try_lock(lock.fileno())
    await trio.Path(gate).write_text("")
    async with open_link(config) as client:
        await server_pid(client)
    assert (len(gateways()), starts.read_text()) == (1, "\n")
