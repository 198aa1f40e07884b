import pytest

from hermes_actors.testing import FaultyServer
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, write_config


@pytest.mark.parametrize("server_era", ["legacy", "modern"])
@pytest.mark.parametrize("client_era", ["legacy", "modern"])
async def test_a_client_of_either_era_uses_a_server_of_either(tmp_path, client_era, server_era):
    config = write_config(tmp_path, {"one": FaultyServer(era=server_era).entry()})
    async with open_stdio_gateway(config, era=client_era) as (_, client):
        assert "mcp__one__echo" in await client.tool_names()
        assert text_of(await client.call("mcp__one__echo", text="hello")) == "hello"
