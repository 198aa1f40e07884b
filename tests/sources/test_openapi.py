"""`type: openapi`, on a real FastAPI app and on specs as people write them."""

import json

import pytest
import trio

from hermes_actors import OutcomeUnknown, Unavailable, UnknownTool, ValidationError, load_config
from tests.chaos.rig import until
from tests.support import peers
from tests.support.gateway import run_command, write_config

SPEC = """
openapi: 3.0.3
servers: [{url: "{root}/v1", variables: {root: {default: "%s"}}}]
security: [{key: []}]
components:
  securitySchemes: {key: {type: apiKey, in: query, name: key}, jwt: {type: http, scheme: bearer}}
  parameters: {id: {name: id, in: path, required: true, schema: {type: string}}}
  schemas:
    Named:
      required: [name, id]
      properties: {name: {type: string}, id: {$ref: "#/components/schemas/Id"}}
    Id: {readOnly: true}
    Node:
      allOf:
        - $ref: "#/components/schemas/Named"
        - required: [id]
          properties:
            code: {pattern: "[z-a]"}
            parent: {nullable: true, allOf: [{$ref: "#/components/schemas/Node"}]}
            answer: {type: string, enum: [yes, no, 2026-01-02], nullable: true}
            weight: {type: number, minimum: 0, exclusiveMinimum: true}
paths:
  /nodes:
    post:
      operationId: add node
      security: [{jwt: []}]
      requestBody:
        required: true
        content: {application/json: {schema: {$ref: "#/components/schemas/Node"}}}
  /nodes/{id}/{spot}{rest}:
    parameters: [{$ref: "#/components/parameters/id"}]
    get:
      parameters:
        - {name: spot, in: path, style: label, schema: {type: array}}
        - {name: rest, in: path, style: matrix, explode: true, schema: {type: object}}
        - {name: id, in: query, explode: false, schema: {type: array}}
        - {name: pipe, in: query, style: pipeDelimited, schema: {type: array}}
        - {name: deep, in: query, style: deepObject, schema: {type: object}}
        - {name: whole, in: query, content: {application/json: {schema: {type: object}}}}
        - {name: X-Tag, in: header, schema: {type: string}}
        - {name: key, in: header, schema: {type: string}}
        - {name: Host, in: header, schema: {type: string}}
        - {name: key, in: query, schema: {type: string}}
  /a: {get: {operationId: twin, security: []}}
  /b: {get: {operationId: twin}}
  /xml: {post: {requestBody: {content: {application/xml: {schema: {type: object}}}}}}
  /outside: {get: {parameters: [{$ref: "other.yaml#/p"}]}}
  /loop: {get: {parameters: [{$ref: "#/paths/~1loop/get/parameters/0"}]}}
"""


def shop(spec, **keys):
    return {"tools": [{"name": "shop", "type": "openapi", "spec": str(spec), **keys}]}


@pytest.mark.slow
async def test_a_real_fastapi_app(rig, monkeypatch):
    async def call(operation, /, **arguments):
        return (await gateway.call(f"shop__{operation}", arguments)).structured

    monkeypatch.setenv("SHOP_KEY", "shop-key-12345")
    port = peers.free_port()
    settings = shop(f"http://127.0.0.1:{port}/openapi.json", auth={"env": "SHOP_KEY"})
    async with peers.serving(peers.fastapi_shop(port), port), rig.open(settings) as gateway:
        await gateway.wait_started()
        tools = {tool["name"]: tool for tool in gateway.tools()}
        assert len(tools) == 6
        assert tools["shop__getItem"]["description"] == "Get Item\n\nLook an item up."
        extras = {"tags": ["a b", "c"], "x-trace": "t", "theme": "dark"}
        item = {"id": 7, "tags": ["a b", "c"], "order": "up", "trace": "t", "theme": "dark"}
        assert await call("getItem", item_id=7, **extras) == item
        tree = {"name": "a", "children": [{"name": "b", "children": []}]}
        assert (await call("addItem", name="x", price=None, category=tree))["category"] == tree
        assert await call("renameItem", name="a", body={"name": "b"}) == {"from": "a", "to": "b"}
        assert await call("logIn", user="é&=", remember=True) == {"user": "é&=", "remember": True}
        photo = await call("upload", photo="data:image/png;name=me.png;base64,AP8=", caption="me")
        assert photo == {"bytes": [0, 255], "type": "image/png", "caption": "me.png: me"}
        assert await call("takings_takings_get") == {"is_right": True}
        assert "no such item" in (await gateway.call("shop.getItem", {"item_id": 404})).text
        with pytest.raises(ValidationError, match="order"):
            await call("getItem", item_id=1, order="sideways")

        settings["tools"][0] |= {"include": ["tag:items", "log*"], "exclude": ["add*"]}
        await gateway.reload(load_config(write_config(rig.folder, **settings)))
        assert [tool["name"] for tool in gateway.tools()] == ["shop__getItem", "shop__logIn"]


