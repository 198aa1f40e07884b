"""`tree`."""

import json
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from rich.console import Group, RenderableType
from rich.live import Live

from .._errors import ConfigError, GatewayError
from .._home import STORE_VARIABLE
from .._wire.codec import Json
from .output import console, draw_tree, plain, print_json
from .running import choose_gateway, request, running_gateways

_PATIENCE_SECONDS = 10
_REFRESH_SECONDS = 1


def print_tree(gateway: str | None, config: Path | None, *, watch: bool, as_json: bool) -> None:
    with ExitStack() as stack:
        fetch, out = _fetcher(gateway, config, stack), console()
        if watch and out.is_terminal and not as_json:
            with Live(console=out, auto_refresh=False) as live:
                while True:
                    live.update(_draw(fetch()), refresh=True)
                    time.sleep(_REFRESH_SECONDS)
        while watch:
            print(json.dumps(fetch()), flush=True) if as_json else out.print(_draw(fetch()))
            time.sleep(_REFRESH_SECONDS)
        print_json(fetch()) if as_json else out.print(_draw(fetch()))


def _fetcher(gateway: str | None, config: Path | None, stack: ExitStack) -> Callable[[], Json]:
    """A gateway that runs here knows of its replicas. With none, the store is asked."""
    url = os.environ.get(STORE_VARIABLE, "").strip()
    running = [lease for lease in running_gateways() if url in ("", lease.store)]
    if running and gateway in (None, *(key for it in running for key in (it.id, str(it.pid)))):
        lease = choose_gateway(gateway or (running[-1].id if url else None), config, may_guess=True)
        return lambda: _only(gateway, request(lease, "tree", {}, timeout=_PATIENCE_SECONDS))

    from .._store import replicas
    from .stores import find_store, open_database

    if (store := find_store(config)) is None:
        choose_gateway(gateway, config, may_guess=True)  # It says which there are.
    database = stack.enter_context(open_database(store))

    def from_the_store() -> Json:
        if not (trees := database.run_blocking(replicas.trees)):
            raise GatewayError("no replica is running on this store")
        return _only(gateway, trees[0] | {"replicas": trees, "store_error": None})

    return from_the_store


def _only(gateway: str | None, tree: Json) -> Json:
    if gateway is None or "replicas" not in tree:
        return tree
    for replica in tree["replicas"]:
        if gateway in (replica["gateway"], str(replica["pid"])):
            return {**tree, **replica} | {"replicas": [replica]}
    known = ", ".join(replica["gateway"] for replica in tree["replicas"])
    raise ConfigError(f"no such replica is running. These are: {known}")


def _draw(tree: Json) -> RenderableType:
    if "replicas" not in tree:
        return draw_tree(tree)
    parts: list[RenderableType] = []
    for it in tree["replicas"]:
        version = f", configuration {it['config_version']}" if it["config_version"] else ""
        parts.append(plain(f"Replica {it['gateway']} on {it['host']}{version}", "bold"))
        if it["config_error"]:
            parts.append(plain(f"It refuses {it['refused_version']}: {it['config_error']}", "red"))
        parts += [draw_tree(it), ""]
    if tree["store_error"]:
        parts += [plain(f"Other replicas are not shown: {tree['store_error']}", "red"), ""]
    return Group(*parts[:-1])
