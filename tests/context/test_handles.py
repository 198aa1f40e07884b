"""`max_result_tokens` and `read_result`."""

import json
import sqlite3
from contextlib import asynccontextmanager, closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hermes_actors import ToolResult, UnknownTool, ValidationError, open_gateway
from hermes_actors._protocol.codec import encode
from hermes_actors._results.document import Document, Unreadable, as_bytes, excerpt, matches
from hermes_actors._results.previews import shortened
from hermes_actors.testing import FaultyServer
from tests.context.conftest import as_ann, config_of
from tests.support.client import text_of
from tests.support.gateway import open_stdio_gateway, write_config

KEY, LIMIT = "hermes-actors/result", 250
ROWS = {"total": 900, "rows": [{"id": n, "name": f"row {n}"} for n in range(900)]}
IMAGE = {"type": "image", "mimeType": "image/png", "data": "A" * 40_000}


def give(result: dict):
    return ToolResult(result)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


@asynccontextmanager
async def open_handles(**settings):
    config = config_of(agent={"max_result_tokens": LIMIT}, **settings)
    async with open_gateway(config, tools=[give]) as gateway:
        call = as_ann(gateway)

        async def keep(result):
            return (await call("give", result=result))["_meta"][KEY]["handle"]

        async def read(handle, **arguments):
            result = await call("read_result", handle=handle, **arguments)
            assert len(encode(result["content"])) <= 4 * LIMIT
            return "".join(it["text"] for it in result["content"][1:]), result["_meta"][KEY]

        yield gateway, keep, read


async def read_all(read, handle, **arguments):
    parts, offset = [], 0
    while offset is not None:
        part, where = await read(handle, offset=offset, **arguments)
        parts.append(part)
        offset = where["next_offset"]
    return parts


async def test_a_large_result_becomes_a_preview_with_its_shape_and_size():
    whole = text(written := json.dumps(ROWS)) | {"structuredContent": ROWS}
    async with open_handles() as (gateway, _, _):
        result = await as_ann(gateway)("give", result=whole)
        note, preview = (block["text"] for block in result["content"])
        assert f'"handle":"{result["_meta"][KEY]["handle"]}"' in note
        assert f"{len(written)} bytes" in note
        assert "{total: number, rows: [900 of {id: number, name: string}]}" in note
        assert written.startswith(preview.removesuffix("…"))
        assert len(preview) > 300
        assert result.structured is None
        assert await as_ann(gateway)("give", result=text("small")) == text("small")
        assert await gateway.call("give", {"result": whole}, agent="plain") == whole
        assert [it["name"] for it in gateway.tools(agent="plain")] == ["give"]


async def test_every_byte_can_be_had(each_store):
    odd = 'é漢😀\x00"\\\n\ud800' * 300
    blob = {"type": "resource", "resource": {"uri": "a:b", "blob": "QUJD" * 500}}
    async with open_handles() as (_, keep, read):
        handle = await keep(text(odd))
        assert "".join(await read_all(read, handle)) == odd
        ranges = [await read(handle, offset=at, length=7) for at in range(0, 70, 7)]
        assert odd.startswith(start := "".join(part for part, _ in ranges))
        assert len(as_bytes(start)) > 66
        assert (await read(handle, offset=2, length=1))[1]["next_offset"] == 3
        whole = {"content": [blob], "structuredContent": {"a": 1}}
        assert json.loads("".join(await read_all(read, await keep(whole), part="whole"))) == whole


async def test_the_lines_that_match_and_the_parts_of_json():
    log = "\r\n".join(f"{n} {'ERROR' if n % 10 == 0 else 'fine'}" for n in range(3000))
    async with open_handles() as (_, keep, read):
        lines = "\n".join(await read_all(read, await keep(text(log)), pattern="(?i)error$"))
        assert lines.splitlines() == [
            f"{log.index(line := f'{n} ERROR')}: {line}" for n in range(0, 3000, 10)
        ]
        for result in text(json.dumps(ROWS)), text("Rows") | {"structuredContent": ROWS}:
            handle = await keep(result)
            for path, expected in [
                ("rows[3]", ROWS["rows"][3]),
                ("$.rows[-2:]", ROWS["rows"][-2:]),
                ("/rows/7/id", 7),
                ('["rows"].8.id', 8),
            ]:
                assert json.loads((await read(handle, path=path))[0]) == expected
            assert (await read(handle, path="rows[5].name"))[0] == "row 5"
            found, _ = await read(handle, path="rows", pattern='row 456"')
            assert json.loads(found.partition(": ")[2]) == ROWS["rows"][456]
        for wrong, told in [
            ({"path": "row"}, r'keys begin: \["total","rows"\]'),
            ({"path": "rows[900]"}, "has 900 items"),
            ({"path": "total.x"}, "no JSON object"),
            ({"path": "rows[[", "part": "structured"}, "must be like"),
            ({"pattern": "("}, "no regular expression"),
        ]:
            with pytest.raises(ValidationError, match=told):
                await read(handle, **wrong)


