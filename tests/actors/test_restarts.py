"""Who is restarted, in what order, and when a supervisor gives up."""

import pytest
import trio

from hermes_actors.actors import (
    ActorUnavailable,
    Backoff,
    Intensity,
    Outage,
    TooManyRestarts,
    open_supervisor,
)
from tests.actors.cast import Bug, Seen, Work, begin, end, settle, states

AT_ONCE = Backoff(initial=0)


@pytest.mark.parametrize("cause", ["crash", "request"])
@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        ("one_for_one", "-b +b"),
        ("rest_for_one", "-b -d -c +b +c +d"),
        ("one_for_all", "-b -d -c -a +a +b +c +d"),
    ],
)
async def test_the_strategy_says_who_restarts_and_in_what_order(
    autojump_clock, stage, strategy, expected, cause
):
    async with open_supervisor(strategy=strategy) as root:
        refs = {name: await stage.spawn(root, name, opening=1, closing=1) for name in "abcd"}
        stage.take_log()
        if cause == "crash":
            await end(refs["b"], Bug())
        else:
            refs["b"].restart_soon()
        await trio.sleep(60)
        assert stage.take_log() == expected.split()
        assert set(states(root).values()) == {"running"}


@pytest.mark.parametrize("strategy", ["rest_for_one", "one_for_all"])
async def test_a_dependent_starts_only_when_its_elder_is_ready(autojump_clock, stage, strategy):
    async with open_supervisor(strategy=strategy) as root:
        elder = await stage.spawn(root, "elder", opening=3)
        younger = await stage.spawn(root, "younger")
        await end(elder, Bug())
        await younger.tell("kept")
        assert await younger.ask(Seen) == ["kept"]
        assert stage.opened_at["younger"] == [3, 6]


async def test_a_sibling_and_its_call_in_flight_never_notice_a_crash(
    autojump_clock, stage, nursery
):
    async with open_supervisor() as root:
        crasher = await stage.spawn(root, "crasher", opening=50)
        sibling = await stage.spawn(root, "sibling")
        call = await begin(nursery, sibling.ask, Work, 5)
        await end(crasher, Bug())
        await trio.sleep(6)
        assert (call.outcome, call.at) == ("done", 55)
        # Nor does a sibling's slow start hold up its own restart.
        await end(sibling, Bug())
        assert states(root) == {"crasher": "starting", "sibling": "running"}


@pytest.mark.parametrize(
    ("restart", "error", "comes_back"),
    [
        ("permanent", Bug(), True),
        ("permanent", None, True),
        ("transient", Bug(), True),
        ("transient", Outage(), True),
        ("transient", None, False),
        ("temporary", Bug(), False),
        ("temporary", Outage(), False),
        ("temporary", None, False),
    ],
)
async def test_the_restart_kind_says_whether_a_child_comes_back(
    autojump_clock, stage, restart, error, comes_back
):
    async with open_supervisor(strategy="one_for_all") as root:
        ref = await stage.spawn(root, "a", restart=restart)
        sibling = await stage.spawn(root, "b")
        await end(ref, error)
        assert ref.statistics().state == ("running" if comes_back else "stopped")
        assert ("a" in states(root)) == comes_back
        assert sibling.statistics().restarts == comes_back


async def test_a_temporary_child_does_not_survive_the_restart_of_its_elder(autojump_clock, stage):
    async with open_supervisor(strategy="rest_for_one") as root:
        elder = await stage.spawn(root, "elder")
        for restart in ("temporary", "transient"):
            await stage.spawn(root, restart, restart=restart)
        await end(elder, Bug())
        assert states(root) == {"elder": "running", "transient": "running"}


async def crash_in_turn(stage, gaps, error):
    async with open_supervisor(intensity=Intensity(restarts=2, period=10)) as root:
        refs = [await stage.spawn(root, name, backoff=AT_ONCE) for name in "ab"]
        for turn, gap in enumerate(gaps):
            await trio.sleep(gap)
            await end(refs[turn % 2], error)
        return states(root)


