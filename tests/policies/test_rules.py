"""Rules attach to what a tool is, and not to the name that it happens to be listed under."""

import json
import random
import re

import pytest

from hermes_actors import ApprovalDenied, CallTimeout, UnknownTool, load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.policies.scripted import scripted
from tests.support.client import RpcFailure
from tests.support.gateway import open_web_gateway, run_command, write_config
from tests.support.web import bearer, http_client, open_http

STYLES = ["hermes", "dotted", "bare"]
TOKEN = "a-token-that-is-long-enough"


def definitions(*names):
    return [{"name": it, "title": it, "inputSchema": {"type": "object"}} for it in names]


def offering(*names, **keys):
    return FaultyServer(tools=definitions(*names), builtin_tools=False).entry(**keys)


def configured(servers, **gateway):
    return load_config({"mcp_servers": servers, "gateway": gateway})


def restricted(servers, patterns, naming="hermes"):
    """The agent `denied` may not use what `patterns` cover, and others' calls to it are held."""
    policies = [{"match": patterns, "approval": "required"}] if patterns else []
    agents = {"denied": {"deny": patterns}}
    return configured(servers, naming=naming, agents=agents, policies=policies)


async def refuse(request):
    return "deny"


async def fate(gateway, address, agent=None):
    try:
        await gateway.call(address, agent=agent)
    except UnknownTool:
        return "denied"
    except ApprovalDenied:
        return "held"
    return "ran"


async def fates(gateway, address):
    return await fate(gateway, address, "denied"), await fate(gateway, address)


async def test_a_restriction_matches_any_spelling_in_any_case_and_any_style():
    servers = {"my-api.prod": offering("delete-file", "read")}
    spellings = [
        *("delete-file", "delete_file", "DELETE_*", "my-api.prod.delete-file"),
        *("my-api_prod.Delete_File", "mcp__my-api.prod__delete-file", "MCP__my_api_prod__delete_*"),
    ]
    whole_server = ["my-api.prod", "MY_API_PROD", "mcp__my-api_prod", "mcp__my_api_prod__*"]
    async with open_gateway(restricted(servers, []), on_approval=refuse) as gateway:
        for naming in STYLES:
            for pattern in [*spellings, *whole_server]:
                changes = await gateway.reload(restricted(servers, [pattern], naming))
                assert not [line for line in changes if "covers no tool" in line]
                aimed_at = await fates(gateway, "my-api_prod.delete-file")
                assert aimed_at == ("denied", "held"), pattern
                other = ("denied", "held") if pattern in whole_server else ("ran", "ran")
                assert await fates(gateway, "my-api_prod.read") == other, pattern


