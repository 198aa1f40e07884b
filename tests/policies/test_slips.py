"""What real servers forgive is let through, and our own tools get what was meant."""

import pytest
import trio

from hermes_actors import ValidationError, load_config, open_gateway
from hermes_actors._schemas.validation import Schema, TooCostly
from tests.support import peers

INTEGER, NUMBER, TEXT, TRUTH = ({"type": it} for it in ("integer", "number", "string", "boolean"))
POINT = {"type": "object", "properties": {"x": INTEGER, "y": INTEGER | {"default": 0}}}
DEFINITIONS = {"point": POINT | {"required": ["x", "y"]}, "unit": {"enum": ["m"], "default": "m"}}


def list_of(item):
    return {"type": "array", "items": item}


def optional(schema):
    return {"anyOf": [schema, {"type": "null"}]}


def schema_of(rule, **more):
    return {"type": "object", "properties": {"v": rule}, "$defs": DEFINITIONS, **more}


def mend(rule, value, reader, **more):
    return Schema(schema_of(rule, **more)).mend({"v": value}, reader)


@pytest.mark.parametrize("reader", ["server", "ours"])
@pytest.mark.parametrize(
    ("rule", "given", "meant"),
    [
        *[(INTEGER, text, 5) for text in ("5", " 5 ", "+5", "5.0")],
        (INTEGER, "12345678901234567891", 12345678901234567891),
        (NUMBER, "1e3", 1000.0),
        (TRUTH, "False", False),
        (TRUTH, "yes", True),
        (TRUTH, 0, False),
        (INTEGER | {"enum": [1, 2]}, "2", 2),
        (list_of(INTEGER), '["1", 2]', [1, 2]),
        (optional(INTEGER), "null", None),
        (optional({"$ref": "#/$defs/point"}), '{"x": "1", "y": 2}', {"x": 1, "y": 2}),
        ({"oneOf": [list_of(TRUTH), list_of(INTEGER)]}, ["7"], [7]),
        ({"additionalProperties": INTEGER}, {"0": "1"}, {"0": 1}),
    ],
)
def test_a_slip_is_read_as_what_was_meant(rule, given, meant, reader):
    before = repr(given)
    assert repr(mend(rule, given, reader)) == repr(({"v": meant}, []))
    assert repr(given) == before


@pytest.mark.parametrize(
    ("rule", "given", "meant"),
    [
        ({"$ref": "#/$defs/point"}, {"x": 1}, {"x": 1, "y": 0}),
        ({"properties": {"u": {"$ref": "#/$defs/unit"}}, "required": ["u"]}, {}, {"u": "m"}),
        (INTEGER | {"default": 3}, None, 3),
    ],
)
def test_a_default_stands_in_for_what_is_missing(rule, given, meant):
    assert mend(rule, given, "ours") == ({"v": meant}, [])
    assert mend(rule, given, "server")[1] == []


@pytest.mark.parametrize(
    ("rule", "given"),
    [
        (INTEGER, None),
        (INTEGER, True),
        (NUMBER, "inf"),
        (list_of(TEXT), "one"),
        (list_of(INTEGER) | {"uniqueItems": True}, [1, 1]),
        (TEXT | {"format": "date-time"}, 5),
        (POINT | {"additionalProperties": False}, {"z": 1}),
        ({"$ref": "#/$defs/point"}, {"X": 1}),
        ({"oneOf": [INTEGER, NUMBER]}, 1),
    ],
)
def test_a_slip_with_no_plain_meaning_is_left_to_a_server_and_refused_for_ours(rule, given):
    assert mend(rule, given, "server")[1] == []
    assert mend(rule, given, "ours")[1]


