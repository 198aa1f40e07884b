import asyncio
import contextvars
import functools
import signal
import subprocess
import sys
import threading
from contextlib import asynccontextmanager

import pytest
import trio

import hermes_actors
from hermes_actors import (
    ConfigError,
    Denied,
    HermesTool,
    OutcomeUnknown,
    Repeated,
    ToolContext,
    Unavailable,
    load_config,
)
from hermes_actors.actors import Crashed
from hermes_actors.aio import Gateway, open_gateway
from hermes_actors.testing import FaultyServer, is_running, kill, wait_gone
from tests.chaos.rig import AGES

FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": {}}}


def on_asyncio(test):
    @functools.wraps(test)
    def run(*args, **keywords):
        troubles = []
        with asyncio.Runner(debug=True) as runner:
            runner.get_loop().set_exception_handler(lambda _, context: troubles.append(context))
            runner.run(test(*args, **keywords))
        assert troubles == []

    return run


@pytest.fixture
def server(tmp_path):
    return FaultyServer(journal=tmp_path / "journal", resources=True, prompts=True)


def config_of(server, **gateway):
    return load_config({"mcp_servers": {"one": server.entry()}, "gateway": gateway})


def test_it_has_every_method_and_argument_of_trios():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(Gateway) == public(hermes_actors.Gateway) | {"aclose"}
    theirs = hermes_actors.open_gateway.__wrapped__.__kwdefaults__
    assert open_gateway.__kwdefaults__ | {"supervisor": None} == theirs


@on_asyncio
async def test_methods_and_events_through_a_kill(server):
    async with open_gateway(config_of(server), listen="127.0.0.1:0") as gateway:
        await gateway.wait_started()
        assert gateway.url.startswith("http://127.0.0.1:")
        assert "mcp__one__echo" in [it["name"] for it in gateway.tools("anthropic")]
        assert await gateway.list_resource_templates()
        assert await gateway.read_resource((await gateway.list_resources())[0]["uri"])
        assert await gateway.get_prompt((await gateway.list_prompts())[0]["name"], {"who": "a"})
        with gateway.events() as events:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(events), 0.01)
            kill(gateway.sources()["one"].pid)
            async for event in events:
                if isinstance(event, Crashed):
                    break
        texts = [str(number) for number in range(50)]
        results = await asyncio.gather(*(gateway.call("one.echo", {"text": it}) for it in texts))
        assert [it.text for it in results] == texts
        assert gateway.statistics().children
        with pytest.raises(ConfigError, match="nobody"):
            gateway.tools(agent="nobody")
        assert await gateway.reload(load_config({"gateway": {"tools": []}}))
        assert gateway.tools() == []


@on_asyncio
async def test_every_callback_runs_on_the_programs_loop(server):
    async def answering(name, value, _):
        await asyncio.sleep(0)
        seen[name] = (asyncio.get_running_loop(), who.get())
        return value

    def callback(name, value=None):
        return functools.partial(answering, name, value)

    async def middleware(call, proceed):
        return await proceed(await answering("middleware", call, None))

    seen, who = {}, contextvars.ContextVar("who", default="the opener")
    reply = {"role": "assistant", "content": {"type": "text", "text": "sampled"}, "model": "m"}
    async with open_gateway(
        config_of(server, policies=[{"match": "one.progress", "approval": "required"}]),
        on_approval=callback("approval", "once"),
        on_sampling=callback("sampling", reply),
        middleware=[middleware],
    ) as gateway:
        who.set("the caller")
        await gateway.call("one.progress", {"steps": 1}, on_progress=callback("progress"))
        asking = {"method": "elicitation/create", "params": FORM}
        declined = callback("elicitation", {"action": "decline"})
        assert "decline" in (await gateway.call("one.ask", asking, on_elicitation=declined)).text
        asking = {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 9}}
        assert "sampled" in (await gateway.call("one.ask", asking)).text
    assert len(seen) == 5
    assert {loop for loop, _ in seen.values()} == {asyncio.get_running_loop()}
    assert seen["progress"][1] == seen["elicitation"][1] == "the caller"


@on_asyncio
async def test_async_tools_and_their_resources_are_asyncios():
    @asynccontextmanager
    async def open_queue():
        opener = asyncio.current_task()
        yield queue
        closed.append(opener is asyncio.current_task())

    @HermesTool(description="Takes one.")
    async def take(ctx: ToolContext, prefix: str) -> str:
        ctx.progress(1)
        try:
            return prefix + await ctx.get_resource("queue").get()
        except asyncio.CancelledError:
            cancelled.set()
            raise

    def thread() -> bool:
        return threading.current_thread() is threading.main_thread()

    async def fail() -> None:
        raise ValueError("on purpose")

    queue, begun, cancelled, closed = asyncio.Queue(), asyncio.Event(), asyncio.Event(), []
    config = load_config({"gateway": {"tools": []}})
    tools = [take, thread, fail]
    async with open_gateway(config, tools=tools, resources={"queue": open_queue}) as gateway:
        [definition] = [it for it in gateway.tools() if it["name"] == "take"]
        assert list(definition["inputSchema"]["properties"]) == ["prefix"]
        queue.put_nowait("b")
        assert (await gateway.call("take", {"prefix": "a"})).text == "ab"
        assert (await gateway.call("thread")).text == "false"
        assert "on purpose" in (await gateway.call("fail")).text
        call = gateway.call("take", {"prefix": ""}, on_progress=lambda _: begun.set())
        task = asyncio.create_task(call)
        await begun.wait()
        task.cancel()
        await cancelled.wait()
    assert closed == [True]


