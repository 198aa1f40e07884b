"""`connect` as Typer knows it: for its help, its usage errors and the rare forms of its options."""

import os
import sys
from typing import Annotated

import typer

from .options import AgentOption, ConfigOption, StoreOption


def connect(
    config: ConfigOption = None,
    agent: AgentOption = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Serve this one server, as itself.")
    ] = None,
    store: StoreOption = None,
) -> None:
    # We start again with the options in the form that `_link` reads, which sheds Typer's memory.
    given = {"config": config, "agent": agent, "source": source}
    options = [f"--{name}={value}" for name, value in given.items() if value is not None]
    os.execv(sys.executable, [sys.executable, "-P", "-m", "hermes_actors", "connect", *options])