@pytest.mark.parametrize("reader", ["server", "ours"])
@pytest.mark.parametrize(
    ("rule", "given", "words"),
    [
        *[(INTEGER, it, '"integer"') for it in ("five", "", "5.5", 5.5, [5], None, "9" * 5000)],
        (INTEGER | {"maximum": 3}, "5", "maximum"),
        (NUMBER, "nan", '"number"'),
        (TRUTH, 2, '"boolean"'),
        (TEXT, 5, '"string"'),
        (TEXT | {"enum": ["a"]}, "A", "one of"),
        (list_of(INTEGER), "1", '"array"'),
        (list_of(INTEGER), [None], "v[0]"),
        (optional(list_of(INTEGER)), '["x"]', "none of the allowed forms"),
        ({"$ref": "#/$defs/point"}, {"y": "1"}, '"x" is a required'),
        ({"$ref": "#/$defs/point"}, {"X": "one"}, "x"),
        ({"additionalProperties": INTEGER}, {"": "x", "a": None}, "v.a"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_wrong_is_still_refused(rule, given, words, reader):
    assert words in "\n".join(mend(rule, given, reader, required=["v"])[1])


def test_a_great_many_slips_are_not_mended_on_the_event_loop():
    with pytest.raises(TooCostly):
        mend(list_of(INTEGER), ["1"] * 501, "ours")


async def test_a_server_gets_what_the_client_sent(rig):
    tool = {"name": "t", "inputSchema": schema_of(list_of({"$ref": "#/$defs/point"}))}
    server = rig.server(tools=[tool])
    sent = [{"v": [{"x": "5"}], "w": None}, {"v": [{"x": "5"}] * 300}]
    async with rig.open(one=server.entry()) as gateway:
        for arguments in sent:
            await gateway.call("one.t", arguments)
        with pytest.raises(ValidationError, match=r"v\[300\].x"):
            await gateway.call("one.t", {"v": [{"x": "5"}] * 300 + [{"x": "five"}]})
    assert [it.message["params"]["arguments"] for it in server.received(tool="t")] == sent


PLUGIN = """
from hermes_actors import HermesTool

@HermesTool
def typed(count: int, force: bool, sizes: list[int], unit: str = "m", note: str | int = ""):
    return repr((count, force, sum(sizes), unit, note))
"""


async def test_a_plugin_gets_the_declared_types(rig):
    (path := rig.folder / "typed.py").write_text(PLUGIN)
    async with rig.open({"tools": [{"name": "p", "type": "local", "entry": path}]}) as gateway:
        for sizes in ["[300, 300]", ["1"] * 600]:
            given = {"count": "5", "force": "false", "sizes": sizes, "unit": None, "note": "7"}
            assert (await gateway.call("typed", given)).text == "(5, False, 600, 'm', '7')"
        with pytest.raises(ValidationError, match="forse"):
            await gateway.call("typed", given | {"sizes": [], "forse": True})


async def test_validate_false_turns_it_off_for_an_entry_or_by_a_rule(rig):
    tools = [{"name": name, "inputSchema": schema_of(INTEGER)} for name in ("a_b", "a-b")]
    server, rules = rig.server(tools=tools), [{"match": "two.a_b", "validate": False}]
    entries = {"one": server.entry(validate=False), "two": server.entry()}
    async with rig.open({"policies": rules}, **entries) as gateway:
        for name in ("one.a-b", "two.a_b"):
            assert not (await gateway.call(name, {"v": "five"})).is_error
        with pytest.raises(ValidationError):  # A waiver reaches no other spelling.
            await gateway.call("two.a-b", {"v": "five"})


@pytest.mark.slow
async def test_the_git_server_takes_through_us_what_it_takes_directly(tmp_path):
    git = ["git", "-C", tmp_path, "-c", "user.name=A", "-c", "user.email=a@example.com"]
    command = peers.git_server()
    await trio.run_process([*git, "init", "-q"])
    for subject in ("first", "second"):
        await trio.run_process([*git, "commit", "-q", "--allow-empty", "-m", subject])
    async with open_gateway(load_config({"mcp_servers": {"git": peers.entry(command)}})) as gateway:
        log = await gateway.call("git.git_log", {"repo_path": str(tmp_path), "max_count": "1"})
    assert ("second" in log.text, "first" in log.text) == (True, False)
