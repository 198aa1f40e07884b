"""Tell, ask, the bounded mailbox, and what cancellation leaves behind."""

import pytest
import trio
from trio.testing import assert_checkpoints

from hermes_actors.actors import ActorCrashed, ActorUnavailable, open_supervisor
from tests.actors.cast import Bug, Raise, Seen, Work, begin, end, settle


@pytest.fixture
async def root(stage):
    async with open_supervisor() as supervisor:
        yield supervisor


async def test_a_ref_outlives_a_restart_and_state_does_not(autojump_clock, stage, root):
    ref = await stage.spawn(root, "a")
    await ref.tell("before")
    assert await ref.ask(Seen) == ["before"]
    await end(ref, Bug())
    await ref.tell("after")
    assert await ref.ask(Seen) == ["after"]


async def test_a_crash_fails_the_taken_ask_at_once_and_keeps_the_queue(
    autojump_clock, stage, root, nursery
):
    ref = await stage.spawn(root, "a", opening=2, mailbox_size=2)
    bug = Bug("oops")
    await begin(nursery, ref.ask, Work, 1)
    taken = await begin(nursery, ref.ask, Raise, bug)
    await ref.tell("queued")
    await begin(nursery, ref.tell, "blocked")
    assert await ref.ask(Seen) == ["queued", "blocked"]
    assert isinstance(taken.outcome, ActorCrashed)
    assert str(taken.outcome) == "root/a crashed (Bug: oops) before it answered"
    assert taken.outcome.__cause__ is bug
    assert (taken.at, trio.current_time()) == (3, 5)


async def test_a_crash_fails_every_ask_that_was_put_aside(autojump_clock, root, nursery):
    async def hoarder(ctx):
        for _ in range(3):
            await anext(ctx)
        raise Bug

    ref = await root.spawn(hoarder)
    asks = [await begin(nursery, ref.ask, Seen) for _ in range(3)]
    assert [type(ask.outcome) for ask in asks] == [ActorCrashed] * 3


async def test_a_stop_tells_apart_what_may_have_run_from_what_never_did(
    autojump_clock, stage, root, nursery
):
    ref = await stage.spawn(root, "a", mailbox_size=1)
    taken, queued, blocked = [await begin(nursery, ref.ask, Work, 9) for _ in range(3)]
    blocked_tell = await begin(nursery, ref.tell, "x")
    await ref.stop()
    await settle()
    assert isinstance(taken.outcome, ActorCrashed)
    for never_ran in (queued, blocked, blocked_tell):
        assert isinstance(never_ran.outcome, ActorUnavailable)
    assert trio.current_time() == 0


async def test_a_stopped_actor_refuses_everything(autojump_clock, stage, root):
    ref = await stage.spawn(root, "a")
    await ref.stop()
    for call in (lambda: ref.ask(Seen), lambda: ref.tell("x"), ref.wait_ready):
        with pytest.raises(ActorUnavailable, match="root/a is stopped"):
            await call()
    for call in (lambda: ref.tell_nowait("x"), ref.restart_soon):
        with pytest.raises(ActorUnavailable, match="root/a is stopped"):
            call()


async def test_a_full_mailbox_holds_senders_back_in_order(autojump_clock, stage, root, nursery):
    ref = await stage.spawn(root, "a", mailbox_size=2)
    await begin(nursery, ref.ask, Work, 5)
    tells = [await begin(nursery, ref.tell, n) for n in range(5)]
    with pytest.raises(trio.WouldBlock):
        ref.tell_nowait("no room")
    assert ref.statistics().queued == 2
    assert await ref.ask(Seen) == [0, 1, 2, 3, 4]
    assert [tell.at for tell in tells] == [0, 0, 5, 5, 5]


async def test_the_first_answer_wins_and_a_failure_is_no_crash(autojump_clock, root):
    async def fickle(ctx):
        async for message in ctx:
            if message.error:
                message.reply.fail(message.error)
            message.reply.send("first")
            message.reply.send("second")
            message.reply.fail(Bug())

    ref = await root.spawn(fickle)
    with pytest.raises(KeyError):
        await ref.ask(Raise, error=KeyError())
    assert await ref.ask(Raise, None) == "first"
    assert ref.statistics().restarts == 0


async def test_a_request_that_cannot_be_built_fails_in_the_caller(autojump_clock, stage, root):
    ref = await stage.spawn(root, "a")
    with pytest.raises(TypeError, match="minutes"):
        await ref.ask(Work, minutes=1)
    assert await ref.ask(Seen) == []


