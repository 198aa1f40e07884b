"""`run`."""

from functools import partial
from pathlib import Path

import trio
import typer

from .._config import load_config
from .._fronts.stdio import claim_stdio
from .._gateway.core import find_agent
from .._gateway.serving import serve
from .._home import find_home
from .._observe.redaction import Redactor
from .stderr_log import logging_to_stderr


def run_gateway(path: Path | None, *, stdio: bool, agent: str | None) -> None:
    if not stdio:
        raise typer.BadParameter("give --stdio")
    config = load_config(path)
    stdio_agent = find_agent(config, agent)
    with logging_to_stderr(Redactor(config.secrets)), claim_stdio() as pipes:
        trio.run(partial(serve, config, find_home(), stdio=pipes, agent=stdio_agent))
