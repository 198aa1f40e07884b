"""Who gets which process, in which folder, with which variables and capabilities."""

import os

import pytest
import trio

from hermes_actors import OutcomeUnknown, Overloaded, load_config
from hermes_actors._sources.mcp import questions
from hermes_actors.testing import is_running, wait_gone
from tests.chaos.rig import until
from tests.clients.local import folder, open_idle_gateway, open_local, whoami
from tests.relay.asking import ELICIT, FORM, answering
from tests.support.client import failure_of, text_of
from tests.support.gateway import write_config


async def test_each_client_has_its_own_process_folder_and_variables(rig, shop, blog):
    entry = rig.server().entry(env={"DB": "${DB_PATH}"}, args=["${workspaceFolder}"])
    async with (
        open_idle_gateway(rig, one=entry) as gateway,
        open_local(gateway, shop, env={"DB_PATH": "a.db", "PATH": "/shop/bin"}) as a,
    ):
        async with open_local(gateway, blog, env={"DB_PATH": "b.db", "PATH": "/blog/bin"}) as b:
            first, second = await whoami(a), await whoami(b)
        for seen, place, db in [(first, shop, "a.db"), (second, blog, "b.db")]:
            assert (seen["cwd"], seen["argv"], seen["env"]["DB"]) == (str(place), [str(place)], db)
            assert seen["env"]["PATH"].endswith(f"/{place.name}/bin")
        await wait_gone(second["pid"])
        assert (await whoami(a))["pid"] == first["pid"]


@pytest.mark.parametrize(
    ("connection", "sharing"),
    [("per_client", "abcd"), ("per_project", "aaac"), ("per_agent", "aaca"), ("shared", "aaaa")],
)
async def test_who_shares_an_instance(rig, shop, blog, connection, sharing):
    settings = {"agents": {"bot": {}}, "projects": {str(shop): {}}}
    async with (
        open_idle_gateway(rig, settings, one=rig.server().entry(connection=connection)) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, folder(shop, "src")) as b,
        open_local(gateway, shop, agent="bot") as c,
        open_local(gateway, blog) as d,
    ):
        seen = [await whoami(client) for client in (b, a, c, d)]
    pids = [it["pid"] for it in seen]
    assert [pids.index(pid) for pid in pids] == [sharing.index(it) for it in sharing]
    expected = {"per_client": shop / "src", "per_project": shop}.get(connection, os.getcwd())
    assert seen[0]["cwd"] == str(expected)


async def test_a_projects_server_is_seen_only_there_and_beats_the_common_one(rig, shop, blog):
    own = {"one": rig.server(name="shop's").entry(cwd="data"), "extra": rig.server().entry()}
    settings = {"projects": {str(shop): {"mcp_servers": own | {"two": {"enabled": False}}}}}
    entries = {"one": rig.server(name="common").entry(), "two": rig.server().entry()}
    data = folder(shop, "data")
    async with (
        open_idle_gateway(rig, settings, **entries) as gateway,
        open_local(gateway, folder(shop, "src/deep")) as a,
        open_local(gateway, blog) as b,
    ):
        assert ((seen := await whoami(a))["name"], seen["cwd"]) == ("shop's", str(data))
        assert (await whoami(b))["name"] == "common"
        sources = [{name.split("__")[1] for name in await it.tool_names()} for it in (a, b)]
    assert sources == [{"one", "extra"}, {"one", "two"}]


@pytest.mark.parametrize(
    ("inherit", "passed"), [(False, ""), (["AWS_*"], "AWS_PROFILE"), (True, "AWS_PROFILE OTHER")]
)
async def test_what_a_server_inherits(rig, shop, inherit, passed):
    usual = ["https_proxy", "NODE_EXTRA_CA_CERTS", "DISPLAY", "LC_TIME", "TZ"]
    env = dict.fromkeys([*usual, "AWS_PROFILE", "OTHER", "HERMES_ACTORS_STORE_KEY"], "C")
    async with (
        open_idle_gateway(rig, one=rig.server().entry(inherit_env=inherit)) as gateway,
        open_local(gateway, shop, env=env) as client,
    ):
        assert (await whoami(client))["env"].keys() & env.keys() == {*usual, *passed.split()}


