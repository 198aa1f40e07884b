"""A token's refresh imports the tracing library in a thread, so a call can find it half made."""

from opentelemetry import trace

from hermes_actors import load_config, open_gateway
from hermes_actors.testing import FaultyServer
from tests.support.gateway import write_config


async def test_a_call_during_that_import(tmp_path, monkeypatch):
    config = load_config(write_config(tmp_path, {"one": FaultyServer().entry()}))
    async with open_gateway(config) as gateway:
        monkeypatch.delattr(trace, "get_tracer_provider")
        assert (await gateway.call("one.echo", {"text": "hi"})).text == "hi"
