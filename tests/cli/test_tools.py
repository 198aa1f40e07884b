"""`list-tools` and `call`."""

import json
import signal
import subprocess

import pytest
import trio

from hermes_actors.testing import FaultyServer, wait_gone
from tests.sources.plugins import plugin
from tests.support.client import failure_of
from tests.support.gateway import PROGRAM, run_command, write_config

pytestmark = pytest.mark.slow

HOSTILE = "\x1b]0;title\x07\x1b[2J[bold]plain[/bold] :smile:\r\u202e\ud800"


@pytest.fixture
def server(tmp_path):
    tools = [{"name": "odd", "description": HOSTILE, "inputSchema": {"type": "object"}}]
    return FaultyServer(tools=tools, journal=tmp_path / "journal")


@pytest.fixture
def config(tmp_path, server):
    servers = {"one": server.entry(), "down": FaultyServer(on_start="exit", stderr=HOSTILE).entry()}
    return write_config(tmp_path, servers, agents={"reader": {"allow": ["one.echo"]}})


async def run(config, *arguments, **options):
    done = await run_command(*arguments, "--config", config, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not set("\x1b\x07\r\u202e") & set(done.stdout + done.stderr)
    return done


async def test_tools_are_listed_beside_a_server_that_is_down(config):
    table = await run(config, "list-tools")
    assert table.returncode == 0
    rows = dict(line.split(maxsplit=1) for line in table.stdout.splitlines())
    assert rows["mcp__one__echo"] == "Return the text."
    assert rows["mcp__one__odd"].startswith("[bold]plain[/bold] :smile:")
    assert "down" in table.stderr

    tools = json.loads((await run(config, "list-tools", "--json")).stdout)
    assert {tool["name"]: tool for tool in tools}["mcp__one__odd"]["description"] == HOSTILE
    tools = json.loads((await run(config, "list-tools", "--json", "--agent", "reader")).stdout)
    assert [tool["name"] for tool in tools] == ["mcp__one__echo"]


async def test_a_server_that_never_starts_is_named(tmp_path):
    config = write_config(tmp_path, {"stuck": FaultyServer(on_start="hang").entry()})
    done = await run(config, "list-tools", "--json", "--wait", "0")
    assert json.loads(done.stdout) == []
    assert "stuck is still starting" in done.stderr


async def test_a_result_is_printed_as_text_or_as_it_came(config, server):
    result = {"content": [{"type": "text", "text": HOSTILE}, {"type": "image", "data": "AAAA"}]}
    arguments = json.dumps({"result": result})
    done = await run(config, "call", "mcp__one__raw", arguments)
    assert (done.returncode, done.stderr) == (0, "")
    text, image = done.stdout.splitlines()
    assert text.startswith("[bold]plain[/bold]")
    assert image == "[image]"

    done = await run(config, "call", "one.raw", "-", "--json", stdin=arguments.encode())
    assert (done.returncode, json.loads(done.stdout)) == (0, result)
    await wait_gone(*(start.pid for start in server.starts()))


async def test_the_name_for_model_apis_works_in_any_naming_style(tmp_path, server):
    config = write_config(tmp_path, {"one": server.entry()}, naming="dotted")
    assert (await run(config, "call", "mcp__one__echo", '{"text": "hi"}')).stdout == "hi\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["one.fail", json.dumps({"text": HOSTILE})], "plain"),
        (["one.rpc_error", json.dumps({"message": HOSTILE, "code": -32050})], "-32050"),
        (["one.crash", json.dumps({"stderr": "\x1b[31mout of cheese\n"})], "out of cheese"),
        (["one.whoami", "--agent", "reader"], "Unknown tool: one.whoami"),
    ],
)
async def test_a_failed_call_exits_1_and_speaks_on_stderr(config, arguments, cause):
    done = await run(config, "call", *arguments)
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


async def test_a_failed_call_is_json_too(config):
    down = await run(config, "call", "down.whoami", "--json")
    assert (down.returncode, failure_of(json.loads(down.stdout))["code"]) == (1, "unavailable")
    unknown = await run(config, "call", "nothing", "--json")
    assert (unknown.returncode, json.loads(unknown.stdout)["error"]["code"]) == (1, -32602)


async def test_ctrl_c_ends_a_call_and_its_server_quietly(config, server, tmp_path):
    command = [*PROGRAM, "call", "one.sleep", '{"seconds": 60}', "--config", config]
    with (tmp_path / "stderr").open("wb") as stderr:
        process = await trio.lowlevel.open_process(
            command,
            stdin=subprocess.DEVNULL,
            stderr=stderr,
            # A shell's background job would hand it down as ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    try:
        call = await server.wait_received(tool="sleep")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == 130
    finally:
        process.kill()
    assert "Traceback" not in (tmp_path / "stderr").read_text()
    await wait_gone(call.pid)


async def test_ctrl_c_is_as_quiet_when_it_lands_in_a_subtask(tmp_path):
    code = """
        @HermesTool
        async def kit():
            async with trio.open_nursery():
                raise KeyboardInterrupt
    """
    config = write_config(tmp_path, tools=[plugin(tmp_path, code)])
    done = await run_command("call", "kit", "--config", config)
    assert (done.returncode, done.stderr) == (130, "")
