import signal

import pytest
import trio

from hermes_actors import load_config
from hermes_actors.testing import FaultyServer, is_running, wait_gone
from tests.chaos.rig import pid_of, until
from tests.support.client import RpcFailure, failure_of, text_of
from tests.support.gateway import (
    open_stdio_gateway,
    open_web_gateway,
    report,
    run_command,
    write_config,
)
from tests.support.web import http_client, ws_client

pytestmark = pytest.mark.slow

CHANGED = "notifications/tools/list_changed"


def entry(version="1", **keys):
    return FaultyServer().entry(env={"VERSION": version}, **keys)


async def whoami(client, name):
    return (await client.call(f"{name}.whoami"))["structuredContent"]


async def test_only_what_changed_is_touched(tmp_path):
    config = write_config(tmp_path, dict.fromkeys(["same", "env", "rules", "gone"], entry()))
    async with open_stdio_gateway(config) as (_, client):
        await client.tool_names()
        before = {name: await whoami(client, name) for name in ["same", "env", "rules", "gone"]}
        assert await report("reload") == []

        draining = [await client.start_call(f"{name}.sleep", seconds=3) for name in ["env", "gone"]]
        stricter = entry(timeout_ms=100, retryable=False, tools={"exclude": ["echo"]})
        servers = {"rules": stricter, "new": entry(), "same": entry(), "env": entry("secret-2")}
        write_config(tmp_path, servers)
        done = await run_command("reload")
        assert sorted(
            line for line in done.stdout.splitlines() if "still starting" not in line
        ) == [
            "restarted env: changed: env",
            "started new",
            "stopped gone",
            "updated rules: changed: tools, policy",
        ]
        assert (await whoami(client, "env"))["env"]["VERSION"] == "secret-2"
        assert [text_of(await client.finish(each)) for each in draining] == ["slept"] * 2
        await wait_gone(before["env"]["pid"], before["gone"]["pid"])
        for name in ["same", "rules"]:
            assert await whoami(client, name) == before[name]
        assert failure_of(await client.call("rules.sleep", seconds=9))["code"] == "timeout"
        names = await client.tool_names()
        assert {"mcp__new__echo", "mcp__rules__echo", "mcp__gone__echo"} & {*names} == {
            "mcp__new__echo"
        }
        assert client.notifications(CHANGED)


async def test_a_broken_file_changes_nothing_and_says_why(tmp_path):
    config = write_config(tmp_path, {"one": entry()})
    async with open_stdio_gateway(config) as (_, client):
        before = await whoami(client, "one")
        for text, status, reason in [
            ('{"mcp_servers": ', 2, "line 1"),
            ("", 2, "is empty"),
            ('{"gateway": {"policies": [{"approval": "required"}]}}', 2, "`match` is missing"),
            ('{"gateway": {"secrets": {"command": "false"}}}', 2, "status 1"),
            ('{"mcp_servers": {"one": {"command": "${UNSET}"}}}', 1, "kept one: as it was"),
        ]:
            config.write_text(text)
            done = await run_command("reload")
            assert (done.returncode, reason in done.stdout + done.stderr) == (status, True), done
            assert await whoami(client, "one") == before
        write_config(tmp_path, {"one": entry(), "two": {"command": "no-such-program"}})
        done = await run_command("reload")
        assert (done.returncode, "failed two: it could not be started" in done.stdout) == (1, True)


async def test_status_tells_of_a_refused_file_until_it_is_mended(tmp_path):
    config = write_config(tmp_path, {})
    async with open_stdio_gateway(config) as (_, client):
        await client.tool_names()
        for text, is_refused in [('{"mcp_servers": ', True), ('{"mcp_servers": {}}', False)]:
            config.write_text(text)
            await run_command("reload")
            done = await run_command("status")
            assert (done.returncode, "is refused" in done.stdout) == (is_refused, is_refused), done


@pytest.mark.parametrize("way", ["sighup", "watch"])
async def test_a_signal_or_a_changed_file_reloads(tmp_path, way):
    (tmp_path / ".env").write_text("V=1")
    config = write_config(tmp_path, {"one": entry("${V}")})
    async with open_stdio_gateway(config, *["--watch"] * (way == "watch")) as (gateway, client):
        for number, change in enumerate([(tmp_path / ".env", "V=2"), (config, "{")]):
            change[0].write_text(change[1])
            if way == "sighup":
                gateway.process.send_signal(signal.SIGHUP)
            await gateway.wait_stderr(["reloaded: restarted one", "nothing was reloaded"][number])
            assert (await whoami(client, "one"))["env"]["VERSION"] == "2"


async def test_new_rights_bind_clients_that_are_connected(tmp_path):
    def agents(**changes):
        return {
            name: {"token": f"the-token-of-agent-{name}", **changes.get(name, {})} for name in "ab"
        }

    async with (
        open_web_gateway(tmp_path, {"one": entry(connection="shared")}, agents=agents()) as gateway,
        http_client(gateway, token="the-token-of-agent-a") as first,
        ws_client(gateway, token="the-token-of-agent-b") as second,
    ):
        before = await whoami(first, "one")
        changed = agents(a={"allow": ["*.whoami"]}, b={"token": "the-token-that-replaces"})
        write_config(tmp_path, {"one": entry(connection="shared")}, agents=changed)
        changes = [(it["action"], it["name"]) for it in await report("reload")]
        assert changes == [("updated", "agents"), ("revoked", "agent b")]
        await first.wait_notified(CHANGED)
        assert await first.tool_names() == ["mcp__one__whoami"]
        with pytest.raises(RpcFailure, match="Unknown tool"):
            await first.call("one.echo", text="")
        with pytest.raises(EOFError, match="closed the WebSocket"):
            await second.wait_for(lambda: False)
        async with ws_client(gateway, token="the-token-that-replaces") as third:
            assert await whoami(third, "one") == before