async def test_a_cancelled_ask_is_skipped_and_frees_its_place(autojump_clock, stage, root, nursery):
    ref = await stage.spawn(root, "a", mailbox_size=1)
    await begin(nursery, ref.ask, Work, 5)
    async with trio.open_nursery() as impatient:
        await begin(impatient, ref.ask, Raise, Bug())
        behind = await begin(nursery, ref.tell, "behind")
        impatient.cancel_scope.cancel()
    assert await ref.ask(Seen) == ["behind"]
    assert behind.at == 0
    assert ref.statistics().restarts == 0


@pytest.mark.parametrize("kind", ["tell", "ask"])
async def test_a_send_cancelled_just_as_room_appears_is_not_delivered(
    autojump_clock, root, nursery, kind
):
    go, scope, received = trio.Event(), trio.CancelScope(), []

    async def recorder(ctx):
        ctx.ready()
        await go.wait()
        ctx.send_after(0, "tick")
        async for message in ctx:
            received.append(message)

    class Trigger(trio.abc.Instrument):
        """Cancels the sender just before the step in which the actor makes room."""

        def before_task_step(self, task):
            if task.name == ref.path and received == ["tick"]:
                scope.cancel()

    async def send():
        with scope:
            await (ref.tell("withdrawn") if kind == "tell" else ref.ask(Seen))

    ref = await root.spawn(recorder, mailbox_size=1)
    await ref.tell("first")
    await begin(nursery, send)
    trio.lowlevel.add_instrument(Trigger())
    go.set()
    await settle()
    assert scope.cancelled_caught
    assert received == ["tick", "first"]


async def test_the_actor_sees_a_cancelled_ask_and_can_stop_the_work(autojump_clock, root):
    ended = []

    async def worker(ctx):
        async for message in ctx:
            with message.reply.cancel_scope:
                await trio.sleep(message.seconds)
            ended.append((trio.current_time(), message.reply.cancelled))
            message.reply.send(message.seconds)

    ref = await root.spawn(worker)
    with trio.move_on_after(1):
        await ref.ask(Work, 60)
    assert await ref.ask(Work, 2) == 2
    assert ended == [(1, True), (3, False)]


async def test_work_that_begins_after_the_caller_left_is_cancelled_at_once(autojump_clock, root):
    ended = []

    async def slow_starter(ctx):
        async for message in ctx:
            await trio.sleep(2)
            with message.reply.cancel_scope:
                await trio.sleep(60)
            ended.append(trio.current_time())

    ref = await root.spawn(slow_starter)
    with trio.move_on_after(1):
        await ref.ask(Seen)
    await trio.sleep(100)
    assert ended == [2]


async def test_a_late_reply_reaches_nobody(autojump_clock, stage, root):
    ref = await stage.spawn(root, "a")
    with pytest.raises(trio.TooSlowError), trio.fail_after(1):
        await ref.ask(Work, 5)
    assert await ref.ask(Seen) == []
    assert ref.statistics().restarts == 0


async def test_calls_are_checkpoints_and_do_nothing_once_cancelled(autojump_clock, stage, root):
    ref = await stage.spawn(root, "a")
    calls = [
        ref.wait_ready,
        lambda: ref.tell("x"),
        lambda: ref.ask(Work, 0),
        lambda: stage.spawn(root, "b"),
        lambda: root.spawn_supervisor(name="c"),
    ]
    for call in calls:
        with trio.CancelScope() as scope:
            scope.cancel()
            await call()
        assert scope.cancelled_caught
    assert await ref.ask(Seen) == []
    assert len(root.statistics().children) == 1
    for call in [*calls, ref.stop, ref.stop]:
        with assert_checkpoints():
            await call()


async def test_a_cancelled_receive_takes_no_message(autojump_clock, root):
    received = []

    async def hesitant(ctx):
        await ctx.ref.tell("kept")
        with trio.CancelScope() as scope:
            scope.cancel()
            await anext(ctx)
        received.append(await anext(ctx))

    await root.spawn(hesitant, restart="temporary")
    await settle()
    assert received == ["kept"]


async def test_a_stop_outranks_a_message_that_has_already_woken_the_actor(autojump_clock, root):
    received = []

    async def recorder(ctx):
        async for message in ctx:
            received.append(message)

    ref = await root.spawn(recorder)
    await settle()
    ref.tell_nowait("too late")
    await ref.stop()
    assert received == []


async def test_an_actor_cannot_wait_on_itself(autojump_clock, root):
    async def asks_itself(ctx):
        await ctx.ref.ask(Seen)

    async def floods_itself(ctx):
        await ctx.ref.tell("fits")
        await ctx.ref.tell("does not")

    with pytest.raises(ActorCrashed, match="cannot ask itself"):
        await root.spawn(asks_itself)
    with pytest.raises(ActorCrashed, match="cannot wait for room in its own mailbox"):
        await root.spawn(floods_itself, mailbox_size=1)
