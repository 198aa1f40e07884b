"""A short-lived gateway, for a command that has no running one to ask."""

from pathlib import Path

import trio
from attrs import evolve

from .._addresses import project_label, source_name
from .._admin.control import answer_owner
from .._catalog.names import could_own
from .._config.models import HttpTool, Plugin
from .._gateway.core import check_agent, open_core
from .._home import find_home
from .._observe.redaction import Redactor
from .._platform.pipes import claim_stdio
from .._protocol.codec import Json
from .lookup import join_running_replica, load
from .stderr_log import logging_to_stderr


def on_own_tree(path: Path | None, method: str, params: Json) -> Json:
    join_running_replica(path)
    config = load(path).here()
    check_agent(config, params["agent"])
    if method == "call":  # Start only the sources that it may need.
        name, naming = params["name"], config.settings.naming
        needed = (
            entry
            for entry in config.entries
            if isinstance(entry, Plugin | HttpTool)
            or could_own(source_name(entry.name), name, naming)
        )
        config = evolve(config, entries=tuple(needed))

    async def main() -> Json:
        async with open_core(config, find_home(), redactor, is_brief=True) as core:
            # Repeats and keys go by the project, which must be the one that a gateway would find.
            client = await core.clients.open_agent(core.principal(params["agent"]).agent)
            client.catalog.project = project_label(config.project_of(Path.cwd()))
            return await answer_owner(core, None, method, params)

    # What an inline plugin prints must not land in our own output.
    with logging_to_stderr(redactor := Redactor(config.secrets)), claim_stdio():
        return trio.run(main)
