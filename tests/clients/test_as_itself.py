"""One source as itself answers as its server does, even where the gateway could do more."""

import pytest

from tests.clients.local import open_local
from tests.support.client import RpcFailure


async def test_a_client_that_probes_falls_back_to_its_servers_era(rig):
    server = rig.server(era="legacy")
    async with rig.open(one=server.entry()) as gateway:
        async with open_local(
            gateway, rig.folder, source="one", era="modern", greets=False
        ) as client:
            with pytest.raises(RpcFailure) as refusal:
                await client.shake_hands()
            assert refusal.value.code == -32601
            client.era, client.capabilities = "legacy", {"experimental": {"late": {}}}
            await client.shake_hands("2025-06-18")
            own = (await client.call("whoami"))["structuredContent"]
            assert (own["version"], own["capabilities"]["experimental"]) == (
                "2025-06-18",
                {"late": {}},
            )
            assert len(gateway._core.clients.local) == 1
        async with open_local(gateway, rig.folder, era="modern") as merged:
            assert merged.greeting["supportedVersions"] == ["2026-07-28"]


@pytest.mark.parametrize(
    "method", ["resources/list", "resources/read", "prompts/list", "prompts/get"]
)
async def test_a_method_that_its_server_lacks_is_not_found(rig, method):
    async with (
        rig.open(one=rig.server().entry()) as gateway,
        open_local(gateway, rig.folder, source="one") as client,
    ):
        await client.call("whoami")
        with pytest.raises(RpcFailure) as refusal:
            await client.request(method, name="a", uri="a://b")
        assert refusal.value.code == -32601


@pytest.mark.parametrize(("connection", "count"), [("per_client", 1), ("shared", 0)])
async def test_an_update_that_nobody_asked_for_reaches_only_the_instances_own_client(
    rig, connection, count
):
    method = "notifications/resources/updated"
    line = f'{{"jsonrpc": "2.0", "method": "{method}", "params": {{"uri": "memo://a"}}}}'
    async with (
        rig.open(one=rig.server(resources=True).entry(connection=connection)) as gateway,
        open_local(gateway, rig.folder, source="one") as client,
    ):
        await client.call("print", text=line)
        assert client.notifications(method) == [{"uri": "memo://a"}] * count
