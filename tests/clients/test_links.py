"""Real links and a gateway that they have started, in several projects at once."""

import json
import os
import random
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import pytest
import trio

from hermes_actors.testing import FaultyServer, kill, wait_gone
from tests.chaos.rig import until
from tests.clients.local import folder, open_link, whoami
from tests.support.client import failure_of
from tests.support.gateway import run_command, write_config
from tests.support.peers import serve_on_loopback

pytestmark = pytest.mark.slow


async def test_variables_are_each_links_own_through_a_restart(tmp_path, gateways):
    servers = {
        "one": FaultyServer().entry(env={"DB": "${DB_PATH}"}),
        "all": FaultyServer().entry(env={"DB": "${DB_PATH:-none}"}, connection="shared"),
    }
    config, path = write_config(tmp_path, servers), f"/first/bin:{os.environ['PATH']}"
    large = {f"LARGE_{n}": "x" * 100_000 for n in range(3)}
    async with (
        open_link(config, folder(tmp_path, "a"), env={"DB_PATH": "a", "PATH": path}) as a,
        open_link(config, folder(tmp_path, "b"), env={"DB_PATH": "b", **large}) as b,
    ):
        for clients in [(a, b), (b, a)]:
            for client in clients:
                name, own = "a" if client is a else "b", await whoami(client)
                assert (own["env"]["DB"], Path(own["cwd"]).name) == (name, name)
                shared = await whoami(client, "all")
                assert (shared["env"]["DB"], shared["cwd"]) == ("none", str(Path.home()))
                assert "/first/bin" not in shared["env"]["PATH"]
            assert (await run_command("stop")).returncode == 0


PLUGIN = """
import os

from hermes_actors import HermesTool

@HermesTool()
def look() -> str:
    return os.environ.get("TOKEN", "none")
"""


async def test_nothing_of_the_first_link_serves_another_project(tmp_path, gateways, nursery):
    proxied = []

    async def proxy(stream):
        proxied.append(await stream.receive_some())
        await stream.aclose()

    (tmp_path / "plugin.py").write_text(PLUGIN)
    firsts = {
        "TOKEN": "of-a",
        "HTTP_PROXY": f"127.0.0.1:{await serve_on_loopback(nursery, proxy)}",
        "BOTS_TOKEN": "a-token-for-the-bot",
    }
    async with FaultyServer().listening("http") as remote:
        api = {"type": "remote", "endpoint": remote.url, "headers": {"x-token": "${TOKEN}"}}
        config = write_config(
            tmp_path,
            {"own": remote.entry(), "all": remote.entry(connection="shared")},
            tools=[
                {"name": "api", **api},
                {"name": "plugin", "type": "local", "entry": "plugin.py"},
            ],
            agents={"bot": {"token": "${BOTS_TOKEN}"}},
        )
        async with open_link(config, folder(tmp_path, "a"), "--agent", "bot", env=firsts):
            await until(lambda: proxied)
            async with open_link(config, folder(tmp_path, "b")) as b:
                assert await whoami(b, "own")
                assert await whoami(b, "all")
                assert (await b.call("plugin.look"))["content"][0]["text"] == "none"
                status = (await run_command("status", "--config", config)).stdout
                assert "the variable TOKEN is not set" in " ".join(status.split())


@pytest.mark.parametrize("flags", [(), ("--source", "one")])
async def test_a_restart_of_the_gateway_is_told_at_the_next_write(tmp_path, gateways, flags):
    config, ledger = write_config(tmp_path, {"one": FaultyServer().entry()}), tmp_path / "ledger"

    async def write(client, line):
        return await client.call("one.write", path=str(ledger), line=line, seconds=0)

    async with (
        open_link(config, tmp_path, *flags) as writer,
        open_link(config, tmp_path, *flags) as reader,
    ):
        await write(writer, "begin")
        await whoami(reader)
        [gateway] = gateways()
        kill(gateway)
        for client in (writer, reader):  # The link has seen the loss once it has a new gateway.
            await wait_gone(gateway)
            await client.request("tools/list")
        assert failure_of(await write(writer, "delete"))["code"] == "state_reset"
        await write(writer, "again")
        await write(reader, "first")
    assert ledger.read_text().split() == ["begin", "again", "first"]


async def test_stop_when_idle_waits_for_a_call(tmp_path, gateways):
    async with open_link(
        write_config(tmp_path, {"one": FaultyServer().entry()}, limits={"shutdown_grace_ms": 0}),
        tmp_path,
    ) as client:
        call = await client.start_call("one.sleep", seconds=3)
        assert (await run_command("stop", "--when-idle")).returncode == 0
        assert "isError" not in await client.finish(call)
        assert not gateways()


