"""Functions as tools: their schemas, arguments, results and context."""

import datetime
import enum
import functools
import sqlite3
import sys
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Literal, NotRequired, TypedDict

import pydantic
import pytest
import trio

from hermes_actors import (
    CallTimeout,
    ConfigError,
    HermesTool,
    ToolContext,
    ToolResult,
    ValidationError,
    load_config,
    open_gateway,
)
from tests.chaos.rig import until


def gateway_of(*tools, resources=None, **settings):
    return open_gateway(load_config({"gateway": settings}), tools=tools, resources=resources)


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Part:
    name: str
    parts: "list[Part]" = field(default_factory=list)


class Address(pydantic.BaseModel):
    town: str


async def test_the_schema_comes_from_the_annotations_and_arguments_take_their_types():
    def build(
        count: Annotated[int, "How many"],
        /,
        part: Part,
        colour: Colour = Colour.RED,
        day: datetime.date | None = None,
        to: list[Address] = (),
        size: "Literal['s', 'm']" = "s",
        note: "Unheard" = None,  # noqa: F821
    ):
        """Build something."""
        return repr((count, part, colour, day, to))

    async with gateway_of(build) as gateway:
        [tool] = gateway.tools()
        schema = tool["inputSchema"]
        assert (tool["name"], tool["description"]) == ("build", "Build something.")
        assert schema["required"] == ["count", "part"]
        assert schema["properties"]["count"] == {"type": "integer", "description": "How many"}
        assert schema["properties"]["size"] == {
            "enum": ["s", "m"],
            "type": "string",
            "default": "s",
        }
        given = {"count": 2.0, "part": {"name": "a", "parts": [{"name": "b"}]}, "colour": "red"}
        result = await gateway.call("build", given | {"day": "2026-01-02", "to": [{"town": "Rye"}]})
        whole = Part("a", [Part("b")])
        day = datetime.date(2026, 1, 2)
        assert result.text == repr((2, whole, Colour.RED, day, [Address(town="Rye")]))
        assert "day is not valid" in (await gateway.call("build", given | {"day": "soon"})).text
        for wrong in ({"count": "two"}, {"extra": 1}, {"size": "xl"}):
            with pytest.raises(ValidationError):
                await gateway.call("build", given | wrong)


async def test_with_a_map_of_parameters_those_with_no_default_are_required():
    @HermesTool(name="find", params_schema={"type": {"type": "string"}, "limit": "integer"})
    async def find(ctx, type, limit=5):
        ctx.progress(1, 2, "half")
        return {"type": type, "limit": limit, "agent": ctx.agent, "id": ctx.request_id}

    progress = []
    async with gateway_of(find, agents={"ann": {}}) as gateway:
        assert gateway.tools()[0]["inputSchema"]["required"] == ["type"]
        result = await gateway.call("find", {"type": "a"}, agent="ann", on_progress=progress.append)
    assert result.structured | {"id": 0} == {"type": "a", "limit": 5, "agent": "ann", "id": 0}
    assert len(result.structured["id"]) == 16
    assert progress == [{"progress": 1, "total": 2, "message": "half"}]


async def test_results_and_exceptions(home):
    values = {
        "none": None,
        "list": [1, datetime.date(2026, 1, 2)],
        "part": Part("a"),
        "image": b"\x89PNG....",
        "own": ToolResult(content=[{"type": "text", "text": "mine"}], isError=True),
        "odd": object(),
    }

    def give(kind: str):
        return sys.exit(3) if kind == "exit" else values[kind]

    @HermesTool(output_schema={"total": {"type": "integer", "required": True}})
    def miscount():
        return {"total": "many"}

    async with gateway_of(give, miscount) as gateway:
        got = {kind: await gateway.call("give", {"kind": kind}) for kind in [*values, "exit", "x"]}
        assert "does not fit its schema" in (await gateway.call("miscount")).text
    assert got["none"] == {"content": []}
    assert (got["list"].text, got["list"].structured) == ('[1, "2026-01-02"]', None)
    assert got["part"].structured == {"name": "a", "parts": []}
    assert got["image"]["content"][0]["mimeType"] == "image/png"
    assert got["own"] == values["own"]
    assert "ran, but its result cannot be sent" in got["odd"].text
    assert (got["exit"].text, got["x"].text) == ("SystemExit: 3", "KeyError: 'x'")
    assert got["x"].is_error
    assert "Traceback" in (home / "logs/servers/give.log").read_text()


