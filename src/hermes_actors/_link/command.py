"""From the command line and the environment to a running link."""

import os
from collections.abc import Sequence
from pathlib import Path

from .._config.hosts.locating import locate
from .._config.origin import user_home
from .._home import LAST_STORE_VARIABLE, STORE_VARIABLE, find_home
from .._platform.allocator import give_back_large_blocks
from .._protocol.values import Json
from .._store.running import newest_gateway
from .finding import Finder
from .link import Link
from .memory import Memory

_OPTIONS = {
    "-c": "config",
    "--config": "config",
    "--agent": "agent",
    "--source": "source",
    "--store": "store",
}


def read_options(arguments: Sequence[str]) -> dict[str, str] | None:
    """Return `None` for a command line that is left to Typer: help, a mistake or a rare form."""
    options, words = {}, iter(arguments)
    for word in words:
        flag, equals, attached = word.partition("=") if word.startswith("--") else (word, "", "")
        value = attached if equals else next(words, None)
        if flag not in _OPTIONS or value is None or (flag == "--store" and not value.strip()):
            return None
        options[_OPTIONS[flag]] = value
    return options


def connect(
    config: str | None = None,
    agent: str | None = None,
    source: str | None = None,
    store: str | None = None,
) -> None:
    """Carry stdin and stdout until the client hangs up. Raises `GatewayError`."""
    give_back_large_blocks()
    path, variables = _choose_gateway(None if config is None else Path(config), store)
    finder = Finder(find_home(), path, variables)
    Link(finder, _greeting(agent, source), Memory(is_for_one_source=source is not None)).run()


def _choose_gateway(config: Path | None, store: str | None) -> tuple[Path | None, dict[str, str]]:
    """Return its file, or `None` for the one in the store; and the variables to start it with.

    Unless a store is given, the next gateway has the store of the one that runs here now.
    """
    variables = {}
    if store := store or os.environ.get(STORE_VARIABLE, "").strip():
        variables[STORE_VARIABLE] = store
    elif (lease := newest_gateway(config)) and lease.store:
        if config is not None:  # Its file may name a store, which only the gateway can read.
            variables[LAST_STORE_VARIABLE] = lease.store
        elif lease.config is None:
            variables[STORE_VARIABLE] = lease.store
    is_pushed = config is None and STORE_VARIABLE in variables
    return None if is_pushed else locate(config, os.environ, None).path, variables


def _greeting(agent: str | None, source: str | None) -> Json:
    try:
        folder = os.getcwd()
    except OSError:  # It has been deleted.
        folder = str(user_home(os.environ))
    environment, pid = dict(os.environ), os.getppid()
    return {"agent": agent, "source": source, "folder": folder, "env": environment, "pid": pid}
