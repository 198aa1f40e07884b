"""A short-lived gateway, for a command that has no running one to ask."""

from pathlib import Path

import trio
from attrs import evolve

from .._catalog.names import could_own
from .._catalog.source import source_name
from .._config import load_config
from .._gateway.core import find_agent, open_core
from .._gateway.steering import steer
from .._home import find_home
from .._observe.redaction import Redactor
from .._wire.codec import Json
from .stderr_log import logging_to_stderr


def on_own_tree(path: Path | None, method: str, params: Json) -> Json:
    config = load_config(path)
    find_agent(config, params["agent"])
    if method == "call":  # Start only the servers that it may need.
        name, naming = params["name"], config.settings.naming
        unneeded = [s for s in config.servers if not could_own(source_name(s.name), name, naming)]
        config = evolve(config, servers=tuple(s for s in config.servers if s not in unneeded))

    async def main() -> Json:
        async with open_core(config, find_home(), redactor, is_brief=True) as core:
            return await steer(core, None, method, params)

    with logging_to_stderr(redactor := Redactor(config.secrets)):
        return trio.run(main)
