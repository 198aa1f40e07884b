"""Beside the real hermes-agent, in an environment of its own."""

import json
import os
import random
import sys
from pathlib import Path

import pytest
import trio

from hermes_actors._sources.hermes.media import forbidden_tag, media_caches
from hermes_actors.testing import FaultyServer
from tests.hermes.homes import open_bridge
from tests.sources.api_server import ApiServer
from tests.support import peers
from tests.support.client import text_of
from tests.support.gateway import open_program, report, write_config

pytestmark = pytest.mark.slow


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(peers.hermes()).parent}")
    monkeypatch.setenv("HERMES_DISABLE_LAZY_INSTALLS", "1")
    monkeypatch.setenv("HERMES_HOME", str(home := tmp_path / "hermes"))
    home.mkdir()
    return home


async def in_hermes(code):
    done = await trio.run_process([peers.hermes("python"), "-P", "-c", code], capture_stdout=True)
    return done.stdout.decode()


async def test_a_message_that_hermes_writes_wakes_a_wait(empty_home, nursery):
    code = """from hermes_state import SessionDB
db = SessionDB()
db.create_session("s1", "telegram", session_key="agent:main:telegram:dm:5", chat_id="5")
db.append_message("s1", "user", [{"type": "text", "text": "hello"}])
"""
    async with open_bridge(empty_home) as bridge:
        nursery.start_soon(in_hermes, code)
        event = await bridge.next_event()
    assert (event["session_key"], event["content"]) == ("agent:main:telegram:dm:5", "hello")


async def test_a_send_reaches_a_stand_in_for_the_chat_service(empty_home, nursery):
    service = await ApiServer().start(nursery)
    (empty_home / ".env").write_text(f"NTFY_TOPIC=alerts\nNTFY_SERVER_URL={service.url}\n")
    (empty_home / "profiles/other").mkdir(parents=True)
    (empty_home / "active_profile").write_text("other")
    async with open_bridge(empty_home) as bridge:
        answer = await bridge("messages_send", target="ntfy:alerts", message="--help 你好")
        assert answer.get("success") is True, answer
        assert "pigeon" in (await bridge("messages_send", target="pigeon:1", message="x"))["error"]
    assert [(line, body.decode()) for line, _, body in service.requests] == [
        ("POST /alerts", "--help 你好")
    ]


async def test_no_message_that_passes_the_guard_makes_hermes_upload_from_outside(empty_home):
    (allowed := empty_home / "cache/images").mkdir(parents=True)
    files = [allowed / "a.png", empty_home.parent / "canary.png", empty_home.parent / "canary"]
    for file in files:
        file.write_text("content")
    pieces = ["MEDIA:", "media:", *"`\"' \n>,:{", "```", "\n> ", "/..", "x", "cache/images/"]
    pieces += ["MEDIA:", *map(str, [allowed, *files, *files])]
    chance = random.Random(7)
    drafts = {"".join(["MEDIA:", *chance.choices(pieces, k=1 + n % 7)]) for n in range(20_000)}
    passed = [it for it in drafts if not forbidden_tag(it, empty_home, media_caches(empty_home))]
    (sample := empty_home / "messages.json").write_text(json.dumps(passed))
    code = f"""import json, logging
from gateway.platforms.base import BasePlatformAdapter as Adapter
logging.disable()
found = {{}}
for message in json.load(open({str(sample)!r})):
    for path, _ in Adapter.filter_media_delivery_paths(Adapter.extract_media(message)[0]):
        found[path] = message
print(json.dumps(found))
"""
    uploads = json.loads(await in_hermes(code))
    assert list(uploads) == [str(files[0])], uploads


async def test_the_surface(empty_home):
    (skill := empty_home / "skills/baking/SKILL.md").parent.mkdir(parents=True)
    skill.write_text("---\nname: baking\ndescription: Bread\n---\nKnead.\n")
    (empty_home / "config.yaml").write_text("toolsets: [kanban]\n")
    async with open_program("surface") as program:
        client = program.stdio_client()
        assert (await client.shake_hands())["serverInfo"]["name"] == "hermes-tools"
        while not (listed := (await client.request("tools/list"))["tools"]):
            await client.wait_notified("notifications/tools/list_changed")
        tools = {tool["name"]: tool["inputSchema"]["properties"] for tool in listed}
        assert tools["skills_list"]["category"]["description"]
        assert tools["kanban_list"]["status"]["enum"]
        assert tools.keys().isdisjoint({"terminal", "read_file", "memory", "image_generate"})
        result = await client.call("skills_list", category=None)
        assert json.loads(text_of(result))["skills"][0]["name"] == "baking"
        assert result["structuredContent"] == {"result": text_of(result)}
    assert "skipped image_generate" in "\n".join(await report("logs", "hermes"))


async def test_withheld_names_hermess_own_tools(empty_home, tmp_path):
    config = write_config(tmp_path, tools=[{"name": "hermes", "type": "hermes"}])
    rows = await report("list-tools", "--withheld", "--wait", 60, "--config", config)
    reasons = {row["tool"]: row["reason"].partition(":")[0] for row in rows}
    assert (reasons["hermes.terminal"], reasons["hermes.todo"]) == ("host-owned", "loop-bound")
    assert reasons["hermes.image_generate"] == "not available in this Hermes"


async def test_hermes_as_a_client_of_the_gateway(empty_home, tmp_path, home):
    config = write_config(tmp_path, {"one": FaultyServer().entry()}, naming="bare")
    arguments = ["-m", "hermes_actors", "run", "--stdio", "--config", str(config)]
    entry = {"command": sys.executable, "args": arguments, "env": {"HERMES_ACTORS_HOME": str(home)}}
    (empty_home / "config.yaml").write_text(json.dumps({"mcp_servers": {"hub": entry}}))
    code = """from tools.mcp_tool import discover_mcp_tools, shutdown_mcp_servers
from tools.registry import registry
assert "mcp__hub__echo" in discover_mcp_tools()
print(registry.dispatch("mcp__hub__echo", {"text": "through"}))
shutdown_mcp_servers()
"""
    assert "through" in json.loads(await in_hermes(code))["result"]
    assert (await report("calls"))[0]["tool"] == "one.echo"
