"""Snapshots, lifecycle events and the log."""

import pytest
import trio
from attrs import evolve
from attrs.exceptions import FrozenInstanceError

from hermes_actors.actors import (
    ActorStatistics,
    Crashed,
    Escalated,
    EventsLost,
    Intensity,
    Outage,
    Parked,
    RestartScheduled,
    Started,
    Stopped,
    open_supervisor,
)
from tests.actors.cast import STEADY, Bug, Work, begin, drain, end, states


async def test_statistics_are_a_frozen_snapshot_of_the_tree(autojump_clock, stage, nursery):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch")
        ref = await stage.spawn(branch, "a")
        await trio.sleep(2)
        await end(ref, Bug("oops"))
        await begin(nursery, ref.ask, Work, 9)
        await ref.tell("waiting")
        await trio.sleep(3)
        snapshot = root.statistics()
    assert (snapshot.path, snapshot.state, snapshot.uptime) == ("root", "running", 5)
    assert snapshot.children[0].children == (
        ActorStatistics(
            name="a",
            path="root/branch/a",
            state="running",
            uptime=3,
            restarts=1,
            failures=1,
            queued=1,
            last_error="Bug: oops",
            children=(),
        ),
    )
    with pytest.raises(FrozenInstanceError):
        snapshot.state = "stopped"
    assert (root.statistics().state, root.statistics().children) == ("stopped", ())


async def test_events_tell_a_life_in_order(autojump_clock, stage):
    bug, outage, path = Bug(), Outage(), "root/branch/a"
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch")
        with root.events() as everything, branch.events() as subtree:
            ref = await stage.spawn(branch, "a", backoff=evolve(STEADY, park_after=2))
            await end(ref, bug)
            await end(ref, outage)
            await ref.stop()
            await stage.spawn(root, "b")
            life = [
                Started(path),
                Crashed(path, bug),
                RestartScheduled(path, 0),
                Started(path),
                Crashed(path, outage),
                Parked(path),
                RestartScheduled(path, 100),
                Stopped(path),
            ]
            assert drain(subtree) == life
            assert drain(everything) == [*life, Started("root/b")]


async def test_giving_up_is_an_event(autojump_clock, stage):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch", intensity=Intensity(restarts=0))
        with root.events() as events:
            await end(await stage.spawn(branch, "a"), Bug())
            assert Escalated("root/branch", child="root/branch/a") in drain(events)


async def test_a_slow_reader_is_told_what_it_lost_and_holds_up_nothing(autojump_clock, stage):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="s")
        with branch.events(max_buffer_size=2) as events:
            for name in "abcde":
                await stage.spawn(branch, name)
            assert drain(events) == [Started("root/s/a"), Started("root/s/b")]
            await branch.stop()
            assert [event async for event in events] == [
                EventsLost("root/s", 3),
                Stopped("root/s/e"),
                EventsLost("root/s", 5),
            ]


async def test_a_reader_that_closes_its_channel_harms_nobody(autojump_clock, stage):
    async with open_supervisor() as root:
        with root.events() as events:
            events.close()
            await end(await stage.spawn(root, "a"), Bug())
        assert states(root) == {"a": "running"}


async def test_the_events_of_a_stopped_supervisor_end_at_once(autojump_clock):
    async with open_supervisor() as root:
        with pytest.raises(ValueError, match="max_buffer_size"), root.events(0):
            pass
    with root.events() as events:
        assert [event async for event in events] == []


async def test_bugs_are_logged_with_their_traceback_and_outages_are_not(
    autojump_clock, stage, caplog
):
    bug = Bug()
    async with open_supervisor() as root:
        ref = await stage.spawn(root, "a")
        await end(ref, bug)
        await end(ref, Outage())
    [record] = caplog.records
    assert (record.name, record.message) == ("hermes_actors.actors", "root/a crashed")
    assert record.exc_info[1] is bug
