"""`tree`. It is run often, so it imports only what the case in hand needs."""

import gc
import json
import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from .._errors import ConfigError, GatewayError
from .._home import STORE_VARIABLE
from .._store.running import running_gateways
from .control import choose_gateway, request
from .drawing import Actor, draw_replicas, draw_tree
from .options import ConfigOption, GatewayOption, JsonOption, StoreOption

_PATIENCE_SECONDS = 10
_REFRESH_SECONDS = 1


def print_tree(
    watch: Annotated[bool, typer.Option("--watch", help="Show it anew every second.")] = False,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    # Without this, the exit spends a seventh of the command's time collecting Typer's modules.
    gc.freeze()
    with ExitStack() as stack:
        fetch = _fetcher(gateway, config, stack)
        if not watch:
            print(json.dumps(fetch(), indent=2) if as_json else _draw(fetch()))
        elif sys.stdout.isatty() and not as_json:
            _watch_in_place(fetch)
        while watch:
            print(json.dumps(fetch()) if as_json else _draw(fetch()), flush=True)
            time.sleep(_REFRESH_SECONDS)


def _watch_in_place(fetch: Callable[[], Actor]) -> None:
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False, redirect_stdout=False) as live:
        while True:
            live.update(Text.from_ansi(_draw(fetch())), refresh=True)
            time.sleep(_REFRESH_SECONDS)


def _fetcher(gateway: str | None, config: Path | None, stack: ExitStack) -> Callable[[], Actor]:
    """A gateway that runs here knows of its replicas. With none, the store is asked."""
    url = os.environ.get(STORE_VARIABLE, "").strip()
    running = [lease for lease in running_gateways() if url in ("", lease.store)]
    if running and gateway in (None, *(key for it in running for key in (it.id, str(it.pid)))):
        lease = choose_gateway(gateway or (running[-1].id if url else None), config, may_guess=True)
        return lambda: _only(gateway, request(lease, "tree", {}, timeout=_PATIENCE_SECONDS))

    from .._store.tables import replicas
    from .lookup import find_store, open_database

    if (store := find_store(config)) is None:
        choose_gateway(gateway, config, may_guess=True)  # Its error names the running ones.
    database = stack.enter_context(open_database(store))

    def from_the_store() -> Actor:
        if not (trees := database.run_blocking(replicas.trees)):
            raise GatewayError("no replica is running on this store")
        return _only(gateway, trees[0] | {"replicas": trees, "store_error": None})

    return from_the_store


def _only(gateway: str | None, tree: Actor) -> Actor:
    if gateway is None or "replicas" not in tree:
        return tree
    for replica in tree["replicas"]:
        if gateway in (replica["gateway"], str(replica["pid"])):
            return {**tree, **replica} | {"replicas": [replica]}
    known = ", ".join(replica["gateway"] for replica in tree["replicas"])
    raise ConfigError(f"no such replica is running. These are: {known}")


def _draw(tree: Actor) -> str:
    return draw_replicas(tree) if "replicas" in tree else draw_tree(tree)
