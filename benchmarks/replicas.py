"""One and two replicas behind HAProxy, and what each call costs PostgreSQL."""

import os
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import trio

from benchmarks.clients import HttpClient, throughput
from tests.replicas.cluster import TOKEN, eventually, open_balancer, open_replicas, push
from tests.support.peers import free_port
from tests.support.postgres import Postgres, open_postgres, sql

SERVERS = {"bench": {"command": [sys.executable, str(Path(__file__).with_name("echo_server.py"))]}}
SECONDS, ROUNDS = 10, 3


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def database_seconds(postgres: Postgres) -> float:
    while postgres.process.poll() is None:
        # The time of a backend that ends meanwhile moves to its parent, so count again.
        with suppress(psutil.NoSuchProcess):
            return cpu_seconds(postgres.processes())
    raise RuntimeError("PostgreSQL has stopped.")


def written(url: str) -> float:
    return float(sql(url, "SELECT pg_current_wal_lsn() - '0/0'")[0][0])


async def measure(postgres: Postgres, folder: Path, count: int) -> dict[str, float]:
    async def records() -> int:
        return sql(url, "SELECT count(*) FROM calls")[0][0]

    await push(url := postgres.new_database(), folder, SERVERS)
    async with open_replicas(url, folder, count) as replicas, open_balancer(folder, replicas) as it:
        own = [psutil.Process(replica.pid) for replica in replicas]
        with closing(HttpClient(it.port, is_modern=True, token=TOKEN)) as client:
            _, warming = throughput(client, "bench.echo", 2)
            await trio.sleep(1)
            idle = database_seconds(postgres)
            await trio.sleep(SECONDS / 2)
            wal, database, gateways = (
                written(url),
                database_seconds(postgres),
                cpu_seconds(own),
            )
            rate, calls = throughput(client, "bench.echo", SECONDS)
        spent, gateways = database_seconds(postgres) - database, cpu_seconds(own) - gateways
        await eventually(records, lambda stored: stored == warming + calls)
        return {
            "Calls/s": rate,
            "Replicas' CPU, µs a call": gateways / calls * 1e6,
            "Database's CPU, µs a call": spent / calls * 1e6,
            "Its WAL, bytes a call": (written(url) - wal) / calls,
            "Its CPU when idle, ms a second": (database - idle) / (SECONDS / 2) * 1000,
        }


async def time_a_push(postgres: Postgres, folder: Path) -> float:
    """The longest of ten, from the commit until a replica says that it is in force."""
    await push(url := postgres.new_database(), folder, SERVERS)
    async with open_replicas(url, folder, 3) as replicas:
        taken = []
        for number in range(10):
            for replica in replicas:
                replica.stderr = ""
            async with trio.open_nursery() as nursery:
                nursery.start_soon(push, url, folder, {f"s{number}": SERVERS["bench"]})
                for replica in replicas:
                    await replica.wait_stderr("reloaded")
                applied_at = time.time()
            taken.append(applied_at - sql(url, "SELECT max(pushed_at) FROM configs")[0][0])
        return max(taken)


async def main() -> None:
    with open_postgres(free_port()) as postgres, tempfile.TemporaryDirectory() as folder:
        os.environ["HERMES_ACTORS_HOME"] = folder
        runs = [[await measure(postgres, Path(folder), n) for n in (1, 2)] for _ in range(ROUNDS)]
        print("| | One replica | Two |\n|---|---|---|")
        for name in runs[0][0]:
            medians = (statistics.median(run[n][name] for run in runs) for n in (0, 1))
            print(f"| {name} |", *(f"{median:,.0f} |" for median in medians))
        slowest = await time_a_push(postgres, Path(folder))
        print(f"\nThe slowest of ten pushes reached three replicas in {slowest:.2f} s.")


if __name__ == "__main__":
    trio.run(main)