@pytest.mark.parametrize("way", ["a relative PATH", "found_in"])
async def test_a_command_is_found_where_its_client_would_find_it(rig, shop, way):
    program, *args = rig.server().command
    (folder(shop, "bin") / "own-python").symlink_to(await trio.Path(program).resolve())
    entry = {"command": "own-python", "args": args}
    entry |= {"found_in": str(shop / "bin")} if way == "found_in" else {}
    async with (
        open_idle_gateway(rig, one=entry) as gateway,
        open_local(gateway, shop, env={"PATH": "/none" if way == "found_in" else "bin"}) as client,
    ):
        assert (await whoami(client))["cwd"] == str(shop)


async def test_a_variable_that_one_client_lacks_costs_only_that_client(rig, shop):
    async with (
        open_idle_gateway(rig, one=rig.server().entry(env={"DB": "${DB_PATH}"})) as gateway,
        open_local(gateway, shop, env={"DB_PATH": "a.db"}) as a,
        open_local(gateway, shop) as b,
    ):
        assert (await whoami(a))["env"]["DB"] == "a.db"
        assert "DB_PATH is not set" in text_of(await b.call("one.whoami"))


async def test_an_instance_speaks_its_clients_era_and_has_its_capabilities(rig, shop):
    apps = {"extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html"]}}}
    async with (
        open_idle_gateway(rig, one=rig.server(era="both").entry()) as gateway,
        open_local(gateway, shop, capabilities=apps) as legacy,
        open_local(gateway, shop, era="modern") as modern,
    ):
        first, second = await whoami(legacy), await whoami(modern)
    assert (first["era"], second["era"]) == ("legacy", "modern")
    assert first["capabilities"] == apps | {"elicitation": {}}


@pytest.mark.parametrize(
    ("source", "keys", "may"),
    [
        ("one", {}, True),
        (None, {}, False),
        ("one", {"elicitation": {"allow_url": False}}, False),
        ("one", {"connection": "shared"}, False),
    ],
)
async def test_a_client_that_sees_a_server_as_itself_may_be_sent_to_a_url(
    rig, shop, source, keys, may
):
    options = {
        "answers": {ELICIT: answering({"action": "accept"})},
        "capabilities": {"elicitation": {"form": {}, "url": {}}},
    }
    url = {"mode": "url", "url": "https://example.invalid/", "message": "Log in"}
    prefix = "" if source else "one."
    async with (
        open_idle_gateway(rig, one=rig.server().entry(**keys)) as gateway,
        open_local(gateway, shop, source=source, **options) as client,
    ):
        told = (await client.call(f"{prefix}whoami"))["structuredContent"]["capabilities"]
        asked = await client.call(f"{prefix}ask", method=ELICIT, params=url)
    assert ("url" in told["elicitation"]) == may
    assert asked["structuredContent"] == {"result": {"action": "accept" if may else "cancel"}}


async def test_a_server_gets_its_own_clients_roots_and_their_changes(rig, shop):
    def with_root(uri):
        return {"answers": {"roots/list": answering({"roots": [{"uri": uri}]})}}

    server = rig.server()
    async with (
        open_idle_gateway(rig, one=server.entry()) as gateway,
        open_local(gateway, shop, **with_root("file:///a")) as a,
        open_local(gateway, shop, **with_root("file:///b")) as b,
    ):
        for client, uri in [(b, "file:///b"), (a, "file:///a")]:
            asked = await client.call("one.ask", method="roots/list", params={})
            assert asked["structuredContent"] == {"result": {"roots": [{"uri": uri}]}}
        await a.notify("notifications/roots/list_changed")
        told = await server.wait_received("notifications/roots/list_changed")
        assert told.pid == (await whoami(a))["pid"]


