import contextvars
import math
import signal

import pytest
import trio

from hermes_actors.actors import (
    ActorCrashed,
    ActorUnavailable,
    Backoff,
    CleanupFailed,
    Intensity,
    Outage,
    Started,
    Stopped,
    Straggled,
    open_supervisor,
)
from tests.actors.cast import Bug, Seen, Work, begin, drain, end, serve, settle, states


async def test_a_tree_stops_one_by_one_in_reverse(autojump_clock, stage):
    async with open_supervisor() as root:
        await stage.spawn(root, "a", closing=1)
        branch = await root.spawn_supervisor(name="branch")
        await stage.spawn(root, "d", closing=4)
        await stage.spawn(branch, "b", closing=2)
        await stage.spawn(branch, "c", closing=3)
        stage.take_log()
    assert stage.log == ["-d", "-c", "-b", "-a"]
    assert trio.current_time() == 10


async def test_unordered_children_start_and_stop_side_by_side(autojump_clock, stage):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch", ordered=False)
        for name in "abc":
            branch.spawn_nowait(stage.actor, name, 2, 3)
        await trio.sleep(10)
        branch.restart_soon()
        await trio.sleep(10)
    assert stage.opened_at == {name: [0, 13] for name in "abc"}
    assert trio.current_time() == 23


async def test_an_elder_still_answers_while_a_cancelled_tree_stops(autojump_clock, stage):
    answers = []

    async def grateful(ctx, elder):
        try:
            await serve(ctx)
        finally:
            with trio.CancelScope(shield=True):
                answers.append(await elder.ask(Work, 1))

    with trio.move_on_after(1):
        async with open_supervisor() as root:
            await root.spawn(grateful, await stage.spawn(root, "elder"))
            await trio.sleep_forever()
    assert answers == ["done"]


async def test_a_straggler_is_named_and_the_stop_moves_on(autojump_clock, stage, nursery):
    async with open_supervisor() as root:
        await stage.spawn(root, "a")
        slow = await stage.spawn(root, "slow", closing=60, stop_timeout=2)
        taken = await begin(nursery, slow.ask, Work, 99)
        watcher = await begin(nursery, collect, root)
    await settle()
    assert watcher.outcome == [
        (2, Straggled("root/slow")),
        (2, Stopped("root/a")),
        (60, Stopped("root/slow")),
        (60, Stopped("root")),
    ]
    assert (type(taken.outcome), taken.at) == (ActorCrashed, 2)


async def collect(supervisor):
    with supervisor.events() as events:
        return [(trio.current_time(), event) async for event in events]


async def test_a_supervisor_is_given_the_time_that_it_gives_its_children(autojump_clock, stage):
    async with open_supervisor() as root:
        branch = await root.spawn_supervisor(name="branch")
        for name in "abc":
            await stage.spawn(branch, name, closing=4)
        with root.events() as events:
            await branch.stop()
            assert [type(event) for event in drain(events)] == [Stopped] * 4


async def test_a_straggler_never_overlaps_its_next_incarnation(autojump_clock, stage):
    async with open_supervisor(strategy="rest_for_one") as root:
        elder = await stage.spawn(root, "elder")
        await stage.spawn(root, "slow", closing=60, stop_timeout=2)
        await end(elder, Bug())
        await trio.sleep(99)
        assert stage.opened_at == {"elder": [0, 2], "slow": [0, 60]}


async def test_an_actor_that_is_not_running_cannot_straggle(autojump_clock, stage):
    async with open_supervisor() as root:
        ref = await stage.spawn(root, "a", stop_timeout=0, backoff=Backoff(park_after=1))
        await end(ref, Outage())
        with root.events() as events:
            await ref.stop()
            assert drain(events) == [Stopped("root/a")]


async def test_a_stop_goes_ahead_when_its_caller_is_cancelled(autojump_clock, stage):
    async with open_supervisor() as root:
        ref = await stage.spawn(root, "a", closing=3)
        with trio.move_on_after(1):
            await ref.stop()
        assert states(root) == {"a": "stopping"}
        await trio.sleep(3)
        assert states(root) == {}


async def test_an_actor_can_stop_itself(autojump_clock):
    async def quitter(ctx):
        await anext(ctx)
        await ctx.ref.stop()

    async with open_supervisor() as root:
        await (await root.spawn(quitter)).tell("go")
        await settle()
        assert states(root) == {}


async def test_an_error_in_cleanup_is_reported_and_is_no_crash(autojump_clock, caplog):
    bug = Bug()

    async def clumsy(ctx):
        try:
            await serve(ctx)
        finally:
            raise bug

    async with open_supervisor(intensity=Intensity(restarts=0)) as root:
        ref = await root.spawn(clumsy)
        with root.events() as events:
            ref.restart_soon()
            await ref.wait_ready()
            await ref.stop()
            failed = CleanupFailed(ref.path, bug)
            assert drain(events) == [failed, Started(ref.path), failed, Stopped(ref.path)]
    assert caplog.messages == ["root/clumsy failed while it was stopping"] * 2


