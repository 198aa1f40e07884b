"""A token that is taken away stops working, whatever else is wrong with the configuration."""

import json
from contextlib import asynccontextmanager

import pytest

from hermes_actors import ConfigError, load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.fronts.test_ways_in import status_of
from tests.support.gateway import open_web_gateway, report, run_command, write_config
from tests.support.web import bearer, ws_client

pytestmark = pytest.mark.slow

LEAVER, STAYER, NEW = "the-token-of-a-leaver", "the-token-of-a-stayer", "a-token-that-is-new"
AGENTS = {"leaver": {"token": "${LEAVER}"}, "stayer": {"token": STAYER}}
SLIP = [{"approval": "required"}]


@asynccontextmanager
async def open_team(folder, servers=None, agents=AGENTS, **settings):
    (folder / ".env").write_text(f"LEAVER={LEAVER}\n")
    async with open_web_gateway(folder, servers, agents=agents, **settings) as gateway:
        assert await admitted(gateway) == {LEAVER, STAYER}
        yield gateway


async def admitted(gateway):
    tokens = [LEAVER, STAYER, NEW, None]
    return {it for it in tokens if await status_of(gateway, "/metrics", bearer(it)) == 200}


async def test_an_agent_whose_variable_is_deleted_loses_access_and_the_rest_applies(tmp_path):
    servers = {"one": FaultyServer().entry()}
    async with open_team(tmp_path, servers) as gateway, ws_client(gateway, token=LEAVER) as client:
        assert await client.tool_names()
        (tmp_path / ".env").write_text("")
        write_config(tmp_path, servers, agents=AGENTS | {"new": {"token": NEW}})
        changes = await report("reload")
        assert ("revoked", "agent leaver") in [(it["action"], it["name"]) for it in changes]
        assert "LEAVER is not set" in str(changes)
        assert await admitted(gateway) == {STAYER, NEW}
        with pytest.raises(EOFError, match="closed the WebSocket"):
            await client.wait_for(lambda: False)
        done = await run_command("list-tools", "--agent", "leaver")
        assert (done.returncode, "LEAVER is not set" in done.stderr) == (2, True)

        (tmp_path / ".env").write_text(f"LEAVER={LEAVER}\n")
        await report("reload")
        assert await admitted(gateway) == {LEAVER, STAYER, NEW}


@pytest.mark.parametrize("token", ["${UNSET}", "${UNSET:-}", "${file:gone}"])
async def test_a_gateway_starts_without_such_an_agent(tmp_path, token):
    config = write_config(tmp_path, agents={"leaver": {"token": token}, "other": {}})
    async with open_gateway(load_config(config)) as gateway:
        assert gateway.tools(agent="other") == []
        with pytest.raises(ConfigError, match="has no access"):
            gateway.tools(agent="leaver")


async def test_check_fails_on_such_an_agent_and_it_is_never_anonymous(tmp_path):
    agents = {"leaver": {"token": "${UNSET}", "anonymous": True}}
    done = await run_command("check", "--config", write_config(tmp_path, agents=agents))
    assert (done.returncode, "UNSET is not set" in done.stderr) == (1, True)
    async with open_web_gateway(tmp_path, {}, agents=agents) as gateway:
        assert await admitted(gateway) == set()


def document(agents, **settings):
    return json.dumps({"gateway": {"agents": agents, **settings}})


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        (document({"stayer": AGENTS["stayer"], "new": {"token": NEW}}, policies=SLIP), None),
        (document({"stayer": AGENTS["stayer"] | {"alow": []}}), None),
        (document({"stayer": AGENTS["stayer"]}, polices=[]), None),
        (document(AGENTS, policies=SLIP), f"LEAVER={NEW}"),
        (document(AGENTS, secrets={"command": "false"}), ""),
        ('{"gateway": ', ""),
        ("", f"LEAVER={NEW}"),
    ],
    ids=["removed", "slip in an agent", "layout", "rotated", "secrets", "syntax", "blank"],
)
async def test_a_reload_that_is_refused_grants_nothing_but_still_revokes(tmp_path, text, variables):
    async with open_team(tmp_path) as gateway:
        (tmp_path / "gateway.json").write_text(text)
        if variables is not None:
            (tmp_path / ".env").write_text(variables)
        done = await run_command("reload")
        assert (done.returncode, "revoked agent leaver" in done.stderr) == (2, True), done
        assert await admitted(gateway) == {STAYER}


async def test_a_slip_alone_revokes_nothing(tmp_path):
    async with open_team(tmp_path) as gateway:
        for text in ["{", document(AGENTS, policies=SLIP), document(AGENTS).replace("ent", "net")]:
            (tmp_path / "gateway.json").write_text(text)
            done = await run_command("reload")
            assert (done.returncode, "revoked" in done.stderr) == (2, False), done
            assert await admitted(gateway) == {LEAVER, STAYER}
