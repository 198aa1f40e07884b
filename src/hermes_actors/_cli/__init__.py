"""The command line. `commands` declares it, and the other modules do the work."""

import gc
import io
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from .._errors import ConfigError, GatewayError
from .._observe.terminal import printable
from .._version import __version__
from .commands import deciding, operating, serving, setting_up, sharing
from .options import group

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hermes-actors {__version__}")
        raise typer.Exit


@app.callback()
def hermes_actors(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """A supervised MCP tool gateway: all your servers behind one endpoint that keeps working."""


def _add_aliases(word: str, commands: dict[str, Callable[..., None]]) -> None:
    aliases = group()
    for name, command in commands.items():
        aliases.command(name)(command)
    app.add_typer(aliases, name=word, help=f"Hermes's spellings: {', '.join(commands)}.")


for family in (serving, setting_up, operating, deciding):
    app.add_typer(family.app)
app.add_typer(
    sharing.configuration, name="config", help="The file's schema; the replicas' versions."
)
app.add_typer(sharing.stores, name="store", help="Move to a store that replicas share.")
_add_aliases(
    "gateway",
    {"start": serving.run, "list-tools": operating.list_tools, "reload": operating.reload},
)
_add_aliases(
    "mcp",
    {
        "serve": serving.bridge,
        "list": setting_up.check,
        "test": setting_up.check,
        "login": setting_up.login,
        "add": setting_up.add,
        "remove": setting_up.remove,
    },
)


def run_command() -> int:
    """Return the exit status."""
    # By default, the calls in flight alone set off a collection, which then finds nothing.
    gc.set_threshold(10_000)
    arguments = sys.argv[1:]
    if arguments[:2] == ["mcp", "add"] and "--args" in arguments:  # Hermes's word for `--`.
        arguments[arguments.index("--args")] = "--"
    if isinstance(sys.stdout, io.TextIOWrapper):  # Not every terminal has every character.
        sys.stdout.reconfigure(errors="replace")
    status = 0
    try:
        app(arguments, prog_name="hermes-actors")
    except* GatewayError as errors:
        error: BaseException = errors
        while isinstance(error, BaseExceptionGroup):  # Each nursery on its way has wrapped it.
            error = error.exceptions[0]
        print(f"hermes-actors: {printable(str(error))}", file=sys.stderr)
        status = 2 if isinstance(error, ConfigError) else 1
    return status
