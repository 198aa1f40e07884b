"""The real peers run, and the driver of the TypeScript clients reports what happened."""

import json
import subprocess
import sys

import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.support import peers
from tests.support.peers import call_step, run_typescript_client

pytestmark = pytest.mark.slow

SAMPLE = {
    "messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}],
    "maxTokens": 5,
}
FORM = {
    "message": "Well?",
    "requestedSchema": {"type": "object", "properties": {"answer": {"type": "string"}}},
}


def text_of(step):
    return step["result"]["content"][0]["text"]


@pytest.mark.parametrize(
    ("sdk", "era", "version"),
    [("v1", "both", "2025-11-25"), ("v2", "legacy", "2025-11-25"), ("v2", "modern", "2026-07-28")],
)
async def test_typescript_clients_use_the_faulty_server(sdk, era, version):
    listen = {"method": "listen", "params": {"toolsListChanged": True}}
    steps = {
        "listen": listen if era == "modern" else {"method": "ping"},
        "echo": call_step("echo", text="héllo"),
        "error": call_step("rpc_error", code=-32050),
        "sleep": call_step("sleep", seconds=0.5),
        "sample": call_step("ask", method="sampling/createMessage", params=SAMPLE),
        "elicit": call_step("ask", method="elicitation/create", params=FORM),
        "change": call_step("set_tools", tools=[{"name": "n", "inputSchema": {"type": "object"}}]),
        "told": {"method": "waitForNotification", "params": "notifications/tools/list_changed"},
        "list": {"method": "waitForTools", "params": ["n", "echo"]},
        "read": {"method": "readResource", "params": {"uri": "faulty://shared"}},
        "typo": {"method": "lsitTools"},
    }
    server = FaultyServer(name="one", era=era, resources=True)
    report = await run_typescript_client(sdk, server.command, list(steps.values()))
    done = dict(zip(steps, report["steps"], strict=True))

    assert (report["protocolVersion"], report["serverInfo"]["name"]) == (version, "one")
    assert [name for name, step in done.items() if "error" in step] == ["error", "typo"]
    assert text_of(done["echo"]) == "héllo"
    assert done["error"]["error"]["code"] == -32050
    assert done["sleep"]["progress"] == [{"progress": 0, "total": 0.5}]
    assert json.loads(text_of(done["sample"]))["result"]["content"]["text"] == "canned reply"
    assert json.loads(text_of(done["elicit"]))["result"]["content"] == {"answer": "canned reply"}
    assert report["requests"][1]["params"]["message"] == "Well?"
    assert done["list"]["result"]["tools"][-1]["name"] == "n"
    assert done["read"]["result"]["contents"][0]["text"] == "faulty://shared from one"


@pytest.mark.parametrize("sdk", ["v1", "v2"])
async def test_typescript_clients_use_the_filesystem_server(sdk, tmp_path):
    (tmp_path / "note.txt").write_text("buy milk")
    steps = [{"method": "listTools"}, call_step("read_text_file", path=str(tmp_path / "note.txt"))]
    report = await run_typescript_client(sdk, peers.filesystem_server(tmp_path), steps)
    listed, read = report["steps"]
    assert len(listed["result"]["tools"]) == 14
    assert text_of(read) == "buy milk"


@pytest.mark.parametrize(
    ("server", "step", "expected"),
    [
        (peers.memory_server, call_step("read_graph"), "entities"),
        (peers.everything_server, call_step("echo", message="hello"), "hello"),
        (peers.time_server, call_step("get_current_time", timezone="Asia/Tokyo"), "+09:00"),
    ],
    ids=["memory", "everything", "time"],
)
async def test_the_other_real_servers_answer(server, step, expected, tmp_path):
    env = {"MEMORY_FILE_PATH": str(tmp_path / "memory.jsonl")}
    report = await run_typescript_client("v1", server(), [step], env=env)
    assert expected in text_of(report["steps"][0])


async def test_typescript_clients_reach_the_conformance_fixture_over_http(nursery):
    port = peers.free_port()
    fixture = await nursery.start(trio.run_process, peers.conformance_fixture(port))
    while fixture.returncode is None:
        try:
            await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
            break
        except OSError:
            await trio.sleep(0.05)

    for sdk, version in [("v1", "2025-11-25"), ("v2", "2026-07-28")]:
        url = f"http://127.0.0.1:{port}/mcp"
        report = await run_typescript_client(sdk, url, [call_step("test_simple_text")])
        assert report["protocolVersion"] == version
        assert "simple text" in text_of(report["steps"][0])


async def test_a_server_that_cannot_be_reached_fails_the_driver():
    with pytest.raises(subprocess.CalledProcessError):
        await run_typescript_client("v1", FaultyServer(on_start="exit").command, [])


def test_the_conformance_suite_knows_the_modern_era():
    command = [*peers.conformance_suite(), "list", "--requirements", "2026-07-28"]
    assert "tools-list" in subprocess.check_output(command, text=True)


def test_a_missing_peer_skips_with_the_remedy(monkeypatch, tmp_path):
    monkeypatch.setattr(peers, "PEERS", tmp_path)
    with pytest.raises(pytest.skip.Exception, match=r"mcp-server-time .* `make peers`"):
        peers.time_server()


@pytest.mark.parametrize(
    "source",
    [
        "def test_it(): pytest.skip('no Node')",
        "@pytest.mark.skip(reason='no Node')\ndef test_it(): pass",
        "pytest.skip('no Node', allow_module_level=True)",
    ],
    ids=["call", "mark", "module"],
)
def test_the_ci_plugin_fails_a_skip(source, tmp_path):
    (tmp_path / "test_skip.py").write_text(f"import pytest\n{source}\n")
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.support.no_skips"],
        cwd=tmp_path,
        env={"PYTHONPATH": str(peers.ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert finished.returncode != 0
    assert "Nothing may skip in this run. Skipped: no Node" in finished.stdout
