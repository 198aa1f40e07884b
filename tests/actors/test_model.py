"""Whatever the order of spawn, ask, crash and stop, every ask ends and every resource closes."""

import itertools
from contextlib import asynccontextmanager, suppress

import pytest
import trio
from attrs import frozen
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from hermes_actors.actors import (
    ActorCrashed,
    ActorUnavailable,
    Intensity,
    Outage,
    Reply,
    TooManyRestarts,
    open_supervisor,
)
from tests.actors.cast import STEADY, Bug

pytestmark = pytest.mark.slow

SECONDS = st.sampled_from([0, 0, 0.5, 3])
STRATEGIES = st.sampled_from(["one_for_one", "rest_for_one", "one_for_all"])
PICK = st.integers(0, 7)
RESTARTS = st.sampled_from(["permanent", "transient", "temporary"])
ENDINGS = st.sampled_from(["answer", "answer", "bug", "outage", "return"])
STEPS = st.one_of(
    st.tuples(st.just("spawn"), PICK, RESTARTS, SECONDS, SECONDS),
    st.tuples(st.just("nest"), PICK, STRATEGIES),
    st.tuples(st.just("ask"), PICK, ENDINGS, SECONDS, st.sampled_from([0, 1, 1e9])),
    st.tuples(st.just("ask"), PICK, ENDINGS, SECONDS, st.just(1e9)),
    st.tuples(st.sampled_from(["stop", "restart"]), PICK),
    st.tuples(st.just("wait"), SECONDS),
)


@frozen
class Job:
    reply: Reply[int]
    number: int
    ending: str
    seconds: float


class World:
    def __init__(self, nursery):
        self.nursery = nursery
        self.supervisors = []
        self.refs = []
        self.numbers = itertools.count()
        # Each resource is [opening task, closing task, ...].
        self.resources = []
        self.alive = set()
        self.overlaps = []
        self.taken = []
        self.outcomes = {}

    @asynccontextmanager
    async def resource(self, path, closing):
        self.overlaps += [path] * (path in self.alive)
        self.alive.add(path)
        self.resources.append(tasks := [trio.lowlevel.current_task()])
        try:
            yield
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(closing)
            tasks.append(trio.lowlevel.current_task())
            self.alive.remove(path)

    async def actor(self, ctx, opening, closing):
        async with self.resource(ctx.ref.path, closing):
            await trio.sleep(opening)
            async for job in ctx:
                self.taken.append(job.number)
                await trio.sleep(job.seconds)
                if job.ending == "return":
                    return
                if job.ending != "answer":
                    raise Bug if job.ending == "bug" else Outage("down")
                job.reply.send(job.number)

    async def ask(self, ref, ending, seconds, patience):
        number = next(self.numbers)
        outcome = "gave up" if patience < 1e9 else "never ended"
        with trio.move_on_after(patience):
            try:
                outcome = await ref.ask(Job, number, ending, seconds)
            except (ActorCrashed, ActorUnavailable) as error:
                outcome = type(error)
        self.outcomes[number] = outcome

    async def take(self, step):
        def pick(choices):
            return choices[step[1] % len(choices)]

        name = f"child{next(self.numbers)}"
        match step:
            case "spawn", _, restart, *times:
                options = {"name": name, "restart": restart, "backoff": STEADY, "mailbox_size": 2}
                self.refs.append(pick(self.supervisors).spawn_nowait(self.actor, *times, **options))
            case "nest", _, strategy:
                with trio.move_on_after(60):  # It may have to wait for a parked elder.
                    nested = await pick(self.supervisors).spawn_supervisor(
                        name=name, strategy=strategy, intensity=Intensity(1)
                    )
                    self.supervisors.append(nested)
            case "ask", _, *details if self.refs:
                self.nursery.start_soon(self.ask, pick(self.refs), *details)
            case "stop", _ if self.refs:
                self.nursery.start_soon(pick(self.refs + self.supervisors[1:]).stop)
            case "restart", _ if self.refs:
                pick(self.refs + self.supervisors[1:]).restart_soon()
            case "wait", seconds:
                await trio.sleep(seconds)


async def play(strategy, steps, linger):
    async with trio.open_nursery() as nursery:
        world = World(nursery)
        with suppress(TooManyRestarts):
            async with open_supervisor(strategy=strategy, intensity=Intensity(4)) as root:
                world.supervisors.append(root)
                for step in [("spawn", 0, "permanent", 0, 0), *steps]:
                    with suppress(ActorUnavailable):
                        await world.take(step)
                await trio.sleep(linger)
    return world


@seed(20260728)
@settings(max_examples=400)
@given(STRATEGIES, st.lists(STEPS, min_size=5, max_size=40), st.sampled_from([0, 1, 500]))
def test_every_ask_ends_and_every_resource_is_closed_once_by_its_task(strategy, steps, linger):
    world = trio.run(play, strategy, steps, linger, clock=MockClock(autojump_threshold=0))

    assert all(tasks == [tasks[0]] * 2 for tasks in world.resources)
    assert not world.overlaps
    assert len(world.taken) == len(set(world.taken))
    for number, outcome in world.outcomes.items():
        if outcome != "gave up":
            assert outcome in (
                (number, ActorCrashed) if number in world.taken else [ActorUnavailable]
            )
