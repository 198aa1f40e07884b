"""The command line. This module only declares it, so that `--help` imports next to nothing."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from .._errors import ConfigError
from .._observe.terminal import printable
from .._version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        "-c",
        metavar="FILE",
        help="By default HERMES_ACTORS_CONFIG, else config.yaml in the home, else Hermes's.",
    ),
]
AgentOption = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="Act with this agent's rights.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]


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


@app.command()
def run(
    config: ConfigOption = None,
    stdio: Annotated[bool, typer.Option("--stdio", help="Serve MCP on stdin and stdout.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /mcp and /ws at this address.")
    ] = None,
    agent: AgentOption = None,
) -> None:
    """Run the gateway: by default on HTTP, at 127.0.0.1:8901."""
    from .run import run_gateway

    run_gateway(config, stdio=stdio, listen=listen, agent=agent)


@app.command("list-tools")
def list_tools(
    config: ConfigOption = None,
    agent: AgentOption = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for slow servers.")
    ] = 10,
    as_json: JsonOption = False,
) -> None:
    """List the tools of every source."""
    from .tools import print_tools

    print_tools(config, agent=agent, wait=wait, as_json=as_json)


@app.command()
def call(
    tool: Annotated[str, typer.Argument(help="Its listed name, or <source>.<name>.")],
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="An object, or - to read one from stdin.")
    ] = "{}",
    config: ConfigOption = None,
    agent: AgentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Call one tool. Exit 1 if the call fails."""
    from .tools import call_tool

    raise typer.Exit(call_tool(config, tool, arguments, agent=agent, as_json=as_json))


@app.command()
def demo() -> None:
    """Kill a server in the middle of a call, and watch the gateway carry on."""
    from .demo import run_demo

    raise typer.Exit(run_demo())


def main() -> None:
    try:
        app(prog_name="hermes-actors")
    except ConfigError as error:
        print(f"hermes-actors: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
