"""What a `connect` link costs: its memory, its time to a first list, and its calls a second."""

import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.clients import IN_FLIGHT, StdioClient, latency, text_of, throughput
from benchmarks.measures import milliseconds_since
from benchmarks.processes import scratch, wait_for, within
from benchmarks.report import print_table, ratio, spread, verdict
from benchmarks.routes import ECHO_SERVER, OUR_COMMAND, Setup, environment

STARTS, COLD_STARTS, ROUNDS, SECONDS = 20, 7, 5, 1.5
ECHO, LARGEST = "mcp__bench__echo", 57_000_000
FIRST_LIST, MEMORY = "From exec to the first list, ms", "Resident memory, MB"
MEMORY_AFTER, STARTER = (
    "The same after all the calls below, MB",
    "The same in the link that started the gateway, MB",
)
COLD = "With no gateway: to the remembered lists of ten servers, ms"
TARGETS = {COLD: 800, FIRST_LIST: 100, MEMORY: 15, MEMORY_AFTER: 15, STARTER: 15}


class Link:
    """A link that has shaken hands. The first one in a folder starts the gateway."""

    def __init__(self, config: Path, *words: str) -> None:
        self.process = subprocess.Popen(
            [OUR_COMMAND, *(words or ["connect"]), "--config", config],
            bufsize=1 << 16,
            cwd=config.parent,
            env=environment(config.parent),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.client = StdioClient(self.process)

    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def cpu_seconds(self) -> float:
        """The scheduler's count, since psutil's has steps of 10 ms."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(it.read_text().split()[0]) for it in threads) / 1e9


def start(config: Path) -> dict[str, float]:
    began = time.perf_counter()
    with (link := Link(config)).process:
        if ECHO not in link.client.list_tools():
            raise SystemExit("The link did not list the server's tools.")
        return {
            FIRST_LIST: milliseconds_since(began),
            "The link's CPU until then, ms": link.cpu_seconds() * 1e3,
            MEMORY: link.megabytes(),
        }


def cold_starts(folder: Path) -> list[float]:
    """The first start is not counted, since it has no lists to remember."""
    servers = {f"server{number}": ECHO_SERVER for number in range(10)}
    setup, taken = Setup(servers, folder, port=None, timeout=None), []
    config = setup.file({"mcp_servers": setup.entries()})
    for _ in range(COLD_STARTS + 1):
        began = time.perf_counter()
        with (link := Link(config)).process:
            if len(link.client.list_tools()) != 3 * len(servers):
                raise SystemExit("The link's first list was not whole.")
            taken.append(milliseconds_since(began))
        subprocess.run(
            [OUR_COMMAND, "stop"], env=environment(folder), capture_output=True, check=True
        )
    return taken[1:]


def beside_stdio(config: Path) -> tuple[float, str]:
    """The calls a second through `connect --source`, as a share of the stdio front's."""
    ways = [
        Link(config, *words, "--source", "bench") for words in (["connect"], ["run", "--stdio"])
    ]
    rates = {way: [] for way in ways}
    for turn in range(ROUNDS + 1):
        for way in ways[:: -1 if turn % 2 else 1]:
            rates[way].append(throughput(way.client, "echo", SECONDS)[0])
            time.sleep(0.2)
    return ratio(*(each[1:] for each in rates.values()))


def calls(link: Link) -> dict[str, float]:
    p50, _ = latency(link.client, ECHO, SECONDS / 3)
    before = link.cpu_seconds()
    rate, count = throughput(link.client, ECHO, SECONDS)
    cpu = (link.cpu_seconds() - before) / count * 1e6
    return {
        "p50, µs": p50,
        f"Calls/s, {IN_FLIGHT} in flight": rate,
        "The link's CPU, µs a call": cpu,
    }


def large_result(link: Link, size: int) -> dict[str, float]:
    began, before = time.perf_counter(), link.cpu_seconds()
    response = link.client.response_to(link.client.start_call("mcp__bench__big", size=size))
    taken, cpu = milliseconds_since(began), (link.cpu_seconds() - before) * 1e3
    if (text_of(response) or "").count("x") != size:
        raise SystemExit(f"A large result was spoilt: {str(response)[:500]}")
    name = f"{size // 1_000_000} MB result"
    return {f"{name}, ms": taken, f"The link's CPU for a {name}, ms": cpu}


def main() -> None:
    samples = defaultdict(list)

    def note(figures: dict[str, float]) -> None:
        for name, value in figures.items():
            samples[name].append(value)

    with scratch() as folder, within(300):
        (cold := folder / "cold").mkdir()
        samples[COLD] = cold_starts(cold)
        setup = Setup({"bench": ECHO_SERVER}, folder, port=None, timeout=None)
        starter = Link(config := setup.file({"mcp_servers": setup.entries()}))
        wait_for(lambda: ECHO in starter.client.list_tools())
        for _ in range(STARTS):
            note(start(config))
        note({STARTER: starter.megabytes()})
        link = Link(config)
        for _ in range(ROUNDS):
            figures = calls(link) | large_result(link, 10_000_000) | large_result(link, LARGEST)
            link.client.list_tools()  # By its answer, the link has let the result go.
            note({MEMORY_AFTER: link.megabytes()} | figures)
        share, text = beside_stdio(config)

    def row(name: str) -> list[str]:
        if (target := TARGETS.get(name)) is None:
            return [name, spread(samples[name]), "", ""]
        is_met = statistics.median(samples[name]) <= target
        return [name, spread(samples[name]), f"at most {target}", verdict(is_met)]

    beside = ["Calls/s with `--source`, to the stdio front's", text, "at least 0.85x"]
    rows = [*map(row, samples), [*beside, verdict(share >= 0.85)]]
    print_table(["What", "A link", "Target", "Verdict"], rows)


if __name__ == "__main__":
    main()
