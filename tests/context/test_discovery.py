"""`discovery: search`."""

import json

import pytest

from hermes_actors import (
    ApprovalDenied,
    HermesTool,
    UnknownTool,
    ValidationError,
    load_config,
    open_gateway,
)
from hermes_actors._schemas.signatures import signature
from hermes_actors.testing import FaultyServer
from tests.context.conftest import as_ann
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, report, write_config

TOOLS = [
    {"name": "getHTTPStatus", "description": "Probes a site"},
    {"name": "list_open_invoices", "description": "Shows what customers owe"},
    {"name": "forecast", "description": "查询城市的天气预报"},
    {"name": "ship", "inputSchema": {"properties": {"postalCode": {"description": "Café"}}}},
    {"name": "search_tools", "description": "A server's own, for hammers"},
    {"name": "secret_invoices"},
]
AGENTS = {"ann": {"discovery": "search", "deny": ["*.secret_*"]}}


def config_of(tools=TOOLS, **settings):
    servers = {"s": FaultyServer(tools=tools, builtin_tools=False).entry()}
    gateway = {"agents": AGENTS, "naming": "bare", **settings}
    return load_config({"mcp_servers": servers, "gateway": gateway})


async def found(gateway, query):
    result = await gateway.call("search_tools", {"query": query}, agent="ann")
    return [tool["name"] for tool in result.structured["tools"]]


async def test_what_a_search_finds():
    async with open_gateway(config_of()) as gateway:
        names = [tool["function"]["name"] for tool in gateway.tools("openai", agent="ann")]
        assert names == ["search_tools", "describe_tool", "call_tool"]
        for query, expected in [
            ("http status", ["getHTTPStatus"]),
            ("gethttpstatus", ["getHTTPStatus"]),
            ("an invoice", ["list_open_invoices"]),
            ("customer owes", ["list_open_invoices"]),
            ("明天天气", ["forecast"]),
            ("postal_code", ["ship"]),
            ("cafe", ["ship"]),
            ("hammer", ["s.search_tools"]),
            ('NEAR(" * ^ OR -:', []),
            ("\ud800", []),
        ]:
            assert await found(gateway, query) == expected, query
        await gateway.reload(config_of([{"name": "new_thing"}]))
        assert await found(gateway, "thing") == ["new_thing"]


async def test_rights_and_approvals_are_those_of_the_real_tool():
    async def call(tool, /, **arguments):
        return await gateway.call(tool, arguments, agent="ann")

    async def deny(request):
        asked.append((request.tool, request.arguments))

    asked, config = [], config_of(policies=[{"match": "ship", "approval": "required"}])
    async with open_gateway(config, on_approval=deny) as gateway:
        assert (await call("describe_tool", name="ship")).structured["inputSchema"]["properties"]
        assert (await call("describe_tool", name="secret_invoices")).is_error
        with pytest.raises(UnknownTool):
            await call("call_tool", name="secret_invoices")
        with pytest.raises(ValidationError, match="postalCode"):
            await call("call_tool", name="ship", postalCode=1)
        with pytest.raises(ApprovalDenied):
            await call("call_tool", name="ship", arguments='{"postalCode": 1}')
        assert asked == [("s.ship", {"postalCode": 1})]
        with pytest.raises(UnknownTool):
            await gateway.call("call_tool", {"name": "ship"})


async def test_the_record_names_the_real_tool(tmp_path):
    config = write_config(tmp_path, {"s": FaultyServer().entry()}, agents=AGENTS)
    async with open_stdio_gateway(config, "--agent", "ann") as (_, client):
        assert len((await client.request("tools/list"))["tools"]) == 3
        await client.call("search_tools", query="echo")
        wrapped = {"name": "mcp__s__echo", "arguments": {"text": "hi"}}
        assert "hi" in text_of(
            await client.request("tools/call", name="call_tool", arguments=wrapped)
        )
        assert [record["tool"] for record in await report("calls")] == ["search_tools", "s.echo"]


def listing_of(gateway):
    return gateway.tools(agent="ann")


async def test_the_names_are_in_view_and_their_text_depends_on_nothing_else():
    async with open_gateway(config_of([*TOOLS, {"name": "two words"}])) as gateway:
        before = listing_of(gateway)
        names = "forecast getHTTPStatus list_open_invoices search_tools ship"
        assert before[0]["description"].endswith(f'\ns: "two words" {names}')
        reworded = [it | {"description": "Other"} for it in [{"name": "two words"}, *TOOLS[::-1]]]
        await gateway.reload(config_of(reworded))
        assert listing_of(gateway) == before


