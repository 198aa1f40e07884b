"""Our gateway's memory and commands, and how its costs grow with servers, tools and clients."""

import argparse
import gc
import resource
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.gateway import Gateway
from benchmarks.measures import CPU, P50, milliseconds_since, small_calls
from benchmarks.processes import scratch, within
from benchmarks.report import number, print_table, progress, ratio, spread, verdict
from benchmarks.routes import ECHO_SERVER, HTTP, OUR_COMMAND, OURS, STDIO, environment

START, LISTING, MEMORY = "Start-up, ms", "Listing, ms", "Memory, MB"
NOISE = 1.25
"""What "flat" and "linear" allow for."""


class Size(NamedTuple):
    servers: int = 20
    tools: int = 100
    clients: int = 0
    front: str = STDIO


# The stdio front costs least, so it hides the least.
GROWTHS = {
    "20 to 200 servers": (Size(), Size(servers=200, tools=1000)),
    "1,000 to 10,000 tools": (Size(tools=1000), Size(tools=10_000)),
    "100 to 1,000 clients": (Size(clients=100, front=HTTP), Size(clients=1000, front=HTTP)),
}


def start(size: Size, folder: Path, stack: ExitStack) -> tuple[Gateway, float]:
    """With the milliseconds until every tool is listed, and every client has its stream."""
    server = [*ECHO_SERVER, str(size.tools // size.servers)]
    began = time.perf_counter()
    gateway = Gateway(OURS[size.front], {f"s{n}": server for n in range(size.servers)}, folder)
    with within(120):
        gateway.wait_ready(size.tools)
        for _ in range(size.clients):
            client = stack.enter_context(closing(gateway.connect()))
            stack.enter_context(client.open_stream())
    return gateway, milliseconds_since(began)


def memory(gateway: Gateway) -> float:
    """The resident megabytes of the gateway and its helpers, such as the reaper."""
    family: list[psutil.Process] = [gateway.usage, *gateway.usage.children(recursive=True)]
    own = [process for process in family if ECHO_SERVER[-1] not in process.cmdline()]
    return sum(process.memory_info().rss for process in own) / 1e6


def listing(gateway: Gateway, size: Size) -> float:
    began = time.perf_counter()
    with within(60):
        if (listed := len(gateway.client.list_tools())) != size.tools:
            raise SystemExit(f"{listed} tools were listed, not {size.tools}.")
    return milliseconds_since(began)


def measure(sizes: tuple[Size, Size], seconds: float) -> list[dict[str, float]]:
    """One round. The two gateways run side by side, and take turns."""
    with scratch() as folder, ExitStack() as stack:
        gateways, start_ups = zip(*(start(size, folder, stack) for size in sizes), strict=True)
        turns = [
            [
                small_calls(gateway, seconds)
                | {LISTING: median(listing(gateway, size) for _ in range(3))}
                for gateway, size in zip(gateways, sizes, strict=True)
            ]
            for _ in range(3)
        ]
        return [
            {name: median(turn[at][name] for turn in turns) for name in (P50, CPU, LISTING)}
            | {START: start_ups[at], MEMORY: memory(gateways[at])}
            for at in (0, 1)
        ]


def footprint(runs: int, seconds: float) -> Iterator[list[str]]:
    """Of a gateway with 20 servers that has been under load."""
    with scratch() as folder, ExitStack() as stack:
        for front in (STDIO, HTTP):
            gateway, _ = start(Size(front=front), folder, stack)
            small_calls(gateway, seconds)
            yield under(f"Memory with 20 servers, {front.split()[0]}", [memory(gateway)], 110, "MB")
        for word, expected in {"--help": "Usage", "tree": "s19"}.items():
            taken = [command(word, expected, gateway) for _ in range(runs)]
            yield under(f"`{word}`", taken, 300, "ms")


def command(word: str, expected: str, gateway: Gateway) -> float:
    began = time.perf_counter()
    with within(60):
        output = subprocess.check_output([OUR_COMMAND, word], env=environment(gateway.folder))
    if expected not in output.decode():
        raise SystemExit(f"`{word}` did not print {expected!r}: {output[:500]!r}")
    return milliseconds_since(began)


def under(what: str, samples: list[float], bound: float, unit: str) -> list[str]:
    is_met = median(samples) < bound
    return [what, f"{spread(samples)} {unit}", f"under {bound:g} {unit}", verdict(is_met)]


def growth_rows(growth: str, rounds: list[list[dict[str, float]]]) -> Iterator[list[str]]:
    for name, factor in {P50: 1, CPU: 1, START: 10, LISTING: 10, MEMORY: 10}.items():
        small, large = ([each[at][name] for each in rounds] for at in (0, 1))
        (value, text), bound = ratio(large, small), factor * NOISE
        figures = [number(median(small)), number(median(large)), text]
        yield [growth, name, *figures, f"at most {bound:g}x", verdict(value <= bound)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round, as a trial")
    count, seconds = (1, 0.2) if parser.parse_args().quick else (3, 0.6)
    gc.disable()  # Or this client's collections would count against a long list.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # Three for each client.
    fixed, rounds = list(footprint(3 * count, 5 * seconds)), {}
    for growth, sizes in GROWTHS.items():
        progress(growth)
        rounds[growth] = [measure(sizes, seconds) for _ in range(count)]
    few, many = GROWTHS[by_servers := "20 to 200 servers"]
    added = many.servers - few.servers
    further = [(large[MEMORY] - small[MEMORY]) / added for small, large in rounds[by_servers]]
    fixed.append(under("Memory for each further server", further, 0.5, "MB"))
    print_table(["What", "Ours", "Target", "Verdict"], fixed)
    rows = (row for growth in GROWTHS for row in growth_rows(growth, rounds[growth]))
    print_table(["Growth", "What", "From", "To", "Ratio", "Target", "Verdict"], rows)


if __name__ == "__main__":
    main()
