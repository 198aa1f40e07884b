import base64
import copy
import json
from urllib.parse import unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hermes_actors import ToolResult
from hermes_actors._schemas.model_formats import to_anthropic, to_openai

NULL, TEXT, NUMBER = {"type": "null"}, {"type": "string"}, {"type": "integer"}
EMPTY = {"type": "object", "properties": {}}
PAIR = {"type": "array", "prefixItems": [TEXT, NUMBER]}


def repair(schema):
    return to_anthropic({"name": "tool", "inputSchema": schema})["input_schema"]


def repair_property(schema):
    return repair({"properties": {"x": schema}})["properties"]["x"]


def follow(root, referrer):
    for step in unquote(referrer["$ref"]).split("/")[1:]:
        step = step.replace("~1", "/").replace("~0", "~")
        root = root[int(step) if isinstance(root, list) else step]
    return root


def test_both_formats():
    schema = {"type": "object", "properties": {"a": TEXT}, "required": ["a"]}
    tool = {"name": "read", "description": "Reads.", "inputSchema": schema, "_meta": {}}
    common = {"name": "read", "description": "Reads."}
    assert to_openai(tool) == {"type": "function", "function": common | {"parameters": schema}}
    assert to_anthropic(tool) == common | {"input_schema": schema}


def test_a_missing_description_is_replaced():
    assert to_anthropic({"name": "a", "description": "", "title": "Add"})["description"] == "Add"
    assert to_anthropic({"name": "add", "description": 5})["description"] == "The tool add."


@pytest.mark.parametrize("schema", [None, {}, True, [], {"type": "object", "properties": None}])
def test_a_missing_schema_is_an_empty_object(schema):
    assert repair(schema) == EMPTY


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {"anyOf": [TEXT | {"title": "In"}, NULL], "title": "Out", "default": None, "x-a": 1},
            TEXT | {"title": "In", "default": None, "x-a": 1, "nullable": True},
        ),
        ({"oneOf": [NULL, {"type": "object"}]}, EMPTY | {"nullable": True}),
        ({"anyOf": [{"$ref": "#"}, NULL], "default": None}, {"$ref": "#", "nullable": True}),
        ({"items": {"type": "object"}}, {"items": EMPTY}),
        ({"required": ["gone"]}, EMPTY),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": ["array", "null"], "items": True}, {"type": ["array", "null"], "items": {}}),
        (PAIR, PAIR | {"items": {}}),
        (
            {"type": "array", "items": [TEXT, NUMBER], "additionalItems": False},
            PAIR | {"items": {}, "maxItems": 2},
        ),
        (TEXT | {"required": True}, TEXT),
        ({"minimum": 0, "exclusiveMinimum": True}, {"exclusiveMinimum": 0}),
        (
            {"properties": {"a": TEXT}, "required": ["a", "gone", {}]},
            {"type": "object", "properties": {"a": TEXT}, "required": ["a"]},
        ),
    ],
)
def test_repairs(before, after):
    assert repair_property(before) == after


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_union_at_the_top_becomes_one_object(keyword):
    def form(kind, **fields):
        return {"properties": {"kind": {"const": kind}, **fields}, "required": ["kind", *fields]}

    schema = {
        keyword: [form("id", id=NUMBER), {"$ref": "#/definitions/named"}, NULL],
        "allOf": [{"properties": {"same": {"$ref": f"#/{keyword}/0/properties/id"}}}],
        "not": {"required": ["id", "name"]},
        "definitions": {"named": form("name", name=TEXT)},
    }
    repaired = repair(schema)
    assert repaired.keys() == {"type", "properties", "required", "description", "$defs"}
    assert follow(repaired, repaired["properties"].pop("same")) == NUMBER
    kinds = {"anyOf": [{"const": "id"}, {"const": "name"}]}
    assert repaired["properties"] == {"kind": kinds, "id": NUMBER, "name": TEXT}
    assert repaired["required"] == ["kind"]
    assert repaired["description"].endswith('(kind = "id", id) or (kind = "name", name).')


def test_a_choice_of_required_arguments_is_put_in_words():
    fields = {"type": "object", "properties": {"a": TEXT, "b": TEXT}}
    repaired = repair(fields | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]})
    assert repaired.pop("description").endswith("(a) or (b).")
    assert repaired == fields


def test_a_top_that_refers_to_itself_is_flattened_too():
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}] * 9, "properties": {"a": TEXT}}
    assert repair({"$ref": "#/$defs/loop", "$defs": {"loop": loop}})["properties"] == {"a": TEXT}


def test_a_reference_into_a_tuple_follows_it():
    pair = {"type": "array", "items": [TEXT, NUMBER]}
    repaired = repair({"properties": {"a": pair, "b": {"$ref": "#/properties/a/items/1"}}})
    assert follow(repaired, repaired["properties"]["b"]) == NUMBER


def test_only_the_images_that_anthropic_takes_are_sent_as_images():
    data = base64.b64encode(b"<svg/>").decode()
    kinds = ["image/svg+xml", "image/tiff", "image/webp"]
    result = ToolResult(content=[{"type": "image", "mimeType": it, "data": data} for it in kinds])
    svg, tiff, webp = result.to_message("anthropic", "1")["content"][0]["content"]
    assert (svg["text"], tiff["text"], webp["type"]) == ("<svg/>", "[image image/tiff]", "image")


