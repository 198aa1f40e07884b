import time

import pytest
import trio

from hermes_actors import ValidationError

NODE = {
    "type": "object",
    "properties": {"size": {"type": "integer"}, "next": {"$ref": "#/$defs/n"}},
}
DOUBLING = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(50)}


def taking(schema, **more):
    return {"name": "t", "inputSchema": {"type": "object", "properties": {"v": schema}, **more}}


@pytest.mark.parametrize(
    ("tool", "good", "bad", "words"),
    [
        (taking({"type": "integer"}), 3, "three", 'v: the value is not of type "integer"'),
        (taking({"enum": list("abcdef")}), "a", "z", '["a", "b", "c", "d", "e", "f"]'),
        (taking({"items": {"required": ["id"]}}), [{"id": 1}], [{}], 'v[0]: "id" is a required'),
        (taking({"anyOf": [{"type": "string"}, {"type": "null"}]}), None, 1, '"null"'),
        (taking({"pattern": "^(?!x)"}), "y", "x", "does not match"),
        (taking({"pattern": "^(a+)+$"}), "a", "a" * 5000 + "!", "does not match"),
        (
            taking(
                {"$ref": "#/properties/w"},
                properties={"w": {"maximum": 1}, "v": {"$ref": "#/properties/w"}},
            ),
            1,
            2,
            "maximum",
        ),
        (
            taking({"$ref": "#/$defs/n"}, **{"$defs": {"n": NODE}}),
            {},
            {"next": {"size": ""}},
            "v.next.size",
        ),
        (
            taking(
                {"items": [{"type": "string"}]},
                **{"$schema": "http://json-schema.org/draft-07/schema#"},
            ),
            ["a", 1],
            [1],
            "v[0]",
        ),
    ],
    ids=[
        "type",
        "enum",
        "nested",
        "union",
        "lookahead",
        "backtracking",
        "sibling",
        "recursive",
        "draft-07",
    ],
)
async def test_bad_arguments_never_reach_the_tool(rig, caplog, tool, good, bad, words):
    server = rig.server(tools=[tool])
    async with rig.open(one=server.entry()) as gateway:
        with pytest.raises(ValidationError) as caught:
            await gateway.call("one.t", {"v": bad})
        await gateway.call("one.t", {"v": good})
    assert words in str(caught.value)
    assert [call.message["params"]["arguments"] for call in server.received(tool="t")] == [
        {"v": good}
    ]
    assert not caplog.messages


@pytest.mark.parametrize(
    "tool",
    [
        taking({"type": "text"}),
        taking({"$ref": "#/nowhere"}),
        taking({"$ref": "http://127.0.0.1:9/schema"}),
        taking({"pattern": "("}),
        taking({"type": "string"}, **{"$schema": "urn:unknown-dialect"}),
    ],
)
async def test_a_broken_schema_warns_and_leaves_the_tool_callable(rig, caplog, tool):
    async with rig.open(one=rig.server(tools=[tool]).entry()) as gateway:
        assert not (await gateway.call("one.t", {"v": 1})).is_error
    assert caplog.text.count("inputSchema is broken") == 1


@pytest.mark.parametrize(
    ("tool", "value"),
    [
        (taking({"$ref": "#/$defs/d0"}, **{"$defs": DOUBLING | {"d50": {"type": "string"}}}), "a"),
        (taking({"pattern": r"^(?=(a+)+\1$)(a*)*\2b"}), "a" * 100_000 + "!"),
        (taking({"allOf": [{"pattern": f"(\\w{{900}}){{{n}}}"} for n in range(9, 900)]}), "a"),
        (taking({"$ref": "#/properties/v"}), 1),
    ],
    ids=["doubling", "backtracking", "giant patterns", "endless"],
)
async def test_a_hostile_schema_cannot_stall_the_gateway(rig, nursery, tool, value):
    pauses = []

    async def feel_the_pulse():
        while True:
            began = time.thread_time()
            await trio.sleep(0.01)
            pauses.append(time.thread_time() - began)

    nursery.start_soon(feel_the_pulse)
    tool = tool | {"outputSchema": tool["inputSchema"]}
    async with rig.open(one=rig.server(tools=[tool]).entry()):
        for _ in range(2):
            assert isinstance(await rig.start("one.t", v=value).ended(), dict | ValidationError)
    assert max(pauses) < 0.5
