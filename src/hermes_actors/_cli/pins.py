"""`pins`: the tools whose definitions have changed since they were accepted."""

from typing import Annotated

import typer

from .._errors import GatewayError
from .._observe.terminal import spelled_out
from .._store.tables import pins
from .lookup import find_store, open_database
from .options import ConfigOption, JsonOption, StoreOption
from .output import print_json, warn


def review_pins(
    accept: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Accept these tools' changes.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List unchanged tools too.")] = False,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    with open_database(find_store(config)) as database:
        if accept is None:
            shown = [p for p in database.run_blocking(pins.every) if p.changed or everything]
        elif not (shown := database.run_blocking(pins.accept, accept)):
            raise GatewayError(f"no changed tool is covered by {accept!r}; `pins` lists them")

    def state(pin: pins.Pin) -> str:
        if accept is not None or pin.changed is None:
            return "accepted"
        return "blocked" if pin.enforced else "changed"

    if as_json:
        print_json(
            [{"tool": p.tool, "state": state(p), "hash": p.hash, "diff": p.diff()} for p in shown]
        )
        return
    for pin in shown:
        print(spelled_out(f"{pin.tool}  {state(pin)}\n{pin.diff()}".rstrip()))
    if not shown:
        warn("No tool has changed.")
    elif accept is None and any(pin.changed for pin in shown):
        warn("To accept a change: hermes-actors pins --accept TOOL")