async def test_a_call_waits_until_a_server_has_read_its_new_roots(rig, shop, monkeypatch):
    server, answers = rig.server(era="legacy"), {"roots/list": answering({"roots": []})}
    async with (
        open_idle_gateway(rig, one=server.entry()) as gateway,
        open_local(gateway, shop, answers=answers) as client,
    ):
        with monkeypatch.context() as patch:  # The next call is then soon after, on any machine.
            patch.setattr(questions, "_APPLY_ROOTS_SECONDS", 600)
            await client.call("one.ask", method="roots/list", params={})
        before = len(server.received())
        for _ in range(2):
            await whoami(client)
        methods = [it.message["method"] for it in server.received()[before:]]
    assert methods == ["tools/list", "tools/call", "tools/call"]


async def test_a_client_is_asked_though_another_has_a_call_open(rig, shop):
    answer = {"action": "accept", "content": {"name": "b"}}
    async with (
        open_idle_gateway(rig, one=rig.server().entry()) as gateway,
        open_local(gateway, shop, answers={ELICIT: answering({"action": "decline"})}) as a,
        open_local(gateway, shop, answers={ELICIT: answering(answer)}) as b,
    ):
        await a.start_call("one.sleep", seconds=999)
        asked = await b.call("one.ask", method=ELICIT, params=FORM)
    assert asked["structuredContent"] == {"result": answer}


async def test_on_a_shared_instance_that_another_has_used_nobody_is_asked(rig, shop):
    async with (
        open_idle_gateway(rig, one=rig.server().entry(connection="shared")) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, shop, answers={ELICIT: answering({"action": "accept"})}) as b,
    ):
        await whoami(a)
        asked = await b.call("one.ask", method=ELICIT, params=FORM)
    assert asked["structuredContent"] == {"result": {"action": "cancel"}}
    assert not b.notifications(ELICIT)


@pytest.mark.parametrize(("agent", "sees"), [(None, True), ("b", False)])
async def test_only_the_owner_sees_the_stderr_of_a_shared_instance(rig, agent, sees):
    entry = rig.server().entry(connection="shared")
    async with rig.open({"agents": {"a": {}, "b": {}}}, one=entry) as gateway:
        await gateway.call("one.print", {"text": "a's salary", "stream": "stderr"}, agent="a")
        with pytest.raises(OutcomeUnknown, match="exited with status 1") as crash:
            await gateway.call("one.crash", agent=agent)
    assert ("a's salary" in str(crash.value)) == sees


async def test_the_instance_that_read_the_list_serves_the_first_caller(rig):
    server = rig.server()
    async with rig.open({"agents": {"a": {}, "b": {}}}, one=server.entry()) as gateway:
        assert gateway.tools(agent="a") == gateway.tools(agent="b") == gateway.tools()
        first = (await gateway.call("one.whoami", agent="b")).structured["pid"]
        assert gateway.tools(agent="a") == gateway.tools(agent="b") == gateway.tools()
        assert [start.pid for start in server.starts()] == [first]
        assert (await gateway.call("one.whoami")).structured["pid"] != first


async def test_one_clients_changed_tools_and_open_breaker_are_its_own(rig, shop):
    entry = rig.server().entry(breaker={"failures": 1})
    extra = {"name": "unlocked", "inputSchema": {"type": "object"}}
    async with (
        open_idle_gateway(rig, one=entry) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, shop) as b,
    ):
        await a.call("one.set_tools", tools=[extra])
        assert "mcp__one__unlocked" in set(await a.tool_names()) - set(await b.tool_names())
        codes = [failure_of(await it.call("one.crash"))["code"] for it in (a, a, b)]
    assert codes == ["outcome_unknown", "broken_circuit", "outcome_unknown"]


@pytest.mark.parametrize(("era", "connections"), [("modern", 1), ("legacy", 3)])
async def test_a_stateless_remote_server_has_one_connection(rig, shop, era, connections):
    async with (
        rig.server(era=era).listening("http") as remote,
        open_idle_gateway(rig, one=remote.entry()) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, shop, capabilities={"roots": {}}) as b,
        open_local(gateway, folder(shop, "src")) as c,
    ):
        for client in (a, b, c):
            await whoami(client)
        assert len(list(gateway._core.clients.instances())) == connections


