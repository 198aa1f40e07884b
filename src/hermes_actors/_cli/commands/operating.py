"""Commands that use and watch a gateway."""

from typing import Annotated

import typer

from ..options import AgentOption, ConfigOption, GatewayOption, JsonOption, StoreOption, group

app = group()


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
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the tools of every source."""
    from ..tools import print_tools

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
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Call one tool. Exit 1 if the call fails."""
    from ..tools import call_tool

    raise typer.Exit(call_tool(config, gateway, tool, arguments, agent=agent, as_json=as_json))


@app.command()
def tree(
    watch: Annotated[bool, typer.Option("--watch", help="Show it anew every second.")] = False,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the supervision tree of the running gateway, and of its replicas."""
    from ..tree import print_tree

    print_tree(gateway, config, watch=watch, as_json=as_json)


@app.command("console")
def open_console(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Open the running gateway's web page, by a link that works once."""
    from ..gateway import open_console

    open_console(gateway, config, as_json=as_json)


@app.command()
def restart(
    name: str,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Restart one server now. Its calls in flight are cut off."""
    from ..gateway import restart_server

    raise typer.Exit(restart_server(name, gateway, config, as_json=as_json))


@app.command()
def reload(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Apply the changes in the configuration, and say what they were."""
    from ..gateway import reload_gateway

    raise typer.Exit(reload_gateway(gateway, config, as_json=as_json))


@app.command()
def logs(
    name: Annotated[str, typer.Argument(help="A server, or `gateway` for the call records.")],
    lines: Annotated[int, typer.Option("--lines", "-n", min=0)] = 100,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the end of a server's log."""
    from ..gateway import print_log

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
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the latest calls of all the gateways that share the store, oldest first."""
    from ..calls import print_calls

    wanted = {"tool": tool, "agent": agent, "outcome": outcome, "gateway": gateway}
    print_calls(limit, wanted, config, as_json=as_json)


@app.command()
def why(
    request_id: str,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Tell the story of one call. The start of its id will do."""
    from ..calls import print_story

    print_story(request_id, config, as_json=as_json)