LOOKS_BROKEN = {"definitions": {"a": {}}, "required": ["a"], "$ref": "#/definitions/a"}


@pytest.mark.parametrize(
    "schema",
    [
        True,
        False,
        {},
        {"description": "Anything."},
        {"type": ["string", "null"]},
        {"type": ["object", "string"], "required": ["a"]},
        {"anyOf": [TEXT, NUMBER, NULL]},
        {"anyOf": [True, NULL]},
        {"anyOf": [TEXT | {"maxLength": 9}, NULL], "maxLength": 5},
        {"default": LOOKS_BROKEN, "const": LOOKS_BROKEN, "enum": [LOOKS_BROKEN]},
        {"examples": [LOOKS_BROKEN], "x-extra": LOOKS_BROKEN},
        EMPTY | {"properties": dict.fromkeys(["required", "properties", "definitions"], TEXT)},
        EMPTY | {"properties": dict.fromkeys(["$ref", "default", "anyOf", "type"], TEXT)},
        EMPTY | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        EMPTY | {"$defs": {"a": {"required": ["a"]}}, "not": {"required": ["b"]}},
        EMPTY | {"allOf": [{"properties": {"a": TEXT}}], "required": ["a"]},
        EMPTY | {"additionalProperties": TEXT, "required": ["a"]},
        EMPTY | {"dependencies": {"a": ["b"]}},
        {"$ref": "https://example.com/other#/definitions/a"},
        {"$ref": "#/nowhere/0"},
    ],
)
def test_what_needs_no_repair_keeps_its_meaning(schema):
    assert repair_property(schema) == schema


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("#/properties/plain", TEXT),
        ("#/properties/maybe/anyOf/0", NULL),
        ("#/properties/maybe/anyOf/1", {"type": "array", "items": NUMBER}),
        ("#/properties/maybe/anyOf/1/items", NUMBER),
        ("#/properties/maybe", {"type": "array", "items": NUMBER, "nullable": True}),
        ("#/properties/definitions/definitions/inner", False),
        ("#/definitions/same", NUMBER),
        ("#/$defs/same", TEXT),
        ("#/definitions/a~1b%20c", EMPTY),
        ("urn:tool#/definitions/same", NUMBER),
        ("#/components/link", {"$ref": "#/$defs/a~1b%20c"}),
    ],
)
def test_references_still_lead_to_their_targets(reference, expected):
    schema = {
        "$id": "urn:tool",
        "definitions": {"same": NUMBER, "a/b c": {"type": "object"}},
        "$defs": {"same": TEXT},
        "components": {"link": {"$ref": "#/definitions/a~1b%20c"}},
        "properties": {
            "x": {"anyOf": [{"$ref": reference}, NULL]},
            "plain": TEXT,
            "maybe": {"anyOf": [NULL, {"type": "array", "items": NUMBER}]},
            "definitions": {"definitions": {"inner": False}},
        },
    }
    repaired = repair(schema)
    assert "definitions" not in repaired
    assert follow(repaired, repaired["properties"]["x"]) == expected


def test_a_branch_that_refers_to_itself_stays_a_loop():
    branch = {"type": "array", "items": {"$ref": "#/properties/x/anyOf/0"}}
    repaired = repair({"properties": {"x": {"anyOf": [branch, NULL]}}})
    target = follow(repaired, repaired["properties"]["x"]["items"])
    assert follow(repaired, target["items"]) is target


def test_references_inside_an_embedded_schema_start_from_it():
    inner = {"$id": "urn:inner", "definitions": {"a": TEXT}, "items": {"$ref": "#/definitions/a"}}
    repaired = repair_property(inner)
    assert follow(repaired, repaired["items"]) == TEXT


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: {"properties": {"x": inner}},
        lambda inner: {"anyOf": [inner, NULL]},
        lambda inner: {"definitions": {"x": inner}},
        lambda inner: {"$id": "urn:x", "items": inner},
        lambda inner: {"default": inner},
        lambda inner: [inner],
    ],
)
def test_very_deep_nesting_gives_a_result_that_can_be_sent(wrap):
    schema = TEXT
    for _ in range(5000):
        schema = wrap(schema)
    repaired = repair({"properties": {"deep": schema, "flat": TEXT}})
    assert json.loads(json.dumps(repaired))["properties"]["flat"] == TEXT


KEYS = st.sampled_from(
    [
        *["type", "properties", "required", "anyOf", "oneOf", "items"],
        *["$ref", "$id", "$defs", "definitions", "default"],
    ]
)
LEAVES = [None, True, 1, "object", "null", "#/anyOf/0", "#/default", "#/definitions/type", NULL]
JSON = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=20,
)


def containers(value):
    if isinstance(value, dict | list):
        yield id(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@pytest.mark.slow
@settings(max_examples=300)
@given(st.dictionaries(KEYS, JSON))
def test_any_schema_gives_an_object_and_is_left_untouched(schema):
    before = copy.deepcopy(schema)
    repaired = repair(schema)
    assert repaired["type"] == "object"
    assert repaired.keys().isdisjoint({"anyOf", "oneOf"})
    assert isinstance(repaired["properties"], dict)
    assert schema == before
    assert set(containers(repaired)).isdisjoint(containers(schema))
