"""What bounds a search, a kept result, a script and a schema that a model is given."""

import json
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
import trio

from hermes_actors import Repeated, ValidationError, open_gateway
from hermes_actors._observe.abridging import abridged
from hermes_actors._protocol.codec import encode
from hermes_actors._protocol.content import shorten_call_id
from hermes_actors._protocol.tokens import tokens_of
from hermes_actors._results import document
from hermes_actors._results.document import matches
from hermes_actors._schemas.flattening import flatten
from hermes_actors._schemas.signatures import signature
from hermes_actors._search import embedder
from hermes_actors._search.meaning import Meaning
from hermes_actors.testing import kill, wait_gone
from tests.chaos.rig import AGES, until
from tests.context.conftest import as_ann, config_of
from tests.context.test_discovery import listing_of
from tests.context.test_handles import KEY, LIMIT, open_handles, text
from tests.context.test_meaning import folder  # noqa: F401
from tests.context.test_scripts import open_scripts
from tests.limits.test_calls import size_of
from tests.limits.test_times import jump, standing_still
from tests.support.gateway import open_web_gateway
from tests.support.web import ws_client


async def test_a_search_takes_20_queries_and_reads_4000_characters_of_each():
    def zebra():
        pass

    async with open_gateway(config_of(agent={"discovery": "search"}), tools=[zebra]) as gateway:
        call = as_ann(gateway)
        assert "zebra" in (await call("search_tools", queries=["x"] * 19 + ["zebra"])).text
        with pytest.raises(ValidationError, match="20"):
            await call("search_tools", queries=["x"] * 21)
        for length, count in [(4000, 1), (4005, 0)]:
            found = await call("search_tools", query="zebra".rjust(length))
            assert len(found.structured["tools"]) == count


@pytest.mark.parametrize(("size", "is_whole"), [(999, True), (1000, True), (1001, False)])
def test_a_line_of_1000_bytes_is_searched_whole(size, is_whole):
    line = b"<" + b"x" * (size - 2) + b">"
    for ending in b"", b"\nmore":
        assert (matches(line + ending, ">", 0, 2000)[0] == [f"0: {line.decode()}"]) == is_whole


async def test_a_script_has_100000_characters_and_16_calls_at_once():
    async def wait():
        begun.append(None)
        await may_end.wait()

    begun, may_end = [], trio.Event()
    code = "len(await asyncio.gather(*[call('wait') for _ in range(17)]))".ljust(100_000)
    settings = {"policies": [{"match": "wait", "idempotent": True}]}
    async with open_scripts(tools=[wait], **settings) as (_, run):
        with pytest.raises(ValidationError, match="100000"):
            await run(f"{code} ")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run, code)
            await until(lambda: len(begun) >= 16)
            await trio.testing.wait_all_tasks_blocked(0.05)
            assert len(begun) == 16
            may_end.set()
    assert len(begun) == 17


async def test_one_result_may_have_a_quarter_of_a_scripts_memory():
    def big(size: int):
        return "x" * size

    code = "len(await call('big', {{'size': {}}}))".format
    async with open_scripts(tools=[big], limits={"script_memory_mb": 16}) as (_, run):
        assert (await run(code(size := 4 * 2**20 - 100))).text == str(size)
        assert "script_memory_mb" in (await run(code(4 * 2**20))).text


@pytest.mark.parametrize("count", [1000, 1001])
def test_1000_branches_are_flattened(count):
    schema = {"anyOf": [{"properties": {f"p{n}": {}}} for n in range(count)]}
    assert len(flatten(schema)["properties"]) == 1000


@pytest.mark.parametrize(("depth", "names"), [(16, ["it"]), (17, [])])
def test_16_levels_are_flattened(depth, names):
    schema = {"properties": {"it": {}}}
    for _ in range(depth):
        schema = {"allOf": [schema]}
    assert list(flatten(schema)["properties"]) == names


def test_a_calls_id_has_64_characters():
    assert shorten_call_id("x" * 64) == "x" * 64
    assert len(shorten_call_id("x" * 65)) == len("call_") + 32


@pytest.mark.parametrize("count", [1000, 1001])
def test_a_record_has_the_names_of_1000_arguments(count):
    kept = json.loads(abridged(json.dumps({f"p{n}": n for n in range(count)}).encode(), 2000))
    assert [name for name in kept if name.startswith("p")] == [f"p{n}" for n in range(1000)]


@pytest.mark.parametrize(("count", "wanted"), [(20_000, 20_000), (20_001, 0)])
def test_20000_tools_are_searched_by_meaning(count, wanted):
    meaning = Meaning(None, None, Mock())
    meaning.prepare([str(number) for number in range(count)])
    assert len(meaning._wanted) == wanted


def test_after_5_s_a_search_of_a_result_says_where_to_go_on(monkeypatch):
    monkeypatch.setattr(document, "time", Mock(monotonic=iter([0, 4.9, 5.1]).__next__))
    assert matches(b"a\nb\nc\n", "c", 0, 2000) == ([], 2)


