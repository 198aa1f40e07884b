"""While an actor restarts, what depends on it waits or is answered. The soak found each case."""

import pytest
import trio

from hermes_actors.testing import FaultyServer, kill
from tests.chaos.rig import AGES, until
from tests.soak.fronts import FRONTS, open_control
from tests.soak.gateway import Gateway
from tests.soak.processes import end_all_in, working_in
from tests.soak.sources import Source
from tests.support.client import RpcFailure, text_of

pytestmark = pytest.mark.slow


def gateway_in(folder, **keys):
    gateway = Gateway(folder.resolve() / "gateway")
    gateway.sources = [Source("one", FaultyServer(resources=True).entry(**keys), ())]
    return gateway


async def crash(gateway, path):
    while not (await gateway.orders.request("crash", path=f"gateway/{path}"))["crashed"]:  # noqa: ASYNC110
        await trio.sleep(0.05)


async def keep_asking_while_it_crashes(gateway, path, ask):
    """`ask` returns whether it was served, and false if it was cut off.

    The second and third restarts come after a wait. A crash may cut off the one request that is
    in flight. Every other must be served, also one that is made during such a wait.
    """

    async def crash_thrice():
        for _ in range(3):
            await crash(gateway, path)
        is_over.set()

    is_over, served = trio.Event(), []
    assert await ask()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(crash_thrice)
        while not is_over.is_set():
            served.append(await ask())
    assert served.count(False) <= 3
    assert True in served
    assert await ask() or await ask()  # The last crash may be noticed only now.
    assert await gateway.orders.request("surprises") == {"texts": []}


SLEEP = {"name": "one.sleep", "arguments": {"seconds": 0}}


@pytest.mark.parametrize(
    ("path", "method", "params", "expected"),
    [
        ("tasks", "tools/call", SLEEP, "task_id"),
        ("fronts/held calls", "tools/call", SLEEP, "task_id"),
        ("listings", "resources/list", {}, "faulty://shared"),
    ],
)
async def test_work_for_an_actor_waits_for_its_restart(tmp_path, path, method, params, expected):
    async def ask():
        try:
            result = await client.request(method, **params)
        except RpcFailure as failure:
            if "cut off" not in str(failure):
                raise
            return False
        assert not result.get("isError")
        assert expected in str(result)
        return True

    gateway = gateway_in(tmp_path, mode="async")
    async with gateway.running(), FRONTS["http, modern"](gateway) as client:
        await keep_asking_while_it_crashes(gateway, path, ask)


async def test_a_link_starts_no_second_gateway_while_the_socket_restarts(tmp_path):
    async def ask():
        result = await client.call("one.sleep", seconds=0)
        assert text_of(result) == "slept" or text_of(result).startswith("outcome_unknown")
        return not result.get("isError")

    gateway = gateway_in(tmp_path)
    try:
        async with gateway.running(), FRONTS["link"](gateway) as client:
            await keep_asking_while_it_crashes(gateway, "links", ask)
            commands = [process.info["cmdline"] for process in working_in(gateway.folder)]
    finally:
        end_all_in(gateway.folder)
    assert not [words for words in commands if "--on-demand" in words]


async def test_a_front_that_keeps_crashing_parks_alone(tmp_path):
    async with (gateway := gateway_in(tmp_path)).running():
        ledger = tmp_path / "ledger"
        write = await gateway.stdio.start_call(
            "one.write", path=str(ledger), line="x", seconds=AGES
        )
        await until(ledger.exists)
        pid = await gateway.orders.request("pid", source="one")
        for front in ["held calls", "control", "watch", "sighup", "http"]:
            path = f"gateway/fronts/{front}"
            states = (await gateway.orders.request("crash_loop", path=path, times=40))["states"]
            assert (len(states), states[-1]) == (40, "parked")
        assert await gateway.orders.request("pid", source="one") == pid
        assert await gateway.orders.request("surprises") == {"texts": []}
        kill(pid["pid"])  # Only this ends the write, so it was still in flight.
        assert "SIGKILL" in text_of(await gateway.stdio.finish(write))


@pytest.mark.parametrize("path", ["fronts/stdio", "fronts"])
async def test_the_stdio_client_is_answered_and_kept(tmp_path, path):
    async with (gateway := gateway_in(tmp_path)).running():
        request_id = await gateway.stdio.start_call("one.sleep", seconds=AGES)
        await crash(gateway, path)
        with pytest.raises(RpcFailure, match=r"cut off .* may have run"):
            await gateway.stdio.finish(request_id)
        assert text_of(await gateway.stdio.call("one.sleep", seconds=0)) == "slept"


async def test_a_draining_source_still_goes_if_its_supervisor_restarts(tmp_path):
    gateway = gateway_in(tmp_path)
    gateway.sources.append(Source("two", FaultyServer().entry(), ()))
    async with gateway.running(), open_control(gateway) as control:
        await gateway.stdio.start_call("one.write", path="/dev/null", line="x", seconds=AGES)
        gateway.sources[0].is_removed = True
        gateway.write_config()
        await control.request("reload")
        await crash(gateway, "sources")
        with trio.fail_after(30):
            while await sources_in_the_tree(control) != ["two"]:  # noqa: ASYNC110
                await trio.sleep(0.05)


async def sources_in_the_tree(control):
    (sources,) = [
        it for it in (await control.request("tree"))["children"] if it["name"] == "sources"
    ]
    return [child["name"] for child in sources["children"]]
