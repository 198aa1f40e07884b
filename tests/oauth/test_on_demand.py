"""A bare `url`, whose server may or may not ask for a login."""

import pytest

from hermes_actors import ConfigError, LoginFailed, NeedsLogin, load_config
from tests.chaos.rig import until
from tests.oauth.world import browse, consent, in_terminal, visit


@pytest.fixture
def bare(world):
    world.configure(auth=None)
    return world


def actors(gateway):
    (sources,) = (each for each in gateway.statistics().children if each.name == "sources")
    return [child.name for child in sources.children[0].children]


async def test_the_running_gateway_takes_up_the_login_that_a_401_asked_for(bare):
    async with bare.open() as gateway:
        with pytest.raises(NeedsLogin, match="hermes-actors login notes") as refused:
            await gateway.call("notes.read")
        assert not refused.value.may_have_run
        assert gateway.sources()["notes"].state == "needs login"
        async with in_terminal("login", "notes", "--config", bare.config) as terminal:
            await visit(await consent(await terminal.login_url()))
            assert await terminal.exit_code() == 0
        await until(lambda: gateway.sources()["notes"].state == "running")
        assert (await gateway.call("notes.read")).text == "ada"
        assert gateway.sources()["notes"].restarts == 0
    before = len((await bare.control())["requests"])
    async with bare.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
    assert all(it.get("bearer") for it in (await bare.control())["requests"][before:])


async def test_a_401_that_names_no_metadata_needs_a_login_only_if_there_is_some(bare):
    for has_no_metadata, path, needs_login in [
        (False, "mcp", True),
        (False, "sse", True),
        (True, "mcp", False),
    ]:
        await bare.control(challenge='Bearer realm="notes"', has_no_metadata=has_no_metadata)
        transport = "sse" if path == "sse" else None
        bare.configure(auth=None, url=f"{bare.origin}/{path}", transport=transport)
        async with bare.open() as gateway:
            await gateway.wait_started()
            status = gateway.sources()["notes"]
            assert (status.state == "needs login") is needs_login
    assert "HTTP 401" in status.last_error
    assert "`headers`" in status.last_error


async def test_an_entry_with_a_token_of_its_own_is_not_sent_to_log_in(world):
    world.configure(auth=None, headers={"Authorization": "Bearer mistyped"})
    async with world.open() as gateway:
        await gateway.wait_started()
        assert "HTTP 401" in gateway.sources()["notes"].last_error
        with pytest.raises(ConfigError, match="has no login"):
            await gateway.login("notes", browse)
    assert (await world.control())["documents"] == 0


async def test_an_open_server_costs_nothing_and_can_have_a_login_all_the_same(bare):
    await bare.control(is_open="wholly")
    async with bare.open() as gateway:
        assert (await gateway.call("notes.read")).text == "nobody"
        bare.configure(auth=None, headers={"X-Team": "a"})
        await gateway.reload(load_config(bare.config))
        assert (await gateway.call("notes.read")).text == "nobody"
        assert actors(gateway) == ["instance 1"]
        assert (await bare.control())["documents"] == 0
        assert not (bare.home / "logins").exists()

        await bare.log_in()
        await gateway._core.sources.credentials("notes").look()  # As the command has it do.
        assert (await gateway.call("notes.read")).text == "ada"
        assert await gateway.logout("notes")
        assert (await gateway.call("notes.read")).text == "nobody"


async def test_a_server_that_asks_only_at_a_call_gets_the_scope_that_it_names(bare):
    await bare.control(is_open=True)
    async with bare.open() as gateway:
        with pytest.raises(NeedsLogin) as refused:
            await gateway.call("notes.write")
        assert not refused.value.may_have_run
        await gateway.login("notes", browse)
        assert (await gateway.call("notes.write")).text == "ada"
    assert (await bare.control())["runs"] == 1


async def test_a_scope_in_a_later_401_is_asked_for(world):
    world.configure(oauth={"scope": "notes:read offline_access"})
    await world.control(scope_status=401)
    async with world.open() as gateway:
        await gateway.login("notes", browse)
        with pytest.raises(NeedsLogin):
            await gateway.call("notes.write")
        await gateway.login("notes", browse)
        assert (await gateway.call("notes.write")).text == "ada"

        # The usual scopes, named for a login that is over, do not widen the entry's own.
        await world.control(revoke="all", challenge='Bearer scope="everything"')
        with pytest.raises(NeedsLogin, match="invalid_grant"):
            await gateway.call("notes.read")
    assert world.stored()["wanted_scopes"] == ["notes:write"]


async def test_no_token_goes_to_a_proxy_in_the_clear(bare, monkeypatch):
    await bare.log_in()
    monkeypatch.setattr("hermes_actors._http.client.proxy_for", lambda *_: "http://proxy.invalid")
    before = (await bare.control())["requests"]
    async with bare.open() as gateway:
        await gateway.wait_started()
        assert "Add 127.0.0.1 to NO_PROXY" in gateway.sources()["notes"].last_error
        with pytest.raises(LoginFailed, match="in the clear"):
            await gateway.login("notes", browse)
    assert (await bare.control())["requests"] == before