async def test_a_spec_with_every_awkward_thing(rig, api):
    (spec := rig.folder / "shop.yaml").write_text(SPEC % api.url, "utf-16")
    auth = {"key": {"value": "key-123456"}, "jwt": {"value": "jwt-123456"}}
    async with rig.open(shop(spec, auth=auth)) as gateway:
        await gateway.wait_started()
        names = [tool["name"].removeprefix("shop__") for tool in gateway.tools()]
        assert names == ["add_node", "get_nodes_id_spot_rest", "twin_get_a", "twin_get_b"]

        node = {
            "name": "a",
            "answer": "no",
            "parent": {"name": "b", "parent": None, "answer": None},
        }
        await gateway.call("shop.add_node", node)
        assert (api.last[0], json.loads(api.last[2])) == ("POST /v1/nodes", node)
        assert api.last[1]["authorization"] == "Bearer jwt-123456"
        for wrong in ({}, node | {"weight": 0}, node | {"parent": {}}, node | {"id": 1}):
            with pytest.raises(ValidationError):
                await gateway.call("shop.add_node", wrong)

        path = {"id": "a", "spot": [1, 2], "rest": {"x": 1, "y": "z"}}
        query = {"id_query": [1, 2], "pipe": [1, 2], "deep": {"a": {"b": 1}}, "whole": {"a": 1}}
        await gateway.call(f"shop.{names[1]}", path | query | {"X-Tag": "t", "key": "k"})
        assert api.last[0] == (
            "GET /v1/nodes/a/.1,2;x=1;y=z?key=key-123456&id=1,2&pipe=1%7C2"
            "&deep%5Ba%5D%5Bb%5D=1&whole=%7B%22a%22%3A1%7D"
        )
        assert (api.last[1]["x-tag"], api.last[1]["key"]) == ("t", "k")
        for wrong in ({"X-Tag": "a\r\nb: c"}, {"Host": "a"}, {"key_query": "mine"}):
            with pytest.raises(ValidationError):
                await gateway.call(f"shop.{names[1]}", path | wrong)
        await gateway.call("shop.twin_get_a")
        assert api.last[0] == "GET /v1/a"

        spec.write_text("openapi: [")
        [kept] = await gateway.reload(load_config(rig.folder / "gateway.json"))
        assert "kept shop: as it was. Its spec is neither JSON nor YAML" in kept
        api.answers["/v1/nodes"] = "drop"
        with pytest.raises(OutcomeUnknown):
            await gateway.call("shop.add_node", node)
    for reason in ("application/xml", "other.yaml cannot be read", "leads back to itself"):
        assert reason in rig.log("shop")


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ('{"swaggerVersion": "1.2"}', "has neither `openapi: 3.x` nor"),
        ('{"swagger": "2.0"}', "has no operations"),
        ('{"openapi": "3.1.0", "paths": {"/a": {"get": 1}}}', "GET /a: it is not an operation"),
        ("<!DOCTYPE html>", "is a web page"),
        ('{"openapi": "3.1.0", "servers": [{"url": "http://localhost:1"}]}', "as `base_url`"),
    ],
)
async def test_a_spec_that_cannot_be_used_says_why(rig, api, body, why):
    api.answers["/"] = 200, {}, body.encode()
    async with rig.open(shop(api.url, headers={"X-Key": "abc"})) as gateway:
        with pytest.raises(Unavailable, match=why):
            await gateway.call("shop__anything")


@pytest.mark.slow
async def test_calls_go_on_while_a_thousand_operations_load(rig, api):
    async def keep_calling():
        while True:
            await gateway.call("other.whoami")
            counts.append(gateway.sources().get("shop") and gateway.sources()["shop"].tools)

    def model(n):
        return {"$ref": f"#/components/schemas/M{n % 200}"}

    schemas = {f"M{n}": {"properties": {"a": model(n + 1), "b": model(n * 7)}} for n in range(200)}
    body = lambda n: {"content": {"application/json": {"schema": model(n)}}}  # noqa: E731
    paths = {f"/p{n}": {"post": {"requestBody": body(n)}} for n in range(1000)}
    spec = {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}
    (rig.folder / "big.json").write_text(json.dumps(spec))
    counts, other = [], {"other": rig.server().entry()}
    async with rig.open(**other) as gateway, trio.open_nursery() as nursery:
        nursery.start_soon(keep_calling)
        config = write_config(rig.folder, other, **shop("big.json", base_url=api.url))
        await gateway.reload(load_config(config))
        await until(lambda: counts[-1] == 1000)
        assert counts.count(0) > 10
        assert (await gateway.call("shop__post_p999", {"a": {"b": {}}})).structured == {"ok": True}
        nursery.cancel_scope.cancel()


