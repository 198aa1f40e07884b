"""Finding a running gateway, and talking to it. Blocking, so that these commands start quickly."""

import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import CONFIG_ERROR, ConfigError, GatewayError
from .._home import find_home
from .._observe.terminal import printable
from .._platform.sockets import connect_unix
from .._store.leases import Lease, Leases
from .._store.running import running_gateways
from .._version import __version__

_ANY_RELEASE = ("stop",)


def stranded_gateways() -> str | None:
    """Tell of the gateways that run on though their home was deleted, which only Linux shows.

    Their sockets went with the home, but each still holds its lease open.
    """
    pids = [f"pid {pid}" for pid in Leases(find_home()).stranded()]
    if not pids:
        return None
    return (
        f"the home {find_home()} was deleted under a running gateway ({', '.join(pids)}), which no "
        "command can reach now. End it with `kill`, and start it again"
    )


def choose_gateway(wanted: str | None, config: Path | None = None, *, may_guess: bool) -> Lease:
    """`wanted` is an id or a pid. Only a command that changes nothing `may_guess`."""
    running = running_gateways()
    candidates = [
        lease
        for lease in running
        if wanted in (None, lease.id, str(lease.pid))
        and (config is None or Path(lease.config or "").resolve() == config.expanduser().resolve())
    ]
    rows = "".join(f"\n  {describe(lease)}" for lease in candidates or running)
    if not running:
        raise GatewayError(
            stranded_gateways() or f"no gateway is running in {find_home()}. Start one with `run`"
        )
    if not candidates:
        raise ConfigError(f"no such gateway is running. These are:{rows}")
    if len(candidates) > 1 and not may_guess:
        raise ConfigError(f"several gateways are running. Pick one with --gateway ID:{rows}")
    if len(candidates) > 1:
        remark = (
            f"This is gateway {candidates[-1].id}, the newest. Pick one with --gateway ID:{rows}"
        )
        print(printable(remark), file=sys.stderr)
    return candidates[-1]


def ask_every_gateway(
    method: str, params: dict[str, Any], *, timeout: float
) -> dict[str, dict[str, Any]]:
    """Return the answers of this home's gateways, by id. One that does not answer is left out."""
    answers = {}
    for lease in running_gateways():
        with suppress(GatewayError):
            answers[lease.id] = request(lease, method, params, timeout=timeout)
    return answers


def describe(lease: Lease) -> str:
    since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(lease.started_at))
    return f"{lease.id}  pid {lease.pid}  since {since}  {lease.config or ''}".rstrip()


def request(
    lease: Lease, method: str, params: dict[str, Any], *, timeout: float | None
) -> dict[str, Any]:
    """The payloads of a call stay bytes, in both directions."""
    from .._protocol.codec import encode  # These bring msgspec, which `--help` does without.
    from .._protocol.jsonrpc import read_error
    from .._protocol.payloads import decode_own_message

    if lease.release != __version__ and method not in _ANY_RELEASE:
        raise GatewayError(
            f"the gateway {lease.id} is of release {lease.release}, and this command of "
            f"{__version__}. Restart it: `hermes-actors stop --gateway {lease.id}` ends it"
        )
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    try:
        with connect_unix(Leases(find_home()).socket_path(lease.id), timeout) as connection:
            connection.sendall(encode(message) + b"\n")
            with connection.makefile("rb") as lines:
                line = lines.readline()
    except OSError as error:
        raise GatewayError(f"the gateway {describe(lease)} does not answer: {error}") from None
    if not line.endswith(b"\n"):
        raise GatewayError(f"the gateway {lease.id} ended before it answered. It may have acted")
    response = decode_own_message(line)
    if "error" in response:
        failure = read_error(response["error"])
        raise ConfigError(failure.message) if failure.code == CONFIG_ERROR else failure
    return dict(response["result"])
