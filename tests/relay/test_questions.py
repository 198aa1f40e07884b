"""Elicitation and roots: the right client, or nobody."""

import pytest
import trio

from hermes_actors.testing import FaultyServer
from tests.relay.asking import CANCEL, ELICIT, FORM, PROMPT, REPLY, SAMPLE, answering, ask
from tests.support.client import RpcFailure
from tests.support.gateway import open_stdio_gateway, open_web_gateway, write_config
from tests.support.web import FRONTS, http_client

pytestmark = pytest.mark.slow

ERAS = ["legacy", "modern"]
AGENTS = {name: {"token": f"token-{name}"} for name in "abc"}
URL = {"mode": "url", "url": "https://example.com/", "message": "Log in"}
pairings = pytest.mark.parametrize(
    ("client_era", "server_era"), [(c, s) for c in ERAS for s in ERAS]
)


def accepting(name):
    return {"action": "accept", "content": {"name": name}}


@pairings
@pytest.mark.parametrize("front", FRONTS)
async def test_clients_that_are_asked_at_once_each_get_their_own(
    tmp_path, client_era, server_era, front
):
    waiting, all_are_asked = [], trio.Event()

    async def take_part(name):
        async def fill_in(params):
            assert params == FORM | {"message": f"The server one asks: {name}"}
            waiting.append(name)
            if len(waiting) == len(AGENTS):
                all_are_asked.set()
            await all_are_asked.wait()
            return accepting(name)

        answers = {ELICIT: fill_in, SAMPLE: answering(REPLY | {"model": name})}
        async with FRONTS[front](
            gateway, token=f"token-{name}", era=client_era, answers=answers
        ) as client:
            assert await ask(client, ELICIT, FORM | {"message": name}) == {
                "result": accepting(name)
            }
            assert await ask(client, SAMPLE, PROMPT) == {"result": REPLY | {"model": name}}

    async with (
        FaultyServer(era=server_era).listening("http") as remote,
        open_web_gateway(tmp_path, {"one": remote.entry()}, agents=AGENTS) as gateway,
        trio.open_nursery() as nursery,
    ):
        for name in AGENTS:
            nursery.start_soon(take_part, name)


@pairings
async def test_on_stdio_with_roots_and_refusals(tmp_path, client_era, server_era):
    server = FaultyServer(era=server_era)
    servers = {
        "one": server.entry(roots=[{"uri": "file:///notes", "name": "work"}]),
        "open": server.entry(elicitation={"allow_url": True, "timeout": 4}),
        "shut": server.entry(elicitation={"enabled": False}),
    }
    seen = []
    answers = {ELICIT: answering(accepting("Ada"), seen), "roots/list": answering({"roots": []})}
    config = write_config(tmp_path, servers)
    async with open_stdio_gateway(config, era=client_era, answers=answers) as (_, client):
        assert await ask(client, ELICIT, FORM) == {"result": accepting("Ada")}
        roots = [{"uri": "file:///notes", "name": "work"}]
        assert await ask(client, "roots/list") == {"result": {"roots": roots}}
        assert await ask(client, ELICIT, FORM, "shut") == {"result": CANCEL}
        assert await ask(client, ELICIT, URL, "open") == {"result": CANCEL}

        client.capabilities["elicitation"] = {"form": {}, "url": {}}
        await client.shake_hands()
        assert await ask(client, ELICIT, URL) == {"result": CANCEL}
        with pytest.raises(RpcFailure, match="allow_url") as caught:
            await client.call("one.rpc_error", code=-32042, data={"elicitations": [URL]})
        assert "example.com" not in str(caught.value)
        assert seen == [FORM | {"message": "The server one asks: Your name?"}]
        assert (await ask(client, ELICIT, URL, "open"))["result"]["action"] == "accept"


