"""Resources, prompts, logs and changes, in every pairing of eras and on both network fronts."""

import pytest
import trio

from hermes_actors.testing import FaultyServer, freeze, kill
from tests.support.client import PREFIX, RpcFailure, text_of
from tests.support.gateway import open_web_gateway
from tests.support.web import FRONTS, http_client

pytestmark = pytest.mark.slow

ERAS = ["legacy", "modern"]
UPDATED = "notifications/resources/updated"
pairings = pytest.mark.parametrize(
    ("client_era", "server_era", "front"),
    [(c, s, "http") for c in ERAS for s in ERAS] + [(c, "legacy", "websocket") for c in ERAS],
)


def two_servers(era="legacy", **options):
    return {
        name: FaultyServer(name=name, era=era, resources=True, prompts=True, **options).entry()
        for name in ("a", "b")
    }


async def read(client, uri):
    [part] = (await client.request("resources/read", uri=uri))["contents"]
    assert part["uri"] == uri
    return part["text"]


async def subscribe(client, uri):
    if client.era == "legacy":
        await client.request("resources/subscribe", uri=uri)
        return None
    wanted = {"resourceSubscriptions": [uri], "toolsListChanged": True}
    request_id = await client.start("subscriptions/listen", notifications=wanted)
    agreed = await client.wait_notified("notifications/subscriptions/acknowledged")
    assert agreed["notifications"] == wanted
    return request_id


async def test_lists_that_are_asked_for_at_once_share_their_fetches(tmp_path):
    async def list_again():
        assert await client.request("prompts/list") == expected

    async with (
        open_web_gateway(tmp_path, two_servers()) as gateway,
        FRONTS["websocket"](gateway) as client,
        trio.open_nursery() as nursery,
    ):
        expected = await client.request("prompts/list")
        for _ in range(20):
            nursery.start_soon(list_again)


@pairings
async def test_resources_and_prompts_go_back_to_their_own_server(
    tmp_path, client_era, server_era, front
):
    async with (
        open_web_gateway(tmp_path, two_servers(server_era, page_size=1)) as gateway,
        FRONTS[front](gateway, era=client_era) as client,
    ):
        assert await read(client, "faulty://b/items/7") == "faulty://b/items/7 from b"
        listed = await client.request("resources/list")
        assert ("ttlMs" in listed) == (client_era == "modern")
        assert {await read(client, each["uri"]) for each in listed["resources"]} == {
            f"faulty://{path} from {name}" for name in "ab" for path in ("shared", f"{name}/about")
        }
        with pytest.raises(RpcFailure, match="hermes-actors:a:faulty://shared or hermes-actors:b:"):
            await read(client, "faulty://shared")
        for missing in ("other://x", "hermes-actors:a:faulty://nothing"):
            with pytest.raises(RpcFailure) as caught:
                await read(client, missing)
            assert caught.value.code == (-32002 if client_era == "legacy" else -32602)

        prompts = (await client.request("prompts/list"))["prompts"]
        assert [prompt["name"] for prompt in prompts] == ["mcp__a__greet", "mcp__b__greet"]
        got = await client.request("prompts/get", name="mcp__b__greet", arguments={"who": "you"})
        assert got["messages"][0]["content"]["text"] == "Hello you from b"

        templates = (await client.request("resources/templates/list"))["resourceTemplates"]
        for reference, expected in [
            ({"type": "ref/prompt", "name": "mcp__a__greet"}, "xa"),
            ({"type": "ref/resource", "uri": templates[1]["uriTemplate"]}, "xb"),
        ]:
            argument = {"name": "who", "value": "x"}
            completed = await client.request(
                "completion/complete", ref=reference, argument=argument
            )
            assert completed["completion"]["values"] == [expected]


