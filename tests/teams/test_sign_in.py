"""People's access tokens, from an issuer that signs whatever it is told to."""

import time
from urllib.parse import parse_qsl, urlsplit

import jwt
import pytest
import trio

from hermes_actors import ConfigError, load_config, open_gateway
from hermes_actors._config.live import LiveConfig
from hermes_actors._config.roster import Member, Roster
from hermes_actors.testing import FaultyServer
from tests.replicas.cluster import eventually
from tests.support.client import text_of
from tests.support.gateway import open_web_gateway, report, run_command, write_config
from tests.support.web import bearer, http_client, open_http, ws_client
from tests.teams.people import AUDIENCE, call, post

slow = pytest.mark.slow
TOKEN = "the-token-of-a-configured-agent"
METADATA = "/.well-known/oauth-protected-resource/mcp"


@slow
async def test_only_a_good_token_with_a_role_gets_in(tmp_path, issuer):
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    refused = [
        ("fits none of the issuer's keys", issuer.token(key="rsa of a stranger", kid="rsa")),
        ("fits none of the issuer's keys", issuer.token(key="ec", kid="rsa")),
        ("public-key", jwt.encode(claims, None, "none")),
        ("public-key", jwt.encode(claims, "s" * 32, "HS256", {"kid": "rsa"})),
        ("another issuer", issuer.token(iss=f"{issuer.url}/other")),
        ("another audience", issuer.token(aud="https://notes.example.com/mcp")),
        ("has expired", issuer.token(exp=time.time() - 1)),
        ("has expired", issuer.token(exp=time.time() - 1000)),
        ("not valid yet", issuer.token(nbf=time.time() + 1000)),
        *(
            (f"lacks the claim `{it}`", issuer.token(**{it: None}))
            for it in ("exp", "iat", "sub", "aud")
        ),
        ("bound to a key", issuer.token(cnf={"jkt": "x"})),
        ("subject", issuer.token(sub="")),
        ("over 1,000 groups", issuer.token(groups=["eng", *map(str, range(1000))])),
        ("well-formed", "a.b.c"),
        ("neither", "opaque"),
    ]
    settings = issuer.settings(agents={}, public_url="https://mcp.example.com/tools/mcp/")
    settings["auth"]["scopes"] = "mcp email"
    server = FaultyServer()
    async with (
        server.listening("http") as remote,
        open_web_gateway(
            tmp_path, {"one": remote.entry(), "two": server.entry()}, **settings
        ) as gateway,
        open_http() as http,
    ):
        challenge = (await post(http, gateway.url, None)).headers["www-authenticate"]
        address = f"https://mcp.example.com/tools{METADATA}"
        assert challenge == f'Bearer resource_metadata="{address}", scope="mcp email"'
        for path in (METADATA, f"/tools{METADATA}"):
            found = await http.get(
                gateway.url.replace("/mcp", path), headers={"host": "mcp.example.com"}
            )
            assert found.json()["resource"] == "https://mcp.example.com/tools/mcp"
            assert found.json()["authorization_servers"] == [issuer.url]
        for flaw, token in refused:
            response = await post(http, gateway.url, token)
            assert (response.status_code, flaw in response.text) == (401, True), flaw
            assert 'error="invalid_token"' in response.headers["www-authenticate"]
        for groups in (["sales"], [], None, {"eng": 1}, "engineer"):
            assert (
                await post(http, gateway.url, issuer.token("eve", groups=groups))
            ).status_code == 403
        for token in issuer.token(), issuer.token(key="ec", aud=[AUDIENCE, "x"], groups="eng"):
            seen = await call(http, gateway.url, token, "one.whoami")
            assert "headers" in text_of(seen)
            assert token not in text_of(seen)
        listed = (await post(http, gateway.url, token)).json()["result"]["tools"]
        assert {it["name"].split("__")[1] for it in listed} == {"one"}
        (ada,) = await report("agents", "list")
    assert (ada["name"], ada["kind"], ada["roles"]) == ("ada@example.com", "person", ["engineer"])
    assert ada["last_used_at"]
    assert {it["agent"] for it in await report("calls")} == {"ada@example.com"}


