"""A reload that a bug cuts short leaves nothing that the next one cannot finish."""

import pytest

from hermes_actors import load_config, open_gateway
from hermes_actors._sources.clients import Clients

PLUGIN = '''
from hermes_actors import HermesTool

@HermesTool()
def hello() -> str:
    """Greet."""
    return "hello"
'''


async def test_the_next_reload_starts_and_stops_what_a_failed_one_did_not(tmp_path, monkeypatch):
    def config_with(name):
        (path := tmp_path / f"{name}.py").write_text(PLUGIN)
        entry = {"name": name, "type": "local", "entry": str(path), "isolation": "inline"}
        return load_config({"gateway": {"tools": [entry]}})

    async def crash(_):
        raise ZeroDivisionError

    async with open_gateway(config_with("old")) as gateway:
        await gateway.wait_started()
        with monkeypatch.context() as patch:
            patch.setattr(Clients, "reconcile", crash)
            with pytest.raises(ZeroDivisionError):
                await gateway.reload(config_with("new"))
        await gateway.reload(config_with("new"))
        assert (await gateway.call("new.hello", {})).text == "hello"
        sources = gateway._core.sources.supervisor
        with sources.events() as events:
            while "old" in sources:
                await events.receive()