@on_asyncio
async def test_middleware_that_raises_or_tries_again(server):
    async def impatient(call, proceed):
        if call.tool == "one.fail":
            raise Denied("no")
        task = asyncio.ensure_future(proceed(call))
        await server.wait_received(tool="sleep")
        task.cancel()
        return await proceed(call.replace(arguments={"seconds": 0}))

    async with open_gateway(config_of(server), middleware=[impatient]) as gateway:
        with pytest.raises(Denied, match="impatient says: no"):
            await gateway.call("one.fail")
        assert not (await gateway.call("one.sleep", {"seconds": AGES})).is_error
        await server.wait_received("notifications/cancelled")


@on_asyncio
async def test_cancellation_reaches_the_server_and_the_write_is_not_lost(server, tmp_path):
    write = {"path": str(tmp_path / "ledger"), "line": "once", "seconds": AGES}
    async with open_gateway(config_of(server)) as gateway:
        task = asyncio.create_task(gateway.call("one.write", write))
        sent = await server.wait_received(tool="write")
        task.cancel()
        notice = await server.wait_received("notifications/cancelled")
        assert notice.message["params"]["requestId"] == sent.message["id"]
        with pytest.raises(Repeated):
            await gateway.call("one.write", write)


@on_asyncio
async def test_a_write_whose_result_is_on_its_way_when_it_is_cancelled_is_not_lost(tmp_path):
    def write() -> str:
        runs.append(1)
        return "written"

    runs = []
    async with open_gateway(load_config({"gateway": {"tools": []}}), tools=[write]) as gateway:
        task = asyncio.create_task(gateway.call("write"))
        await asyncio.sleep(0)
        # The loop is held until the result has been handed to it.
        handed, loop = threading.Event(), asyncio.get_running_loop()
        loop.call_soon_threadsafe = lambda *_, **__: handed.set()
        handed.wait()
        del loop.call_soon_threadsafe
        task.cancel()
        await asyncio.wait([task])
        with pytest.raises(Repeated):
            await gateway.call("write")
        assert runs == [1]
        for _ in range(2):  # Results that arrive are no reason to refuse.
            assert (await gateway.call("write")).text == "written"


@on_asyncio
async def test_any_task_may_close_it_and_calls_in_flight_are_told(server, tmp_path):
    gateway = await asyncio.ensure_future(open_gateway(config_of(server)))
    write = {"path": str(tmp_path / "ledger"), "line": "once", "seconds": AGES}
    task = asyncio.create_task(gateway.call("one.write", write))
    pid = (await server.wait_received(tool="write")).pid
    with gateway.events() as events:
        await asyncio.gather(gateway.aclose(), gateway.aclose())
        assert [event async for event in events]
    assert not is_running(pid)
    with pytest.raises(OutcomeUnknown):
        await task
    with pytest.raises(Unavailable, match="closed"):
        await gateway.call("one.echo", {"text": "late"})


@on_asyncio
async def test_a_start_that_fails_or_is_cancelled_leaves_nothing(tmp_path):
    with pytest.raises(ConfigError, match="listen"):
        await open_gateway(config_of(FaultyServer()), listen="nonsense")
    server = FaultyServer(on_start="hang", journal=tmp_path / "journal")
    opening = asyncio.ensure_future(open_gateway(config_of(server)))
    pid = (await server.wait_started()).pid
    opening.cancel()
    await asyncio.wait([opening])
    assert opening.cancelled()
    assert not is_running(pid)


async def test_under_trio_it_says_what_to_use(server):
    with pytest.raises(RuntimeError, match=r"use hermes_actors\.open_gateway"):
        await open_gateway(config_of(server))


PROGRAM = """
import asyncio, os, sys
from hermes_actors import load_config
from hermes_actors.aio import open_gateway

async def main():
    gateway = await open_gateway(load_config({config!r}))
    about = (await gateway.call("one.whoami")).structured
    os.write(1, b"%d %d" % (about["pid"], *about["grandchildren"]))
    return gateway

async def work():
    await (await main()).call("one.sleep", {{"seconds": 3600}})

{ending}
"""


@pytest.mark.parametrize(
    ("ending", "interrupts"),
    [
        ("asyncio.run(work())", True),
        ("asyncio.new_event_loop().run_until_complete(work())", True),
        ("asyncio.run(main()); sys.stdin.read()", False),
        ("asyncio.new_event_loop().run_until_complete(main())", False),
    ],
)
async def test_ctrl_c_a_closed_loop_and_a_forgotten_gateway_leave_no_process(ending, interrupts):
    server = FaultyServer(grandchild="session")
    code = PROGRAM.format(config={"mcp_servers": {"one": server.entry()}}, ending=ending)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    process = await trio.lowlevel.open_process([sys.executable, "-c", code], **pipes)
    async with process.stdin, process.stdout, process.stderr:
        pids = [*map(int, (await process.stdout.receive_some()).split())]
        if interrupts:
            process.send_signal(signal.SIGINT)
        await wait_gone(*pids)
        await process.stdin.aclose()
        said = b"".join([piece async for piece in process.stderr]).decode()
        assert await process.wait() == (-signal.SIGINT if interrupts else 0)
    assert len(pids) == 2
    assert "KeyboardInterrupt" in said if interrupts else said == ""
