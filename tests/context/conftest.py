from hermes_actors import load_config
from tests.sources.conftest import api  # noqa: F401
from tests.writes.conftest import mail  # noqa: F401


def config_of(servers=None, agent=None, **settings):
    """`agent` has the keys of `ann` and `bob`. The agent `plain` has chosen nothing."""
    agents = {"ann": agent or {}, "bob": agent or {}, "plain": {}}
    return load_config({"mcp_servers": servers or {}, "gateway": {"agents": agents, **settings}})


def as_ann(gateway):
    async def call(tool, /, **arguments):
        return await gateway.call(tool, arguments, agent="ann")

    return call
