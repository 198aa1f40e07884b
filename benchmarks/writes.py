"""What a write costs beside a read, on each store; and the commands on a million records."""

import json
import os
import random
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks.clients import latency, throughput
from benchmarks.gateway import Gateway
from benchmarks.measures import CPU, P50, P99, RATE, milliseconds_since
from benchmarks.processes import scratch
from benchmarks.report import print_table, progress, spread, verdict
from benchmarks.routes import ECHO_SERVER, OUR_COMMAND, OURS, STDIO, Setup, environment
from hermes_actors._store.engines.database import Database
from hermes_actors._store.tables import audit, calls
from tests.support.peers import free_port
from tests.support.postgres import open_postgres, sql

ROUNDS, SECONDS, RECORDS = 5, 1.5, 1_000_000
QUERIES = [
    "calls",
    "calls --failed",
    "calls --tool nothing.*",
    "calls --agent agent7 --outcome timeout",
    "calls --project shop3 --client editor3",
    "calls --since 9d --until 8d",
    "calls --limit 10000 --format csv",
    "calls --limit 10000 --format jsonl",
    "why a000000000000001",
    "audit",
    "audit --kind login --agent nobody",
    "audit --limit 10000 --format csv",
]


def cost(folder: Path, url: str | None) -> dict[str, dict[str, list[float]]]:
    """One gateway has the echo server twice, and takes the tool of one for a write."""

    def command(setup: Setup) -> list:
        servers = setup.entries()
        servers["write"]["idempotent"] = False
        config = setup.file({"mcp_servers": servers, "gateway": {"store": url} if url else {}})
        return [OUR_COMMAND, "run", "--stdio", "--config", config]

    samples = {kind: defaultdict(list) for kind in ("read", "write")}
    route = replace(OURS[STDIO], command=command)
    with (gateway := Gateway(route, dict.fromkeys(samples, ECHO_SERVER), folder)).process:
        gateway.wait_ready(tools=6)
        for number in range(ROUNDS + 1):
            for kind, figures in samples.items():
                tool = gateway.tool("echo", kind)
                p50, p99 = latency(gateway.client, tool, SECONDS / 3)
                before = gateway.cpu_seconds()
                rate, count = throughput(gateway.client, tool, SECONDS)
                time.sleep(0.2)
                cpu = (gateway.cpu_seconds() - before) / count * 1e6
                for name, value in {P50: p50, P99: p99, RATE: rate, CPU: cpu}.items():
                    figures[name] += [value] * (number > 0)  # The first round warms it.
    return samples


def fill(database: Database, model: dict) -> None:
    """Spread copies of one real record, and as many events, over 20 days."""
    dice, began = random.Random(0), time.time() - 20 * 86400
    for first in range(0, RECORDS, 10_000):
        rows, events = [], []
        for number in range(first, first + 10_000):
            at, who = began + number * 20 * 86400 / RECORDS, dice.randrange(10)
            record = model | {
                "request_id": f"a{number:015x}",
                "agent": f"agent{who}",
                "client": f"editor{who} 0000000{who}",
                "project": f"shop{who}-00000{who}",
                "tool": f"server{dice.randrange(20)}.tool{dice.randrange(20)}",
                "outcome": "timeout" if dice.random() < 0.001 else "ok",
            }
            rows.append(calls.as_row(record, json.dumps(record).encode(), (at, at), 1))
            event = audit.Event("decision", "A call was approved.", record["agent"], at=at)
            events.append(audit.as_row(event) | {"id": record["request_id"]})
        for save, batch in (calls.save, rows), (audit.save, events):
            database.run_blocking(save, batch)


def history(folder: Path, url: str | None) -> dict[str, list[float]]:
    env = environment(folder) | ({"HERMES_ACTORS_STORE": url} if url else {})

    def run(*words: object) -> bytes:
        command = [OUR_COMMAND, *words]
        return subprocess.run(command, env=env, capture_output=True, check=True).stdout

    config = Setup({}, folder, None, None).file({"mcp_servers": {"one": {"command": ECHO_SERVER}}})
    run("call", "one.echo", '{"text": "hello"}', "--config", config)
    with closing(Database(Path(env["HERMES_ACTORS_HOME"]), url, patience=60)) as database:
        fill(database, json.loads(run("calls", "--json"))[0])
    if url:
        sql(url, "VACUUM ANALYZE")  # The server would have done so by itself, in time.
    os.sync()
    taken = defaultdict(list)
    for query in QUERIES * 3 + ["calls --all --format csv"]:
        began = time.perf_counter()
        run(*query.split())
        taken[query].append(milliseconds_since(began))
    return taken


def main() -> None:
    with scratch() as folder, open_postgres(free_port()) as postgres:
        stores = {"SQLite": lambda: None, "PostgreSQL": postgres.new_database}
        print_table(
            ["Store", "Call", P50, P99, RATE, CPU],
            [
                [store, kind, *map(spread, figures.values())]
                for store, new in stores.items()
                for kind, figures in cost(folder, new()).items()
            ],
        )
        times = []
        for store, new in stores.items():
            progress(f"Filling {store}.")
            (place := folder / store).mkdir()
            times.append(history(place, new()))
        rows = []
        for query in times[0]:
            is_met = all(statistics.median(each[query]) < 1000 for each in times)
            rows.append([f"`{query}`", *(spread(each[query]) for each in times), verdict(is_met)])
        print_table(["Command, ms", *stores, "Under 1 s"], rows)


if __name__ == "__main__":
    main()