async def test_a_glob_does_not_reach_a_tool_through_a_name_that_it_never_has():
    servers = {"files": offering("read", "list_files"), "git": offering("status")}
    async with open_gateway(restricted(servers, ["*_files", "git_*"])) as gateway:
        names = {tool["name"] for tool in gateway.tools(agent="denied")}
    assert names == {"mcp__files__read", "mcp__git__status"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_what_was_denied_or_held_stays_so_whatever_happens_to_its_name(seed):
    chance = random.Random(seed)
    pool = ["drop_db", "drop-db", "Drop.DB", "save", "b.save", "x" * 70 + "_1", "x" * 70 + "-1"]
    entries = dict.fromkeys(["a", "b", "a-x", "a_x"], FaultyServer().entry(keeps_state=False))
    offered, naming, patterns, guarded = {"a": [], "b": []}, "hermes", [], set()

    async def reload():
        await gateway.reload(restricted({it: entries[it] for it in offered}, patterns, naming))
        await gateway.wait_started()

    async def offer(server, names):
        tools = [it | {"description": server} for it in definitions(*names)]
        await gateway.call(f"{server}.set_tools", {"tools": tools})
        await gateway.wait_started()
        offered[server] = names

    async with open_gateway(configured({}), on_approval=refuse) as gateway:
        await reload()
        for _ in range(60):
            server, own = (
                chance.choice(sorted(offered)),
                [t for t in gateway.tools() if "title" in t],
            )
            match chance.choice(["list", "list", "list", "restrict", "style", "style", "server"]):
                case "list":  # Tools come, go and are renamed, which makes and ends clashes.
                    await offer(server, chance.sample(pool, chance.randint(1, 4)))
                case "restrict" if own:  # By the name that a user sees now.
                    tool = chance.choice(own)
                    patterns.append(tool["name"])
                    guarded.add((tool["description"], tool["title"]))
                case "style":
                    naming = chance.choice(STYLES)
                case "server":
                    other = chance.choice(["b", "a-x", "a_x"])
                    if offered.pop(other, None) is None:
                        offered[other] = []
            await reload()
            shown = {(it["description"], it.get("title")) for it in gateway.tools(agent="denied")}
            assert not shown & guarded
            for source, name in guarded:
                if name in offered.get(source, ()):
                    assert await fates(gateway, f"{source}.{name}") == ("denied", "held")
    assert guarded


async def test_a_grant_or_a_waiver_never_gets_wider():
    servers = {"one": offering("read_a", "read-a", "look"), "two": offering("look", "peek")}

    async def allowed(pattern, naming):
        held = [{"match": "*", "approval": "required"}, {"match": pattern, "approval": "none"}]
        agents = {"a": {"allow": [pattern]}}
        await gateway.reload(configured(servers, naming=naming, agents=agents, policies=held))
        every = ["one.read_a", "one.read-a", "one.look", "two.look", "two.peek"]
        waived = [it for it in every if await fate(gateway, it) == "ran"]
        assert waived == [it for it in every if await fate(gateway, it, "a") == "ran"]
        return waived

    async with open_gateway(configured(servers), on_approval=refuse) as gateway:
        for pattern in ["peek", "TWO", "Two.peek", "mcp__two", "mcp__one__read_a"]:
            assert await allowed(pattern, "hermes") == []
        assert await allowed("mcp__one__read*", "hermes") == ["one.read_a", "one.read-a"]
        assert await allowed("look", "bare") == await allowed("mcp__*", "bare") == []
        assert await allowed("peek", "bare") == await allowed("two.peek", "hermes") == ["two.peek"]


async def test_a_timeout_outlasts_a_clash_and_reaches_no_namesake():
    servers = dict.fromkeys(["one", "two"], FaultyServer().entry())
    rule = {"match": "sleep", "timeout": 0.05}
    async with open_gateway(configured(servers, naming="bare", policies=[rule])) as gateway:
        await gateway.wait_started()
        assert "sleep" not in [tool["name"] for tool in gateway.tools()]
        with pytest.raises(CallTimeout):
            await gateway.call("one.sleep", {"seconds": 100})
        await gateway.reload(configured(servers, policies=[rule]))
        assert not (await gateway.call("one.sleep", {"seconds": 0.1})).is_error


@pytest.mark.parametrize("include", [None, ["*"], ["drop-db", "git"]])
async def test_exclude_matches_any_spelling_and_holds_beside_include(include):
    patterns = ["DROP_DB", "git.drop-db", "mcp__git__drop_*"]
    wanted = {} if include is None else {"include": include}
    async with open_gateway(configured({})) as gateway:
        for pattern in patterns:
            entry = offering("drop-db", "git", tools=wanted | {"exclude": [pattern]})
            await gateway.reload(configured({"git": entry}))
            assert [tool["name"] for tool in gateway.tools()] == ["mcp__git__git"]


async def test_an_agent_learns_nothing_of_a_server_whose_tools_it_is_denied(tmp_path):
    servers = {
        "hr": scripted(tmp_path, instructions="Salaries are in", tools=definitions("a", "b")),
        "down": FaultyServer(on_start="exit", stderr="Salaries leak").entry(),
    }
    denials = [["mcp__hr__*", "mcp__down__*"], ["HR.a", "hr.b", "down.*"], []]
    agents = {f"a{n}": {"token": f"{TOKEN}{n}", "deny": deny} for n, deny in enumerate(denials)}
    async with open_web_gateway(tmp_path, servers, agents=agents) as gateway, open_http() as http:
        for agent in agents.values():
            async with http_client(gateway, token=agent["token"]) as client:
                await client.tool_names()
                told = [(await client.shake_hands()).get("instructions", "")]
                try:
                    told.append(str(await client.call("down.echo")))
                except RpcFailure as error:
                    told.append(str(error))
            url = gateway.url.replace("/mcp", "/metrics")
            metrics = (await http.get(url, headers=bearer(agent["token"]))).text
            known = [*("Salaries" in it for it in told), '"hr"' in metrics, '"down"' in metrics]
            assert known == [not agent["deny"]] * 4


@pytest.mark.slow
async def test_check_fails_on_a_pattern_that_restricts_nothing(tmp_path):
    async def check(servers, **settings):
        config = write_config(tmp_path, servers, **settings)
        done = await run_command("check", "--config", config, "--json")
        failed = [row["error"] for row in json.loads(done.stdout) if row["error"]]
        assert done.returncode == bool(failed)
        return re.findall("'(.*)'", "\n".join(failed)), re.findall("'(.*)'", done.stderr)

    servers = {
        "my.files": offering("drop", "read", "old", tools={"exclude": ["old", "olde"]}),
        "off": offering("x", enabled=False),
    }
    sound = ["DROP", "my.files", "mcp__my_files__old", "off", "mcp__off__x"]
    agents = {"a": {"allow": ["mcp__my_files__*", "reed"], "deny": [*sound, "my.files.drip"]}}
    policies = [
        {"match": ["read", "mcp__my_files__red"], "approval": "required"},
        {"match": "my_files.raed", "timeout": 5},
    ]
    assert await check(servers, agents=agents, policies=policies) == (
        ["mcp__my_files__red", "my.files.drip", "olde"],
        ["my_files.raed", "reed"],
    )
    # A bare name is certain to be wrong only if every source has listed its tools.
    servers, agents = {"files": offering("drop")}, {"a": {"deny": ["drip"]}}
    assert await check(servers, agents=agents) == (["drip"], [])
    assert await check(servers, agents=agents | {"b": {"can_provide": True}}) == ([], ["drip"])
