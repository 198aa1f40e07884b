"""Each agent's own logins and values, and keys that a server gives back."""

import json

import pytest

from hermes_actors import NeedsLogin, Unavailable, load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.oauth.world import consent, visit
from tests.support.client import failure_of, text_of
from tests.support.gateway import open_run, open_web_gateway, report, write_config
from tests.support.peers import free_port
from tests.support.web import http_client, open_http
from tests.teams.people import browse, call, link_in, sign_in

slow = pytest.mark.slow
TOKEN = "the-token-of-a-configured-agent"
AGENTS = {"a": {"env": {"KEY": "of a"}}, "b": {"env": {"KEY": "of b"}}, "none": {}}


async def test_each_agent_gets_its_own_value_and_none_gets_anothers(rig, monkeypatch):
    async def seen(source, agent):
        own = (await gateway.call(f"{source}.whoami", agent=agent)).structured
        return own["env"]["KEY"] if source == "near" else own["headers"]["x-own"]

    monkeypatch.setenv("KEY", "of the gateway")
    async with rig.server(era="modern").listening("http") as remote:
        entries = {
            "near": rig.server().entry(env={"KEY": "${agent:KEY}"}),
            "far": remote.entry(headers={"X-Own": "${agent:KEY}"}),
        }
        async with rig.open({"agents": AGENTS}, **entries) as gateway:
            for source in entries:
                assert [await seen(source, it) for it in "aba"] == ["of a", "of b", "of a"]
                for agent in ("none", None):
                    with pytest.raises(Unavailable, match="needs each agent's own KEY"):
                        await seen(source, agent)
            assert gateway.tools(agent="none") == []
            changed = AGENTS | {"a": {"env": {"KEY": "newer"}}, "b": {"env": {"KEY": "${GONE}"}}}
            await gateway.reload(load_config(write_config(rig.folder, entries, agents=changed)))
            for source in entries:
                assert await seen(source, "a") == "newer"
                with pytest.raises(Unavailable):
                    await seen(source, "b")


async def test_an_http_api_gets_each_agents_own_header(rig, api):
    tool = {"type": "remote", "endpoint": f"{api.url}/echo", "headers": {"X-Own": "${agent:KEY}"}}
    async with rig.open({"agents": AGENTS, "tools": {"look": tool}}) as gateway:
        for agent in "ab":
            await gateway.call("look", agent=agent)
            assert api.last[1]["x-own"] == f"of {agent}"
        with pytest.raises(Unavailable, match="needs each agent's own KEY"):
            await gateway.call("look", agent="none")


@pytest.mark.parametrize(
    ("entry", "told"),
    [
        ({"command": "a", "env": {"K": "${agent:K}"}, "connection": "shared"}, "each other's"),
        (
            {"url": "https://a", "oauth": {"per_agent": True}, "connection": "per_project"},
            "each other's",
        ),
        ({"url": "https://a", "oauth": {"per_agents": True}}, "did you mean `per_agent`"),
        ({"url": "https://a", "oauth": {"per_agent": True, "flow": "device"}}, "in a browser"),
        ({"command": "a", "env": {"K": "${agent:K:-x}"}}, "has no default"),
        ({"command": "a", "cwd": "${agent:K}"}, "goes only in"),
    ],
)
def test_an_entry_that_could_mix_agents_up_is_refused(entry, told):
    assert told in load_config({"mcp_servers": {"one": entry}}).refused["one"]


async def test_a_program_logs_each_agent_in_and_the_owners_login_serves_no_other(world):
    def browser(user):
        async def show(request):
            await visit(await consent(request.url, user))

        return show

    entry = {"url": world.url, "oauth": {"per_agent": True}}
    settings = load_config({"mcp_servers": {"notes": entry}, "gateway": {"agents": AGENTS}})
    async with open_gateway(settings) as gateway:
        await gateway.login("notes", browser("boss"))
        await gateway.login("notes", browser("ada"), agent="a")
        assert [(await gateway.call("notes.read", agent=it)).text for it in (None, "a")] == [
            "boss",
            "ada",
        ]
        with pytest.raises(NeedsLogin, match="agent='b'"):
            await gateway.call("notes.read", agent="b")
        assert await gateway.logout("notes", agent="a")
        with pytest.raises(NeedsLogin):
            await gateway.call("notes.read", agent="a")


