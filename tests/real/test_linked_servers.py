"""Real servers behind `connect --source` keep state and obey roots as they do directly."""

import pytest

from hermes_actors.testing import wait_gone
from tests.clients.local import folder, open_link
from tests.support import peers
from tests.support.client import text_of
from tests.support.gateway import run_command, write_config

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gateways")]


async def said(client, tool, /, **arguments):
    result = await client.call(tool, **arguments)
    assert not result.get("isError"), result
    return text_of(result)


async def test_two_clients_in_one_folder_keep_their_own_state_and_transactions(tmp_path):
    server = peers.stateful_server(tmp_path / "data.db")
    entry = peers.entry(server, env={"FASTMCP_CHECK_FOR_UPDATES": "off"})
    config = write_config(tmp_path, {"db": entry})
    async with (
        open_link(config, tmp_path, "--source", "db") as a,
        open_link(config, tmp_path, "--source", "db") as b,
    ):
        await said(a, "remember", text="milk")
        assert [await said(it, "recall") for it in (a, b)] == ["milk", "nothing"]

        await said(a, "execute", sql="CREATE TABLE notes (text)")
        await said(a, "execute", sql="BEGIN")
        await said(b, "execute", sql="INSERT INTO notes VALUES ('kept')")
        await said(a, "execute", sql="INSERT INTO notes VALUES ('undone')")
        assert await said(b, "execute", sql="SELECT * FROM notes") == "kept"
        await said(a, "execute", sql="ROLLBACK")
        assert await said(a, "execute", sql="SELECT * FROM notes") == "kept"


def open_rooted(config, root):
    """Its root is not its folder, which is what a server is told if the client fails to say."""

    async def list_roots(_):
        return {"roots": [{"uri": root.as_uri()}]}

    return open_link(config, config.parent, "--source", "files", answers={"roots/list": list_roots})


async def assert_writes_in(root, client, name):
    await said(client, "write_file", path=name, content="here")
    assert (root / name).read_text() == "here"


@pytest.mark.parametrize("lazy", [False, True])
async def test_roots_hold_for_the_first_call_after_a_start_from_a_remembered_list(tmp_path, lazy):
    config = write_config(tmp_path, {"files": peers.entry(peers.filesystem_server(), lazy=lazy)})
    async with open_rooted(config, folder(tmp_path, "old")) as client:
        names = await client.tool_names()
    assert (await run_command("stop", "--config", config)).returncode == 0
    async with open_rooted(config, root := folder(tmp_path, "new")) as client:
        assert await client.tool_names() == names
        await assert_writes_in(root, client, "first")


async def test_roots_hold_for_the_first_call_after_an_idle_stop(tmp_path):
    pids, root = tmp_path / "pids", folder(tmp_path, "root")
    noting_its_pid = ["sh", "-c", 'echo $$ >>"$0" && exec "$@"', str(pids)]
    entry = peers.entry([*noting_its_pid, *peers.filesystem_server()], idle_timeout_seconds=1)
    async with open_rooted(write_config(tmp_path, {"files": entry}), root) as client:
        await assert_writes_in(root, client, "before")
        await wait_gone(int(pids.read_text().split()[-1]))
        await assert_writes_in(root, client, "after")
