"""`bridge` and `surface`: one source on stdio, under the names that Hermes's own servers have."""

from collections.abc import Sequence
from pathlib import Path

import trio
from attrs import evolve

from .._config.loading import load_config
from .._config.variables import literal
from .._errors import ConfigError
from .._home import find_home
from .._observe.redaction import Redactor
from .._platform.pipes import claim_stdio
from .._program.serving import serve
from .._protocol.codec import Json
from .stderr_log import logging_to_stderr

# Most of them are `events_wait`, which costs next to nothing.
_MAX_CALLS = 100_000


def serve_bridge(
    home: Path | None,
    *,
    platforms: list[str],
    conversations: list[str],
    media_folders: list[Path],
    read_only: bool,
    agent: str,
    can_approve: bool,
) -> None:
    lists: dict[str, Sequence[object]] = {
        "platforms": platforms,
        "conversations": conversations,
        "media_folders": media_folders,
    }
    entry: Json = {
        key: [literal(str(each)) for each in given] for key, given in lists.items() if given
    }
    entry |= {"name": "bridge", "type": "bridge", "read_only": read_only}
    _serve(entry, home, "hermes", agent, can_approve=can_approve)


def serve_surface(home: Path | None, python: str | None) -> None:
    entry = {"name": "hermes", "type": "hermes", "python": python and literal(python)}
    _serve(entry, home, "hermes-tools", "surface", can_approve=False)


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
