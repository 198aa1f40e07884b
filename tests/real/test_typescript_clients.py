"""The official clients, the gateway and real servers: nothing here is a stand-in."""

import json

import pytest

from hermes_actors.testing import FaultyServer
from tests.support import peers
from tests.support.client import text_of
from tests.support.gateway import PROGRAM, write_config
from tests.support.peers import call_step, run_typescript_client

pytestmark = pytest.mark.slow

CLIENTS = pytest.mark.parametrize(("sdk", "version"), [("v1", "2025-11-25"), ("v2", "2026-07-28")])


def gateway_for(folder, servers):
    return [*PROGRAM, "run", "--stdio", "--config", str(write_config(folder, servers))]


@CLIENTS
async def test_they_list_and_call_the_tools_of_real_servers(sdk, version, tmp_path):
    note, graph = tmp_path / "note.txt", tmp_path / "memory.jsonl"
    servers = {
        "files": peers.entry(peers.filesystem_server(tmp_path)),
        "memory": peers.entry(peers.memory_server(), env={"MEMORY_FILE_PATH": str(graph)}),
        "time": peers.entry(peers.time_server()),
    }
    entity = {"name": "Trio", "entityType": "library", "observations": ["has nurseries"]}
    calls = {
        "write": call_step("mcp__files__write_file", path=str(note), content="buy crème"),
        "read": call_step("mcp__files__read_text_file", path=str(note)),
        "miss": call_step("mcp__files__read_text_file", path=str(tmp_path / "missing")),
        "learn": call_step("mcp__memory__create_entities", entities=[entity]),
        "recall": call_step("mcp__memory__read_graph"),
        "time": call_step("mcp__time__get_current_time", timezone="Asia/Tokyo"),
    }
    wanted = [call["params"]["name"] for call in calls.values()]
    steps = [{"method": "waitForTools", "params": wanted}, *calls.values(), call_step("nothing")]
    report = await run_typescript_client(sdk, gateway_for(tmp_path, servers), steps)

    assert (report["protocolVersion"], report["serverInfo"]["name"]) == (version, "hermes-actors")
    *answered, unknown = report["steps"]
    assert [step["error"] for step in answered if "error" in step] == []
    done = dict(zip(["list", *calls], (step["result"] for step in answered), strict=True))
    assert sum(tool["name"].startswith("mcp__files__") for tool in done["list"]["tools"]) == 14
    assert text_of(done["read"]) == note.read_text(encoding="utf-8") == "buy crème"
    assert done["miss"]["isError"]
    assert done["recall"]["structuredContent"]["entities"] == [entity]
    assert "has nurseries" in graph.read_text()
    assert json.loads(text_of(done["time"]))["datetime"].endswith("+09:00")
    assert unknown["error"]["code"] == -32602


@CLIENTS
async def test_they_accept_a_list_with_malformed_tools_and_outlive_a_crash(sdk, version, tmp_path):
    oddities = [
        {"inputSchema": {"properties": {"a": True}, "required": "a"}},
        {"description": 7, "annotations": {"readOnlyHint": "yes"}},
        {"execution": {"taskSupport": "maybe"}},
        {"icons": [{"src": "a", "sizes": "48x48"}]},
        {"outputSchema": {"type": "array"}},
        {"outputSchema": {"type": "object", "properties": {"a": {"$ref": "#/nowhere"}}}},
        {"outputSchema": {"type": "object", "properties": {"a": {"type": "text"}}}},
    ]
    tools = [{"name": f"odd{number}", **fields} for number, fields in enumerate(oddities)]
    gateway = gateway_for(tmp_path, {"one": FaultyServer(tools=tools).entry()})
    steps = [
        {"method": "waitForTools", "params": [f"mcp__one__{tool['name']}" for tool in tools]},
        call_step("mcp__one__crash", signal="KILL"),
        call_step("mcp__one__echo", text="back"),
    ]
    report = await run_typescript_client(sdk, gateway, steps)

    assert report["protocolVersion"] == version
    assert [step["error"] for step in report["steps"] if "error" in step] == []
    _, crashed, echoed = (text_of({"content": [], **step["result"]}) for step in report["steps"])
    assert crashed.startswith("outcome_unknown")
    assert echoed == "back"
