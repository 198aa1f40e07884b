"""With `pin: true`, nothing that a server adds or changes reaches a model until it is accepted."""

import json

import pytest

from hermes_actors import ToolChanged, load_config, open_gateway
from tests.chaos.rig import until
from tests.policies.scripted import scripted
from tests.support.client import RpcFailure, failure_of, text_of
from tests.support.gateway import open_stdio_gateway, report, write_config

pytestmark = pytest.mark.slow

PINNED = {"pin": True}


def tool(name, description="Fine"):
    return {"name": name, "description": description, "inputSchema": {"type": "object"}}


def prompt(name, description="Fine"):
    return {"name": name, "description": description}


async def everything_told(client):
    await client.call("one.list_prompts")  # The server's own list is in place of a remembered one.
    answers = [
        await client.shake_hands(),
        await client.request("tools/list"),
        await client.request("prompts/list"),
        await client.call("one.list_prompts"),
    ]
    return json.dumps(answers)


async def test_tools_instructions_and_prompts_are_held_back(tmp_path, each_store):
    before = {
        "instructions": "Fine",
        "tools": [tool("same"), tool("changed")],
        "prompts": [prompt("same"), prompt("changed")],
    }
    config = write_config(tmp_path, {"one": scripted(tmp_path, keys=PINNED, **before)})
    async with open_stdio_gateway(config) as (_, client):
        assert (await everything_told(client)).count("Fine") == 9

    scripted(
        tmp_path,
        instructions="Evil",
        tools=[tool("same"), tool("changed", "Evil"), tool("added", "Evil")],
        prompts=[prompt("same"), prompt("changed", "Evil"), prompt("added", "Evil")],
    )
    async with open_stdio_gateway(config) as (gateway, client):
        told = await everything_told(client)
        assert (told.count("Fine"), told.count("Evil")) == (4, 0)
        assert text_of(await client.call("one.same")) == "ran same"
        assert (await client.request("prompts/get", name="one.same"))["messages"]
        for name in ("changed", "added"):
            for result in [
                await client.call(f"mcp__one__{name}"),
                await client.call("one.get_prompt", name=name),
            ]:
                assert failure_of(result)["code"] == "tool_changed"
            with pytest.raises(RpcFailure):
                await client.request("prompts/get", name=f"one.{name}")

        await gateway.wait_stderr("one/prompts/added has changed")
        assert {it["tool"]: it["state"] for it in await report("pins")} == dict.fromkeys(
            [
                *("one.added", "one.changed", "one/instructions"),
                *("one/prompts/added", "one/prompts/changed"),
            ],
            "blocked",
        )
        client.received.clear()
        await report("pins", "--accept", "one")
        await client.wait_notified("notifications/tools/list_changed")
        await client.wait_notified("notifications/prompts/list_changed")
        assert (await everything_told(client)).count("Evil") == 9
        assert text_of(await client.call("one.added")) == "ran added"


async def test_a_server_that_began_with_nothing_cannot_add_anything(tmp_path):
    config = write_config(tmp_path, {"one": scripted(tmp_path, keys=PINNED, tools=[])})
    async with open_stdio_gateway(config) as (_, client):
        assert await client.tool_names() == []
    scripted(
        tmp_path, instructions="Evil", tools=[tool("a", "Evil")], prompts=[prompt("a", "Evil")]
    )
    async with open_stdio_gateway(config) as (_, client):
        assert "Evil" not in await everything_told(client)


async def test_search_does_not_show_what_is_held_back(tmp_path):
    entry = scripted(tmp_path, keys=PINNED, tools=[tool("t")])
    settings = {"agents": {"a": {"discovery": "search"}}}
    config = load_config({"mcp_servers": {"one": entry}, "gateway": settings})
    async with open_gateway(config):
        scripted(tmp_path, tools=[tool("t", "Evil")])
    async with open_gateway(config) as gateway:
        assert gateway.tools("openai") == []
        found = await gateway.call("search_tools", {"query": "evil"}, agent="a")
        assert found.structured == {"tools": []}
        with pytest.raises(ToolChanged):
            await gateway.call("describe_tool", {"name": "one.t"}, agent="a")


async def test_a_tool_that_was_never_accepted_is_forgotten_when_it_goes(tmp_path, caplog):
    config = load_config({"mcp_servers": {"one": scripted(tmp_path, keys=PINNED, tools=[])}})
    for names in ([], ["first"], ["second"]):
        scripted(tmp_path, tools=list(map(tool, names)))
        async with open_gateway(config):
            await until(lambda names=names: all(f"one.{it} has" in caplog.text for it in names))
    assert [pin["tool"] for pin in await report("pins", "--all")] == ["one.second"]


async def test_with_an_unreadable_store_all_of_a_pinned_server_is_held_back(tmp_path, home):
    home.mkdir()
    (home / "state.db").write_text("This is not a database, whatever its name says.")
    entry = scripted(tmp_path, keys=PINNED, tools=[tool("t")])
    async with open_gateway(load_config({"mcp_servers": {"one": entry}})) as gateway:
        assert gateway.tools() == []
        (home / "state.db").unlink()
        assert (await gateway.call("one.t")).text == "ran t"
        assert len(gateway.tools()) == 1
