"""Hermes's tools report a failure inside an ordinary result. Its record must tell of it."""

import pytest

from hermes_actors import load_config, open_gateway
from tests.hermes.homes import PIP, open_bridge
from tests.support import peers
from tests.support.gateway import report

pytestmark = pytest.mark.slow


async def outcomes():
    calls = await report("calls")
    return [call["outcome"] for call in sorted(calls, key=lambda call: call["started_at"])]


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        ({"error": "chat not found"}, "tool_error"),
        ({"success": False}, "tool_error"),
        ({"success": True, "error": None}, "ok"),
    ],
)
async def test_a_send(hermes_home, answer, outcome):
    async def on_send(target, message):
        return answer

    async with open_bridge(hermes_home, on_send=on_send) as bridge:
        assert await bridge("messages_send", target="telegram:1", message="hi") == answer
    assert await outcomes() == [outcome]


async def test_the_other_tools_of_the_bridge(hermes_home):
    async with open_bridge(hermes_home) as bridge:
        for tool, arguments in [
            ("conversation_get", {"session_key": PIP}),
            ("conversation_get", {"session_key": "nobody"}),
            ("permissions_respond", {"id": "nothing", "decision": "deny"}),
            ("messages_send", {"target": "", "message": ""}),
        ]:
            assert not (await bridge.gateway.call(f"chats.{tool}", arguments)).is_error
    assert sorted(await outcomes()) == ["ok", *["tool_error"] * 3]


async def test_hermess_own_tools(tmp_path):
    (tmp_path / "skills").mkdir()
    entry = {"type": "hermes", "command": peers.hermes(), "home": tmp_path}
    async with open_gateway(load_config({"gateway": {"tools": {"own": entry}}})) as gateway:
        await gateway.wait_started()
        assert not (await gateway.call("own.skills_list")).is_error
        assert not (await gateway.call("own.skill_view", {"name": "nothing"})).is_error
    assert await outcomes() == ["ok", "tool_error"]
