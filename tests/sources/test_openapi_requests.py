"""What an operation's arguments are called, what is sent for them, and what is said of paging."""

import json
import re

import pytest

from hermes_actors import ValidationError, load_config
from hermes_actors._sources.api.argument_names import with_safe_names
from hermes_actors._sources.api.openapi.document import Document
from hermes_actors._sources.api.openapi.operations import map_operations
from tests.sources.test_openapi import shop


def query(name, schema=None, **keys):
    return {"name": name, "in": "query", "schema": schema or {}, **keys}


def body(schema):
    return {"content": {"application/json": {"schema": schema}}}


def opening(rig, api, operations, **keys):
    paths = {f"/{name}": {"post": {"operationId": name} | it} for name, it in operations.items()}
    (file := rig.folder / "spec.json").write_text(json.dumps({"openapi": "3.0.3", "paths": paths}))
    return rig.open(shop(file, base_url=api.url, **keys))


async def test_arguments_have_safe_names_that_map_back(rig, api):
    parameters = [query("page[size]", {"type": "integer"}, required=True), query("$filter")]
    parameters += [query("DateSent"), query("DateSent<"), query("DateSent>")]
    operation = {"parameters": parameters, "requestBody": body({"properties": {"@type": {}}})}
    async with opening(rig, api, {"find": operation}) as gateway:
        await gateway.wait_started()
        schema = gateway.tools("anthropic")[0]["input_schema"]
        safe = ["page_size", "filter", "DateSent", "DateSent_lt", "DateSent_gt", "type"]
        assert (list(schema["properties"]), schema["required"]) == (safe, ["page_size"])
        for names in (safe, [*(it["name"] for it in parameters), "@type"]):
            await gateway.call("shop.find", {name: n for n, name in enumerate(names)})
            sent = "page%5Bsize%5D=0&%24filter=1&DateSent=2&DateSent%3C=3&DateSent%3E=4"
            assert (api.last[0], api.last[2]) == (f"POST /find?{sent}", b'{"@type":5}')
        for wrong in ({"page[size]": "many"}, {"page_size": 1, "page[size]": 2}):
            with pytest.raises(ValidationError, match="page_size"):
                await gateway.call("shop.find", wrong)
        assert await gateway.reload(load_config(rig.folder / "gateway.json")) == []


def test_no_two_arguments_get_one_name():
    given = ["filter", "$filter", "a[b]", "a b", "größe", "名前", "", "x" * 65, "x" * 66]
    schema, own = with_safe_names({"properties": {name: {} for name in given}})
    assert all(re.fullmatch("[a-zA-Z0-9_.-]{1,64}", name) for name in schema["properties"])
    assert [own.get(name, name) for name in schema["properties"]] == given
    assert with_safe_names({"properties": {name: {} for name in given[::-1]}})[1] == own


async def test_a_single_endpoint_has_safe_names_too(rig, api):
    schema = {"page[size]": {"type": "integer"}}
    tool = {"name": "one", "type": "remote", "endpoint": api.url, "params_schema": schema}
    api.answers["/"] = 200, {"link": "<?page%5Bsize%5D=6>; rel=next"}, b"[]"
    async with rig.open({"tools": [tool]}) as gateway:
        assert list(gateway.tools()[0]["inputSchema"]["properties"]) == ["page_size"]
        assert (await gateway.call("one", {"page_size": 5})).text.endswith("with page_size = 6")
        assert api.last[0] == "GET /?page%5Bsize%5D=5"


