"""Latency and calls per second through the stdio front, beside the same server with no gateway."""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SERVER = [sys.executable, str(Path(__file__).with_name("echo_server.py"))]
IN_FLIGHT = 32


class Client:
    """Blocking and bare, to leave the cores to the processes that are measured."""

    def __init__(self, process: subprocess.Popen, tool: str) -> None:
        self._process = process
        self._tool = tool
        self._ids = itertools.count()
        offer = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {}}
        self._send("initialize", offer)
        process.stdout.readline()

    def start_call(self) -> None:
        self._send("tools/call", {"name": self._tool, "arguments": {"text": "hello"}})

    def finish_call(self) -> None:
        response = json.loads(self._process.stdout.readline())
        if response.get("result") != {"content": [{"type": "text", "text": "hello"}]}:
            raise SystemExit(f"A call failed: {response}")

    def _send(self, method: str, params: dict) -> None:
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        self._process.stdin.flush()


def latencies(client: Client, calls: int) -> list[float]:
    """Microseconds for each of so many calls, one at a time."""
    taken = []
    for _ in range(calls):
        began = time.perf_counter()
        client.start_call()
        client.finish_call()
        taken.append((time.perf_counter() - began) * 1e6)
    return taken


def calls_per_second(client: Client, calls: int) -> float:
    began = time.perf_counter()
    for number in range(calls + IN_FLIGHT):
        if number >= IN_FLIGHT:
            client.finish_call()
        if number < calls:
            client.start_call()
    return calls / (time.perf_counter() - began)


def measure(command: list[str], tool: str, calls: int, home: str) -> tuple[float, float, float]:
    env = os.environ | {"HERMES_ACTORS_HOME": home}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, **pipes) as process:
        client = Client(process, tool)
        latencies(client, 200)  # To warm up.
        percentiles = statistics.quantiles(latencies(client, calls), n=100)
        return percentiles[49], percentiles[98], calls_per_second(client, 5 * calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=4000, help="calls in each latency run")
    parser.add_argument("--rounds", type=int, default=5, help="interleaved runs; medians count")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "config.json")
        config.write_text(json.dumps({"mcp_servers": {"bench": {"command": SERVER}}}))
        gateway = [sys.executable, "-m", "hermes_actors", "run", "--stdio", "--config", str(config)]
        routes = {"no gateway": (SERVER, "echo"), "stdio front": (gateway, "mcp__bench__echo")}
        rounds = [
            {name: measure(*route, options.calls, home) for name, route in routes.items()}
            for _ in range(options.rounds)
        ]
    print(f"| Route | p50, µs | p99, µs | Calls/s, {IN_FLIGHT} in flight |\n|---|---|---|---|")
    for name in routes:
        medians = map(statistics.median, zip(*(each[name] for each in rounds), strict=True))
        print(f"| {name} |", *(f"{figure:,.0f} |" for figure in medians))


if __name__ == "__main__":
    main()
