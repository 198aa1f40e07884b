"""A supervisor that never gives up."""

import pytest
import trio

from hermes_actors.actors import ActorUnavailable, open_supervisor


async def test_a_child_with_a_bug_parks_alone_and_is_probed(autojump_clock):
    async def buggy(ctx):
        if not is_mended:
            raise ZeroDivisionError
        ctx.ready()
        await trio.sleep_forever()

    async def steady(ctx):
        ctx.ready()
        await trio.sleep_forever()

    is_mended = False
    async with open_supervisor(intensity=None) as supervisor:
        sibling, child = await supervisor.spawn(steady), supervisor.spawn_nowait(buggy)
        with pytest.raises(ActorUnavailable, match="parked: ZeroDivisionError"):
            await child.wait_ready()
        assert child.statistics().failures == 8
        await trio.sleep(3600)
        is_mended = True
        await trio.sleep(30)
        assert (child.statistics().state, sibling.statistics().restarts) == ("running", 0)
