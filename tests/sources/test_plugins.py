"""Plugin files, inline and in workers."""

import os
import sys

import pytest

from hermes_actors import CallTimeout, OutcomeUnknown, Unavailable, UnknownTool, load_config
from hermes_actors.testing import is_running, kill
from tests.chaos.rig import until
from tests.sources.plugins import plugin
from tests.support import peers
from tests.support.gateway import open_stdio_gateway, report, write_config

UNRULY = """
    print("noise")

    @HermesTool
    def pid():
        print("more noise")
        return {"pid": os.getpid()}

    @HermesTool
    def quit():
        os._exit(7)

    @HermesTool(timeout_ms=300)
    def spin():
        while True:
            pass

    @HermesTool(timeout_ms=300)
    async def block():
        while True:
            pass

    @HermesTool(timeout_ms=300)
    async def doze():
        await trio.sleep_forever()

    @HermesTool
    def wait(ctx):
        ctx.progress(1)
        time.sleep(1000)
"""
UNRULY_NODE = """
    console.log("noise");
    export const pid = { handler: () => ({ pid: process.pid }) };
    export const quit = { handler: () => process.exit(7) };
    export const spin = { timeout_ms: 300, handler: () => new Promise(() => {}) };
    export const block = { timeout_ms: 300, handler() { for (;;); } };
    export const doze = {
      timeout_ms: 300,
      handler: (_, ctx) => new Promise((done) => ctx.signal.addEventListener("abort", done)),
    };
    export const wait = { handler: (_, ctx) => new Promise(() => ctx.progress(1)) };
"""


@pytest.fixture
def with_node(monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(peers.node())}:{os.environ['PATH']}")


@pytest.mark.parametrize("file", ["kit.py", "kit.mjs"])
async def test_an_unruly_worker_costs_only_itself(rig, request, file):
    async def pid():
        return (await gateway.call("pid")).structured["pid"]

    if file != "kit.py":
        request.getfixturevalue("with_node")
    code = UNRULY if file == "kit.py" else UNRULY_NODE
    tools = [plugin(rig.folder, code, file=file, isolation="process")]
    async with rig.open({"tools": tools}, other=rig.server().entry()) as gateway:
        first = await pid()
        assert first != os.getpid()
        with pytest.raises(CallTimeout):
            await gateway.call("doze")
        await rig.let_pass(2)
        assert await pid() == first

        for name in ("spin", "block"):
            stuck = await pid()
            with pytest.raises(CallTimeout):
                await gateway.call(name)
            await until(lambda: not is_running(stuck))  # noqa: B023
        with pytest.raises(OutcomeUnknown, match="status 7"):
            await gateway.call("quit")
        waiting = await rig.start("wait").under_way()
        kill(await pid())
        assert isinstance(await waiting.ended(), OutcomeUnknown)
        last = await pid()
        assert gateway.sources()["other"].restarts == 0
    assert not is_running(last)
    assert "noise" in rig.log("kit")


async def test_an_inline_plugin_killed_mid_call_is_cancelled(rig):
    code = """
        @HermesTool
        async def wait(ctx):
            ctx.progress(1)
            await trio.sleep_forever()
    """
    async with rig.open({"tools": [plugin(rig.folder, code)]}) as gateway:
        waiting = await rig.start("wait").under_way()
        gateway._core.sources.restart("kit")
        assert isinstance(await waiting.ended(), OutcomeUnknown)
        await rig.start("kit.wait").under_way()


async def test_what_an_inline_plugin_prints_does_not_reach_a_stdio_client(tmp_path):
    config = write_config(tmp_path, tools=[plugin(tmp_path, UNRULY)])
    async with open_stdio_gateway(config) as (gateway, client):
        assert (await client.call("pid"))["structuredContent"] == {"pid": gateway.pid}


@pytest.mark.parametrize("isolation", ["inline", "process"])
async def test_each_plugin_has_its_own_neighbours_and_reload_picks_up_edits(rig, isolation):
    def write(folder, word):
        code = f"""
            import helpers, json
            from parts.deep import SUFFIX

            @HermesTool
            def {folder}():
                from . import helpers as again
                return helpers.WORD + SUFFIX + json.dumps(again is helpers)
        """
        entry = plugin(rig.folder / folder, code, folder, "json.py", isolation=isolation)
        plugin(rig.folder / folder, "SUFFIX = '!'", file="parts/deep.py")
        plugin(rig.folder / folder, f"WORD = {word}", "helpers")
        return entry

    async def reload():
        return await gateway.reload(load_config(rig.folder / "gateway.json"))

    async def answers():
        return [(await gateway.call(name)).text for name in "ab"]

    async with rig.open({"tools": [write("a", "'1'"), write("b", "'2'")]}) as gateway:
        assert await answers() == ["1!true", "2!true"]
        assert "helpers" not in sys.modules
        assert await reload() == []
        write("a", "'3'")
        assert await reload() == ["restarted a: changed: its files"]
        assert await answers() == ["3!true", "2!true"]
        write("a", "1 / 0")
        [kept] = await reload()
        assert kept.startswith("kept a: as it was")
        assert "helpers.py, line 3: ZeroDivisionError" in kept
        assert await answers() == ["3!true", "2!true"]


