"""Taking over the files in Hermes's `mcp-tokens/`."""

import json
import os
import time

import pytest

from hermes_actors import NeedsLogin, load_config
from tests.oauth.world import browse
from tests.support.gateway import report, run_command

pytestmark = pytest.mark.slow


async def hand_to_hermes(world, **token_changes):
    """Log in, and move that login into files of Hermes's form."""
    await world.log_in()
    tokens, (client,) = world.stored()["tokens"], (await world.control())["clients"]
    world.file.unlink()
    saved = {key: tokens[key] for key in ("access_token", "refresh_token", "expires_at")}
    saved |= {"token_type": "Bearer", "expires_in": 3600, "scope": "notes:read", **token_changes}
    folder = world.home.with_name("hermes") / "mcp-tokens"
    folder.mkdir(parents=True)
    for kind, content in [("", saved), (".client", client), (".meta", tokens["endpoints"])]:
        fields = {key: value for key, value in content.items() if value is not None}
        (folder / f"notes{kind}.json").write_text(json.dumps(fields, indent=2))
    return folder


def adopt(world):
    return run_command("login", "notes", "--adopt", "--config", world.config)


async def test_it_is_offered_but_never_automatic_and_changes_no_file_of_hermes(
    world, each_store, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delenv("HERMES_ACTORS_STORE", raising=False)
        folder = await hand_to_hermes(world, expires_at=time.time() - 1)
    before = {path: path.read_bytes() for path in folder.iterdir()}
    async with world.open() as gateway:
        with pytest.raises(NeedsLogin, match=r"--adopt.*signs Hermes's own copy out"):
            await gateway.call("notes.read")
        done = await adopt(world)
        assert (done.returncode, "signs Hermes's own copy out" in done.stdout) == (0, True)
        await gateway._core.sources.credentials("notes").look()
        assert (await gateway.call("notes.read")).text == "ada"

        # Hermes's refresh token is spent now, and its second use would sign us out.
        assert "has a login already" in (await adopt(world)).stderr
        await gateway.login("notes", browse)
        await gateway.logout("notes")
        assert "is spent" in (await adopt(world)).stderr
        with pytest.raises(NeedsLogin) as refused:
            await gateway.call("notes.read")
        assert "--adopt" not in str(refused.value)
    seen = await world.control()
    assert (len(seen["clients"]), seen["refusals"]) == (1, [])
    assert {path: path.read_bytes() for path in folder.iterdir()} == before
    await world.assert_nothing_leaked(done.stdout, done.stderr)


async def test_an_agent_adopts_only_the_login_of_its_own_profile(world, monkeypatch):
    root = (tokens := await hand_to_hermes(world)).parent
    monkeypatch.setenv("HOME", str(root.parent))
    notes = {"url": load_config(world.config).servers[0].url, "auth": "oauth"}
    for folder, entry in [(root, notes), (work := root / "profiles/work", notes | {"timeout": 9})]:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.yaml").write_text(json.dumps({"mcp_servers": {"notes": entry}}))
    (config := root.with_name("bots.yaml")).write_text("gateway: {agents: {lead: {}}}")
    assert (await run_command("import", "--profiles", "--yes", "-c", config)).returncode == 0

    def adopt_as(agent, name):
        return run_command("login", name, "--adopt", "--agent", agent, "-c", config)

    assert "not the agent of a Hermes profile" in (await adopt_as("lead", "notes")).stderr
    assert "was not imported for work" in (await adopt_as("work", "notes")).stderr
    assert "no login to adopt" in (await adopt_as("work", "notes-work")).stderr
    tokens.rename(work / tokens.name)
    assert (await adopt_as("work", "notes-work")).returncode == 0
    result = await report("call", "notes-work.read", "--agent", "work", "-c", config)
    assert result["content"][0]["text"] == "ada"


async def test_an_older_file_expires_by_its_time(world):
    folder = await hand_to_hermes(world, expires_at=None)
    os.utime(folder / "notes.json", (1_700_000_000,) * 2)
    await world.control(down=True)
    assert "connection refused" in (await adopt(world)).stderr
    await world.control(down=False)
    assert (await adopt(world)).returncode == 0
    assert world.stored()["tokens"]["expires_at"] == 1_700_003_600
    assert (await report("call", "notes.read", "-c", world.config))["content"][0]["text"] == "ada"


async def test_what_is_not_this_servers_login_is_refused(world):
    assert "Hermes has no login to adopt" in (await adopt(world)).stderr
    folder = await hand_to_hermes(world)
    elsewhere = {"issuer": "http://127.0.0.1:1", "token_endpoint": "http://127.0.0.1:1/token"}
    for path, content, why in [
        (folder / "notes.meta.json", elsewhere, "is from http://127.0.0.1:1"),
        (folder.parent / "config.yaml", {"mcp_servers": {"notes": {"url": world.origin}}}, "URL"),
        (folder / "notes.json", {"access_token": 7}, "notes.json cannot be adopted"),
    ]:
        path.write_text(json.dumps(content))
        done = await adopt(world)
        assert (done.returncode, why in done.stderr) == (1, True), done.stderr
    assert list(world.home.glob("logins/*.json")) == []
