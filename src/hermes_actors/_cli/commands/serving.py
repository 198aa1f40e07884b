"""Commands that run a gateway, or end it."""

from pathlib import Path
from typing import Annotated

import typer

from ..options import AgentOption, ConfigOption, GatewayOption, HermesHomeOption, StoreOption, group

app = group()


@app.command()
def run(
    config: ConfigOption = None,
    stdio: Annotated[bool, typer.Option("--stdio", help="Serve MCP on stdin and stdout.")] = False,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Serve /mcp and /ws at this address.")
    ] = None,
    agent: AgentOption = None,
    watch: Annotated[bool, typer.Option("--watch", help="Reload when the file changes.")] = False,
    store: StoreOption = None,
    on_demand: Annotated[bool, typer.Option("--on-demand", hidden=True)] = False,
) -> None:
    """Run the gateway: by default on HTTP, at 127.0.0.1:8901."""
    from ..run import run_gateway, run_on_demand

    if on_demand:
        run_on_demand(config)
    else:
        run_gateway(config, stdio=stdio, listen=listen, agent=agent, watch=watch)


@app.command()
def connect(
    config: ConfigOption = None, agent: AgentOption = None, store: StoreOption = None
) -> None:
    """Link a client's stdio to the shared gateway, which is started if need be."""
    from ..connect.link import connect

    connect(config, agent)


@app.command()
def stop(gateway: GatewayOption = None, config: ConfigOption = None) -> None:
    """End a running gateway, and wait until it is gone."""
    from ..gateway import stop_gateway

    stop_gateway(gateway, config)


@app.command()
def demo() -> None:
    """Kill a server in the middle of a call, and watch the gateway carry on."""
    from ..demo import run_demo

    raise typer.Exit(run_demo())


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
    from ..hermes import serve_bridge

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
    from ..hermes import serve_surface

    serve_surface(hermes_home, python)
