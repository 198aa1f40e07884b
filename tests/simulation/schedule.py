"""One seeded schedule: a few callers, a few wishes each, and whatever faults the seed brings."""

import random

import trio
from attrs import frozen
from trio.testing import MockClock

from hermes_actors._store.tables import runs
from tests.simulation.clients import FRONTS, Client, Wish
from tests.simulation.judging import Judge
from tests.simulation.server import LATE_SECONDS
from tests.simulation.world import World, current_world, disk

_PATIENCE_SECONDS = 120


@frozen
class Outcome:
    """`trace` is all that the callers saw, and when."""

    findings: list
    tally: dict
    trace: list


def run_schedule(seed):
    """This must be called inside `simulating`."""
    random.seed(seed)
    trio._core._run._r.seed(seed)
    disk().empty()
    return trio.run(_run, seed, clock=MockClock(autojump_threshold=0))


async def _run(seed):
    async with trio.open_nursery() as nursery:
        current_world.set(world := World(seed, nursery))
        judge, dice = Judge(world), world.dice
        for _ in range(dice.choice([1, 2, 2])):
            world.start_gateway()
        with trio.move_on_after(_PATIENCE_SECONDS) as waiting:
            async with trio.open_nursery() as callers:
                for name in "abc"[: dice.choice([1, 1, 2, 3])]:
                    callers.start_soon(_call, world, judge, name)
        judge.findings += ["a call that never ends"] * waiting.cancelled_caught
        world.odds["gateway death"] = 0
        await trio.sleep(LATE_SECONDS + world.missing_seconds)
        runs.close_the_dead(disk())
        judge.conclude()
        for gateway in world.gateways.values():
            gateway.died_at = min(gateway.died_at, trio.current_time())
        nursery.cancel_scope.cancel()
    tries = [attempt for wish in judge.wishes for attempt in wish.tries]
    world.tally.update(wishes=len(judge.wishes), requests=len(tries), runs=len(world.runs))
    trace = [(it.tag, it.gateway.id, it.ended_at, it.error.get("code")) for it in tries]
    return Outcome(judge.findings, world.tally, trace + world.runs)


async def _call(world, judge, name):
    """A caller's wishes are often equal to each other, and to those of other callers."""
    dice = world.dice
    client = Client(world, name, dice.choice(FRONTS))
    tool = dice.choice(["send", "send", "send", "held", "queued"])
    to, has_keys = dice.choice(["all", name]), dice.random() < 0.25
    for _ in range(dice.choice([2, 3])):
        key = f"{tool} {to} {dice.choice('xy')}" if has_keys else None
        judge.wishes.append(wish := Wish(tool, {"to": to}, key))
        await client.pursue(wish)
        if pause := dice.choice([0, 0, 0.01, 1]):
            await trio.sleep(pause)
