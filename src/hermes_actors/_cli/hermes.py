"""`bridge` and `surface`: one source on stdio, under the names that Hermes's own servers have."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import trio
import typer
from attrs import evolve

from .._config.loading import load_config
from .._config.variables import literal
from .._errors import ConfigError
from .._home import find_home
from .._observe.redaction import Redactor
from .._platform.pipes import claim_stdio
from .._program.serving import serve
from .._protocol.codec import Json
from .options import HermesHomeOption
from .stderr_log import logging_to_stderr

# Most calls in flight are `events_wait`, which costs next to nothing.
_MAX_CALLS = 100_000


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
    lists: dict[str, Sequence[object] | None] = {
        "platforms": platform,
        "conversations": conversation,
        "media_folders": media_folder,
    }
    entry: Json = {
        key: [literal(str(each)) for each in given] for key, given in lists.items() if given
    }
    entry |= {"name": "bridge", "type": "bridge", "read_only": read_only}
    _serve(entry, hermes_home, "hermes", agent, can_approve=can_approve)


def surface(
    hermes_home: HermesHomeOption = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="Hermes's, if `hermes` is not on PATH.")
    ] = None,
) -> None:
    entry = {"name": "hermes", "type": "hermes", "python": python and literal(python)}
    _serve(entry, hermes_home, "hermes-tools", "surface", can_approve=False)


def _serve(entry: Json, home: Path | None, name: str, agent: str, *, can_approve: bool) -> None:
    settings = {
        "naming": "bare",
        "tools": [entry | {"home": home and literal(str(home))}],
        "agents": {agent: {"can_approve": can_approve}},
        "limits": {"max_calls_in_flight": _MAX_CALLS},
    }
    config = evolve(load_config({"gateway": settings}), server_name=name)
    for why in config.refused.values():
        raise ConfigError(why)
    with logging_to_stderr(redactor := Redactor(config.secrets)), claim_stdio() as pipes:
        # With no control socket, so that it is not among the gateways that commands choose from.
        trio.run(lambda: serve(config, find_home(), redactor, load=None, stdio=pipes, agent=agent))
