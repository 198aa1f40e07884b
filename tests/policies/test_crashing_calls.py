"""What a crash costs a breaker, and what a call that causes crashes costs its server."""

from contextlib import nullcontext

import pytest

from hermes_actors import BrokenCircuit, OutcomeUnknown
from hermes_actors.testing import kill
from tests.chaos.rig import pid_of, until

QUICKLY = {"retry": {"backoff_ms": 1}}


@pytest.mark.parametrize("transport", ["stdio", "http", "websocket"])
async def test_one_crash_counts_once_and_five_open_the_breaker(rig, transport):
    server = rig.server()
    async with (
        nullcontext() if transport == "stdio" else server.listening(transport) as remote,
        rig.open(one=(remote or server).entry()) as gateway,
    ):
        for _ in range(5):
            pid = await pid_of(gateway, "one")
            calls = [await rig.start_write("one").under_way() for _ in range(5)]
            await remote.kill() if remote else kill(pid)
            assert {type(await call.ended()) for call in calls} == {OutcomeUnknown}
            if remote:
                await remote.start()
        assert isinstance(await rig.start_write("one").ended(), BrokenCircuit)


async def test_a_read_that_crashes_its_server_runs_twice_and_never_parks_it(rig):
    server = rig.server()
    rule = {"match": "one.crash", "idempotent": True, "breaker": {"failures": 99}, **QUICKLY}
    async with rig.open({"policies": [rule]}, one=server.entry()) as gateway:
        for number in range(1, 7):
            with pytest.raises(OutcomeUnknown):
                await gateway.call("one.crash")
            assert len(server.received(tool="crash")) == 2 * number
        await until(lambda: gateway.sources()["one"].state in ("running", "parked"))
        await rig.write("one")
