"""A token endpoint that rotates the refresh token, and is slow to say so."""

import pytest
import trio
from trio.testing import MockClock

from hermes_actors import Unavailable
from tests.chaos.rig import until
from tests.oauth.world import refreshes

pytestmark = pytest.mark.slow


@pytest.fixture
def clock():
    return MockClock(rate=1)


@pytest.mark.parametrize("is_stopped", [False, True])
async def test_calls_stop_waiting_but_the_answer_is_stored(world, each_store, clock, is_stopped):
    async def call():
        began = trio.current_time()
        with pytest.raises(Unavailable) as caught:
            await gateway.call("notes.read")
        assert not caught.value.may_have_run
        waits.append(trio.current_time() - began)

    async def release():
        await trio.sleep_until(asked_at + 45)
        clock.rate = 1
        await world.control(hold=False)

    waits = []
    await world.log_in()
    async with trio.open_nursery() as nursery, world.open() as gateway:
        await gateway.call("notes.read")
        await world.control(revoke=True, hold=True)
        nursery.start_soon(call)
        await world.until(lambda seen: seen["held"])
        asked_at, clock.rate = trio.current_time(), 10
        await until(lambda: waits)
        assert waits[0] < 60
        nursery.start_soon(release)
        if not is_stopped:
            await until(lambda: clock.rate == 1)
            assert (await gateway.call("notes.read")).text == "ada"
    async with world.open() as gateway:
        await world.control(revoke=True)
        assert (await gateway.call("notes.read")).text == "ada"
    seen = await world.control()
    assert (refreshes(seen), seen["refusals"]) == (2, [])