async def test_commands_know_of_projects(tmp_path, gateways):
    async def called(cwd):
        done = await run_command("call", "db.whoami", "--json", cwd=cwd)
        return json.loads(done.stdout)["structuredContent"]

    shop, blog = folder(tmp_path, "shop"), folder(tmp_path, "blog")
    projects = {
        str(it): {"mcp_servers": {"db": FaultyServer(name=it.name).entry()}} for it in (shop, blog)
    }
    config = write_config(
        tmp_path, {"down": FaultyServer(on_start="exit").entry()}, projects=projects
    )
    checked = await run_command("check", "db", "--json", "--config", config, cwd=shop)
    assert [(row["name"], row["state"]) for row in json.loads(checked.stdout)] == [("db", "ok")]
    async with open_link(config, shop) as a, open_link(config, blog, "--source", "db") as b:
        own, first = await whoami(a, "db"), await called(folder(shop, "src"))
        assert (first["name"], (await called(blog))["name"]) == ("shop", "blog")
        assert (await called(shop))["pid"] == first["pid"] != own["pid"]

        other = await whoami(b, "db")
        assert (await run_command("restart", "db", "--project", shop)).returncode == 0
        assert (await whoami(a, "db"))["pid"] != own["pid"]
        assert (await whoami(b, "db"))["pid"] == other["pid"]
        assert "(blog)" in (await run_command("tree")).stdout

        status = await run_command("status")
        assert status.returncode == 1
        assert "Run: hermes-actors logs down" in status.stdout
        assert f"test (pid {os.getpid()}) in {blog}: db" in status.stdout


@pytest.mark.parametrize("seed", [int(os.environ.get("SEED", "16"))])
async def test_20_clients_in_5_projects_never_reach_anothers_instance(tmp_path, gateways, seed):
    def write_file(version):
        env = {"CLIENT": "${CLIENT}", "VERSION": str(version)}
        own = {
            str(place): {"mcp_servers": {"db": FaultyServer(name=place.name).entry(env=env)}}
            for place in places
        }
        # Nothing in this entry tells one client of a project from another.
        common = {"same": FaultyServer().entry(env={"VERSION": str(version)}, keeps_state=False)}
        write_config(folder(tmp_path, "new"), common, projects=own).replace(
            tmp_path / "gateway.json"
        )

    async def work(number, client):
        own = random.Random(seed + number)
        while not is_over.is_set():
            result = await client.call(f"{(source := own.choice(['db', 'same']))}.whoami")
            if result.get("isError"):
                assert failure_of(result)["code"] in (
                    "unavailable",
                    "outcome_unknown",
                    "broken_circuit",
                )
            else:
                seen, place = result["structuredContent"], places[number % 5]
                assert seen["cwd"] == str(place)
                if source == "db":
                    assert (seen["name"], seen["env"]["CLIENT"]) == (place.name, str(number))
                assert users.setdefault(seen["pid"], number) == number
                answered[number] += 1
            await trio.sleep(own.random() / 5)

    async def all_have_been_answered():
        before = list(answered)
        await until(lambda: all(now > then for now, then in zip(answered, before, strict=True)))

    chance, is_over, users, answered = random.Random(seed), trio.Event(), {}, [0] * 20
    places = [folder(tmp_path, f"project-{number}") for number in range(5)]
    write_file(0)
    async with AsyncExitStack() as links:
        clients = [
            await links.enter_async_context(
                open_link(tmp_path / "gateway.json", places[n % 5], env={"CLIENT": str(n)})
            )
            for n in range(20)
        ]
        async with trio.open_nursery() as nursery:
            for number, client in enumerate(clients):
                nursery.start_soon(work, number, client)
            faults = ["kill servers"] * 3 + ["reload"] * 2 + ["kill the gateway"]
            for version, fault in enumerate(chance.sample(faults, len(faults)), 1):
                await all_have_been_answered()
                if fault == "reload":
                    write_file(version)
                    await run_command("reload")
                    continue
                pids = [it["pid"] for it in (await run_status())["instances"] if it["pid"]]
                for pid in (
                    chance.sample(pids, len(pids) // 3) if fault == "kill servers" else gateways()
                ):
                    with suppress(ProcessLookupError):
                        kill(pid)
            await all_have_been_answered()
            is_over.set()
    assert len(users) > 80


async def run_status():
    return json.loads((await run_command("status", "--json")).stdout)