@pytest.mark.slow
def test_the_model_reads_256_tokens(folder):  # noqa: F811
    """Each word here is one token, and this model adds a token at either end."""
    texts = ["a " * (words - 1) + last for words in (254, 255) for last in ("rain", "music")]
    lines = "".join(f"{json.dumps(it)}\n" for it in [[str(folder), None], *texts])
    command = [sys.executable, "-P", embedder.__file__]
    _, *vectors = subprocess.check_output(command, input=lines, text=True, timeout=60).split()
    assert vectors[0] != vectors[1]
    assert vectors[2] == vectors[3]


@pytest.mark.parametrize(("size", "is_whole"), [(800, True), (801, False)])
def test_a_signature_has_800_characters(size, is_whole):
    name = "x" * (size - len("(?: string)"))
    written = signature({"properties": {name: {"type": "string"}}})
    assert (written == f"({name}?: string)", "…" in written) == (is_whole, not is_whole)
    assert len(written) <= 801


@pytest.mark.slow
async def test_the_names_in_view_have_4000_tokens(rig):
    async def listed(count, extra=0):
        names = [f"t{n:03}".ljust(40 + (n < extra), "x") for n in range(count)]
        await gateway.call("one.set_tools", {"tools": [{"name": it} for it in names]})
        await until(lambda: {it["name"] for it in gateway.tools()} >= set(names))
        return listing_of(gateway)

    settings = {"agents": {"ann": {"discovery": "search"}}, "naming": "bare"}
    async with rig.open(settings, one=rig.server().entry(connection="shared")) as gateway:
        more, extra = divmod(4 * 4000 - 2 - len(encode(await listed(100))), 41)
        assert tokens_of(len(encode(await listed(100 + more, extra)))) == 4000
        assert "t099" not in (await listed(100 + more, extra + 3))[0]["description"]


async def test_a_result_at_max_result_tokens_is_given_whole():
    room = 4 * LIMIT - size_of(text("")["content"])
    async with open_handles() as (gateway, _, _):
        assert (await as_ann(gateway)("give", result=text("x" * room))).text == "x" * room
        assert KEY in (await as_ann(gateway)("give", result=text("x" * (room + 1))))["_meta"]


@pytest.mark.parametrize(("seconds", "is_by_meaning"), [(1.9, True), (2.1, False)])
async def test_the_model_has_2_s_for_a_query(rig, seconds, is_by_meaning):
    async def ask(*_):
        await trio.sleep(seconds)
        return [vector]

    async def compare():
        found.append(await meaning.compare(["query"], ["tool"]))

    found, vector, meaning = [], bytes(4), Meaning(None, None, Mock())
    meaning.actor.ask, meaning._is_ready, meaning._vectors["tool"] = ask, True, vector
    with standing_still(rig):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(compare)
            await jump(rig, seconds)
    assert found == [[[0]] if is_by_meaning else None]


@pytest.mark.slow
async def test_a_script_has_its_memory_and_its_room_for_arguments():
    def take(text: str):
        return len(text)

    both = "await asyncio.gather(*[call('take', {{'text': 'x' * n}}) for n in (5000, {})])".format
    room = 5000 - 2 * size_of({"id": 1, "name": "take", "arguments": {"text": ""}})
    settings = {"limits": {"script_memory_mb": 16}, "max_message_bytes": 10_000}
    async with open_scripts(tools=[take], **settings) as (_, run):
        assert (await run(f"len('x' * {(size := 16 * 2**20 - 2**16)})")).text == str(size)
        assert "memory limit" in (await run(f"len('x' * {16 * 2**20 + 1})")).text
        assert not (await run(both(room))).is_error
        assert "over 10,000 bytes of arguments" in (await run(both(room + 1))).text


@pytest.mark.slow
async def test_a_failed_script_is_refused_for_ten_minutes(monkeypatch):
    def send():
        sent.append(None)

    sent, began, code = [], time.time(), "await call('send')\n1 / 0"
    async with open_scripts(tools=[send]) as (_, run):
        monkeypatch.setattr(time, "time", lambda: began)
        await run(code)
        monkeypatch.setattr(time, "time", lambda: began + 599.9)
        with pytest.raises(Repeated, match="did not come to a good end"):
            await run(code)
        monkeypatch.setattr(time, "time", lambda: began + 600.1)
        assert "ZeroDivisionError" in (await run(code)).text
    assert len(sent) == 2


@pytest.mark.slow
async def test_a_gateways_death_adds_the_scripts_time_to_the_ten_minutes(rig, mail, monkeypatch):
    async def run():
        await gateway.call("run_script", script, agent="ann")

    script = {"code": f"await call('mail.write', {mail.arguments(seconds=AGES)})"}
    agents = {"ann": {"anonymous": True, "scripts": True}}
    async with (
        open_web_gateway(rig.folder, mail.servers(), agents=agents) as dying,
        ws_client(dying) as client,
    ):
        before = time.time()
        await client.start("tools/call", name="run_script", arguments=script)
        await until(mail.runs)
        after = time.time()
        kill(dying.pid)
        await wait_gone(dying.pid)
    async with rig.open({"agents": agents}, **mail.servers()) as gateway:
        monkeypatch.setattr(time, "time", lambda: before + 899.9)
        with pytest.raises(Repeated, match="did not come to a good end"):
            await run()
        monkeypatch.setattr(time, "time", lambda: after + 900.1)
        rig._nursery.start_soon(run)
        await until(lambda: mail.runs() == {"hello": 2})
