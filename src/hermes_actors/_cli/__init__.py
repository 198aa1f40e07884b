"""The command line. This module only declares it, so that `--help` imports next to nothing."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from .._errors import ConfigError, GatewayError
from .._observe.terminal import printable
from .._version import __version__

app = typer.Typer(
    no_args_is_help=True,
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
    watch: Annotated[bool, typer.Option("--watch", help="Reload when the file changes.")] = False,
    on_demand: Annotated[bool, typer.Option("--on-demand", hidden=True)] = False,
) -> None:
    """Run the gateway: by default on HTTP, at 127.0.0.1:8901."""
    from .run import run_gateway, run_on_demand

    if on_demand:
        run_on_demand(config)
    else:
        run_gateway(config, stdio=stdio, listen=listen, agent=agent, watch=watch)


@app.command()
def connect(config: ConfigOption = None, agent: AgentOption = None) -> None:
    """Link a client's stdio to the shared gateway, which is started if need be."""
    from .connect.link import connect

    connect(config, agent)


@app.command()
def stop(gateway: GatewayOption = None, config: ConfigOption = None) -> None:
    """End a running gateway, and wait until it is gone."""
    from .steering import stop_gateway

    stop_gateway(gateway, config)


@app.command()
def check(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try every source, or those named. Exit 1 if any fails."""
    from .check import check

    raise typer.Exit(check(config, names or [], as_json=as_json))


@app.command("import")
def import_(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Write nothing.")] = False,
    config: OwnFileOption = None,
) -> None:
    """Take over the servers of Claude, Cursor, VS Code, Codex and Hermes."""
    from .setup.commands import import_servers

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
    from .setup.commands import add_server

    words = [*filter(None, [start]), *(words or [])]
    raise typer.Exit(
        add_server(
            name, words, config, env=env or [], headers=header or [], oauth=bool(auth), force=force
        )
    )


@app.command()
def remove(name: str, config: OwnFileOption = None) -> None:
    """Remove a server from the configuration."""
    from .setup.commands import remove_server

    remove_server(name, config)


@app.command("list-tools")
def list_tools(
    config: ConfigOption = None,
    agent: AgentOption = None,
    wait: Annotated[
        float,
        typer.Option(
            min=0, max=86400, metavar="SECONDS", help="How long to wait for slow servers."
        ),
    ] = 10,
    withheld: Annotated[
        bool, typer.Option("--withheld", help="List the tools that are missing, and why.")
    ] = False,
    gateway: GatewayOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the tools of every source."""
    from .tools import print_tools

    print_tools(config, gateway, agent=agent, wait=wait, withheld=withheld, as_json=as_json)


@app.command()
def call(
    tool: Annotated[str, typer.Argument(help="Its listed name, or <source>.<name>.")],
    arguments: Annotated[
        str, typer.Argument(metavar="[JSON]", help="An object, or - to read one from stdin.")
    ] = "{}",
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    agent: AgentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Call one tool. Exit 1 if the call fails."""
    from .tools import call_tool

    raise typer.Exit(call_tool(config, gateway, tool, arguments, agent=agent, as_json=as_json))


@app.command()
def tree(
    watch: Annotated[bool, typer.Option("--watch", help="Show it anew every second.")] = False,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the running gateway's supervision tree."""
    from .steering import print_tree

    print_tree(gateway, config, watch=watch, as_json=as_json)


@app.command("console")
def open_console(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Open the running gateway's web page, by a link that works once."""
    from .console import open_console

    open_console(gateway, config, as_json=as_json)


@app.command()
def restart(
    name: str,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restart one server now. Its calls in flight are cut off."""
    from .steering import restart_server

    raise typer.Exit(restart_server(name, gateway, config, as_json=as_json))


@app.command()
def reload(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Apply the changes in the configuration, and say what they were."""
    from .steering import reload_gateway

    raise typer.Exit(reload_gateway(gateway, config, as_json=as_json))


@app.command()
def logs(
    name: Annotated[str, typer.Argument(help="A server, or `gateway` for the call records.")],
    lines: Annotated[int, typer.Option("--lines", "-n", min=0)] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the end of a server's log."""
    from .steering import print_log

    print_log(name, lines, follow=follow, as_json=as_json)


@app.command()
def calls(
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, max=10**9)] = 100,
    tool: Annotated[
        str | None, typer.Option(metavar="GLOB", help="By address or listed name.")
    ] = None,
    agent: Annotated[str | None, typer.Option(metavar="GLOB")] = None,
    outcome: Annotated[str | None, typer.Option(metavar="GLOB")] = None,
    gateway: Annotated[str | None, typer.Option("--gateway", "-g", metavar="ID")] = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest calls of all the gateways in the home, oldest first."""
    from .history import print_calls

    wanted = {"tool": tool, "agent": agent, "outcome": outcome, "gateway": gateway}
    print_calls(limit, wanted, as_json=as_json)


@app.command()
def why(request_id: str, as_json: JsonOption = False) -> None:
    """Tell the story of one call. The start of its id will do."""
    from .history import print_story

    print_story(request_id, as_json=as_json)


@app.command()
def approvals(
    grants: Annotated[bool, typer.Option("--grants", help="List the standing grants.")] = False,
    revoke: Annotated[str | None, typer.Option(metavar="ID", help="Revoke a grant.")] = None,
    as_json: JsonOption = False,
) -> None:
    """List what waits for a person."""
    from .decisions import print_approvals, print_grants

    if grants or revoke is not None:
        print_grants(revoke, as_json=as_json)
    else:
        print_approvals(as_json=as_json)


@app.command()
def approve(
    approval: Annotated[str, typer.Argument(metavar="ID")],
    always: Annotated[
        bool, typer.Option("--always", help="And every later call of this agent to this tool.")
    ] = False,
    content: Annotated[
        str | None, typer.Option(metavar="JSON", help="The answer to a request for input.")
    ] = None,
    agent: AgentOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a held call go ahead."""
    from .decisions import decide

    decide(
        approval,
        "always" if always else "once",
        content=content,
        agent=agent,
        config=config,
        as_json=as_json,
    )


@app.command()
def deny(
    approval: Annotated[str, typer.Argument(metavar="ID")],
    agent: AgentOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refuse a held call."""
    from .decisions import decide

    decide(approval, "deny", agent=agent, config=config, as_json=as_json)


@app.command()
def pins(
    accept: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Accept these tools' changes.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List unchanged tools too.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the tools whose definitions have changed."""
    from .decisions import review_pins

    review_pins(accept, everything=everything, as_json=as_json)


@app.command()
def login(
    name: str,
    adopt: Annotated[
        bool, typer.Option("--adopt", help="Take over Hermes's login. It may sign Hermes out.")
    ] = False,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Log in to a server that has `auth: oauth`."""
    from .logins import log_in_to

    log_in_to(name, config, adopting=adopt, as_json=as_json)


@app.command()
def logout(name: str, config: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Revoke a server's login, and forget it."""
    from .logins import log_out_of

    log_out_of(name, config, as_json=as_json)


@app.command()
def bridge(
    hermes_home: HermesHomeOption = None,
    platform: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these platforms.")
    ] = None,
    conversation: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Only these, by key or target.")
    ] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Send and answer nothing.")
    ] = False,
    media_folder: Annotated[
        list[Path] | None, typer.Option(metavar="DIR", help="Upload only from these.")
    ] = None,
    can_approve: Annotated[
        bool, typer.Option("--can-approve", help="Let the client answer approvals.")
    ] = False,
    agent: Annotated[
        str, typer.Option(metavar="NAME", help="Who the client is, in records and approvals.")
    ] = "bridge",
) -> None:
    """Serve Hermes's conversations on stdio."""
    from .hermes import serve_bridge

    serve_bridge(
        hermes_home,
        platforms=platform or [],
        conversations=conversation or [],
        media_folders=media_folder or [],
        read_only=read_only,
        agent=agent,
        can_approve=can_approve,
    )


@app.command()
def surface(
    hermes_home: HermesHomeOption = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Hermes's, if `hermes` is not on PATH.")
    ] = None,
) -> None:
    """Serve Hermes's stateless tools on stdio."""
    from .hermes import serve_surface

    serve_surface(hermes_home, python)


@app.command()
def demo() -> None:
    """Kill a server in the middle of a call, and watch the gateway carry on."""
    from .demo import run_demo

    raise typer.Exit(run_demo())


configuration = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(configuration, name="config", help="About the configuration file.")


@configuration.command()
def schema() -> None:
    """Print the file's JSON Schema, for editors."""
    from .._config.file_schema import file_schema
    from .output import print_json

    print_json(file_schema())


def _add_aliases(group: str, commands: dict[str, Callable[..., None]]) -> None:
    aliases = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
    for name, command in commands.items():
        aliases.command(name)(command)
    app.add_typer(aliases, name=group, help=f"Hermes's spellings: {', '.join(commands)}.")


_add_aliases("gateway", {"start": run, "list-tools": list_tools, "reload": reload})
_add_aliases(
    "mcp",
    {"serve": bridge, "list": check, "test": check, "login": login, "add": add, "remove": remove},
)


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:2] == ["mcp", "add"] and "--args" in arguments:  # Hermes's word for `--`.
        arguments[arguments.index("--args")] = "--"
    try:
        app(arguments, prog_name="hermes-actors")
    except GatewayError as error:
        print(f"hermes-actors: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
