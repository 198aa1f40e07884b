"""OpenAPI specs and tool definitions. What is wrong in one costs no more than its own tool."""

import json
import re
from contextlib import suppress

import cattrs
import httpx2
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from mcp.types import Tool

from hermes_actors import ValidationError
from hermes_actors._catalog.definitions import admit_tools
from hermes_actors._catalog.overrides import overridden
from hermes_actors._config.models import Override, ToolFilter
from hermes_actors._protocol.codec import decode, encode
from hermes_actors._schemas.model_formats import to_openai
from hermes_actors._schemas.signatures import signature
from hermes_actors._schemas.validation import TooCostly
from hermes_actors._sources.api.openapi.document import Document
from hermes_actors._sources.api.openapi.operations import map_operations
from hermes_actors._sources.api.openapi.parsing import Unmappable
from hermes_actors._sources.api.operation import Operation
from hermes_actors._sources.api.paging import paging_note
from hermes_actors._sources.api.requests import build_request
from tests.fuzz.mutating import ODD_VALUES, examples, mutations, typos
from tests.sources.test_openapi import SPEC
from tests.sources.test_swagger import PETS

pytestmark = pytest.mark.slow

TEXT = SPEC % "http://api.invalid"
SHOP = json.loads(json.dumps(yaml.safe_load(TEXT), default=str))
FORM = {
    "schema": {"properties": {"photo": {"format": "binary"}, "tags": {"type": "array"}}},
    "encoding": {"tags": {"style": "pipeDelimited", "explode": False}},
}
FORMS = {
    "openapi": "3.1.0",
    "paths": {
        f"/{kind}": {"put": {"tags": ["a"], "requestBody": {"content": {kind: dict(FORM)}}}}
        for kind in ["multipart/form-data", "application/x-www-form-urlencoded", "image/png", "*/*"]
    },
}
TOOL = {
    "name": "t",
    "title": "T",
    "description": "Does it",
    "annotations": {"readOnlyHint": True, "title": "T"},
    "execution": {"taskSupport": "optional"},
    "icons": [{"src": "data:,", "sizes": ["any"], "theme": "dark"}],
    "inputSchema": {
        "type": "object",
        "properties": {"a": {"$ref": "#/$defs/a"}, "b": {"enum": [1], "x-mcp-header": "B"}},
        "required": ["a"],
        "$defs": {"a": {"anyOf": [{"pattern": "^a"}, {"items": {"minimum": 1}}]}},
    },
    "outputSchema": {"type": "object", "properties": {"a": True}},
    "_meta": {},
}
KEYWORDS = [
    *("$ref", "$id", "$schema", "items", "not", "oneOf", "const", "default", "multipleOf"),
    *("additionalProperties", "patternProperties", "dependentRequired", "maxLength", "summary"),
]
REFERENCES = ["#", "#/", "#/paths", "#/openapi", "#/components/schemas/Node", "#/%ff", "#/$defs/a"]
VALUES = [*REFERENCES, *({"$ref": each} for each in REFERENCES), "cookie", "header", "path", "("]
SYNTAX = [
    *"{}[]:,\"'#\n\t -*&|\0",
    *("&a ", "*a", "&b [*b]", "<<: ", "? ", "!!int ", "!!float ", "!!bool ", "!!binary ", "!x "),
    *("!!set ", "!!timestamp ", "!!omap ", "!!map ", "!!seq ", "!!str ", "1e999", "\\ud800"),
]
ARGUMENTS = st.sampled_from([*ODD_VALUES, "data:;base64,A", {"a": {"b": [1]}}])


def check_spec(spec, value):
    try:
        document = Document(spec)
        json.dumps([document.paths, document.servers, document.schemes])
    except Unmappable:
        return
    for line in map(json.dumps, map_operations(document, None, ["tag:b"], [])):
        if "skipped" in (item := decode(line)):
            assert not re.search(r"malformed \((?!TypeError)", item["skipped"])
            continue
        [tool], _ = admit_tools([item["tool"]], ToolFilter())
        assert not any("broken" in warning for warning in tool.warnings)
        way = cattrs.structure(item["way"], Operation)
        arguments = dict.fromkeys(tool.definition["inputSchema"]["properties"], value)
        with suppress(ValidationError):  # It is built, and never sent.
            base = "http://api.invalid/v1"
            request = build_request(way, arguments, base_url=base, headers={}, credentials=())
            assert str(request.url).startswith(f"{base}/")
            assert all(text.isprintable() for pair in request.headers.items() for text in pair)


@examples(150)
@given(
    mutations([SHOP, decode(encode(FORMS)), decode(encode(PETS))], keys=KEYWORDS, values=VALUES),
    ARGUMENTS,
)
def test_a_changed_spec(spec, value):
    check_spec(json.dumps(spec).encode(), value)


@examples(150)
@given(typos(st.just(TEXT), SYNTAX))
def test_a_damaged_spec(text):
    check_spec(text.encode(), "a")


@examples(150)
@given(mutations([TOOL], keys=KEYWORDS, values=VALUES), ARGUMENTS)
def test_a_tool_that_is_listed_is_one_that_the_sdk_accepts(definition, value):
    tools, problems = admit_tools([definition], ToolFilter())
    assert len(tools) + len(problems) == 1
    for tool in tools:
        Tool.model_validate(json.loads(encode(tool.definition).replace(b"\\ud", b"\\u0")))
        with suppress(TooCostly):
            assert len(tool.input_schema.problems({"a": value, "b": value})) <= 8


UNION = {
    "type": "object",
    "allOf": [{"$ref": "#/$defs/a"}],
    "oneOf": [
        {"properties": {"b": {"type": "array", "items": {"type": "integer"}}}, "required": ["b"]},
        {"properties": {"b": {"const": "x"}, "c": {"type": "boolean", "default": True}}},
    ],
    "properties": {"d": {"type": "number", "default": 1}},
    "required": ["d"],
    "$defs": {"a": {"properties": {"a": {"anyOf": [{"type": "null"}, {"type": "number"}]}}}},
}


@examples(150)
@given(
    mutations([UNION], keys=KEYWORDS, values=VALUES),
    ARGUMENTS | st.sampled_from(["[1]", '["1"]', "yes", "{}"]),
    st.sampled_from(["server", "ours"]),
)
def test_any_listed_schema_can_be_overridden_shown_and_mended(schema, value, reader):
    for tool in admit_tools([{"name": "t", "inputSchema": schema}], ToolFilter())[0]:
        shown = overridden(tool.definition, Override(arguments={"a": 1}))
        assert "a" not in to_openai(shown)["function"]["parameters"]["properties"]
        assert len(signature(shown["inputSchema"])) <= 801
        arguments = dict.fromkeys("abcD", value)
        with suppress(TooCostly):
            assert len(tool.input_schema.mend(arguments, reader)[1]) <= 8
        assert arguments == dict.fromkeys("abcD", value)


LINK = b'<http://api.invalid/v1/a?page=2>; rel="next", </v1/a?page=9>; rel=last'


@examples(100)
@given(typos(st.just(LINK), [*(bytes([it]) for it in b'<>";[]:@%#?&=/\\ \xff'), b"//", b"xn--"]))
def test_a_damaged_link_to_the_next_page(link):
    way = Operation(method="GET", template="/a")
    request = httpx2.Request("GET", "http://api.invalid/v1/a?page=1")
    response = httpx2.Response(200, headers=[(b"link", link), (b"x-total", b"9")], request=request)
    assert paging_note(response, way, str).endswith("x-total: 9")
