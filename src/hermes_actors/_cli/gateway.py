"""`stop`, `restart`, `reload` and `logs`."""

import json
import os
import sys
import time
import webbrowser
from contextlib import suppress
from pathlib import Path

from .._addresses import source_name
from .._errors import ConfigError, GatewayError
from .._gateway.changes import Change
from .._home import find_home
from .._observe.logfile import journal_path, log_path, read_tail, shared_log_path
from .._observe.terminal import printable
from .._store.leases import Leases
from .control import choose_gateway, request
from .login_prompt import has_browser
from .output import console, plain, print_json

_PATIENCE_SECONDS = 10
# A stop waits for a token that is being refreshed, which may take two minutes.
_STOP_SECONDS, _STOP_POLL_SECONDS = 180, 0.05
_FOLLOW_SECONDS = 0.2


def restart_server(name: str, gateway: str | None, config: Path | None, *, as_json: bool) -> int:
    lease = choose_gateway(gateway, config, may_guess=False)
    status = request(lease, "restart", {"name": name}, timeout=60)
    is_up = status["state"] == "running"
    if as_json:
        print_json(status)
    elif is_up:
        print(
            printable(f"Restarted {name}" + (f" as pid {status['pid']}." if status["pid"] else "."))
        )
    else:
        print(
            printable(f"{name} is not back yet. It {status['last_error'] or 'is still starting'}")
        )
    return 0 if is_up else 1


def stop_gateway(gateway: str | None, config: Path | None) -> None:
    lease, leases = choose_gateway(gateway, config, may_guess=False), Leases(find_home())
    with suppress(GatewayError):  # It may be gone before it has answered.
        request(lease, "stop", {}, timeout=_PATIENCE_SECONDS)
    deadline = time.monotonic() + _STOP_SECONDS
    while leases.is_alive(lease.id):
        if time.monotonic() > deadline:
            raise GatewayError(
                f"the gateway with pid {lease.pid} has not ended in {_STOP_SECONDS} s"
            )
        time.sleep(_STOP_POLL_SECONDS)
    print(f"Stopped gateway {lease.id}.")


def reload_gateway(gateway: str | None, config: Path | None, *, as_json: bool) -> int:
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


def print_log(name: str, lines: int, *, follow: bool, as_json: bool) -> None:
    path = log_path(find_home(), source_name(name))
    own = {"gateway": journal_path(find_home()), "shared": shared_log_path(find_home())}
    if name in own and not path.exists():
        path = own[name]
    elif not path.exists():
        known = ", ".join([*sorted(each.stem for each in path.parent.glob("*.log")), "gateway"])
        raise ConfigError(f"there is no log of {name!r}. There are logs of: {known}")
    seen = _place(path)  # First, so that a line written meanwhile is not skipped.
    tail = read_tail(path, lines)
    if as_json and not follow:
        print_json(tail)
        return
    show = json.dumps if as_json else printable
    for line in tail:
        print(show(line), flush=True)
    while follow:
        time.sleep(_FOLLOW_SECONDS)
        if (now := _place(path)) != seen and now[1]:
            with path.open("rb") as file:
                file.seek(seen[1] if now[0] == seen[0] and now[1] > seen[1] else 0)
                for line in file.read().decode(errors="replace").splitlines():
                    print(show(line), flush=True)
                now = now[0], file.tell()
        seen = now


def _place(path: Path) -> tuple[int, int]:
    try:
        status = os.stat(path)
    except FileNotFoundError:  # For a moment, as it is rotated.
        return 0, 0
    return status.st_ino, status.st_size


def open_console(gateway: str | None, config: Path | None, *, as_json: bool) -> None:
    link = request(choose_gateway(gateway, config, may_guess=True), "console", {}, timeout=30)
    if as_json:
        print_json(link)
        return
    print(link["url"], flush=True)
    print(f"This link works once, within {link['seconds'] // 60} minutes.", file=sys.stderr)
    if sys.stdout.isatty() and has_browser():
        with suppress(webbrowser.Error, OSError):
            webbrowser.open(link["url"])
