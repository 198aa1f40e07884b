"""Plugin files, inline and in workers."""

import os
import sys

import pytest

from hermes_actors import (
    CallTimeout,
    OutcomeUnknown,
    Unavailable,
    UnknownTool,
    load_config,
    open_gateway,
)
from hermes_actors.testing import is_running, kill
from tests.chaos.rig import until
from tests.sources.plugins import plugin
from tests.support import peers
from tests.support.gateway import open_stdio_gateway, report, write_config

pytestmark = pytest.mark.slow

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
        return await rig.reload(load_config(rig.folder / "gateway.json"))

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
        "f.cjs": f"exports.__esModule = true; exports.default = [{tool % 'f'}];",
        "d.mjs": "export const description = 'D'; export const run = async ({x}) => x;",
        "e.cjs": "module.exports = ({x}) => { if (x) return x; throw new RangeError('zero'); };",
    }
    tools = [plugin(rig.folder, code, file[0], file) for file, code in files.items()]
    tools[-1] |= {"description": "E", "params_schema": {"x": {"enum": [0, 7, "7"]}}}
    async with rig.open({"tools": tools}) as gateway:
        await gateway.wait_started()
        listed = {tool["name"]: tool for tool in gateway.tools()}
        assert sorted(listed) == ["a1", "a2", "b", "c", "d", "e", "f"]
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


@pytest.mark.parametrize("isolation", ["inline", "process"])
async def test_a_package_beside_a_plugin_works_as_in_plain_python(rig, isolation):
    code = """
        import importlib.resources, pkgutil, shop
        from shop import *
        from shop.client import NotFound

        @HermesTool
        def look():
            try:
                shop.fetch()
            except NotFound:
                data = importlib.resources.files(shop).joinpath("data.txt").read_text()
                return [data, pkgutil.get_data(shop.__name__, "data.txt").decode(), extra.WORD]
    """
    files = {
        "__init__.py": "from shop.client import fetch\n__all__ = ['extra']",
        "client.py": "class NotFound(Exception): pass\ndef fetch(): raise NotFound",
        "extra.py": "WORD = 'more'",
        "data.txt": "data",
    }
    for file, text in files.items():
        plugin(rig.folder, text, file=f"shop/{file}")
    async with rig.open({"tools": [plugin(rig.folder, code, isolation=isolation)]}) as gateway:
        assert (await gateway.call("look")).text == '["data", "data", "more"]'


async def test_in_a_worker_a_module_is_one_however_it_is_imported(rig):
    code = """
        import importlib
        first = importlib.import_module("helpers")
        import helpers

        @HermesTool
        def same():
            return first is helpers
    """
    plugin(rig.folder, "", "helpers")
    async with rig.open({"tools": [plugin(rig.folder, code, isolation="process")]}) as gateway:
        assert (await gateway.call("same")).text == "true"


async def test_a_worker_that_is_stopped_has_time_to_close_what_it_holds(rig):
    code = f"""
        import atexit
        FILE = open({str(rig.folder / "out")!r}, "w")
        atexit.register(FILE.close)
        atexit.register(FILE.write, ", then the exit handlers")

        def slow():
            try:
                yield
            finally:
                time.sleep(1.5)  # Longer than any other program gets.
                FILE.write("the resource")

        @HermesTool
        def use(ctx):
            ctx.get_resource("it")
    """
    tools = [plugin(rig.folder, code, isolation="process")]
    config = write_config(rig.folder, tools=tools, resources={"it": "kit.py:slow"})
    async with open_gateway(load_config(config)) as gateway:  # The rig's would hasten the stop.
        assert not (await gateway.call("use")).is_error
    assert (rig.folder / "out").read_text() == "the resource, then the exit handlers"


@pytest.mark.parametrize(
    ("file", "code", "broken", "why"),
    [
        (
            "kit.py",
            "@HermesTool\ndef kit():\n import late\n return late.WORD",
            {"late.py": "WORD = ("},
            "late.py, line 3: SyntaxError",
        ),
        (
            "kit.cjs",
            "module.exports = () => 'old';",
            {"kit.cjs": "require('./nowhere');"},
            "Cannot find module './nowhere'",
        ),
    ],
)
async def test_an_edit_that_cannot_work_is_named_and_not_taken(
    rig, request, file, code, broken, why
):
    if file.endswith("js"):
        request.getfixturevalue("with_node")
    plugin(rig.folder, "WORD = 'old'", "late")
    async with rig.open({"tools": [plugin(rig.folder, code, file=file)]}) as gateway:
        assert (await gateway.call("kit")).text == "old"
        for name, text in broken.items():
            plugin(rig.folder, text, file=name)
        [kept] = await gateway.reload(load_config(rig.folder / "gateway.json"))
        assert why in kept
        assert (await gateway.call("kit")).text == "old"


async def test_a_node_plugin_gets_any_text_and_keeps_the_protocol_from_its_children(rig, with_node):
    code = """
        import { execSync } from "node:child_process";
        export const echo = {
          handler({ text }) {
            execSync("cat; printf noise", { stdio: "inherit" });
            return { content: [{ type: "text", text }], _meta: { mine: 1 } };
          },
        };
    """
    text = "a\u2028b\u2029c\r\x85é" * 50_000
    async with rig.open({"tools": [plugin(rig.folder, code, file="kit.mjs")]}) as gateway:
        result = await gateway.call("echo", {"text": text})
        assert (result.text == text, result["_meta"]["mine"]) == (True, 1)


async def test_node_that_runs_out_of_memory_says_so(rig, with_node):
    code = "module.exports = () => { for (const all = []; ; ) all.push(Array(1e5).fill(1)); };"
    entry = plugin(rig.folder, code, file="kit.js", env={"NODE_OPTIONS": "--max-old-space-size=30"})
    async with rig.open({"tools": [entry]}) as gateway:
        with pytest.raises(OutcomeUnknown, match="out of memory"):
            await gateway.call("kit")
