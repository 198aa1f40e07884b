"""The keys that Entra, Google and Atlassian need, on a real provider that is given their habits."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest

from hermes_actors import LoginFailed, NeedsLogin
from hermes_actors._config.models import OAuth
from hermes_actors._sources.oauth import remedies
from tests.chaos.rig import until
from tests.oauth.world import browse, consent
from tests.support.gateway import run_command
from tests.support.peers import free_port

REFUSALS = {
    "resource": ["invalid_request", "AADSTS901002: The parameter is not supported."],
    "prompt": ["access_denied", "AADSTS90094: An administrator must consent."],
}


async def test_each_refusal_names_its_key_and_that_key_gets_through(world):
    async def show(request):
        asked.append(dict(parse_qsl(urlsplit(request.url).query)))
        await browse(request)

    asked, keys = [], {}
    await world.control(refuses=REFUSALS)
    for remedy, key in [
        ("oauth.resource: false", {"resource": False}),
        ("prompt: null", {"authorization_params": {"prompt": None, "access_type": "offline"}}),
    ]:
        world.configure(oauth=keys)
        async with world.open() as gateway:
            with pytest.raises(LoginFailed, match=remedy):
                await gateway.login("notes", browse)
            await until(lambda it=remedy: it in (gateway.sources()["notes"].last_error or ""))
        keys |= key

    await world.control(resource="api://notes")
    world.configure(oauth=keys | {"scope": "openid offline_access"})
    async with world.open() as gateway:
        await gateway.login("notes", show)
        assert (await gateway.call("notes.read")).text == "ada"
        # Without `prompt=consent`, this provider gives no refresh token.
        await world.control(revoke="access")
        with pytest.raises(NeedsLogin, match=r"no refresh token.*access_type: offline"):
            await gateway.call("notes.read")
    assert asked[0]["access_type"] == "offline"
    assert asked[0].keys().isdisjoint({"prompt", "resource"})


async def test_with_resource_false_no_request_names_one(world):
    world.configure(oauth={"resource": False, "scope": "openid offline_access"})
    await world.log_in()
    world.age_tokens(4000)
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
    seen = await world.control()
    assert seen["grants"] == ["authorization_code", "refresh_token"]
    assert ["resource" in form for form in seen["forms"]] == [False, False]


@pytest.mark.parametrize("named_by", ["address", "published name"])
async def test_an_issuer_whose_name_is_not_its_address(world, named_by):
    address = f"{world.issuer}/tenant"
    # Only the tenant's document says where clients register.
    await world.control(listed=address, root_metadata={"registration_endpoint": None})
    async with world.open() as gateway:
        with pytest.raises(LoginFailed, match=f"set `oauth.issuer: {address}`"):
            await gateway.login("notes", browse)
    world.configure(oauth={"issuer": address if named_by == "address" else world.issuer})
    await world.log_in()
    world.age_tokens(4000)
    async with world.open() as gateway:
        assert (await gateway.call("notes.read")).text == "ada"
        assert await gateway.logout("notes")


async def test_a_redirect_may_name_any_tenant_but_no_other_issuer(world):
    def answer_as(issuer):
        async def show(request):
            start, _, _ = (await consent(request.url)).partition("&iss=")
            request.submit(f"{start}&iss={issuer}")

        return show

    address = f"{world.issuer}/tenant"
    await world.control(listed=address, metadata={"issuer": f"{world.issuer}/{{tenantid}}/v2.0"})
    world.configure(oauth={"issuer": address})
    async with world.open() as gateway:
        with pytest.raises(LoginFailed, match="iss is not"):
            await gateway.login("notes", answer_as(f"{world.origin}/12-ab/v2.0"))
        await gateway.login("notes", answer_as(f"{world.issuer}/12-ab/v2.0"))
        assert (await gateway.call("notes.read")).text == "ada"


async def test_a_host_that_claims_the_issuers_name_gets_no_secret(world):
    # The MCP server's origin stands for an issuer that publishes nothing itself.
    await world.control(metadata={"issuer": world.origin})
    uri = f"http://127.0.0.1:{free_port()}/callback"
    keys = {"issuer": world.origin, "client_id": "desk", "redirect_uri": uri}
    world.configure(oauth=keys | {"client_secret": "desk-secret-456"})
    async with world.open() as gateway:
        with pytest.raises(LoginFailed, match="publishes no"):
            await gateway.login("notes", browse)
    assert (await world.control())["forms"] == []

    async def show(request):
        start, _, _ = (await consent(request.url)).partition("&iss=")
        request.submit(f"{start}&iss={world.origin}")

    world.configure(oauth={"issuer": world.origin})
    async with world.open() as gateway:
        await gateway.login("notes", show)
        assert (await gateway.call("notes.read")).text == "ada"


async def test_a_slash_after_the_issuer_needs_no_key(world):
    await world.control(listed=f"{world.issuer}/")
    await world.log_in()
    assert world.stored()["tokens"]["endpoints"]["issuer"] == world.issuer


async def test_check_names_the_keys_before_any_login(world):
    lacking = {"registration_endpoint": None, "code_challenge_methods_supported": []}
    address = f"{world.issuer}/tenant"
    await world.control(listed=address, metadata=lacking)
    others = {"pinned": {"url": world.url, "oauth": {"issuer": address}}}
    world.configure(others, auth=None)
    done = await run_command("check", "--json", "--config", world.config)
    fixes = {row["name"]: row["fix"] for row in json.loads(done.stdout)}
    assert f"`oauth.issuer: {address}`" in fixes["notes"]
    assert "`oauth.client_id`" in fixes["pinned"]
    assert "`oauth.assume_pkce_support: true`" in fixes["pinned"]
    assert (done.returncode, (await world.control())["clients"]) == (1, [])


@pytest.mark.parametrize(
    ("page", "named", "keys"),
    [
        (
            "https://login.microsoftonline.com/organizations/oauth2/v2.0/authorize",
            ["resource: false", "prompt: null"],
            {"resource": False, "authorization_params": {"prompt": None}},
        ),
        (
            "https://accounts.google.com/o/oauth2/v2/auth",
            ["access_type: offline"],
            {"authorization_params": {"access_type": "offline"}},
        ),
    ],
)
def test_what_two_providers_refuse_out_of_sight_is_foreseen(page, named, keys):
    metadata = {"authorization_endpoint": page, "code_challenge_methods_supported": ["S256"]}
    needs = remedies.foreseen(OAuth(client_id="id"), metadata)
    assert all(key in need for key, need in zip(named, needs, strict=True))
    assert not list(remedies.foreseen(OAuth(client_id="id", **keys), metadata))
