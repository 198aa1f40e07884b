"""What is measured of a gateway with the echo server behind it."""

import math
import time
from pathlib import Path

from benchmarks.clients import IN_FLIGHT, latency, text_of, throughput
from benchmarks.gateway import Gateway
from benchmarks.processes import Late, wait_for, within
from benchmarks.routes import DIRECT, ECHO_SERVER
from hermes_actors.testing import kill

P50, P99, RATE, CPU = "p50, µs", "p99, µs", f"Calls/s, {IN_FLIGHT} in flight", "CPU, µs a call"
BIG, TOLD, RECOVERED = "10 MB result, ms", "Caller answered, ms", "Next call succeeds, ms"
KILL_PATIENCE = 5

_BIG_SIZE = 10_000_000
_SETTLE = 0.1  # For work that a gateway puts off, such as records, to end before the next's turn.


def milliseconds_since(began: float) -> float:
    return (time.perf_counter() - began) * 1e3


def small_calls(gateway: Gateway, seconds: float) -> dict[str, float]:
    gateway.client.drop_idle()
    with within(60 + 2 * seconds):
        p50, p99 = latency(gateway.client, gateway.tool("echo"), seconds / 3)
        before = gateway.cpu_seconds()
        rate, calls = throughput(gateway.client, gateway.tool("echo"), seconds)
    time.sleep(_SETTLE)
    return {P50: p50, P99: p99, RATE: rate, CPU: (gateway.cpu_seconds() - before) / calls * 1e6}


def big_result(gateway: Gateway) -> dict[str, float]:
    began = time.perf_counter()
    with within(60):
        response = gateway.call("big", size=_BIG_SIZE)
    taken = milliseconds_since(began)
    if (text_of(response) or "").count("x") != _BIG_SIZE:
        raise SystemExit(f"{gateway.route} spoilt a large result: {str(response)[:500]}")
    time.sleep(_SETTLE)
    return {BIG: taken}


def server_killed(gateway: Gateway) -> dict[str, float]:
    """Both times count from the kill, which comes in the middle of a call."""
    (note := gateway.folder / "held").write_text("")
    gateway.client.drop_idle()
    held = gateway.start_call("hold", path=str(note))
    with within(30):
        pid = int(wait_for(note.read_text))
    times = dict.fromkeys([TOLD, RECOVERED], math.inf)
    began = time.perf_counter()
    kill(pid)
    try:
        with within(KILL_PATIENCE):
            response = gateway.client.response_to(held)
            times[TOLD] = milliseconds_since(began)
            gateway.wait_recovered()
            times[RECOVERED] = milliseconds_since(began)
    except (Late, ConnectionError):
        return times
    if gateway.route.is_ours and "outcome_unknown" not in str(response):
        raise SystemExit(f"{gateway.route} did not report the kill: {str(response)[:500]}")
    return times


def server_start(scratch: Path) -> float:
    """Milliseconds from its spawning to its answer to `initialize`, with no gateway."""
    began = time.perf_counter()
    with within(30), (server := Gateway(DIRECT, {"bench": ECHO_SERVER}, scratch)).process:
        server.connect()
        return milliseconds_since(began)