@pytest.mark.parametrize("server_era", ERAS)
async def test_a_failure_is_never_a_consent(tmp_path, server_era):
    entry = FaultyServer(era=server_era).entry(elicitation={"timeout": 4}, timeout=3.5)
    answers = {ELICIT: answering({"action": "yes"})}
    async with open_stdio_gateway(write_config(tmp_path, {"one": entry}), answers=answers) as (
        _,
        client,
    ):
        await client.tool_names()
        assert await ask(client, ELICIT, FORM) == {"result": CANCEL}
        client.answers[ELICIT] = lambda params: trio.Event().wait()
        # The wait for a person does not count against the call's own timeout.
        assert await ask(client, ELICIT, FORM) == {"result": {"action": "cancel"}}
        assert client.notifications("notifications/cancelled")
        del client.answers[ELICIT]
        assert await ask(client, ELICIT, FORM) == {"result": CANCEL}


@pytest.mark.parametrize("client_era", ERAS)
@pytest.mark.parametrize("connection", ["shared", "per_agent"])
async def test_when_the_caller_is_not_certain_nobody_is_asked(tmp_path, client_era, connection):
    seen = []
    options = {"era": client_era, "answers": {ELICIT: answering(accepting("x"), seen)}}
    expected = {"result": CANCEL if connection == "shared" else accepting("x")}
    servers = {"one": FaultyServer().entry(connection=connection)}
    async with (
        open_web_gateway(tmp_path, servers, agents=AGENTS) as gateway,
        http_client(gateway, token="token-a", **options) as first,
        http_client(gateway, token="token-b", **options) as second,
    ):
        pids = {(await c.call("one.whoami"))["structuredContent"]["pid"] for c in (first, second)}
        assert len(pids) == (1 if connection == "shared" else 2)
        sleeping = await first.start_call("one.sleep", seconds=1000, block=True)
        assert await ask(second, ELICIT, FORM) == expected
        await first.cancel(sleeping)  # The server may be at work on it all the same.
        assert await ask(second, ELICIT, FORM) == expected
    assert len(seen) == (0 if connection == "shared" else 2)


async def test_a_held_call_is_rejoined_once_by_its_own_agent_and_tool(tmp_path):
    server = FaultyServer(journal=tmp_path / "journal")
    options = {"era": "modern", "answers": {ELICIT: None}}
    call = {"name": "one.ask", "arguments": {"method": ELICIT, "params": FORM}}

    async def send(client, **params):
        return await client.finish(await client.start("tools/call", **call | params))

    async with (
        open_web_gateway(tmp_path, {"one": server.entry()}, agents=AGENTS) as gateway,
        http_client(gateway, token="token-a", **options) as client,
        http_client(gateway, token="token-b", **options) as other,
    ):
        first = await send(client)
        again = await send(client, requestState=first["requestState"])
        assert again["inputRequests"] == first["inputRequests"]
        [key] = again["inputRequests"]
        retry = {"requestState": again["requestState"], "inputResponses": {key: accepting("Ada")}}
        for sender, change in [
            (other, {}),
            (client, {"name": "one.echo"}),
            (client, {"requestState": first["requestState"]}),
            (client, {"inputResponses": {key: "yes"}}),
        ]:
            with pytest.raises(RpcFailure) as caught:
                await send(sender, **retry | change)
            assert caught.value.code == -32602
        assert (await send(client, **retry))["structuredContent"] == {"result": accepting("Ada")}
        with pytest.raises(RpcFailure, match="used or expired"):
            await send(client, **retry)
    assert len(server.received(tool="ask")) == 1


async def test_between_modern_peers_the_state_passes_untouched(tmp_path):
    config = write_config(tmp_path, {"one": FaultyServer(era="modern").entry()})
    async with open_stdio_gateway(config, era="modern", answers={ELICIT: None}) as (_, client):
        arguments = {"method": ELICIT, "params": FORM}
        result = await client.finish(
            await client.start("tools/call", name="one.ask", arguments=arguments)
        )
        assert result["requestState"].startswith('["faulty"')
        seen = (await client.call("one.whoami"))["structuredContent"]
        assert seen["capabilities"] == {"elicitation": {}}