@pairings
async def test_updates_reach_subscribers_alone_and_survive_a_restart(
    tmp_path, client_era, server_era, front
):
    alias, shared = "hermes-actors:a:faulty://shared", "faulty://shared"
    stateless = {name: it | {"keeps_state": False} for name, it in two_servers(server_era).items()}
    async with (
        open_web_gateway(tmp_path, stateless) as gateway,
        FRONTS[front](gateway, era=client_era) as client,
        FRONTS[front](gateway, era=client_era) as other,
    ):
        listening = await subscribe(client, alias)
        await subscribe(other, "faulty://b/about")
        await client.call("b.touch", uri=shared)
        await client.call("a.touch", uri=shared)
        assert (await client.wait_notified(UPDATED))["uri"] == alias
        assert len(client.notifications(UPDATED)) == 1

        kill((await client.call("a.whoami"))["structuredContent"]["pid"])
        await client.wait_notified(UPDATED, 2)  # It may have changed meanwhile.
        await client.call("a.touch", uri=shared)
        await client.wait_notified(UPDATED, 3)

        await client.call("a.set_tools", tools=[{"name": "new", "inputSchema": {"type": "object"}}])
        await client.wait_notified("notifications/tools/list_changed")
        assert "mcp__a__new" in await client.tool_names()

        if listening:
            await client.cancel(listening)
        else:
            await client.request("resources/unsubscribe", uri=alias)
        while (await other.call("a.touch", uri=shared))["structuredContent"]["notified"]:
            pass
        assert not other.notifications(UPDATED)


@pairings
async def test_logs_and_progress_reach_the_caller_alone(tmp_path, client_era, server_era, front):
    async with (
        open_web_gateway(tmp_path, two_servers(server_era)) as gateway,
        FRONTS[front](gateway, era=client_era) as client,
        FRONTS[front](gateway, era=client_era) as other,
    ):

        async def log(wanted, level):
            meta = {f"{PREFIX}logLevel": wanted} if client_era == "modern" else {}
            if client_era == "legacy":
                await client.request("logging/setLevel", level=wanted)
            arguments = {"level": level, "data": f"{level} at {wanted}"}
            await client.request("tools/call", name="a.log", arguments=arguments, _meta=meta)

        for wanted, level in [("debug", "debug"), ("error", "warning"), ("error", "error")]:
            await log(wanted, level)
        logs = client.notifications("notifications/message")
        assert [each["data"] for each in logs] == ["debug at debug", "error at error"]

        call = {"name": "a.progress", "arguments": {"steps": 50}, "progress": True}
        requests = [(each, await each.start("tools/call", **call)) for each in (client, other)]
        for each, request_id in requests:
            assert text_of(await each.finish(request_id)) == "done"
            assert [p["progress"] for p in each.progress(request_id)] == list(range(1, 51))
        assert not other.notifications("notifications/message")


async def test_a_link_in_a_result_leads_back_to_its_server(tmp_path):
    link = {"type": "resource_link", "uri": "faulty://shared", "name": "shared"}
    async with open_web_gateway(tmp_path, two_servers()) as gateway, http_client(gateway) as client:
        assert await client.call("b.raw", result={"content": [link]}) == {"content": [link]}
        assert await read(client, "faulty://shared") == "faulty://shared from b"


async def test_a_frozen_server_holds_up_no_list_and_is_announced_when_it_thaws(tmp_path):
    async with open_web_gateway(tmp_path, two_servers()) as gateway, http_client(gateway) as client:
        pid = (await client.call("a.whoami"))["structuredContent"]["pid"]
        await client.tool_names()
        with freeze(pid):
            assert len((await client.request("prompts/list"))["prompts"]) == 1
            before = len(client.notifications("notifications/prompts/list_changed"))
        await client.wait_notified("notifications/prompts/list_changed", before + 1)
        with freeze(pid):
            assert len((await client.request("prompts/list"))["prompts"]) == 2


async def test_an_agent_learns_nothing_of_a_source_that_it_may_not_use(tmp_path):
    agents = {"local": {"anonymous": True, "allow": ["a.*"]}, "all": {"token": "all-token"}}
    async with (
        open_web_gateway(tmp_path, two_servers(), agents=agents) as gateway,
        http_client(gateway) as client,
        http_client(gateway, token="all-token") as other,
    ):
        listed = (await client.request("resources/list"))["resources"]
        assert [each["uri"] for each in listed] == ["faulty://shared", "faulty://a/about"]
        for method, params in [
            ("resources/read", {"uri": "faulty://b/about"}),
            ("resources/read", {"uri": "hermes-actors:b:faulty://shared"}),
            ("prompts/get", {"name": "b.greet"}),
        ]:
            with pytest.raises(RpcFailure, match=r"not found|Unknown"):
                await client.request(method, **params)
        await other.call("b.set_tools", tools=[{"name": "new", "inputSchema": {}}])
        await other.wait_notified("notifications/tools/list_changed")
        await client.request("ping")
        assert not client.notifications("notifications/tools/list_changed")