async def test_the_decorators_limits_apply_and_a_sync_tool_sees_its_cancellation(rig):
    @HermesTool(timeout_ms=30_000, idempotent=True)
    def slow(ctx: ToolContext):
        contexts.append(ctx)
        release.wait()

    @HermesTool(timeout_ms=30_000, idempotent=True, retryable=False)
    async def once():
        contexts.append(None)
        await trio.sleep_forever()

    async def time_each_out():
        for count in range(3):
            await until(lambda count=count: len(contexts) > count)
            rig.clock.jump(30)

    contexts, release = [], threading.Event()
    rule = {"match": "slow", "retry": {"max_retries": 1, "backoff_ms": 0}}
    async with gateway_of(slow, once, policies=[rule]) as gateway, trio.open_nursery() as nursery:
        nursery.start_soon(time_each_out)
        assert "_meta" not in gateway.tools()[0]
        for name in ("slow", "once"):
            with pytest.raises(CallTimeout):
                await gateway.call(name)
        assert [context and context.cancelled for context in contexts] == [True, True, None]
        release.set()


async def test_sqlite_works_from_sync_tools_and_holds_up_no_other():
    def passing_on(function):
        return functools.wraps(function)(lambda **arguments: function(**arguments))

    def table_of(ctx):
        return ctx.get_resource("db")

    def add(ctx):
        ctx.get_resource("db").execute("INSERT INTO t VALUES (1)")

    @passing_on
    def count(ctx):
        return table_of(ctx).execute("SELECT count(*) FROM t").fetchone()[0]

    def meet(ctx):
        ctx.log("waiting")
        barrier.wait(30)

    def open_db():
        (db := sqlite3.connect(":memory:")).execute("CREATE TABLE t (x)")
        return db

    barrier = threading.Barrier(3)
    async with gateway_of(add, count, meet, resources={"db": open_db}) as gateway:
        async with trio.open_nursery() as nursery:
            for name in ["add"] * 50:
                nursery.start_soon(gateway.call, name)
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(gateway.call, "meet")
            await until(lambda: barrier.n_waiting == 2)
            assert (await gateway.call("count")).text == "50"
            assert not (await gateway.call("meet")).is_error


async def test_resources_open_once_and_close_in_reverse_where_they_opened():
    @contextmanager
    def first():
        events.append(("open first", threading.get_ident()))
        yield "one"
        events.append(("close first", threading.get_ident()))

    @asynccontextmanager
    async def second():
        events.append(("open second", trio.lowlevel.current_task()))
        yield "two"
        await trio.lowlevel.checkpoint()
        events.append(("close second", trio.lowlevel.current_task()))

    def broken():
        raise OSError("no such disk")

    async def use(ctx, name: str):
        return ctx.get_resource(name)

    def other():
        pass

    events, resources = [], {"first": first, "broken": broken, "second": second}
    async with gateway_of(use, other, resources=resources) as gateway:
        said = [(await gateway.call("use", {"name": name})).text for name in [*resources, "x"]]
    assert said[::2] == ["one", "two"]
    assert "no such disk" in said[1]
    assert "first, broken, second" in said[3]
    assert [e for e, _ in events] == ["open first", "open second", "close second", "close first"]
    assert (events[0][1], events[1][1]) == (events[3][1], events[2][1])


async def test_what_cannot_be_a_tool_is_refused_at_once():
    def twice():
        pass

    def yields():
        yield

    for tools, error in [([twice, twice], ConfigError), ([yields], TypeError), (["x"], TypeError)]:
        with pytest.raises(error):
            async with gateway_of(*tools):
                pass


class Query(TypedDict):
    word: "NotRequired[str]"


async def test_pydantics_fields_and_odd_results():
    def find(
        query: Query,
        page: Annotated[int, pydantic.Field(ge=1, le=5)] = 1,
        size: int = pydantic.Field(default=3),
        why: str = pydantic.Field(description="The reason"),
    ):
        return {datetime.date(2026, 1, 2): datetime.timedelta(seconds=size)}

    async with gateway_of(find) as gateway:
        schema = gateway.tools()[0]["inputSchema"]
        assert schema["required"] == ["query", "why"]
        assert schema["properties"]["why"]["description"] == "The reason"
        given = {"query": {}, "why": "x"}
        assert (await gateway.call("find", given)).structured == {"2026-01-02": "0:00:03"}
        with pytest.raises(ValidationError, match="page"):
            await gateway.call("find", given | {"page": 99})


async def test_a_call_that_holds_the_resources_for_good_fails_the_others_at_once(rig):
    def use(ctx):
        ctx.get_resource("lock")
        began.set()
        release.wait()

    began, release = threading.Event(), threading.Event()
    async with gateway_of(use, resources={"lock": object}) as gateway:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(gateway.call, "use")
            await until(began.is_set)
            nursery.cancel_scope.cancel()
        await trio.testing.wait_all_tasks_blocked()
        rig.clock.jump(6)
        assert "did not run" in (await gateway.call("use", idempotency_key="another")).text
        release.set()
