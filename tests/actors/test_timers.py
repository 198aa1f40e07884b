import math

import pytest
import trio

from hermes_actors.actors import ActorCrashed, open_supervisor
from tests.actors.cast import Bug


async def received(set_up, *, seconds, takes=None):
    """Run an actor for a while, and return when it received what."""
    log = []

    async def actor(ctx):
        set_up(ctx)
        async for message in ctx:
            log.append((trio.current_time(), message))
            await trio.sleep(takes(message) if takes else 0)

    async with open_supervisor() as root:
        await root.spawn(actor, mailbox_size=3)
        await trio.sleep(seconds)
    return log


async def test_timers_fire_once_or_steadily(autojump_clock):
    def set_up(ctx):
        ctx.send_every(2, "every")
        ctx.send_after(3, "once")

    log = await received(set_up, seconds=7, takes=lambda _: 0.5)
    assert log == [(2, "every"), (3, "once"), (4, "every"), (6, "every")]


async def test_late_ticks_arrive_as_one_and_the_beat_is_kept(autojump_clock):
    def set_up(ctx):
        ctx.send_every(2, "tick")
        ctx.ref.tell_nowait("slow")

    log = await received(set_up, seconds=13, takes=lambda message: 9 * (message == "slow"))
    assert log == [(0, "slow"), (9, "tick"), (10, "tick"), (12, "tick")]


async def test_ticks_and_a_full_mailbox_take_turns(autojump_clock):
    def set_up(ctx):
        ctx.send_every(1, "tick")
        for letter in "abc":
            ctx.ref.tell_nowait(letter)

    log = await received(set_up, seconds=11, takes=lambda _: 2)
    assert [message for _, message in log] == ["a", "tick", "b", "tick", "c", "tick"]


async def test_a_timer_does_not_cancel_the_handler_that_is_running(autojump_clock):
    def set_up(ctx):
        ctx.send_after(1, "slow")
        ctx.send_after(2, "next")

    assert await received(set_up, seconds=20, takes=lambda _: 5) == [(1, "slow"), (6, "next")]


async def test_a_cancelled_timer_withholds_even_a_tick_that_is_due(autojump_clock):
    def set_up(ctx):
        ctx.send_after(0, "due").cancel()
        ctx.send_after(5, "kept")
        ctx.send_every(1, "steady").cancel()

    assert await received(set_up, seconds=9) == [(5, "kept")]


async def test_a_timer_set_by_another_task_wakes_the_receiver(autojump_clock, nursery):
    async def later(ctx):
        await trio.sleep(1)
        ctx.send_after(1, "late")

    assert await received(lambda ctx: nursery.start_soon(later, ctx), seconds=9) == [(2, "late")]


async def test_timers_die_with_their_incarnation(autojump_clock):
    lives = []

    def set_up(ctx):
        lives.append(ctx)
        if len(lives) == 1:
            ctx.send_after(1, "fatal")
            ctx.send_after(2, "orphan")
            ctx.send_every(3, "orphan")

    def takes(message):
        raise Bug

    assert await received(set_up, seconds=9, takes=takes) == [(1, "fatal")]
    assert len(lives) == 2


@pytest.mark.parametrize(
    ("method", "seconds"),
    [("send_after", -1), ("send_after", math.nan), ("send_every", 0), ("send_every", math.nan)],
)
async def test_an_impossible_time_is_refused(autojump_clock, method, seconds):
    with pytest.raises(ActorCrashed, match="ValueError: seconds must be"):
        await received(lambda ctx: getattr(ctx, method)(seconds, "x"), seconds=1)
