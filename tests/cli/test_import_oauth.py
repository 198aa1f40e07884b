"""What a host's entry says of OAuth means the same once it is imported."""

import json

from hermes_actors import load_config
from tests.support.gateway import run_command


async def test_off_stays_off_and_each_hosts_callback_keeps_its_name(tmp_path, home, monkeypatch):
    def remote(name, **keys):
        return {name: {"type": "http", "url": f"http://127.0.0.1:9/{name}", **keys}}

    port = {"clientId": "id", "callbackPort": 3118}
    opencodes = remote("off", type="remote", oauth=False)
    opencodes |= remote("theirs", type="remote", oauth=port)
    files = {
        ".claude.json": {"mcpServers": remote("bare") | remote("claudes", oauth=port)},
        "opencode.json": {"mcp": opencodes},
    }
    monkeypatch.setenv("HOME", str(tmp_path))
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
        done = await run_command("import", tmp_path / name, "--yes", cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    monkeypatch.chdir(tmp_path)
    oauth = {it.name: it.oauth for it in load_config(home / "config.yaml").here().servers}
    assert (oauth["off"], oauth["bare"].is_on_demand) == (None, True)
    assert [oauth[it].redirect_host for it in ("claudes", "theirs")] == ["localhost", "127.0.0.1"]
