"""What bounds the clients of commands, a program's backlog of progress, and a start's work."""

import json

import pytest

from hermes_actors import load_config, open_gateway
from hermes_actors._config.models import Place
from hermes_actors._program.embedding import _Progress
from hermes_actors.actors._node import Node
from tests.support.hosts import user  # noqa: F401


async def test_commands_have_64_lasting_clients(tmp_path):
    async with open_gateway(load_config({"gateway": {"tools": []}})) as gateway:

        def client(number):
            return gateway._core.clients.of_commands("owner", Place(tmp_path, {"N": str(number)}))

        first, second, *_ = [await client(number) for number in range(64)]
        assert await client(0) is first
        await client(64)
        assert await client(1) is not second


async def test_a_source_is_started_without_a_survey_of_the_others(monkeypatch):
    """That would be quadratic, and each function of a program is a source."""

    def named(name):
        def tool():
            pass

        tool.__name__ = name
        return tool

    surveyed, survey = [], Node.statistics
    monkeypatch.setattr(Node, "statistics", lambda it: surveyed.append(it) or survey(it))
    tools = [named(f"t{n}") for n in range(20)]
    async with open_gateway(load_config({"gateway": {"tools": []}}), tools=tools):
        assert len(surveyed) < 10 * len(tools)


async def test_1000_updates_wait_for_a_slow_on_progress():
    async def note(update):
        seen.append(update["progress"])

    async def call(params, caller):
        for step in range(1, 1003):
            relay.take({"progress": step})

    seen, relay = [], _Progress(note)
    await relay.during(call, {}, None)
    assert seen == [1, *range(3, 1003)]


@pytest.mark.slow
@pytest.mark.parametrize("over", [0, 1])
async def test_a_hosts_file_has_5_mb(user, over):  # noqa: F811
    content = json.dumps({"mcpServers": {"notes": {"command": "notes-server"}}})
    user.save(".claude.json", content.ljust(5 * 2**20 + over))
    told = await user.run("import", "--yes", status=over)
    assert "5 MB" in told if over else "notes" in user.servers()