async def test_an_unused_instance_stops_after_two_minutes_and_a_used_one_stays(rig, shop):
    used, unused = rig.server(), rig.server()
    async with (
        open_idle_gateway(rig, one=used.entry(), two=unused.entry()) as gateway,
        open_local(gateway, shop) as client,
    ):
        names, pid = await client.tool_names(), (await whoami(client))["pid"]
        [spare] = unused.starts()
        rig.clock.jump(115)
        await rig.let_pass(0)
        assert is_running(spare.pid)
        rig.clock.jump(6)
        await wait_gone(spare.pid)
        assert await client.tool_names() == names
        assert (await whoami(client))["pid"] == pid
        assert (await whoami(client, "two"))["pid"] == unused.starts()[1].pid


@pytest.mark.parametrize("limit", ["max_instances", "max_instances_per_agent"])
async def test_the_bounds_on_instances(rig, limit):
    entries = {name: rig.server().entry(lazy=False) for name in ("one", "two")}
    settings = {
        "agents": {"a": {}, "b": {}},
        "limits": {limit: 2 if limit == "max_instances" else 1},
    }
    async with rig.open(settings, **entries) as gateway:
        await gateway.call("one.whoami", agent="a")
        if limit == "max_instances":
            with pytest.raises(Overloaded, match=r"2 are running.*\(max_instances\)"):
                await gateway.call("one.whoami", agent="b")
        else:
            assert not (await gateway.call("one.whoami", agent="b")).is_error
            with pytest.raises(Overloaded, match="max_instances_per_agent") as refusal:
                await gateway.call("two.whoami", agent="a")
            assert not refusal.value.may_have_run


async def test_at_the_bound_an_unused_instance_gives_way(rig, shop):
    one, two = rig.server(), rig.server()
    settings = {"limits": {"max_instances": 2}}
    async with (
        open_idle_gateway(rig, settings, one=one.entry(), two=two.entry()) as gateway,
        open_local(gateway, shop) as a,
    ):
        await a.tool_names()
        await whoami(a)
        async with open_local(gateway, shop) as b:
            await whoami(b)
            await wait_gone(two.starts()[0].pid)
            assert failure_of(await b.call("two.whoami"))["code"] == "overloaded"


async def test_a_task_keeps_its_instance_after_its_client_has_gone(rig, shop):
    settings = {"policies": [{"match": "one.sleep", "mode": "async"}]}
    async with open_idle_gateway(rig, settings, one=rig.server().entry()) as gateway:
        async with open_local(gateway, shop) as a:
            pid = (await whoami(a))["pid"]
            task = (await a.call("one.sleep", seconds=0.3))["structuredContent"]["task_id"]
        async with open_local(gateway, shop) as b:
            done = await b.call("task_status", task_id=task, wait_seconds=30)
        assert done["structuredContent"]["status"] == "completed"
        await wait_gone(pid)


async def test_a_reload_restarts_only_the_instances_whose_entry_has_changed(rig, shop, blog):
    def document(version):
        servers = {shop: server.entry(env={"V": version}), blog: server.entry()}
        return {
            "projects": {str(path): {"mcp_servers": {"one": it}} for path, it in servers.items()}
        }

    server = rig.server()
    async with (
        open_idle_gateway(rig, document("1")) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, blog) as b,
    ):
        before = [(await whoami(client))["pid"] for client in (a, b)]
        changes = await rig.reload(load_config(write_config(rig.folder, {}, **document("2"))))
        assert changes == [f"restarted one ({shop}): changed: env"]
        assert (await whoami(a))["env"]["V"] == "2"
        assert (await whoami(b))["pid"] == before[1]
        await until(lambda: not is_running(before[0]))


async def test_two_projects_servers_of_one_name_are_pinned_apart(rig, shop, blog):
    def pinned(description):
        tool = {"name": "query", "description": description, "inputSchema": {"type": "object"}}
        return {"mcp_servers": {"db": rig.server(tools=[tool]).entry(pin=True)}}

    settings = {"projects": {str(shop): pinned("Orders"), str(blog): pinned("Posts")}}
    async with (
        open_idle_gateway(rig, settings) as gateway,
        open_local(gateway, shop) as a,
        open_local(gateway, blog) as b,
    ):
        assert not any([(await client.call("db.query")).get("isError") for client in (a, b)])
