"""The options that many commands take."""

import os
from pathlib import Path
from typing import Annotated

import typer

from .._home import STORE_VARIABLE


def use_store(url: str | None) -> None:
    """`--store` only sets the variable that the loader reads, so commands ignore its value."""
    if url is not None:
        if not url.strip():
            raise typer.BadParameter("it is empty")
        os.environ[STORE_VARIABLE] = url


ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="By default HERMES_ACTORS_CONFIG, else config.yaml in the home, else Hermes's.",
    ),
]
OwnFileOption = Annotated[
    Path | None,
    typer.Option(
        "--config", "-c", metavar="FILE", help="The file to edit: by default, that in the home."
    ),
]
AgentOption = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="Act with this agent's rights.")
]
GatewayOption = Annotated[
    str | None,
    typer.Option("--gateway", "-g", metavar="ID", help="Which running gateway, by id or pid."),
]
HermesHomeOption = Annotated[
    Path | None, typer.Option("--hermes-home", metavar="DIR", help="By default HERMES_HOME.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
StoreOption = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="URL",
        callback=use_store,
        help=f"The replicas' PostgreSQL database. By default {STORE_VARIABLE}.",
    ),
]
