"""`stop`, `restart`, `reload` and `console`: orders for a running gateway."""

import sys
import time
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from .._errors import GatewayError
from .._gateway.changes import Change
from .._home import find_home
from .._store.leases import Leases
from .control import choose_gateway, request
from .options import ConfigOption, GatewayOption, JsonOption
from .output import console, plain, print_json, say, warn

_PATIENCE_SECONDS = 10
# A stop waits for a token that is being refreshed, which may take two minutes.
_STOP_SECONDS, _STOP_POLL_SECONDS = 180, 0.05


def restart(
    name: str,
    project: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only this project's instances.")
    ] = None,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> int:
    lease = choose_gateway(gateway, config, may_guess=False)
    status = request(
        lease, "restart", {"name": name, "project": project and str(project.resolve())}, timeout=60
    )
    is_up = status["state"] in ("running", "idle")
    if as_json:
        print_json(status)
    elif status["state"] == "idle":
        say(f"{name} is not running. It starts when a client needs it.")
    elif is_up:
        say(f"Restarted {name}" + (f" as pid {status['pid']}." if status["pid"] else "."))
    else:
        say(f"{name} is not back yet. It {status['last_error'] or 'is still starting'}")
    return 0 if is_up else 1


def stop(
    when_idle: Annotated[
        bool, typer.Option("--when-idle", help="First wait for calls to end.")
    ] = False,
    gateway: GatewayOption = None,
    config: ConfigOption = None,
) -> None:
    lease, leases = choose_gateway(gateway, config, may_guess=False), Leases(find_home())
    with suppress(GatewayError):  # It may be gone before it has answered.
        request(
            lease,
            "stop",
            {"when_idle": when_idle},
            timeout=None if when_idle else _PATIENCE_SECONDS,
        )
    deadline = time.monotonic() + _STOP_SECONDS
    while leases.is_alive(lease.id):
        if time.monotonic() > deadline:
            raise GatewayError(
                f"the gateway with pid {lease.pid} has not ended in {_STOP_SECONDS} s"
            )
        time.sleep(_STOP_POLL_SECONDS)
    print(f"Stopped gateway {lease.id}.")


def reload(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> int:
    lease = choose_gateway(gateway, config, may_guess=False)
    changes = request(lease, "reload", {}, timeout=300)["changes"]
    if as_json:
        print_json(changes)
    else:
        for change in changes:
            console().print(plain(Change(**change)))
        if all(change["action"] == "warning" for change in changes):
            print("Nothing has changed.")
    return 1 if any(change["action"] in ("failed", "refused", "kept") for change in changes) else 0


def open_console(
    gateway: GatewayOption = None, config: ConfigOption = None, as_json: JsonOption = False
) -> None:
    from .._platform.terminal import has_browser  # It brings Trio, which is slow to import.

    opens_browser = not as_json and sys.stdout.isatty() and has_browser()
    chosen = choose_gateway(gateway, config, may_guess=True)
    link = request(chosen, "console", {"opens_browser": opens_browser}, timeout=30)
    if as_json:
        print_json(link)
        return
    print(link["url"], flush=True)
    if link["public_url"]:
        warn(f"From another machine, open this instead: {link['public_url']}")
    warn(f"This link works once, within {link['seconds'] // 60} minutes.")
    if not opens_browser and ".localhost:" in link["url"]:
        warn("If your browser does not find that name, as Safari may not, put 127.0.0.1 there.")
    if opens_browser:
        with suppress(webbrowser.Error, OSError):
            webbrowser.open(link["url"])