@slow
async def test_keys_rotate_and_outlast_their_issuer(tmp_path, issuer):
    async def status(token):
        return (await post(http, gateway.url, token)).status_code

    issuer.is_down, old = True, issuer.token()
    async with open_web_gateway(tmp_path, {}, **issuer.settings()) as gateway, open_http() as http:
        assert await status(old) == 503
        assert (
            "(sign-in)"
            in (checked := await run_command("check", "-c", tmp_path / "gateway.json")).stdout
        )
        assert checked.returncode == 1
        issuer.is_down = False
        assert await status(old) == 200
        issuer.published = ["ec 2"]
        assert [await status(issuer.token(key="ec 2")), await status(old)] == [200, 401]
        before = issuer.readings
        async with trio.open_nursery() as nursery:
            for number in range(30):
                nursery.start_soon(status, issuer.token(key="ec", kid=f"made up {number}"))
        assert issuer.readings - before < 15
        issuer.is_down = True
        assert [await status(old), await status(issuer.token("bob", key="ec 2"))] == [401, 200]


@slow
async def test_a_person_is_known_by_subject_and_takes_nobodys_name(tmp_path, issuer):
    settings = issuer.settings(agents={"bot@example.com": {"token": TOKEN}})
    tokens = [
        issuer.token("ada"),
        issuer.token("ada", email="renamed@example.com"),
        issuer.token("eve", email="Ada@example.com"),
        issuer.token("bot"),
        *(issuer.token(ascii(it), email=it) for it in ("owner", "engineer", "a\x1b[2Jb")),
        issuer.token("mallory", email="ceo@example.com", email_verified=False),
    ]
    async with (
        open_web_gateway(
            tmp_path, {"one": FaultyServer().entry(connection="shared")}, **settings
        ) as gateway,
        open_http() as http,
    ):
        for token in tokens:
            await call(http, gateway.url, token, "one.echo", text="")
    names = [it["agent"].partition("#")[:2] for it in await report("calls")]
    assert names == [
        *[("ada@example.com", "")] * 2,
        *((it, "#") for it in ("Ada@example.com", "bot@example.com", "owner", "engineer")),
        *((it, "") for it in ("a?[2Jb", "id-of-mallory")),
    ]


@slow
async def test_a_session_opens_another_stream_with_its_next_token(tmp_path, issuer):
    async with (
        open_web_gateway(tmp_path, {"one": FaultyServer().entry()}, **issuer.settings()) as gateway,
        http_client(gateway, token=issuer.token(), era="legacy") as client,
        trio.open_nursery() as nursery,
    ):
        client.headers |= bearer(issuer.token(exp=time.time() + 3))
        await client.open_stream(task_status=trio.TASK_STATUS_IGNORED)
        client.headers |= bearer(issuer.token())
        await nursery.start(client.open_stream)
        await client.tool_names()
        await client.call("one.set_tools", tools=[{"name": "new"}])
        await client.wait_notified("notifications/tools/list_changed")
        nursery.cancel_scope.cancel()


@slow
async def test_a_call_outlasts_its_token_but_a_socket_does_not(tmp_path, issuer):
    settings = issuer.settings()
    async with (
        open_web_gateway(tmp_path, {"one": FaultyServer().entry()}, **settings) as gateway,
        open_http() as http,
    ):
        await call(http, gateway.url, issuer.token(), "one.echo", text="")
        async with ws_client(gateway, token=issuer.token(exp=time.time() + 4)) as client:
            assert text_of(await client.call("one.sleep", seconds=4.2)) == "slept"
            with pytest.raises(Exception, match="closed the WebSocket"):
                await client.wait_for(lambda: False)

        old = issuer.token()
        await report("agents", "revoke", "ada@example.com")
        assert "revoked" in (await post(http, gateway.url, old)).text
        await eventually(
            lambda: post(http, gateway.url, issuer.token(iat=int(time.time()) + 9)),
            lambda it: it.is_success,
        )
        metrics = await http.get(gateway.url.replace("mcp", "metrics"), headers=bearer(old))
        assert metrics.status_code == 401


@slow
async def test_each_token_has_its_own_roles_values_and_no_spelling_escapes_a_restriction(
    tmp_path, issuer
):
    async def seen(token):
        result = await call(http, gateway.url, token, "one.whoami")
        return result["structuredContent"]["env"]["K"]

    servers = {"one": FaultyServer().entry(env={"K": "${agent:K}"})}
    roles = {name: {"groups": name, "env": {"K": name}} for name in ("reader", "admin")}
    rule = {
        "match": "one.echo",
        "agents": "dee@example.com",
        "arguments": {"text": {"one_of": "a"}},
    }
    settings = issuer.settings(roles=roles, policies=[rule])
    reader, admin = (issuer.token("dee", groups=[it], email_verified=False) for it in roles)
    async with open_web_gateway(tmp_path, servers, **settings) as gateway, open_http() as http:
        assert [await seen(it) for it in (admin, reader, admin, reader)] == ["admin", "reader"] * 2
        assert (await post(http, gateway.url, issuer.token("dee", groups=None))).status_code == 403
        assert await seen(admin) == "admin"
        assert "denied" in text_of(await call(http, gateway.url, admin, "one.echo", text="b"))

        await report("agents", "suspend", "id-of-dee")
        settings["auth"]["issuer"] += "/"
        write_config(tmp_path, servers, **settings)
        await report("reload")
        assert (await post(http, gateway.url, admin)).status_code == 403


