"""Commands for what waits for a person."""

from typing import Annotated

import typer

from ..options import AgentOption, ConfigOption, JsonOption, StoreOption, group

app = group()


@app.command()
def approvals(
    grants: Annotated[bool, typer.Option("--grants", help="List the standing grants.")] = False,
    revoke: Annotated[str | None, typer.Option(metavar="ID", help="Revoke a grant.")] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List what waits for a person."""
    from ..approvals import print_approvals, print_grants

    if grants or revoke is not None:
        print_grants(revoke, config, as_json=as_json)
    else:
        print_approvals(config, as_json=as_json)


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
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a held call go ahead."""
    from ..approvals import decide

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
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Refuse a held call."""
    from ..approvals import decide

    decide(approval, "deny", agent=agent, config=config, as_json=as_json)


@app.command()
def pins(
    accept: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Accept these tools' changes.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List unchanged tools too.")] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show the tools whose definitions have changed."""
    from ..approvals import review_pins

    review_pins(accept, config, everything=everything, as_json=as_json)