async def test_the_error_of_the_block_survives_a_cancellation_during_the_stop(
    autojump_clock, stage
):
    async def run():
        async with open_supervisor() as root:
            await stage.spawn(root, "a", closing=2)
            raise Bug

    with pytest.raises(Bug), trio.move_on_after(1):
        await run()
    assert stage.log == ["+a", "-a"]


@pytest.mark.parametrize("ordered", [True, False])
def test_ctrl_c_during_a_stop_does_not_strand_the_other_children(stage, autojump_clock, ordered):
    @trio.lowlevel.enable_ki_protection
    async def press_ctrl_c():
        signal.raise_signal(signal.SIGINT)  # Trio hands it to the main task.

    async def rescue(elder):
        await trio.sleep(1)
        await press_ctrl_c()
        await trio.sleep(60)
        await elder.stop()

    async def main():
        async with open_supervisor(ordered=ordered) as root:
            elder = await stage.spawn(root, "a")
            await stage.spawn(root, "b", closing=3)
            trio.lowlevel.spawn_system_task(rescue, elder)

    # A test run in the background inherits an ignored SIGINT, which Trio would leave alone.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.RaisesGroup(KeyboardInterrupt, allow_unwrapped=True):
            trio.run(main, clock=autojump_clock)
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert stage.log == ["+a", "+b", "-a", "-b"]
    assert autojump_clock.current_time() == 3


async def test_a_bug_before_ready_goes_to_the_spawner_and_frees_the_name(autojump_clock, stage):
    bug = Bug("bad setting")
    stage.start_errors["a"].append(bug)
    async with open_supervisor(intensity=Intensity(restarts=0)) as root:
        with pytest.raises(ActorCrashed, match="root/a failed to start: Bug: bad") as raised:
            await stage.spawn(root, "a")
        assert raised.value.__cause__ is bug
        await stage.spawn(root, "a")
        assert stage.log == ["+a", "-a", "+a"]


async def test_a_cancelled_spawn_returns_at_once_and_stops_the_child(autojump_clock, stage):
    async with open_supervisor() as root:
        with trio.move_on_after(1):
            await stage.spawn(root, "a", opening=60, closing=2)
        assert trio.current_time() == 1
        await trio.sleep(3)
        assert stage.log == ["+a", "-a"]
        assert states(root) == {}


async def test_a_spawn_fails_if_the_supervisor_stops_first(autojump_clock, stage, nursery):
    async with open_supervisor() as root:
        spawning = await begin(nursery, root.spawn, stage.actor, "a", 60)
    await settle()
    assert isinstance(spawning.outcome, ActorUnavailable)
    with pytest.raises(ActorUnavailable, match="root is stopped"):
        await root.spawn(serve)


async def test_a_child_outlives_the_scope_that_spawned_it(autojump_clock):
    async with open_supervisor() as root:
        with trio.move_on_after(1):
            ref = await root.spawn(serve)
            await ref.tell("kept")
            await trio.sleep_forever()
        assert await ref.ask(Seen) == ["kept"]


async def test_each_incarnation_gets_the_context_variables_of_the_root(autojump_clock):
    variable, seen = contextvars.ContextVar("variable"), []

    async def actor(ctx):
        seen.append(variable.get())
        variable.set("last incarnation")
        await serve(ctx)

    variable.set("root")
    async with open_supervisor() as root:
        variable.set("spawner")
        branch = await root.spawn_supervisor(name="branch")
        await end(await branch.spawn(actor), Bug())
    assert seen == ["root", "root"]


async def test_names_are_unique_among_siblings(autojump_clock):
    async with open_supervisor(name="app") as root:
        refs = [await root.spawn(serve) for _ in range(3)]
        assert [ref.path for ref in refs] == ["app/serve", "app/serve-2", "app/serve-3"]
        with pytest.raises(ValueError, match="app already has a child named 'serve'"):
            await root.spawn(serve, name="serve")


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda root: root.spawn(serve, restart="always"), "restart"),
        (lambda root: root.spawn(serve, mailbox_size=0), "mailbox_size"),
        (lambda root: root.spawn(serve, stop_timeout=math.nan), "stop_timeout"),
        (lambda root: root.spawn(serve, backoff=1), "backoff"),
        (lambda root: root.spawn(serve, backoff=Backoff(jitter=2)), "jitter"),
        (lambda root: root.spawn(serve, mailbox=1), "mailbox"),
        (lambda root: root.spawn("serve"), "expected an async function"),
        (lambda root: root.spawn_supervisor(name="s", strategy="all"), "strategy"),
        (lambda root: root.spawn_supervisor(name="s", intensity=Intensity(-1)), "restarts"),
        (
            lambda root: root.spawn_supervisor(name="s", strategy="one_for_all", ordered=False),
            "needs ordered=True",
        ),
    ],
)
async def test_a_bad_option_is_refused_before_anything_starts(autojump_clock, call, complaint):
    async with open_supervisor() as root:
        with pytest.raises((TypeError, ValueError), match=complaint):
            await call(root)
        assert states(root) == {}


async def test_the_root_is_stopped_only_by_leaving_its_block(autojump_clock):
    async with open_supervisor() as root:
        with pytest.raises(RuntimeError, match="async with"):
            await root.stop()
        with pytest.raises(RuntimeError, match="async with"):
            root.restart_soon()
