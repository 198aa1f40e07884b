"""Projects' servers at the top of our file, where every project sees them all.

Version 0.1.0 imported a project's server there, with the project as its `cwd`. It named a second
project's `db` as `db-2`.
"""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from ..._config.models import Config, Server

MOVE_THEM = (
    "Run `hermes-actors import`, which moves each into its project. If all projects are meant to "
    "see them, give them other names."
)


def own_name(name: str) -> str:
    return re.sub(r"-(?:[2-9]|[1-9]\d)\Z", "", name)


def find_misplaced(servers: Iterable[Server]) -> dict[str, Path]:
    """Return the project of each. Only a numbered name shows it, as no project's file is read."""
    plain = {it.name: it for it in servers if not it.inherit_env and it.connection == "per_client"}
    found: dict[str, Path] = {}
    for name, server in plain.items():
        first = plain.get(own_name(name))
        if first and server.cwd and server.cwd != first.cwd:
            found |= {it.name: Path(os.path.realpath(it.cwd)) for it in (first, server) if it.cwd}
    return found


def describe_misplaced(config: Config) -> str | None:
    found = [f"{name} ({project})" for name, project in find_misplaced(config.servers).items()]
    return f"every project sees these servers of single ones: {', '.join(found)}" if found else None