async def test_servers_cookies_and_bodies_go_as_the_spec_says(rig, api):
    def post(content, **keys):
        return {"post": {"requestBody": {"required": True, "content": content}, **keys}}

    parts = {"sheet": {"type": "string", "format": "binary"}, "about": {"type": "object"}}
    upload = {"schema": {"properties": parts}, "encoding": {"sheet": {"contentType": "text/csv"}}}
    paths = {
        "/below": {"servers": [{"url": f"{api.url}/v1/old/"}], "get": {}},
        "/beside": {"servers": [{"url": f"{api.url}/v10"}], "delete": {}},
        "/above": {"delete": {"servers": [{"url": f"{api.url}/v1/.."}]}},
        "/me": {"get": {"parameters": [{"name": "sid", "in": "cookie"}]}},
        "/pair": post(
            {"application/json": {"schema": {"properties": {"a": {}}, "required": ["b"]}}}
        ),
        "/note": post({"application/xml": {"schema": {"type": "object"}}, "text/plain": {}}),
        "/upload": post({"multipart/form-data": upload}),
    }
    spec = {"openapi": "3.1.0", "servers": [{"url": f"{api.url}/v1"}], "paths": paths}
    (file := rig.folder / "shop.json").write_text(json.dumps(spec))
    async with rig.open(shop(file)) as gateway:
        await gateway.call("shop.get_below")
        assert api.last[0] == "GET /v1/old/below"
        assert not [tool for tool in gateway.tools() if "delete" in tool["name"]]
        await gateway.call("shop.get_me", {"sid": "s%3Aa.b|1@x; admin=1"})
        assert api.last[1]["cookie"] == "sid=s%3Aa.b|1@x%3B%20admin=1"
        await gateway.call("shop.post_pair", {"b": 1})
        assert json.loads(api.last[2]) == {"b": 1}
        await gateway.call("shop.post_note", {"body": "hi"})
        assert (api.last[1]["content-type"], api.last[2]) == ("text/plain", b"hi")
        await gateway.call("shop.post_upload", {"sheet": "a,b", "about": {"x": 1}})
        assert b"Content-Type: text/csv\r\n\r\na,b" in api.last[2]
        assert b'Content-Type: application/json\r\n\r\n{"x":1}' in api.last[2]
    assert "DELETE /beside: it has a server of its own" in rig.log("shop")


def items_spec(folder, url):
    item = {"get": {"operationId": "getItem"}, "delete": {"operationId": "deleteItem"}}
    item["delete"]["tags"] = ["admin"]
    spec = {"openapi": "3.1.0", "servers": [{"url": url}], "paths": {"/item": item}}
    (path := folder / "items.json").write_text(json.dumps(spec))
    return path


@pytest.mark.parametrize(
    "pattern", ["deleteItem", "DELETE*", "shop__deleteItem", "shop.deleteitem", "tag:Admin"]
)
async def test_exclude_matches_in_any_case_and_spelling(rig, api, pattern):
    settings = shop(items_spec(rig.folder, api.url), include=["*Item"], exclude=[pattern])
    async with rig.open(settings) as gateway:
        await gateway.wait_started()
        assert [tool["name"] for tool in gateway.tools()] == ["shop__getItem"]
        with pytest.raises(UnknownTool):
            await gateway.call("shop.deleteItem")


@pytest.mark.slow
async def test_check_fails_on_an_exclude_that_covers_nothing(api, tmp_path):
    async def check(*exclude):
        config = write_config(tmp_path, **shop(items_spec(tmp_path, api.url), exclude=exclude))
        done = await run_command("check", "--config", config, "--json")
        rows = json.loads(done.stdout)
        return done.returncode, {row["name"]: row["error"] for row in rows if row["error"]}

    assert await check("shop.deleteitem", "tag:admin") == (0, {})
    status, errors = await check("shop.deleteitem", "removeItem")
    assert (status, list(errors)) == (1, ["(rules)"])
    assert "removeItem" in errors["(rules)"]
    assert "deleteitem" not in errors["(rules)"]
