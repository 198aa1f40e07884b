"""Exposure classes, and results as messages for a model."""

import hashlib

import pytest

from hermes_actors import (
    HermesTool,
    ToolResult,
    UnknownTool,
    load_config,
    open_gateway,
    shorten_call_id,
)
from hermes_actors.testing import FaultyServer
from tests.support.gateway import open_stdio_gateway, report, write_config


async def test_a_harness_gets_only_stateless_tools():
    @HermesTool(exposure="loop-bound")
    def remember():
        pass

    def shell():
        pass

    def search():
        pass

    agents = {"codex": {"profile": "harness"}, "plain": {}}
    settings = {"agents": agents, "policies": [{"match": "shell", "exposure": "host_owned"}]}
    config = load_config({"gateway": settings})
    async with open_gateway(config, tools=[remember, shell, search]) as gateway:
        assert [tool["name"] for tool in gateway.tools(agent="codex")] == ["search"]
        assert len(gateway.tools(agent="plain")) == 3
        with pytest.raises(UnknownTool):
            await gateway.call("shell", agent="codex")


async def test_withheld_says_why_and_resources_are_no_way_around(tmp_path):
    wanted = {"include": ["echo", "whoami"]}
    files = FaultyServer(resources=True).entry(exposure="host-owned", tools=wanted)
    agents = {"codex": {"profile": "harness", "deny": ["*.whoami"]}}
    config = write_config(tmp_path, {"files": files}, agents=agents)
    async with open_stdio_gateway(config, "--agent", "codex") as (_, client):
        rows = await report("list-tools", "--agent", "codex", "--withheld")
        reasons = {row["tool"]: row["reason"] for row in rows}
        assert reasons["files.echo"].startswith("host-owned")
        assert "`deny`" in reasons["files.whoami"]
        assert "`tools`" in reasons["files.write"]
        assert (await client.request("resources/list"))["resources"] == []


def test_results_become_messages_with_ids_that_model_apis_accept():
    long = "é" * 65
    short = "call_" + hashlib.sha256(long.encode()).hexdigest()[:32]
    assert (shorten_call_id(long), shorten_call_id(long[:64])) == (short, long[:64])
    image = {"type": "image", "mimeType": "image/png", "data": "AA=="}
    result = ToolResult(content=[{"type": "text", "text": "see"}, image], isError=True)
    openai = {"role": "tool", "tool_call_id": short, "content": "see\n[image image/png]"}
    assert result.to_message("openai", long) == openai
    [block] = result.to_message("anthropic", long)["content"]
    assert (block["tool_use_id"], block["is_error"]) == (short, True)
    assert block["content"][1]["source"]["data"] == "AA=="