@pytest.mark.parametrize("error", [Bug(), None, ExceptionGroup("", [Outage(), Bug()])], ids=repr)
@pytest.mark.parametrize("gaps", [[0, 0, 0], [0, 9, 2, 7]], ids=str)
async def test_restarts_past_the_intensity_escalate(autojump_clock, stage, gaps, error):
    with pytest.raises(TooManyRestarts, match="more than 2 restarts in 10 s") as raised:
        await crash_in_turn(stage, gaps, error)
    assert raised.value.__cause__ is error
    assert trio.current_time() == sum(gaps)
    assert sum(entry[0] == "+" for entry in stage.log) * 2 == len(stage.log)


@pytest.mark.parametrize(
    ("gaps", "error"),
    [
        ([0, 0], Bug()),
        ([5] * 12, Bug()),
        ([0] * 12, Outage()),
        ([0] * 12, ExceptionGroup("", [Outage(), ExceptionGroup("", [Outage()])])),
    ],
)
async def test_spaced_crashes_and_outages_do_not_escalate(autojump_clock, stage, gaps, error):
    assert await crash_in_turn(stage, gaps, error) == {"a": "running", "b": "running"}


async def test_a_requested_restart_counts_for_nothing(autojump_clock, stage):
    async with open_supervisor(intensity=Intensity(restarts=0)) as root:
        ref = await stage.spawn(root, "a")
        for _ in range(3):
            ref.restart_soon()
            await ref.wait_ready()
        assert (ref.statistics().restarts, ref.statistics().failures) == (3, 0)


async def test_a_supervisor_that_gives_up_is_restarted_with_its_refs_and_mail(
    autojump_clock, stage
):
    async with open_supervisor() as root:
        await stage.spawn(root, "outside")
        branch = await root.spawn_supervisor(name="branch", intensity=Intensity(restarts=0))
        a = await stage.spawn(branch, "a", opening=1)
        b = await stage.spawn(branch, "b")
        await stage.spawn(branch, "once", restart="temporary")
        stage.take_log()
        await end(b, Bug())
        await b.tell("kept")
        assert await b.ask(Seen) == ["kept"]
        assert stage.take_log() == ["-b", "-once", "-a", "+a", "+b"]
        assert stage.opened_at["b"] == [1, 2]
        assert await a.ask(Seen) == []
        assert states(branch) == {"a": "running", "b": "running"}


async def test_a_restarted_supervisor_counts_afresh(autojump_clock, stage):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch", intensity=Intensity(restarts=1))
        ref = await stage.spawn(branch, "a", backoff=AT_ONCE)
        for _ in range(3):
            await end(ref, Bug())
        assert branch.statistics().restarts == 1


async def test_escalation_climbs_to_the_root_with_its_causes(autojump_clock, stage):
    bug, never = Bug("oops"), Intensity(restarts=0)

    async def run():
        async with open_supervisor(intensity=never) as root:
            branch = await root.spawn_supervisor(name="branch", intensity=never)
            await end(await stage.spawn(branch, "a"), bug)

    with pytest.raises(TooManyRestarts, match="root/branch/a: Bug: oops") as raised:
        await run()
    assert isinstance(raised.value.__cause__, TooManyRestarts)
    assert raised.value.__cause__.__cause__ is bug


async def test_a_temporary_supervisor_that_gives_up_takes_its_children_along(autojump_clock, stage):
    async with open_supervisor() as root:
        never = Intensity(restarts=0)
        branch = await root.spawn_supervisor(name="branch", restart="temporary", intensity=never)
        a, b = [await stage.spawn(branch, name) for name in "ab"]
        await end(a, Bug())
        assert states(root) == {}
        with pytest.raises(ActorUnavailable):
            await b.ask(Seen)


async def test_a_child_spawned_while_its_supervisor_restarts_starts_with_it(autojump_clock, stage):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch")
        await stage.spawn(branch, "a", closing=2)
        branch.restart_soon()
        await settle()
        await stage.spawn(branch, "b")
        assert stage.opened_at == {"a": [0, 2], "b": [2]}
