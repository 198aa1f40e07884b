"""The waits between restarts, and parking."""

from itertools import pairwise

import pytest
import trio
from attrs import evolve

from hermes_actors.actors import ActorUnavailable, Backoff, Outage, open_supervisor
from tests.actors.cast import PATIENT, STEADY, Bug, Seen, begin, end, serve, settle, states


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


async def waits_after(stage, errors, backoff=STEADY):
    async with open_supervisor(intensity=PATIENT) as root:
        stage.start_errors["a"].extend(errors)
        ref = root.spawn_nowait(stage.actor, "a", backoff=backoff)
        await trio.sleep(20_000)
        assert await ref.ask(Seen) == []
    return gaps(stage.opened_at["a"])


async def test_bugs_restart_at_once_then_back_off_to_a_cap(autojump_clock, stage):
    assert await waits_after(stage, [Bug()] * 7) == [0, 1, 2, 4, 8, 8, 8]


async def test_outages_back_off_then_are_probed_for_as_long_as_it_takes(autojump_clock, stage):
    assert await waits_after(stage, [Outage()] * 53) == [0, 1, 2] + [100] * 50


async def test_a_long_run_of_failures_does_not_overflow(autojump_clock, stage):
    outages = [Outage() for _ in range(1100)]
    assert (await waits_after(stage, outages, evolve(STEADY, park_after=9999)))[-1] == 8


async def test_jitter_only_shortens_a_wait(autojump_clock, stage):
    backoff = Backoff(initial=8, maximum=8, jitter=0.25, park_after=99)
    _, *waits = await waits_after(stage, [Outage()] * 40, backoff)
    assert all(6 <= wait <= 8 for wait in waits)
    assert len(set(waits)) > 30


@pytest.mark.parametrize(
    ("uptime", "reports_health", "failures"), [(29, False, 3), (30, False, 1), (0, True, 1)]
)
async def test_health_or_uptime_clears_the_count_and_readiness_does_not(
    autojump_clock, stage, uptime, reports_health, failures
):
    lives = []

    async def actor(ctx):
        lives.append(ctx)
        await serve(ctx)

    async with open_supervisor() as root:
        ref = await root.spawn(actor, backoff=STEADY)
        for _ in range(2):
            await end(ref, Outage())
            await ref.wait_ready()
        await trio.sleep(uptime)
        lives[0].healthy()  # An incarnation that has ended has no say.
        if reports_health:
            lives[-1].healthy()
        await end(ref, Outage())
        assert ref.statistics().failures == failures


async def test_asks_wait_through_backoff_and_fail_fast_once_parked(autojump_clock, stage, nursery):
    stage.start_errors["a"].extend([Outage("no route")] * 4)
    async with open_supervisor() as root:
        ref = await stage.spawn(root, "a")
        await ref.tell("kept")
        waiting = [await begin(nursery, ref.ask, Seen), await begin(nursery, ref.wait_ready)]
        await trio.sleep(50)
        for call in waiting:
            assert (type(call.outcome), call.at) == (ActorUnavailable, 3)
            assert str(call.outcome) == "root/a is parked: no route"
        with pytest.raises(ActorUnavailable, match="parked"):
            await ref.ask(Seen)
        with pytest.raises(ActorUnavailable, match="parked"):
            await ref.tell("refused")
        await trio.sleep(54)
        assert await ref.ask(Seen) == ["kept"]


async def test_an_actor_stays_parked_until_its_probe_is_ready(autojump_clock, stage):
    async with open_supervisor() as root:
        ref = await stage.spawn(root, "a", opening=10, backoff=evolve(STEADY, park_after=1))
        await end(ref, Outage())
        await trio.sleep(105)
        assert stage.log == ["+a", "-a", "+a"]
        assert states(root) == {"a": "parked"}
        with pytest.raises(ActorUnavailable):
            await ref.ask(Seen)


@pytest.mark.parametrize("strategy", ["rest_for_one", "one_for_all"])
async def test_dependents_park_and_recover_with_their_elder(autojump_clock, stage, strategy):
    async with open_supervisor(strategy=strategy) as root:
        elder = await stage.spawn(root, "elder", backoff=evolve(STEADY, park_after=1))
        branch = await root.spawn_supervisor(name="branch")
        nested = await stage.spawn(branch, "nested")
        await end(elder, Outage())
        dependents = [nested, await stage.spawn(branch, "late"), await stage.spawn(root, "later")]
        for ref in dependents:
            with pytest.raises(ActorUnavailable, match="is parked: it waits for root/"):
                await ref.ask(Seen)
        await trio.sleep(101)
        assert [await ref.ask(Seen) for ref in dependents] == [[], [], []]


async def test_a_requested_restart_cuts_the_wait_short(autojump_clock, stage):
    async with open_supervisor() as root:
        ref = await stage.spawn(root, "a", backoff=evolve(STEADY, park_after=1))
        await end(ref, Outage())
        ref.restart_soon()
        await settle()
        assert await ref.ask(Seen) == []
        assert trio.current_time() == 0
