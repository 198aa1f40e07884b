"""`config` and `store`."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import ConfigOption, JsonOption, StoreOption, group, use_store

configuration, stores = group(), group()

Version = Annotated[int | None, typer.Argument(min=1, max=2**31 - 1)]


@configuration.command()
def schema() -> None:
    """Print the file's JSON Schema, for editors."""
    from ..._config.file_schema import file_schema
    from ..output import print_json

    print_json(file_schema())


@configuration.command()
def push(file: Path, store: StoreOption = None, as_json: JsonOption = False) -> None:
    """Check a file, and make it the replicas' configuration."""
    from ..config import push

    raise typer.Exit(push(file, as_json=as_json))


@configuration.command()
def history(
    version: Version = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the versions and where each is in force, or print one."""
    from ..config import print_history

    print_history(version, config, as_json=as_json)


@configuration.command()
def rollback(
    version: Version = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Push an earlier version again: by default the one before."""
    from ..config import roll_back

    raise typer.Exit(roll_back(version, config, as_json=as_json))


@stores.command()
def copy(
    url: Annotated[
        str | None, typer.Argument(callback=use_store, help="The same as --store.")
    ] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Copy the home's calls, grants, tasks and pins to PostgreSQL, and move its logins there."""
    from ..config import copy_home

    copy_home(config, as_json=as_json)
