import os
import sys
from pathlib import Path

import pytest
import trio

from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def activated_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


async def test_the_embedding_example_runs():
    done = await trio.run_process([sys.executable, ROOT / "examples/embed.py"], capture_stdout=True)
    first, *_, counted, refused = done.stdout.decode().splitlines()
    assert first.startswith("mcp__text__count: Count the lines")
    assert counted == "words: 3"
    assert "Unknown tool: text.sha256" in refused


async def test_the_example_configuration_is_served_without_a_warning():
    async with open_stdio_gateway(ROOT / "examples/gateway.yaml") as (gateway, client):
        while "mcp__text__diff" not in await client.tool_names():
            await client.wait_notified("notifications/tools/list_changed")
        changes = await client.call("mcp__text__diff", before="a\nb", after="a\nc")
        assert text_of(changes).endswith(" a\n-b\n+c")
        assert text_of(await client.call("text.sha256", text="abc")).startswith("ba7816bf8f01cfea")
    assert gateway.stderr == ""
