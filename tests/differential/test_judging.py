"""The parts of the suite that need no server: its arguments, its masks and its list."""

import jsonschema_rs
import pytest

from tests.differential.allowed import ALLOWED, judge
from tests.differential.arguments import MISTAKES, calls_for
from tests.differential.comparison import differences, masked
from tests.differential.servers import SERVERS, TIME, step
from tests.docs.manual import tables
from tests.support.peers import call_step

SCHEMA = {
    "type": "object",
    "$defs": {"Point": {"type": "object", "properties": {"x": {"type": "number", "minimum": 5}}}},
    "properties": {
        "path": {"type": "string"},
        "scale": {"enum": ["css", "device"], "default": "css"},
        "count": {"type": "integer", "maximum": 1},
        "deep": {"type": "boolean"},
        "points": {"type": "array", "items": {"$ref": "#/$defs/Point"}, "minItems": 3},
        "url": {"type": "string"},
    },
    "required": ["path", "scale"],
    "additionalProperties": False,
}
DONE = {"result": {"content": []}}
REFUSED = {"result": {"_meta": {"hermes-actors/error": {"code": "validation_error"}}}}


def test_the_manual_shows_the_list_with_a_reason_for_each():
    rows = tables("docs/guarantees.md")["What differs"]
    assert [title for title, _, _ in rows] == list(ALLOWED)
    assert all(map(all, rows))
    assert {it.witness for it in ALLOWED.values()} <= set(SERVERS)


def test_arguments_follow_the_seed_and_only_the_valid_kinds_fit_the_schema():
    def calls(seed):
        tool = {"name": "shoot", "inputSchema": SCHEMA}
        return dict(calls_for(tool, {"path": ["a.txt"], "url": []}, seed))

    assert calls(1) == calls(1) != calls(2)
    for each in map(calls, range(20)):
        fitting = {kind for kind, it in each.items() if jsonschema_rs.is_valid(SCHEMA, it)}
        assert fitting == {"required arguments", "all arguments"}
        assert each.keys() - fitting - MISTAKES == {
            *("unknown argument", "default left out", "null for an option"),
            *("boolean as text", "number as text", "JSON as text"),
        }
        assert each.keys() > MISTAKES
        assert each["all arguments"]["path"] == "a.txt"
        assert not any("url" in it for it in each.values())


def test_a_mask_hides_only_its_pattern_in_its_own_step():
    def transcript(text):
        parts = {name: {"step": call_step(name), "result": text} for name in ("clock", "other")}
        return masked(parts, {"clo*": TIME})

    def differing(text):
        found = differences(transcript("It is 2026-01-01T00:00:00"), transcript(text))
        return [it.step["params"]["name"] for it in found]

    assert differing("It is 2027-02-02T11:11:11") == ["other"]
    assert differing("It was 2026-01-01T00:00:00") == ["clock", "other"]


def waiting(number):
    return {"progress": number, "message": "Waiting for one to answer"}


@pytest.mark.parametrize(
    ("asked", "direct", "through"),
    [
        (call_step("t") | {"kind": "number as text"}, DONE, REFUSED),
        (call_step("t") | {"kind": "default left out"}, DONE, REFUSED),
        (call_step("t"), DONE, REFUSED),
        (call_step("t"), DONE, {"error": {"code": -32602, "message": "Unknown tool: t"}}),
        (call_step("t"), {"result": {"a": 1}}, {"result": {"a": True}}),
        (call_step("t"), {"result": {"a": None}}, {"result": {}}),
        (call_step("t"), {"progress": [{"progress": 1}]}, {"progress": [waiting(0)]}),
        (call_step("t"), {"progress": []}, {"progress": [waiting(0), {"progress": 1}]}),
        (step("listPrompts"), {"error": {"code": -32601}}, {"error": {"code": -32603}}),
        (step("listTools"), {"result": {"ttlMs": 0}}, {"result": {"ttlMs": 9000}}),
        (step("readResource"), {"result": {"cacheScope": "private"}}, {"result": {}}),
        (step("notifications/message"), {"seen": [{}, {}]}, {"seen": [{}]}),
        (step("notifications/tools/list_changed"), {}, {"seen": [{}]}),
        (step("notifications/tasks/status"), {"seen": [{"status": "completed"}]}, {}),
    ],
)
def test_what_is_only_near_an_allowance_is_a_fault(asked, direct, through):
    sides = ({0: {"step": asked | {"sdk": "v2"}, **it}} for it in (direct, through))
    faults, used = judge(differences(*sides))
    assert faults
    assert not used
