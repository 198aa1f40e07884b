"""The actor runtime beside bare Trio: asks, the memory of an idle actor, and a large tree."""

import gc
import statistics
import time

import psutil
import trio
from attrs import frozen

from hermes_actors.actors import Context, Reply, open_supervisor

TRIPS, ROUNDS, ACTORS = 20_000, 7, 50_000


@frozen
class Echo:
    reply: Reply[int]
    number: int


async def echo(ctx: Context[Echo]) -> None:
    ctx.ready()
    async for message in ctx:
        message.reply.send(message.number)


async def asks_a_second() -> float:
    async with open_supervisor() as supervisor:
        ref = await supervisor.spawn(echo)
        began = time.perf_counter()
        for number in range(TRIPS):
            assert await ref.ask(Echo, number) == number
        return TRIPS / (time.perf_counter() - began)


async def channel_trips_a_second() -> float:
    """Two memory channels that are made once: the least that Trio's own means can do."""
    (ask, asked), (answer, answered) = (trio.open_memory_channel[int](1) for _ in "12")

    async def serve() -> None:
        async for number in asked:
            await answer.send(number)

    async with trio.open_nursery() as nursery, ask:
        nursery.start_soon(serve)
        began = time.perf_counter()
        for number in range(TRIPS):
            await ask.send(number)
            assert await answered.receive() == number
        return TRIPS / (time.perf_counter() - began)


async def large_tree() -> tuple[float, float, float]:
    """KiB for each idle actor, and the seconds to start and to stop them all."""
    gc.collect()
    before, began = psutil.Process().memory_info().rss, time.perf_counter()
    async with open_supervisor(ordered=False) as supervisor:
        refs = [supervisor.spawn_nowait(echo) for _ in range(ACTORS)]
        await refs[-1].wait_ready()
        started = time.perf_counter()
        for number, ref in enumerate(refs):
            assert await ref.ask(Echo, number) == number
        gc.collect()
        size, stopping = psutil.Process().memory_info().rss - before, time.perf_counter()
    return size / ACTORS / 1024, started - began, time.perf_counter() - stopping


def main() -> None:
    kibibytes, starting, stopping = trio.run(large_tree)
    rounds = [(trio.run(asks_a_second), trio.run(channel_trips_a_second)) for _ in range(ROUNDS)]
    asks, trips = map(statistics.median, zip(*rounds, strict=True))
    share, verdict = asks / trips, {True: "met", False: "missed"}
    print("| Runtime | Measured | Target | |\n|---|---|---|---|")
    print(
        f"| Asks a second | {asks:,.0f}, which is {share:.0%} of a channel's {trips:,.0f} "
        f"| 60% | {verdict[share >= 0.6]} |"
    )
    print(f"| An idle actor | {kibibytes:.1f} KiB | 12 KiB | {verdict[kibibytes <= 12]} |")
    print(
        f"| {ACTORS:,} actors in one tree | Start in {starting:.1f} s, each answers, stop in "
        f"{stopping:.1f} s | It runs | met |"
    )


if __name__ == "__main__":
    main()
