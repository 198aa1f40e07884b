"""Every kind of failure, in every phase of an actor's life."""

import pytest
import trio

from hermes_actors.actors import (
    ActorCrashed,
    ActorUnavailable,
    CleanupFailed,
    Crashed,
    open_supervisor,
)
from tests.actors.cast import STEADY, Bug, Seen, Work, begin, drain, serve, settle

PHASES = ["starting", "handling", "backing off", "cleaning up"]


class Scene:
    """An actor that is held in one phase, with an ask waiting on it and a sibling beside it."""

    def __init__(self, phase):
        self.phase = phase
        self.lives = []
        self.closed_in = []
        self.sibling_lives = 0
        self._strike = trio.Event()
        self._error = None

    async def set_up(self, root, nursery):
        await root.spawn(self._sibling)
        self.ref = root.spawn_nowait(self._actor, backoff=STEADY, stop_timeout=60)
        await settle()
        if self.phase == "cleaning up":
            self.ref.restart_soon()
            await settle()
        self.ask = await begin(nursery, self.ref.ask, Seen)
        expected = {"handling": "running", "backing off": "restarting", "cleaning up": "stopping"}
        assert self.ref.statistics().state == expected.get(self.phase, "starting")

    def strike(self, error):
        """Raise `error` in the actor. One that is backing off meets it as it starts again."""
        self._error = error
        self._strike.set()

    def assert_tidy(self):
        assert self.closed_in == self.lives
        assert self.sibling_lives == 1
        assert self.ask.at is not None

    async def _sibling(self, ctx):
        self.sibling_lives += 1
        await serve(ctx)

    async def _actor(self, ctx):
        self.lives.append(trio.lowlevel.current_task())
        life = len(self.lives)
        try:
            match self.phase, life:
                case "backing off", 1 | 2:
                    raise Bug("to get into the backoff")
                case ("starting", 1) | ("backing off", 3):
                    await self._fail()
                case "handling", 1:
                    await anext(ctx)
                    await self._fail()
            await serve(ctx)
        finally:
            self.closed_in.append(trio.lowlevel.current_task())
            if (self.phase, life) == ("cleaning up", 1):
                with trio.move_on_after(10, shield=True):
                    await self._fail()

    async def _fail(self):
        await self._strike.wait()
        raise self._error


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("grouped", [False, True], ids=["exception", "group"])
async def test_a_bug_restarts_the_actor_alone(autojump_clock, nursery, phase, grouped):
    error = ExceptionGroup("several", [Bug(), ValueError()]) if grouped else Bug()
    scene = Scene(phase)
    async with open_supervisor() as root:
        await scene.set_up(root, nursery)
        with root.events() as events:
            scene.strike(error)
            await trio.sleep(20)
            reports = [e for e in drain(events) if isinstance(e, Crashed | CleanupFailed)]
        assert await scene.ref.ask(Work, 0) == "done"

    kind = CleanupFailed if phase == "cleaning up" else Crashed
    assert [(type(report), repr(report.error)) for report in reports] == [(kind, repr(error))]
    if phase == "handling":
        assert isinstance(scene.ask.outcome, ActorCrashed)
    else:
        assert scene.ask.outcome == []
    scene.assert_tidy()


@pytest.mark.parametrize("phase", PHASES)
async def test_cancellation_ends_the_tree_and_restarts_nothing(autojump_clock, nursery, phase):
    scene = Scene(phase)
    with trio.CancelScope() as scope:
        async with open_supervisor() as root:
            await scene.set_up(root, nursery)
            lives = len(scene.lives)
            scope.cancel()
            await trio.sleep_forever()
    await settle()

    assert scope.cancelled_caught
    assert len(scene.lives) == lives
    assert type(scene.ask.outcome) is (ActorCrashed if phase == "handling" else ActorUnavailable)
    scene.assert_tidy()


@pytest.mark.parametrize("phase", PHASES)
@pytest.mark.parametrize("grouped", [False, True], ids=["bare", "beside a bug"])
def test_ctrl_c_ends_the_tree_and_is_never_taken_for_a_crash(autojump_clock, phase, grouped):
    interrupt = KeyboardInterrupt()

    async def main():
        scene = Scene(phase)

        async def run(nursery):
            async with open_supervisor() as root:
                await scene.set_up(root, nursery)
                scene.strike(BaseExceptionGroup("", [interrupt, Bug()]) if grouped else interrupt)
                await trio.sleep(1000)

        async with trio.open_nursery() as nursery:
            with pytest.raises((KeyboardInterrupt, BaseExceptionGroup)) as caught:
                await run(nursery)
        return scene, caught.value

    scene, raised = trio.run(main, clock=autojump_clock)
    assert interrupt in (raised.exceptions if grouped else [raised])
    assert len(scene.lives) == (3 if phase == "backing off" else 1)
    scene.assert_tidy()