def test_several_roles_add_up_their_rights_and_their_restrictions():
    roles = {
        "a": {
            "groups": ["CN=Eng, OU=x"],
            "allow": "x",
            "deny": "x.rm",
            "rate": "5/s",
            "env": {"K": "a"},
        },
        "b": {"groups": ["b"], "allow": "y", "can_approve": "y.*", "env": {"K": "b", "L": "b"}},
        "c": {"groups": ["c"]},
    }
    auth = {"issuer": "https://i", "audience": AUDIENCE}
    live = LiveConfig(load_config({"gateway": {"tools": [], "auth": auth, "roles": roles}}))
    groups = {"ada": ("b", "CN=Eng, OU=x"), "bob": ("b", "c"), "eve": ("a",)}
    people = {k: Member(name=k, person=("https://i", k), groups=v) for k, v in groups.items()}
    live.roster = Roster("1", people)
    ada = live.find("ada")
    assert (ada.allow, ada.deny, ada.can_approve) == (("x", "y"), ("x.rm",), ("y.*",))
    assert (ada.env, ada.rate[0].count) == ({"K": "a", "L": "b"}, 5)
    assert (live.find("bob").allow, live.find("eve")) == (None, None)


@pytest.mark.parametrize(
    ("gateway", "told"),
    [
        ({"auth": {"audience": AUDIENCE}}, "`issuer` is missing"),
        ({"auth": {"issuer": "http://login.example.com", "audience": AUDIENCE}}, "needs https"),
        ({"auth": {"issuer": "https://i", "audience": "api"}}, "needs `gateway.public_url`"),
        ({"public_url": "mcp.example.com"}, "not a valid URL"),
        ({"roles": {"a": {"token": TOKEN}}}, "unknown key"),
        ({"roles": {"a": {}}, "agents": {"a": {}}}, "has the name of an agent"),
        ({"role": {"a": {}}}, "did you mean `roles`"),
        ({"notify": [{"events": "approval"}]}, "either a `url`"),
        ({"notify": [{"url": "https://a", "events": "aproval"}]}, "did you mean `approval`"),
    ],
)
def test_a_mistake_in_a_teams_keys_is_named(gateway, told):
    with pytest.raises(ConfigError, match=told):
        load_config({"gateway": gateway})


async def test_a_redirect_must_name_its_issuer_and_a_lapsed_client_is_replaced(tmp_path, issuer):
    async def come_back(**query):
        sent = await http.get(f"{base}/sign-in")
        state = dict(parse_qsl(urlsplit(sent.headers["location"]).query))["state"]
        cookie = {"cookie": sent.headers["set-cookie"].partition(";")[0]}
        page = await http.get(f"{base}/signed-in", params=query | {"state": state}, headers=cookie)
        return page.text

    issuer.metadata = {"authorization_response_iss_parameter_supported": True}
    lapsed = {"client_secret": "old", "client_secret_expires_at": 1}
    config = load_config(write_config(tmp_path, {}, **issuer.settings()))
    async with (
        open_gateway(config, home=tmp_path / "home", listen="127.0.0.1:0") as gateway,
        open_http() as http,
    ):
        base, issuer.client = gateway.url.removesuffix("/mcp"), lapsed
        assert "does not name" in await come_back(code="c")
        issuer.client = {"client_secret": "new", "token_endpoint_auth_method": "client_secret_post"}
        page = await come_back(error="words_of_a_stranger", iss="https://other.example.com")
        assert "does not name" in page
        assert "stranger" not in page
        assert "(access_denied)" in await come_back(error="access_denied", iss=issuer.url)
        assert "gave no `access_token`" in await come_back(code="c", iss=issuer.url)
    assert [it["application_type"] for it in issuer.registrations] == ["web", "web"]
    assert [it["client_secret"] for it in issuer.redeemed] == ["new"]