async def test_only_its_own_agent_can_complete_a_link(tmp_path, world, provider):
    async def read(token):
        return await call(http, f"{base}/mcp", token, "notes.read")

    base = f"http://127.0.0.1:{(port := free_port())}"
    path = write_config(
        tmp_path,
        {"notes": {"url": world.url, "oauth": {"per_agent": True}}},
        port=port,
        auth={"issuer": provider, "audience": f"{base}/mcp", "scopes": "mcp"},
        roles={"engineer": {"groups": "eng", "allow": "notes.read"}},
        # Such a value may be a key, for all that we know, but its link must stay whole.
        agents={"bot4711": {"token": TOKEN, "env": {"LOGIN": "bot4711"}}},
    )
    async with open_run(path) as gateway, open_http() as http:
        await gateway.wait_listening()
        ada, eve = [
            await sign_in(http, provider, f"{base}/mcp", f"{it}+eng") for it in ("ada", "eve")
        ]
        async with http_client(gateway, token=ada) as client:
            assert await client.tool_names() == ["mcp__notes__log_in"]
            adas = link_in(await client.call("mcp__notes__log_in"))
            stolen = await browse(adas, {provider: "eve+eng", world.issuer: "eve"})
            assert (stolen.status_code, "This link is for ada" in stolen.text) == (403, True)

            # Eve begins a login of her own, and has Ada consent to it.
            bait = await browse(
                link_in(await read(eve)),
                {provider: "eve+eng", world.issuer: "eve"},
                stop_at="/callback",
            )
            assert (await browse(bait, {})).status_code == 403
            assert failure_of(await read(eve))["code"] == "needs_login"

            page = await browse(adas, {provider: "ada+eng", world.issuer: "ada at notes"})
            assert "You are logged in to notes" in page.text
            await client.wait_notified("notifications/tools/list_changed")
            assert text_of(await client.call("notes.read")) == "ada at notes"
            assert await client.tool_names() == ["mcp__notes__read"]
        assert failure_of(await read(eve))["code"] == "needs_login"

        bots, logins = link_in(await read(TOKEN)), {world.issuer: "bot at notes"}
        assert [(await browse(bots, logins, token=it)).status_code for it in ("x", ada, TOKEN)] == [
            401,
            403,
            200,
        ]
        assert text_of(await read(TOKEN)) == "bot at notes"
        assert (await report("logout", "notes", "--agent", "bot4711"))["revoked"]
        assert failure_of(await read(TOKEN))["code"] == "needs_login"
        assert text_of(await read(ada)) == "ada at notes"
    await world.assert_nothing_leaked(gateway.stderr)


@slow
async def test_a_key_that_a_server_gives_back_is_hidden_from_an_agent_on_the_network(
    tmp_path, home
):
    env = {"API_KEY": 'sk/+"<4f9a8b7c6d', "PROJECT": "4f9a8b7c6d5e"}
    servers = {"one": FaultyServer().entry(env=env)}
    async with (
        open_web_gateway(tmp_path, servers, agents={"bot": {"token": TOKEN}}) as gateway,
        open_http() as http,
    ):
        seen = await call(http, gateway.url, TOKEN, "one.whoami")
        for shown in seen["structuredContent"]["env"], json.loads(text_of(seen))["env"]:
            assert (shown["API_KEY"], shown["PROJECT"]) == ("[REDACTED]", env["PROJECT"])
        async with http_client(gateway, token=TOKEN) as client:
            await client.request("logging/setLevel", level="debug")
            await client.call("one.log", data=f"using {env['API_KEY']}")
            await client.wait_notified("notifications/message")
            assert "using [REDACTED]" in str(client.notifications("notifications/message"))
        seen = await call(
            http, gateway.url, (home / "owner-token").read_text().strip(), "one.whoami"
        )
        assert seen["structuredContent"]["env"]["API_KEY"] == env["API_KEY"]
