"""A reload that a crash cuts short is finished with no help."""

from itertools import count

import pytest
import trio

from hermes_actors import load_config, open_gateway
from hermes_actors._sources.source import finish_soon, spawn_subtree
from hermes_actors.actors import open_supervisor
from hermes_actors.testing import FaultyServer
from tests.soak.bugs import PlantedBug, keeper_of, raise_in

PLUGIN = '''
from hermes_actors import HermesTool

@HermesTool()
def echo(text: str) -> str:
    """Say it back."""
    return text
'''


class BugAtWait(trio.abc.Instrument):
    """Raises in the current task when that has come to so many waits."""

    def __init__(self, waits):
        self.task, self.waits = trio.lowlevel.current_task(), waits

    def after_task_step(self, task):
        if task is self.task and task._abort_func and self.waits >= 0:
            self.waits -= self.waits > 0 or raise_in(task)


@pytest.mark.slow
async def test_a_reload_is_finished_wherever_a_bug_breaks_it(tmp_path):
    def config_for(number):
        """Each has one server and one plugin that are new, and one plugin that is replaced."""
        (path := tmp_path / f"plugin_{number}.py").write_text(PLUGIN)
        plugin = {"type": "local", "entry": str(path), "isolation": "inline"}
        tools = [plugin | {"name": name} for name in ("same", f"plugin{number}")]
        servers = {f"server{number}": FaultyServer().entry() | {"lazy": True}}
        return load_config({"mcp_servers": servers, "gateway": {"tools": tools}})

    async with open_gateway(config_for("first")) as gateway:
        sources, broken = gateway._core.sources.supervisor, 0
        for number in count():
            await gateway.wait_started()
            trio.lowlevel.add_instrument(bug := BugAtWait(number))
            try:
                await gateway.reload(config_for(number))
            except* PlantedBug:
                broken += 1
            trio.lowlevel.remove_instrument(bug)
            if f"server{number}" not in [it.name for it in gateway._core.config.servers]:
                continue  # It broke before anything had changed.
            wanted = {"same", f"plugin{number}", f"server{number}"}
            with sources.events() as events:
                while {it.name.rstrip("'") for it in sources.statistics().children} != wanted:
                    await events.receive()
            for name in wanted:
                assert (await gateway.call(f"{name}.echo", {"text": name})).text == name
            if bug.waits >= 0:
                break
    assert broken > 1


async def test_a_supervisor_restarts_while_one_of_its_actors_adds_a_subtree(autojump_clock):
    async def add():
        raise_in(keeper_of("root/sources"))
        spawn_subtree(sources, "new")

    async with open_supervisor() as root:
        finish_soon(sources := await root.spawn_supervisor(name="sources"), add)
        await trio.sleep(60)
        assert sources.statistics().restarts == 1
        assert [(it.name, it.state) for it in sources.statistics().children] == [("new", "running")]
