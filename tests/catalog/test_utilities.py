import json

import pytest

from hermes_actors import RpcError, UnknownTool, ValidationError, load_config, open_gateway
from hermes_actors.testing import FaultyServer


def entry(wanted=None, **options):
    return FaultyServer(builtin_tools=False, **options).entry(tools=wanted or {})


async def test_they_appear_only_with_the_capability_and_yield_to_the_servers_own():
    own = {"name": "read_resource", "inputSchema": {"type": "object"}}
    servers = {
        "plain": entry(),
        "docs": entry(resources=True, tools=[own]),
        "words": entry(prompts=True),
        "off": entry({"resources": False, "prompts": False}, resources=True, prompts=True),
    }
    async with open_gateway(load_config({"mcp_servers": servers})) as gateway:
        await gateway.wait_started()
        assert sorted(tool["name"] for tool in gateway.tools()) == [
            "mcp__docs__list_resources",
            "mcp__docs__read_resource",
            "mcp__words__get_prompt",
            "mcp__words__list_prompts",
        ]
        assert (await gateway.call("docs.read_resource")).structured["name"] == "read_resource"
        with pytest.raises(UnknownTool):
            await gateway.call("off.list_prompts")


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_they_reach_resources_and_prompts(era):
    server = entry(name="one", era=era, resources=True, prompts=True, page_size=1)
    async with open_gateway(load_config({"mcp_servers": {"one": server}})) as gateway:
        listing = await gateway.call("one.list_resources")
        assert json.loads(listing.text) == listing.structured
        uris = [resource["uri"] for resource in listing.structured["resources"]]
        assert uris == ["faulty://shared", "faulty://one/about"]
        read = await gateway.call("one.read_resource", {"uri": uris[0]})
        assert read.text == "faulty://shared from one"

        [prompt] = (await gateway.call("one.list_prompts")).structured["prompts"]
        got = await gateway.call(
            "one.get_prompt", {"name": prompt["name"], "arguments": {"who": 3}}
        )
        assert got.structured["messages"] == [{"role": "user", "content": "Hello 3 from one"}]

        with pytest.raises(RpcError, match="Resource not found"):
            await gateway.call("one.read_resource", {"uri": "faulty://nothing"})
        with pytest.raises(ValidationError, match="uri"):
            await gateway.call("one.read_resource")
