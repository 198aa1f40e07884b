"""What a call costs a program that embeds the gateway, on Trio and on asyncio."""

import asyncio
import statistics
import tempfile
import time
from collections import defaultdict

import trio

import hermes_actors
from benchmarks.report import print_table, spread
from benchmarks.routes import ECHO_SERVER
from hermes_actors import aio, load_config
from tests.support.peers import entry

ROUNDS, WARM_UP, CALLS = 5, 200, 2000


async def pass_on(call, proceed):
    return await proceed(call)


async def measure(opener, middleware: list) -> list[float]:
    config, taken = load_config({"mcp_servers": {"echo": entry(ECHO_SERVER)}}), []
    with tempfile.TemporaryDirectory() as home:
        async with opener(config, home=home, middleware=middleware) as gateway:
            for number in range(WARM_UP + CALLS):
                began = time.perf_counter()
                result = await gateway.call("echo.echo", {"text": str(number)})
                taken.append(1000 * (time.perf_counter() - began))
                assert result.text == str(number)
    return taken[WARM_UP:]


def main() -> None:
    rounds = defaultdict(list)
    for _ in range(ROUNDS):
        for middleware in [], [pass_on]:
            on_trio = trio.run(measure, hermes_actors.open_gateway, middleware)
            on_asyncio = asyncio.run(measure(aio.open_gateway, middleware))
            for loop, taken in ("Trio", on_trio), ("asyncio", on_asyncio):
                rounds[loop, len(middleware)].append(statistics.quantiles(taken, n=100))
    rows = [
        (*key, *(spread([it[at] for it in cuts]) for at in (49, 98)))
        for key, cuts in rounds.items()
    ]
    print_table(["Loop", "Middleware", "p50, ms", "p99, ms"], rows)


if __name__ == "__main__":
    main()
