"""The rows of the fault matrix. Each does one thing to a fresh gateway, and says what followed."""

import signal
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.clients import text_of
from benchmarks.gateway import Gateway
from benchmarks.measures import milliseconds_since
from benchmarks.processes import Late, survivors, wait_for, within
from benchmarks.routes import STDIO, Route
from hermes_actors.testing import FaultyServer, freeze, is_running, kill

PATIENCE = 8
"""Seconds that a gateway gets for any one thing."""
TIMEOUT = 3
"""Set as a gateway's timeouts in the trials where nothing else could end the wait."""
_FROZEN_PATIENCE = 35  # mcp-hangar's timeout is 30 s, and has no setting.


class Seen(NamedTuple):
    text: str
    is_sound: bool = True


def happens(action: Callable, seconds: float = PATIENCE):
    """What the action returns, or None if it hangs or the gateway hangs up."""
    with suppress(Late, ConnectionError), within(seconds):
        return action()
    return None


def start(route: Route, folder: Path, timeout=None, **faults) -> tuple[Gateway, FaultyServer]:
    server = FaultyServer(journal=folder / "journal", **faults)
    gateway = Gateway(route, {"faulty": server.command}, folder, timeout)
    with within(60):
        gateway.wait_ready()
        gateway.wait_recovered()
    return gateway, server


def serving_pid(server: FaultyServer) -> int:
    return server.received("tools/call")[-1].pid


def recovers(gateway: Gateway) -> bool:
    return bool(happens(lambda: gateway.wait_recovered() or True))


def kill_mid_call(route: Route, folder: Path) -> Seen:
    gateway, server = start(route, folder)
    ledger = folder / "ledger"
    call = gateway.start_call("write", path=str(ledger), line="once", seconds=2)
    with within(PATIENCE):
        wait_for(lambda: ledger.exists() and ledger.read_text())
    kill(serving_pid(server))
    response = happens(lambda: gateway.client.response_to(call))
    told = "no answer" if not response else "success" if text_of(response) else "an error"
    is_back = recovers(gateway)
    runs = len(ledger.read_text().splitlines())
    text = f"{told}; ran {'once' if runs == 1 else f'{runs} times'}" + "; stays down" * (
        not is_back
    )
    return Seen(text, told == "an error" and runs == 1 and is_back)


def twenty_kills(route: Route, folder: Path) -> Seen:
    gateway, server = start(route, folder)
    taken = []
    while len(taken) < 20:
        began = time.perf_counter()
        kill(pid := serving_pid(server))
        wait_for(lambda: not is_running(pid), pause=0.001)
        if not recovers(gateway):
            return Seen(f"stays down after kill {len(taken) + 1}", False)
        taken.append(milliseconds_since(began))
    return Seen(f"back each time, in {statistics.median(taken):,.0f} ms")


def frozen_server(route: Route, folder: Path) -> Seen:
    gateway, server = start(route, folder, TIMEOUT)
    with freeze(serving_pid(server)):
        began, call = time.perf_counter(), gateway.start_call("print", text="", stream="stderr")
        response = happens(lambda: gateway.client.response_to(call), _FROZEN_PATIENCE)
        taken = time.perf_counter() - began
    told = f"{'success' if text_of(response) else 'an error'} at {taken:.0f} s" if response else ""
    gateway.client.drop_idle()
    is_back, is_late = recovers(gateway), route.is_ours and taken > PATIENCE
    text = (told or f"no answer in {taken:.0f} s") + "; stays down when thawed" * (not is_back)
    return Seen(text, told.startswith("an error") and is_back and not is_late)


def never_starts(route: Route, folder: Path) -> Seen:
    if not route.takes_many_servers:
        return Seen("n/a: one server only")
    servers = {"sound": FaultyServer().command, "hung": FaultyServer(on_start="hang").command}
    gateway = Gateway(route, servers, folder, TIMEOUT)
    # The gateway's own start is within this wait.
    if happens(lambda: gateway.wait_ready() or gateway.echoes(), 3 * PATIENCE):
        return Seen("the other is served")
    return Seen("the other is not served", False)


def survives(route: Route, folder: Path, tool: str, steps: dict[str, dict]) -> Seen:
    """Each step is a call that must succeed, and leave the same process serving."""
    gateway, server = start(route, folder)
    pid = serving_pid(server)
    for what, arguments in steps.items():
        if not text_of(happens(partial(gateway.call, tool, **arguments)) or {}):
            return Seen(f"{what} costs the call" + "; stays down" * (not recovers(gateway)), False)
        if not happens(gateway.echoes) or serving_pid(server) != pid:
            return Seen(f"{what} costs the server", False)
    return Seen("unharmed")


def stdout_noise(route: Route, folder: Path) -> Seen:
    noise = {"text": "Listening...", "stray JSON": '{"level": "info"}'}
    return survives(route, folder, "print", {what: {"text": it} for what, it in noise.items()})


def stderr_flood(route: Route, folder: Path) -> Seen:
    return survives(route, folder, "flood_stderr", {"it": {"size": 10_000_000}})


def cancellation(route: Route, folder: Path) -> Seen:
    gateway, server = start(route, folder)
    call = gateway.start_call("sleep", seconds=60)
    with within(PATIENCE):
        (arrived,) = wait_for(lambda: server.received(tool="sleep"))
    notice = {"jsonrpc": "2.0", "method": "notifications/cancelled"}
    gateway.client.send(notice | {"params": {"requestId": call}})

    def is_cancelled() -> bool:
        ids = [it.message["params"]["requestId"] for it in server.received(notice["method"])]
        return arrived.message["id"] in ids

    if happens(lambda: wait_for(is_cancelled)):
        return Seen("reaches the server")
    return Seen("the server is not told", False)


def tool_errors(route: Route, folder: Path) -> Seen:
    gateway, server = start(route, folder)
    answers = [happens(partial(gateway.call, "fail", text=f"no luck {n}")) for n in range(10)]
    results = [(answer or {}).get("result", {}) for answer in answers]
    relayed = sum(
        bool(it.get("isError")) and f"no luck {n}" in str(it) for n, it in enumerate(results)
    )
    runs, is_open = len(server.received(tool="fail")), bool(happens(gateway.echoes))
    text = f"{relayed} relayed" + f", in {runs} runs" * (runs > 10)
    text += "; then other tools are refused" * (not is_open)
    return Seen(text, relayed == runs == 10 and is_open)


def left_after(stop: signal.Signals | None, route: Route, folder: Path) -> Seen:
    """The server outlives its stdin, and has a child in its own process group."""
    if not stop and route.front != STDIO:
        return Seen("n/a")
    gateway, _ = start(route, folder, ignore_eof=True, grandchild="group")
    if stop:
        gateway.process.send_signal(stop)
    else:
        gateway.process.stdin.close()
    happens(lambda: wait_for(lambda: not survivors(), pause=0.1))
    left = survivors()
    return Seen(f"{len(left)}" + ", itself too" * (gateway.process.pid in left), not left)


TRIALS = {
    "Killed during a write": kill_mid_call,
    "Killed 20 times": twenty_kills,
    "Frozen": frozen_server,
    "One of two never starts": never_starts,
    "Noise on stdout": stdout_noise,
    "10 MB on stderr": stderr_flood,
    "A call is cancelled": cancellation,
    "10 tool errors": tool_errors,
    "Processes left after EOF": partial(left_after, None),
    "Processes left after SIGTERM": partial(left_after, signal.SIGTERM),
    "Processes left after SIGKILL": partial(left_after, signal.SIGKILL),
}
