"""What each era of the protocol demands of a message that we pass on, or take in."""

import json

import pytest

from hermes_actors import OutcomeUnknown, load_config, open_gateway
from tests.chaos.rig import until
from tests.clients.local import open_local
from tests.relay.asking import ELICIT, answering, ask
from tests.support.client import RpcFailure
from tests.support.gateway import write_config
from tests.support.web import JSON, open_http

URL = {"mode": "url", "url": "https://example.com/in", "message": "Log in", "elicitationId": "a"}
COMPLETE = "notifications/elicitation/complete"
WITH_URLS = {
    "capabilities": {"elicitation": {"url": {}}},
    "answers": {ELICIT: answering({"action": "accept"})},
}


def line(method, **params):
    return json.dumps({"jsonrpc": "2.0", "method": method, "params": params})


@pytest.mark.parametrize("by_error", [False, True])
async def test_only_the_client_that_opened_a_url_hears_of_its_completion(rig, by_error):
    entry = rig.server(era="legacy").entry(connection="shared", elicitation={"allow_url": True})
    async with (
        rig.open(one=entry) as gateway,
        open_local(gateway, rig.folder, **WITH_URLS) as asked,
        open_local(gateway, rig.folder, **WITH_URLS) as other,
    ):
        if by_error:
            with pytest.raises(RpcFailure, match="failed as asked"):
                await asked.call("one.rpc_error", code=-32042, data={"elicitations": [URL]})
        else:
            assert await ask(asked, ELICIT, URL) == {"result": {"action": "accept"}}
        await other.call("one.print", text=line(COMPLETE, elicitationId="a"))
        assert await asked.wait_notified(COMPLETE) == {"elicitationId": "a"}
        assert not other.notifications(COMPLETE)


async def test_a_modern_client_is_told_of_a_url_without_the_retired_code(rig):
    entry = rig.server(era="legacy").entry(elicitation={"allow_url": True})
    async with rig.open(one=entry) as gateway, open_local(gateway, rig.folder, era="modern") as it:
        with pytest.raises(RpcFailure, match=URL["url"]) as caught:
            await it.call("one.rpc_error", code=-32042, data={"elicitations": [URL]})
    assert caught.value.error["code"] == -32603


async def test_a_result_of_an_unknown_type_is_not_taken_as_complete(rig):
    result = {"resultType": "partial", "content": []}
    async with rig.open(one=rig.server(era="modern").entry()) as gateway:
        with pytest.raises(OutcomeUnknown, match="'partial' is unknown"):
            await gateway.call("one.raw", {"result": result})
        async with open_local(gateway, rig.folder, era="modern") as client:
            assert (await client.call("one.raw", result=result))["resultType"] == "partial"


async def test_a_subscription_that_its_server_cancels_is_made_again(rig):
    def listens():
        return [it.id for it in peer._pending.values() if it.method == "subscriptions/listen"]

    async with rig.open(one=rig.server(era="modern").entry()) as gateway:
        await gateway.call("one.echo", {"text": ""})
        [instance] = gateway._core.clients.instances()
        peer = instance.state.ready_session().peer
        [first] = listens()
        await gateway.call("one.print", {"text": line("notifications/cancelled", requestId=first)})
        await until(lambda: listens() not in ([], [first]))


async def test_an_unknown_version_is_refused_on_any_method(tmp_path):
    config = load_config(write_config(tmp_path, {}, agents={"anyone": {"anonymous": True}}))
    greeting = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {}}
    async with (
        open_gateway(config, home=tmp_path / "home", listen="127.0.0.1:0") as gateway,
        open_http() as http,
    ):
        opened = await http.post(gateway.url, headers=JSON, json=greeting)
        session = {"mcp-session-id": opened.headers["mcp-session-id"]}
        for version, status in ("1999-01-01", 400), ("2025-11-25", 200):
            headers = session | {"mcp-protocol-version": version}
            assert (await http.delete(gateway.url, headers=headers)).status_code == status