async def test_what_is_sent_is_what_the_spec_says(rig, api):
    async def sent(tool, **arguments):
        await gateway.call(f"shop.{tool}", arguments)
        return api.last[0].partition("?")[2]

    version = query("X-Version", {"default": "2020-01-01"}, required=True) | {"in": "header"}
    defaults = [version, query("v", {"default": 3}, required=True), query("n", {"default": 9})]
    kinds = {"text/csv": {}, "application/vnd.api+json; version=2": {}}
    responses = {"200": {"content": kinds}, "404": {"content": {"application/json": {}}}}
    styles = [query("raw", allowReserved=True), query("ids", explode=False)]
    styles += [query("both", allowReserved=True, explode=False), query("p", style="pipeDelimited")]
    fields = {"properties": {"a": {}}}
    operations = {
        "defaults": {"parameters": defaults, "responses": responses},
        "styles": {"parameters": styles},
        "open": {"requestBody": body(fields)},
        "closed": {"requestBody": body({"allOf": [fields | {"additionalProperties": False}]})},
    }
    async with opening(rig, api, operations) as gateway:
        await gateway.wait_started()
        assert await sent("defaults") == "v=3"
        assert api.last[1]["x-version"] == "2020-01-01"
        assert api.last[1]["accept"] == "application/vnd.api+json; version=2"
        assert await sent("defaults", v=4, **{"X-Version": "new"}) == "v=4"
        assert api.last[1]["x-version"] == "new"

        assert await sent("styles", raw="a/b:c,d%2F 5%") == "raw=a/b:c,d%2F%205%25"
        assert await sent("styles", raw="a&admin=1#+") == "raw=a%26admin%3D1%23%2B"
        assert await sent("styles", ids=["a,b", "c"]) == "ids=a%2Cb,c"
        assert await sent("styles", ids={"k": "a,b"}) == "ids=k,a%2Cb"
        assert await sent("styles", both=["a,b", "c/d"]) == "both=a%2Cb,c/d"
        with pytest.raises(ValidationError, match="which separates them"):
            await sent("styles", p=["a|b", "c"])

        await sent("open", a=1, extra=2)
        assert json.loads(api.last[2]) == {"a": 1, "extra": 2}
        with pytest.raises(ValidationError, match="extra"):
            await sent("closed", a=1, extra=2)


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ({"maximum": "5000", "minLength": "1"}, {"maximum": 5000, "minLength": 1}),
        ({"minimum": "0.5", "exclusiveMinimum": "true"}, {"exclusiveMinimum": 0.5}),
        (
            {"type": "Int", "enum": ["1"], "default": "1"},
            {"type": "integer", "enum": [1], "default": 1},
        ),
        ({"type": "string", "enum": [1, True]}, {"type": "string", "enum": ["1", "true"]}),
        ({"type": "date", "maximum": "lots", "maxItems": -1, "multipleOf": 0, "title": 5}, {}),
        ({"enum": "a", "description": None, "patternProperties": {"[z-a]": {}}}, {}),
    ],
)
def test_a_slip_in_a_schema_is_mended_or_dropped(given, mended):
    spec = {"openapi": "3.0.3", "paths": {"/a": {"get": {"parameters": [query("a", given)]}}}}
    [item] = map_operations(Document(json.dumps(spec).encode()), None, [], [])
    assert item["tool"]["inputSchema"]["properties"]["a"] == mended


async def test_the_model_is_told_of_other_pages(rig, api):
    async def note(**headers):
        api.answers["/list"] = 200, {"content-type": "application/json", **headers}, b'{"a": 1}'
        result = await gateway.call("shop.list", {"q": "x"})
        assert (result["content"][0]["text"], result.structured) == ('{"a": 1}', {"a": 1})
        return result.text.splitlines()[2:]

    operation = {"parameters": [query("q"), query("page[token]")]}
    auth = {"query": "key", "value": "key/123456"}
    async with opening(rig, api, {"list": operation}, auth=auth) as gateway:
        await gateway.wait_started()
        link = '</list?q=x>; rel="first", '
        link += '</list?key=key%2f123456&q=x&page%5Btoken%5D=a,b>; rel="next last"'
        assert await note(link=link, **{"X-Total-Count": 70, "X-RateLimit-Total": 5}) == [
            f"This is not the last page. The next is at {api.url}/list?q=x&page%5Btoken%5D=a,b",
            "To get it, call again with page_token = a,b",
            "x-total-count: 70",
        ]
        assert await note(link="</list?unknown=1>; rel=next") == [
            f"This is not the last page. The next is at {api.url}/list?unknown=1"
        ]
        assert await note(link='</list?q=next>; rel="prev"; title="next"') == []
