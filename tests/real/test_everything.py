"""The everything server on each of its transports, under both official clients."""

from contextlib import AsyncExitStack

import pytest

from tests.support import peers
from tests.support.client import text_of
from tests.support.gateway import open_web_gateway
from tests.support.peers import call_step

pytestmark = pytest.mark.slow

DOCUMENT = "demo://resource/static/document/architecture.md"
STEPS = [
    {"method": "waitForTools", "params": ["echo", "trigger-sampling-request", "get-roots-list"]},
    call_step("echo", message="hi"),
    call_step("trigger-long-running-operation", duration=0.3, steps=3),
    call_step("trigger-sampling-request", prompt="Say something"),
    call_step("trigger-elicitation-request"),
    call_step("get-roots-list"),
    call_step("get-structured-content", location="Chicago"),
    {"method": "listResources"},
    {"method": "readResource", "params": {"uri": "demo://resource/dynamic/text/3"}},
    {"method": "getPrompt", "params": {"name": "args-prompt", "arguments": {"city": "Oslo"}}},
    {
        "method": "complete",
        "params": {
            "ref": {"type": "ref/prompt", "name": "completable-prompt"},
            "argument": {"name": "department", "value": "E"},
        },
    },
]


@pytest.mark.parametrize(
    ("mode", "path"), [("stdio", ""), ("streamableHttp", "mcp"), ("sse", "sse")]
)
async def test_the_everything_server(tmp_path, mode, path):
    async with AsyncExitStack() as stack:
        entry = peers.entry(peers.everything_server())
        if mode != "stdio":
            port = peers.free_port()
            await stack.enter_async_context(peers.serving(peers.everything_server(mode), port))
            entry = {"url": f"http://127.0.0.1:{port}/{path}"}
        servers = {"everything": entry | {"roots": ["file:///notes"]}}
        gateway = await stack.enter_async_context(
            open_web_gateway(tmp_path, servers, naming="bare")
        )

        for sdk, version in [("v1", "2025-11-25"), ("v2", "2026-07-28")]:
            report = await peers.run_typescript_client(sdk, gateway.url, STEPS)
            assert report["protocolVersion"] == version
            assert not [step for step in report["steps"] if "error" in step]
            _, echo, _, sampled, elicited, roots, weather, listed, read, prompt, completed = (
                step.get("result") for step in report["steps"]
            )
            assert text_of(echo) == "Echo: hi"
            assert [update["progress"] for update in report["steps"][2]["progress"]] == [1, 2, 3]
            assert "canned reply" in text_of(sampled)
            assert "canned reply" in text_of(elicited)
            assert "file:///notes" in text_of(roots)
            assert "temperature" in weather["structuredContent"]
            assert DOCUMENT in [resource["uri"] for resource in listed["resources"]]
            assert "Resource 3" in read["contents"][0]["text"]
            assert "Oslo" in prompt["messages"][0]["content"]["text"]
            assert completed["completion"]["values"] == ["Engineering"]