def test_a_part_of_json_keeps_its_digits_and_a_path_leads_into_a_text():
    document = Document(text('{"a": [1.10, 1e400], "b": "{\\"c\\": 2}"}'))
    assert document.select(None, "a") == b"[1.10, 1e400]"
    assert document.select(None, "b.c") == b"2"


async def test_errors_and_images_stay_usable():
    trace = "sk-" + "Ab1" * 16 + "\n" + "  at some frame\n" * 900 + "KeyError: the cause"
    async with open_handles() as (gateway, _, read):
        call = as_ann(gateway)
        failure = await call("give", result=text(trace) | {"isError": True})
        assert failure.is_error
        assert failure.text.endswith("KeyError: the cause")
        assert "Ab1" not in (await read(failure["_meta"][KEY]["handle"]))[0]
        shot = {"content": [*text("A page")["content"], IMAGE]}
        assert await call("give", result=shot) == shot
        mixed = await call("give", result={"content": [IMAGE, *text("x" * 9000)["content"]]})
        assert (mixed["content"][-1], len(mixed.text) < 1000) == (IMAGE, True)


async def test_a_handle_is_its_agents_own_at_any_gateway_of_the_store(each_store):
    async with open_handles() as (_, keep, _), open_handles() as (other, _, read):
        handle = await keep(text("x" * 9000))
        assert (await read(handle, offset=8998))[0] == "xx"
        with pytest.raises(ValidationError, match="no result with this handle"):
            await other.call("read_result", {"handle": handle}, agent="bob")
        with pytest.raises(UnknownTool):
            await other.call("read_result", {"handle": handle}, agent="plain")


async def test_handles_expire_and_a_flood_displaces_only_its_own(home):
    large = text("x" * 30_000)
    async with open_handles(limits={"max_kept_result_bytes": 100_000}) as (gateway, keep, read):
        bobs = (await gateway.call("give", {"result": large}, agent="bob"))["_meta"][KEY]["handle"]
        *gone, older, newest = [await keep(large) for _ in range(5)]
        await gateway.call("read_result", {"handle": bobs}, agent="bob")
        await read(older)
        with closing(sqlite3.connect(home / "state.db")) as db, db:
            db.execute(
                "UPDATE results SET expires_at = expires_at - 86400 WHERE handle = ?", [older]
            )
        for handle in *gone, older:
            with pytest.raises(ValidationError, match="may have expired"):
                await read(handle)
        await read(newest)


async def test_a_result_that_cannot_be_stored_is_given_whole(home):
    async with open_handles() as (gateway, keep, _):
        await keep(large := text("x" * 9000))
        with closing(sqlite3.connect(home / "state.db")) as db:
            db.execute("DROP TABLE results")
        assert await as_ann(gateway)("give", result=large) == large


async def test_a_tasks_result_is_shortened_once():
    async with open_handles(policies=[{"match": "give", "mode": "async"}]) as (gateway, _, read):
        task = (await as_ann(gateway)("give", result=text("x" * 9000))).structured
        status = await as_ann(gateway)("task_status", task_id=task["task_id"], wait_seconds=30)
        assert (await read(status.structured["result"]["_meta"][KEY]["handle"]))[1]["size"] == 9000


async def test_no_listed_schema_is_broken_and_a_servers_own_read_result_stays_usable(tmp_path):
    tools = [{"name": "read_result", "outputSchema": {"type": "object"}}]
    servers, agents = {"s": FaultyServer(tools=tools).entry()}, {"ann": {"max_result_tokens": 100}}
    config = write_config(tmp_path, servers, agents=agents, naming="bare")
    async with open_stdio_gateway(config, "--agent", "ann") as (_, client):
        listed = (await client.request("tools/list"))["tools"]
        assert [it for it in listed if "outputSchema" in it] == []
        theirs, ours = (it["name"] for it in listed if "read_result" in it["name"])
        handle = (await client.call("big", size=1_000_000))["_meta"][KEY]["handle"]
        assert "of 1000000" in text_of(await client.call(ours, handle=handle))
        assert handle in text_of(await client.call(theirs, handle=handle))


JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda it: st.lists(it) | st.dictionaries(st.text(), it)
)


@given(st.text(min_size=1), st.integers(1, 900), JSON, st.integers(400, 3000), st.booleans())
def test_a_preview_fits(unit, times, structured, room, is_error):
    result = text(unit * times) | {"structuredContent": structured, "isError": is_error}
    assert len(encode(shortened(Document(result), "res_0123456789abcdef", room)["content"])) <= room


@given(JSON, st.text("ab01[]:.-/$~'\"", max_size=12), st.text(max_size=5), st.integers(0, 50))
def test_any_reading_gives_a_part_or_a_reason(value, path, pattern, start):
    try:
        data = Document(text(json.dumps(value, ensure_ascii=False))).select(None, path)
        lines, _ = matches(data, pattern, start, 200)
    except Unreadable as error:
        assert str(error)  # noqa: PT017
    else:
        first, last = excerpt(data, start, 9, 200)
        assert data[first:last].decode() in data.decode()
        assert all(line.partition(": ")[2].removesuffix("…") in data.decode() for line in lines)
