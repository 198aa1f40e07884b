"""What a rule costs, what a flood costs another agent, and how soon a suspension holds."""

import os
import statistics
import subprocess
import sys
import time
import timeit
from contextlib import closing, contextmanager
from pathlib import Path

import trio
import yaml
from attrs import asdict

from benchmarks.processes import scratch
from benchmarks.report import print_table, verdict
from hermes_actors import load_config
from hermes_actors._catalog.conditions import Check
from hermes_actors._config.models import Limits
from hermes_actors._platform.limits import raise_file_limit
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import agents
from hermes_actors.testing import FaultyServer
from tests.replicas.cluster import eventually, open_replicas, push
from tests.support.gateway import open_web_gateway, report, write_config
from tests.support.peers import free_port
from tests.support.postgres import open_postgres
from tests.support.web import open_http
from tests.teams.flood import Flood, exchange, request, servers_for, tool_call
from tests.teams.people import post

RULES = {
    "{under: /data/bot}": "/data/bot/reports/2026/../q1.txt",
    "{domain: example.com}": "Ada <ada@example.com>, bob@example.com",
    "{one_of: [main, next]}": "next",
    "{matches: 'release/[0-9.]+'}": "release/1.2.3",
    "{min: 0, max: 100}": 50,
    "{schema: {type: array, maxItems: 3}}": [1, 2],
    "{under: /data, not: {under: /data/keys}}": "/data/bot/a.txt",
}
FLOODER, OTHER = "the-token-of-the-flooder", "the-token-of-the-other-one"
AGENTS = {"flooder": {"token": FLOODER}, "other": {"token": OTHER}}
KEYS = ("max_calls_in_flight", "max_tasks", "max_sessions", "max_connections")
# Each instance needs a server of its own in the file, so that limit alone is lowered.
LIMITS = {key: asdict(Limits())[key] for key in KEYS}
LIMITS |= {"max_instances": 32, "max_bytes_in_flight": 512 * 1024 * 1024}
CALLS, PAUSE_SECONDS, LARGE = 2000, 0.005, 60_000_000


def rules() -> None:
    rows = []
    for condition, value in RULES.items():
        rule = {"match": "*", "arguments": {"it": yaml.safe_load(condition)}}
        (read,) = load_config({"gateway": {"policies": [rule]}}).policies
        passes, arguments = (
            Check("it", read.arguments["it"]).passes,
            {"it": value, "text": "x", "n": 1},
        )
        assert passes(arguments)
        cost = min(timeit.repeat(lambda p=passes, a=arguments: p(a), number=10_000, repeat=5)) * 100
        rows.append([f"`{condition}`", f"{cost:.1f}", verdict(cost < 20)])
    print_table(["Condition", "µs", "Under 20 µs"], rows)


async def latencies(port: int, is_over=None) -> list[float]:
    """In milliseconds. Every call must succeed."""
    times, data = [], tool_call(OTHER, "slow.echo", text="hello")
    async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
        while not (is_over() if is_over else len(times) >= CALLS):
            began = time.perf_counter()
            answer = await exchange(stream, data)
            times.append((time.perf_counter() - began) * 1000)
            assert b'"text":"hello"' in answer, answer
            await trio.sleep(PAUSE_SECONDS)
    return times


@contextmanager
def flooder(what: str, port: int):
    """It has a process of its own, so that its work is not measured as the gateway's."""
    command = [sys.executable, "-m", "benchmarks.teams", what, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


async def act(what: str, port: int) -> None:
    if what == "limits":
        flood = Flood(port, FLOODER, LIMITS, result_bytes=LARGE)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(flood.run)
            while flood.refused.keys() != LIMITS.keys():  # noqa: ASYNC110
                await trio.sleep(0.1)
            await trio.sleep(5)
            print("ready", flush=True)
    elif what == "calls":
        flood = Flood(port, FLOODER, LIMITS, result_bytes=0)
        async with trio.open_nursery() as nursery:
            for _ in range(256):
                nursery.start_soon(flood.repeat, [tool_call(FLOODER, "slow.echo", text="")], True)
            await trio.sleep(2)
            print("ready", flush=True)
    else:
        rows = [{"n": 1}] * (LARGE // 10 if what == "ping" else 99_000)
        data = (
            request(FLOODER, "ping", {"rows": rows})
            if what == "ping"
            else tool_call(FLOODER, "slow.raw", result={}, rows=rows)
        )
        async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
            print("ready", flush=True)
            await trio.sleep(0.5)
            await exchange(stream, data)


async def floods(folder: Path) -> None:
    def row(name: str, times: list[float]) -> list[str]:
        p99 = statistics.quantiles(times, n=100)[-1]
        usual.append(p99)
        peak = next(
            it
            for it in Path(f"/proc/{gateway.pid}/status").read_text().splitlines()
            if "VmHWM" in it
        )
        figures = statistics.median(times), p99, p99 / usual[0], max(times)
        return [
            name,
            f"{len(times):,}",
            *(f"{it:.1f}" for it in figures),
            f"{int(peak.split()[1]) // 1024:,}",
        ]

    async with FaultyServer().listening("http") as remote:
        servers = servers_for(remote, LIMITS) | {"slow": FaultyServer().entry()}
        servers = {name: entry | {"lazy": True} for name, entry in servers.items()}
        await report("list-tools", "-c", write_config(folder, servers))
        async with open_web_gateway(folder, servers, agents=AGENTS, limits=LIMITS) as gateway:
            await latencies(gateway.port)
            usual: list[float] = []
            rows = [row("Nothing", await latencies(gateway.port))]
            for what, name in [
                ("rows", "Sends 198,000 values in one call"),
                ("ping", "Sends a `ping` of 60 MB in small rows"),
                ("calls", "Keeps 256 quick calls in flight"),
                ("limits", "Floods every limit at once"),
            ]:
                with flooder(what, gateway.port) as process:
                    await trio.to_thread.run_sync(process.stdout.readline)
                    is_over = (
                        (lambda it=process: it.poll() is not None)
                        if what in ("rows", "ping")
                        else None
                    )
                    rows.append(row(name, await latencies(gateway.port, is_over)))
    headings = [
        "Calls",
        "p50, ms",
        "p99, ms",
        "p99 / usual",
        "Longest, ms",
        "Peak memory so far, MB",
    ]
    print_table(["The other agent", *headings], rows)


async def suspensions(folder: Path, url: str) -> None:
    async def change(is_suspended: bool) -> float:
        began, status = time.perf_counter(), 403 if is_suspended else 200
        await database.run(agents.suspend, "other", is_suspended)
        for replica in replicas:
            await eventually(
                lambda it=replica: post(http, it.url, OTHER), lambda it: it.status_code == status
            )
        return time.perf_counter() - began

    await push(url, folder, {}, agents=AGENTS)
    async with open_replicas(url, folder, 3) as replicas, open_http() as http:
        with closing(Database(folder, url)) as database:
            slowest = max([await change(it) for it in [False, True] * 10][1::2])
    print(f"The slowest of ten suspensions reached three replicas in {slowest:.2f} s.")


def main() -> None:
    raise_file_limit(16_384)
    if len(sys.argv) > 1:
        trio.run(act, sys.argv[1], int(sys.argv[2]))
        return
    rules()
    with scratch() as folder:
        os.environ |= {"HERMES_ACTORS_HOME": str(folder / "home"), "HERMES_ACTORS_OSV_URL": "off"}
        trio.run(floods, folder)
        with open_postgres(free_port()) as postgres:
            trio.run(suspensions, folder, postgres.new_database())


if __name__ == "__main__":
    main()
