"""Commands that set sources up."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ..options import ConfigOption, JsonOption, OwnFileOption, StoreOption, group

app = group()


@app.command("import")
def import_(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing.")] = False,
    config: OwnFileOption = None,
) -> None:
    """Take over the servers of Claude, Cursor, VS Code, Codex and Hermes."""
    from ..servers.commands import import_servers

    raise typer.Exit(import_servers(files or [], config, yes=yes, dry_run=dry_run))


@app.command()
def add(
    name: str,
    words: Annotated[list[str] | None, typer.Argument(metavar="URL | -- COMMAND...")] = None,
    env: Annotated[list[str] | None, typer.Option("--env", "-e", metavar="NAME=VALUE")] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="'NAME: VALUE'")
    ] = None,
    auth: Annotated[Literal["oauth"] | None, typer.Option()] = None,
    force: Annotated[bool, typer.Option("--force", help="Do not try it first.")] = False,
    start: Annotated[str | None, typer.Option("--url", "--command", hidden=True)] = None,
    config: OwnFileOption = None,
) -> None:
    """Try a server, and add it to the configuration."""
    from ..servers.commands import add_server

    words = [*filter(None, [start]), *(words or [])]
    raise typer.Exit(
        add_server(
            name, words, config, env=env or [], headers=header or [], oauth=bool(auth), force=force
        )
    )


@app.command()
def remove(name: str, config: OwnFileOption = None) -> None:
    """Remove a server from the configuration."""
    from ..servers.commands import remove_server

    remove_server(name, config)


@app.command()
def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try every source, or those named. Exit 1 if any fails."""
    from ..check import check

    raise typer.Exit(check(config, names or [], as_json=as_json))


@app.command()
def login(
    name: str,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Take over Hermes's login. It may sign Hermes out.")
    ] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Log in to a server that has `auth: oauth`."""
    from ..logins import log_in_to

    log_in_to(name, config, adopting=adopt, as_json=as_json)


@app.command()
def logout(
    name: str, config: ConfigOption = None, store: StoreOption = None, as_json: JsonOption = False
) -> None:
    """Revoke a server's login, and forget it."""
    from ..logins import log_out_of

    log_out_of(name, config, as_json=as_json)