@pytest.mark.parametrize("servers", [2, 700])
async def test_beyond_the_budget_the_largest_servers_are_only_counted(tmp_path, servers):
    def api(name, count):
        paths = {
            f"/{n}": {"get": {"operationId": f"fetch_the_thing_{n}", "responses": {}}}
            for n in range(count)
        }
        spec = {"openapi": "3.0.0", "servers": [{"url": "http://127.0.0.1:9"}], "paths": paths}
        (path := tmp_path / f"{name}.json").write_text(json.dumps(spec))
        return {"name": name, "type": "openapi", "spec": str(path)}

    def function(name):
        return HermesTool(name=name)(lambda: None)

    tools = [function(f"a_rather_long_name_{n}") for n in range(servers)]
    config = load_config({"gateway": {"agents": AGENTS, "tools": [api("big", 1000)]}})
    async with open_gateway(config, tools=tools) as gateway:
        await gateway.wait_started()
        listed = listing_of(gateway)
        assert len(json.dumps(listed, separators=(",", ":"))) <= 4 * 4000
        text = listed[0]["description"]
        assert "fetch_the_thing" not in text
        if servers == 2:
            assert "a_rather_long_name_1: a_rather_long_name_1\nbig: (1000 tools)" in text
        else:
            shown = text.count(": (1 tools)")
            assert text.endswith(f"({701 - shown} more servers, with {1700 - shown} tools)")


async def test_several_queries_give_the_best_of_each_first_with_signatures():
    async with open_gateway(config_of()) as gateway:
        call = as_ann(gateway)
        found = await call("search_tools", queries=["http invoices", "postal", "zebra"], limit="2")
        first, second, third = found.structured["tools"]
        assert {first["name"], third["name"]} == {"getHTTPStatus", "list_open_invoices"}
        assert second["signature"] == "(postalCode?: any /* Café */)"
        assert found.structured["nothing_found_for"] == ["zebra"]
        with pytest.raises(ValidationError, match="needs a `query`"):
            await call("search_tools")


async def test_wrong_arguments_get_the_schema_but_only_for_an_agent_that_has_not_seen_it():
    schema = {"type": "object", "properties": {"to": {"enum": ["a"]}}, "required": ["to"]}
    async with open_gateway(config_of([{"name": "go", "inputSchema": schema}])) as gateway:
        with pytest.raises(ValidationError) as refusal:
            await as_ann(gateway)("call_tool", name="s.go")
        assert json.loads(refusal.value.message.partition("Its input schema: ")[2]) == schema
        with pytest.raises(ValidationError) as refusal:
            await gateway.call("go")
        assert "schema" not in refusal.value.message


NODE = {"properties": {"next": {"$ref": "#/$defs/node"}}}


@pytest.mark.parametrize(
    ("member", "expected"),
    [
        ({"type": "integer", "minimum": 1, "default": 5}, "integer<1..> = 5"),
        ({"type": ["string", "null"], "format": "date"}, "string<date>|null"),
        ({"type": "array", "items": {"enum": ["a", 2]}}, '("a"|2)[]'),
        ({"anyOf": [{"const": True}, {"properties": {"k": {}}}]}, "true|{k?: any}"),
        ({"enum": list(range(99))}, "|".join([*map(str, range(16)), "…"])),
        ({"$ref": "#/$defs/node"}, "{next?: …}"),
        ({"$ref": "elsewhere.json"}, "…"),
        ({"type": 7, "enum": 3, "properties": [], "description": 1}, "7"),
    ],
)
def test_a_signature(member, expected):
    schema = {"properties": {"x": member}, "required": ["x"], "$defs": {"node": NODE}}
    assert signature(schema) == f"(x: {expected})"


def test_a_signature_of_a_schema_that_doubles_at_each_step_is_short():
    both = [{"anyOf": [{"$ref": f"#/$defs/{n + 1}"} for _ in range(9)]} for n in range(40)]
    schema = {
        "properties": {"x": {"$ref": "#/$defs/0"}},
        "$defs": dict(zip(map(str, range(40)), both, strict=True)),
    }
    assert len(signature(schema)) < 900
