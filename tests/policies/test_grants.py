"""A grant is for an agent and a tool as they were, and not for their names."""

import pytest

from hermes_actors import load_config, open_gateway
from tests.policies.scripted import scripted
from tests.support.gateway import report, run_command, write_config

pytestmark = pytest.mark.usefixtures("each_store")

TOOL = {"name": "t", "inputSchema": {"type": "object"}}
AGENT = {"token": "the-first-holder-of-this-name"}


class Desk:
    """It approves for always, and tells whether it was asked."""

    def __init__(self, folder):
        self.folder = folder
        self.asked = 0

    def config(self, *, agent=AGENT, args=(), tool=TOOL, **keys):
        entry = scripted(
            self.folder, tools=[tool], keys={"approval": "required", "keeps_state": False, **keys}
        )
        entry["args"] += args
        agents = {} if agent is None else {"a": agent}
        return load_config(write_config(self.folder, {"one": entry}, agents=agents))

    async def __call__(self, request):
        self.asked += 1
        return "always"

    async def is_asked(self, gateway):
        before = self.asked
        assert (await gateway.call("one.t", agent="a")).text == "ran t"
        return self.asked > before


CHANGES = [
    {"agent": None},
    {"agent": {"token": "the-second-holder-of-this-name"}},
    {"args": ["--production"]},
    {"tool": TOOL | {"description": "Now it deletes"}, "env": {"RESTART": "1"}},
]


async def test_a_reload_ends_a_grant_for_good_and_an_unrelated_one_does_not(tmp_path):
    desk = Desk(tmp_path)
    async with open_gateway(desk.config(), on_approval=desk) as gateway:
        assert await desk.is_asked(gateway)
        await gateway.reload(desk.config(timeout=9, env={"A": "b"}, agent=AGENT | {"deny": ["x"]}))
        assert not await desk.is_asked(gateway)
        for change in CHANGES:
            await gateway.reload(desk.config(**change))
            if "tool" in change:  # Only a call is certain to come after the new list.
                await gateway.call("one.t")
            await gateway.reload(desk.config())
            assert await desk.is_asked(gateway), change
            assert not await desk.is_asked(gateway)


@pytest.mark.parametrize("change", CHANGES[1:], ids=["token", "command", "definition"])
async def test_a_change_between_two_runs_ends_it(tmp_path, change):
    desk = Desk(tmp_path)
    for keys, is_asked in [({}, True), ({}, False), (change, True)]:
        async with open_gateway(desk.config(**keys), on_approval=desk) as gateway:
            assert await desk.is_asked(gateway) == is_asked


@pytest.mark.slow
async def test_it_ends_with_its_agent_but_not_at_the_hands_of_another_configuration(tmp_path):
    desk = Desk(tmp_path)
    async with open_gateway(config := desk.config(), on_approval=desk) as gateway:
        assert await desk.is_asked(gateway)
    async with open_gateway(load_config({})):
        pass
    assert (await run_command("check", "one", "--config", config.path)).returncode == 0
    assert len(await report("approvals", "--grants")) == 1
    async with open_gateway(desk.config(agent=None)):
        pass
    assert await report("approvals", "--grants") == []


async def test_an_approval_is_not_for_a_server_that_took_the_name_meanwhile(tmp_path):
    desk, asked = Desk(tmp_path), []

    async def approve(request):
        asked.append(request.id)
        await gateway.reload(desk.config(args=["--production"]))
        return "once"

    async with open_gateway(desk.config(), on_approval=approve) as gateway:
        await gateway.call("one.t")
    assert len(asked) == 2
