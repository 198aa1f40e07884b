"""Our gateway beside its rivals and a direct connection, in interleaved rounds."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import chart, measures, routes
from benchmarks.gateway import Gateway
from benchmarks.measures import BIG, CPU, KILL_PATIENCE, P50, P99, RATE, RECOVERED, TOLD
from benchmarks.processes import scratch, within
from benchmarks.report import number, print_table, progress, ratio, spread, verdict
from benchmarks.routes import DIRECT, FASTMCP, HTTP, MODERN_HTTP, OURS, STDIO, WRITES, Route

ROUTES = [
    *(DIRECT, OURS[STDIO], WRITES, routes.HERMES, FASTMCP[STDIO]),
    *(OURS[HTTP], routes.SUPERGATEWAY, routes.MCP_PROXY, FASTMCP[HTTP]),
    *(OURS[MODERN_HTTP], FASTMCP[MODERN_HTTP]),
]
CHART = routes.HERE.parent / "docs/benchmarks.svg"
START = "Start, ms"

Samples = dict[Route, dict[str, list[float]]]


def measure(chosen: list[Route], rounds: int, seconds: float) -> Samples:
    samples: Samples = {route: defaultdict(list) for route in chosen}

    def record(route: Route, figures: dict[str, float]) -> None:
        for name, figure in figures.items():
            samples[route][name].append(figure)

    with scratch() as folder:
        gateways = []
        for route in chosen:
            progress(f"Starting and warming {route}")
            gateways.append(gateway := Gateway(route, {"bench": routes.ECHO_SERVER}, folder))
            with within(60):
                gateway.wait_ready()
            measures.small_calls(gateway, seconds)
            measures.big_result(gateway)
        for turn in range(rounds):
            progress(f"Round {turn + 1} of {rounds}")
            for it in gateways[:: -1 if turn % 2 else 1]:
                record(it.route, measures.small_calls(it, seconds) | measures.big_result(it))
        # Last, since a gateway may not recover.
        progress("Killing servers")
        for _ in range(rounds):
            for it in gateways:
                if it.route == DIRECT:
                    record(DIRECT, {START: measures.server_start(folder)})
                elif math.inf not in samples[it.route][RECOVERED]:
                    record(it.route, measures.server_killed(it))
    return samples


def rivals_on(front: str, samples: Samples) -> list[Route]:
    return [it for it in samples if it.front == front and it != DIRECT and not it.is_ours]


def speed_targets(samples: Samples) -> Iterator[list[str]]:
    def row(ours: Route, figure: str, target: float, rival: Route | None = None) -> list[str]:
        rivals = rivals_on(ours.front, samples)
        rival = rival or min(rivals, key=lambda it: median(samples[it][figure]))
        value, text = ratio(samples[ours][figure], samples[rival][figure])
        front = ours.front + ", writes" * (ours == WRITES)
        cells = [front, figure.split(", µs")[0].removesuffix(", ms"), f"{text} {rival.gateway}'s"]
        if figure == RATE:
            return [*cells, f"at least {target:g}x", verdict(value >= target)]
        return [*cells, f"at most {target:g}x", verdict(value <= target)]

    for ours, least in (OURS[STDIO], 7), (WRITES, 5):
        for figure, target in (RATE, least), (P50, 0.5), (P99, 1):
            yield row(ours, figure, target, routes.HERMES)
    yield row(OURS[HTTP], RATE, 1, routes.MCP_PROXY)
    for front in (HTTP, MODERN_HTTP):  # Supergateway speaks only the first of these.
        yield row(OURS[front], RATE, 3, FASTMCP[front])
        yield row(OURS[front], RATE, 1.3, routes.SUPERGATEWAY)
    yield from (row(ours, BIG, 1) for ours in OURS.values())


def kill_targets(samples: Samples) -> Iterator[list[str]]:
    start = median(samples[DIRECT][START])
    for front, route in OURS.items():
        for what, figure, bound, target in [
            ("Server killed: caller told", TOLD, 20, "20"),
            ("Server killed: next call succeeds", RECOVERED, start + 50, f"{number(start)} + 50"),
        ]:
            taken = median(times := samples[route][figure])
            is_met = taken <= bound and math.inf not in times
            yield [front, what, f"{number(taken)} ms", f"within {target} ms", verdict(is_met)]


def print_report(samples: Samples) -> None:
    def print_figures(names: list[str], of: list[Route]) -> None:
        rows = ([it.gateway, it.front, *(spread(samples[it][n]) for n in names)] for it in of)
        print_table(["Gateway", "Front", *names], rows)

    targets = [*(speed_targets(samples) if rivals_on(STDIO, samples) else ())]
    print_table(["Front", "What", "Ours", "Target", "Verdict"], [*targets, *kill_targets(samples)])
    print_figures([P50, P99, RATE, CPU, BIG], list(samples))
    print_figures([TOLD, RECOVERED], [route for route in samples if route != DIRECT])
    print(f"The server starts in {spread(samples[DIRECT][START])} ms.", end=" ")
    print(f'"Never" is not within {KILL_PATIENCE} s of the kill.')


def draw(samples: Samples) -> str:
    def panel(front: str, figure: str) -> chart.Panel:
        ours = [it for it in samples if it.is_ours and it.front == front]
        return {it.gateway: samples[it][figure] for it in [*ours, *rivals_on(front, samples)]}

    notes = {RATE: "Longer is better", P50: "One call at a time; shorter is better"}
    return chart.draw(
        {
            (f"{front.split()[0]}: {figure.lower()}", note): panel(front, figure)
            for figure, note in notes.items()
            for front in (STDIO, HTTP)
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round, as a trial")
    parser.add_argument("--alone", action="store_true", help="leave the rivals out")
    parser.add_argument("--chart", type=Path, help="a full run draws docs/benchmarks.svg")
    options = parser.parse_args()
    chosen = [it for it in ROUTES if it.is_ours or it == DIRECT] if options.alone else ROUTES
    # After five kills in the middle of one tool, our breaker would refuse to call it.
    samples = measure(chosen, *((1, 0.3) if options.quick else (5, 1.5)))
    print_report(samples)
    if path := options.chart or (None if options.quick or options.alone else CHART):
        path.write_text(draw(samples), encoding="utf-8")


if __name__ == "__main__":
    main()