async def test_isolated_code_is_not_imported_here_and_opens_its_own_resources(rig):
    code = f"""
        import sqlite3
        assert os.getpid() != {os.getpid()}

        def open_db():
            return sqlite3.connect(":memory:")

        @HermesTool
        def two(ctx):
            return ctx.get_resource("db").execute("SELECT 2").fetchone()[0]
    """
    settings = {"tools": [plugin(rig.folder, code, isolation="process")]}
    async with rig.open(settings | {"resources": {"db": "kit.py:open_db"}}) as gateway:
        assert (await gateway.call("two")).text == "2"


@pytest.mark.parametrize(
    ("code", "why"),
    [
        ("def plain(): pass", "no function with @HermesTool"),
        ("import nowhere", "line 3: Module"),
        ("class A:\n @HermesTool\n def b(self): pass", "A.b is a method"),
    ],
)
async def test_a_plugin_that_does_not_load_says_why(rig, code, why):
    async with rig.open({"tools": [plugin(rig.folder, code)]}) as gateway:
        with pytest.raises(Unavailable, match=why):
            await gateway.call("kit")
        with pytest.raises(UnknownTool, match=f"may be in the plugin kit.*{why}"):
            await gateway.call("plain")


async def test_the_shapes_that_a_node_plugin_may_export(rig, with_node):
    tool = "{name: '%s', params_schema: {x: {type: 'number', required: true}}, handler: a => a.x}"
    files = {
        "a.cjs": f"module.exports = [{tool % 'a1'}, {tool % 'a2'}];",
        "b.mjs": f"export default {tool % 'b'}; export const db = {{run() {{}}}};",
        "c.js": f"exports.tools = [{tool % 'c'}];",
        "d.mjs": "export const description = 'D'; export const run = async ({x}) => x;",
        "e.cjs": "module.exports = ({x}) => { if (x) return x; throw new RangeError('zero'); };",
    }
    tools = [plugin(rig.folder, code, file[0], file) for file, code in files.items()]
    tools[-1] |= {"description": "E", "params_schema": {"x": {"enum": [0, 7, "7"]}}}
    async with rig.open({"tools": tools}) as gateway:
        await gateway.wait_started()
        listed = {tool["name"]: tool for tool in gateway.tools()}
        assert sorted(listed) == ["a1", "a2", "b", "c", "d", "e"]
        assert {(await gateway.call(name, {"x": 7})).text for name in listed} == {"7"}
        assert listed["b"]["inputSchema"]["required"] == ["x"]
        assert listed["e"]["inputSchema"]["properties"]["x"] == {"enum": [0, 7, "7"]}
        assert (await gateway.call("e", {"x": 0})).text == "RangeError: zero"


async def test_in_a_worker_modules_have_their_own_names_and_load_once(rig):
    code = """
        import pickle

        class Thing:
            pass

        def first():
            return Thing()

        def second():
            return "other"

        @HermesTool
        def look(ctx):
            thing = ctx.get_resource("it")
            return [isinstance(thing, Thing), b"_plugin" in pickle.dumps(thing)]
    """
    tools = [plugin(rig.folder, code, isolation="process")]
    async with rig.open({"tools": tools, "resources": {"it": "kit.py:first"}}) as gateway:
        assert (await gateway.call("look")).text == "[true, false]"
        config = write_config(rig.folder, tools=tools, resources={"it": "kit.py:second"})
        await gateway.reload(load_config(config))
        assert (await gateway.call("look")).text == "[false, false]"


async def test_restart_loads_an_inline_plugin_afresh(rig):
    code = "seen = []\n@HermesTool\ndef count():\n    seen.append(1)\n    return len(seen)"
    async with rig.open({"tools": [plugin(rig.folder, code)]}) as gateway:
        for edit, expected in [(code, "1"), (code, "1"), ("1 / 0", "2")]:
            plugin(rig.folder, edit)
            gateway._core.sources.restart("kit")
            assert (await gateway.call("count")).text == expected


async def test_what_an_inline_plugin_prints_does_not_spoil_json(tmp_path):
    config = write_config(tmp_path, tools=[plugin(tmp_path, UNRULY)])
    assert (await report("call", "pid", "--config", config))["structuredContent"]
