"""`discovery: search`."""

import pytest

from hermes_actors import ApprovalDenied, UnknownTool, ValidationError, load_config, open_gateway
from hermes_actors.testing import FaultyServer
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