def configured(servers):
    return load_config({"mcp_servers": servers})


async def test_reloads_under_load_fail_no_call(rig):
    results, is_over = [], False

    async def keep_calling(name):
        while not is_over:
            line = f"{name}-{len(results)}-{id(trio.lowlevel.current_task())}"
            arguments = {"path": str(rig.folder / "ledger"), "line": line, "seconds": 0.005}
            results.append((await gateway.call(f"{name}.write", arguments)).text)

    async with rig.server().listening("http") as remote:

        def servers(n):
            limit = {"max_concurrency": n % 3 + 1} if n % 2 else {}
            near = entry(str(n), keeps_state=False, **limit)
            return {"near": near, "far": remote.entry(headers={"N": n}, keeps_state=False)}

        async with rig.open(**servers(0)) as gateway, trio.open_nursery() as nursery:
            for name in ["near", "far"] * 4:
                nursery.start_soon(keep_calling, name)
            for number in range(1, 11):
                enough = len(results) + 20
                await until(lambda enough=enough: len(results) > enough)
                await gateway.reload(configured(servers(number)))
                assert (await gateway.call("near.whoami")).structured["env"]["VERSION"] == str(
                    number
                )
                assert (await gateway.call("far.whoami")).structured["headers"]["n"] == str(number)
            is_over = True
    print(len(results), "calls")
    assert sorted(rig.ledger()) == sorted(results)


async def test_a_long_call_keeps_its_old_process_without_holding_up_the_new(rig):
    async with rig.open(one=entry()) as gateway:
        old = await pid_of(gateway, "one")
        call = await rig.start_write("one").under_way()
        await gateway.reload(configured({"one": entry("2")}))
        rig.clock.jump(5)
        assert await pid_of(gateway, "one") != old
        assert (is_running(old), call.outcome) == (True, None)
        call.scope.cancel()
        await wait_gone(old)


async def test_a_server_that_is_parked_comes_up_once_its_entry_is_mended(rig):
    async with rig.open(one={"command": "no-such-program"}) as gateway:
        rig.clock.rate = 100
        await until(lambda: gateway.sources()["one"].state == "parked")
        rig.clock.rate = 1
        assert await rig.reload(configured({"one": entry()})) == [
            "restarted one: changed: command, args, env"
        ]
        await rig.write("one")


async def test_reloads_that_follow_closely_cut_off_no_call(rig):
    async with rig.open(one=entry()) as gateway:
        call = await rig.start_write("one", seconds=1.5).under_way()
        async with trio.open_nursery() as nursery:
            for version in "234":
                nursery.start_soon(gateway.reload, configured({"one": entry(version)}))
                await trio.testing.wait_all_tasks_blocked()
                rig.clock.jump(3)
        assert (await gateway.call("one.whoami")).structured["env"]["VERSION"] == "4"
        assert (await call.ended()).text == "line"


async def test_an_agents_own_process_ends_when_it_is_no_longer_wanted(rig):
    def document(connection, *agents):
        servers = {"one": entry(connection=connection)}
        return {"mcp_servers": servers, "gateway": {"agents": {name: {} for name in agents}}}

    first = document("per_agent", "a", "b")
    async with rig.open(first["gateway"], **first["mcp_servers"]) as gateway:
        a, b = [(await gateway.call("one.whoami", agent=n)).structured["pid"] for n in "ab"]
        await gateway.reload(load_config(document("per_agent", "b")))
        await wait_gone(a)
        assert is_running(b)
        await gateway.reload(load_config(document("shared", "b")))
        await wait_gone(b)
        own = (await gateway.call("one.whoami", agent="b")).structured["pid"]
        assert own == await pid_of(gateway, "one")


@pytest.mark.parametrize("line", [{"max_concurrency": 1}, {"supports_parallel_tool_calls": False}])
@pytest.mark.parametrize("rule", [{"approval": "required"}, {"tools": {"exclude": ["write"]}}])
async def test_a_new_rule_binds_a_call_that_is_already_waiting(rig, caplog, line, rule):
    async with rig.open(one=entry(**line)) as gateway:
        first = await rig.start("one.sleep", seconds=999).under_way()
        waiting = rig.start_write("one", seconds=0)
        await rig.let_pass(0)
        await gateway.reload(configured({"one": entry(**line, **rule)}))
        first.scope.cancel()
        await until(lambda: waiting.outcome or "waits for a person" in caplog.text)
    assert not (rig.folder / "ledger").exists()


async def test_the_wait_for_a_drain_is_no_part_of_an_attempt(rig):
    def document(version):
        policies = [{"match": "one.write", "timeout_ms": 2000, "retryable": False}]
        return {"mcp_servers": {"one": entry(version)}, "gateway": {"policies": policies}}

    async with rig.open(document("1")["gateway"], one=entry()) as gateway:
        await rig.start("one.sleep", seconds=999).under_way()
        await gateway.reload(load_config(document("2")))
        calls = [rig.start_write("one", seconds=0) for _ in range(6)]
        await rig.let_pass(4)
        assert [(await call.ended()).text for call in calls] == ["line"] * 6
