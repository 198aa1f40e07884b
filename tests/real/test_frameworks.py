"""Each real framework calls real servers through its adapter, and one dies in mid-call."""

import base64
import json
import subprocess

import pytest

from hermes_actors.testing import Fault, FaultInjector, FaultyServer
from tests.support import peers

pytestmark = pytest.mark.slow

PICTURE = b"\x89PNG\r\n\x1a\n and no more"


@pytest.mark.parametrize("framework", ["pydantic_ai", "openai_agents", "langchain"])
def test_a_framework_survives_its_servers_sigkill(framework, tmp_path):
    (picture := tmp_path / "picture.png").write_bytes(PICTURE)
    note = str(tmp_path / "note")
    kills = [Fault("kill_after", tool=it) for it in ("write_file", "edit_file")]
    injector = FaultInjector(*kills, journal=tmp_path / "journal")
    servers = {
        "files": injector.entry(peers.entry(peers.filesystem_server(tmp_path))),
        "odd": FaultyServer().entry(),
    }
    rights = {"allow": ["files.*", "odd.raw", "odd.rpc_error"], "deny": ["files.move_file"]}
    calls = [
        ("mcp__files__write_file", {"path": note, "content": "written"}),
        ("mcp__files__edit_file", {"path": note, "edits": [{"oldText": "n", "newText": "n once"}]}),
        ("mcp__files__read_text_file", {"path": note}),
        ("mcp__files__read_media_file", {"path": str(picture)}),
        ("mcp__files__read_text_file", {"path": ["not", "a", "path"]}),
        ("mcp__files__read_text_file", {"path": f"{note}.absent"}),
        ("mcp__odd__raw", {"result": {"content": [], "structuredContent": {"total": 4711}}}),
        ("mcp__odd__rpc_error", {"code": -32001, "message": "out of order"}),
    ]
    config = {"mcp_servers": servers, "gateway": {"agents": {"coder": rights}}}
    (plan := tmp_path / "plan").write_text(
        json.dumps({"config": config, "agent": "coder", "calls": calls})
    )
    program = [*peers.frameworks_python(), "-m", "tests.real.frameworks", framework, plan]
    done = subprocess.run([*peers.namespace(tmp_path), *program], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    seen = json.loads(done.stdout)
    assert (seen["answer"], seen["left"]) == ("done", [])
    assert "mcp__files__write_file" in seen["tools"]
    assert not {"mcp__files__move_file", "mcp__odd__echo"} & set(seen["tools"])
    expected = [
        "Successfully wrote",  # It is idempotent, so it is sent again.
        "may have run",
        "written once",
        base64.b64encode(PICTURE).decode(),
        "validation",
        "ENOENT",
        "4711",
        "out of order",
    ]
    for words, result in zip(expected, seen["results"], strict=True):
        assert words in result
    assert (len(injector.received(tool="edit_file")), len(injector.starts())) == (1, 3)
