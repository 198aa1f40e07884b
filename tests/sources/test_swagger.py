"""Swagger 2.0."""

import json

import pytest

from hermes_actors import ValidationError
from hermes_actors._sources.api.openapi.document import Document
from tests.sources.test_openapi import shop


def listing(name, place="query", **keys):
    return {"name": name, "in": place, "type": "array", "items": {"type": "string"}, **keys}


def posting(*parameters, **keys):
    return {"post": {"parameters": list(parameters), **keys}}


PETS = {
    "swagger": "2.0",
    "basePath": "/v2",
    "produces": ["application/xml", "application/json"],
    "securityDefinitions": {"login": {"type": "basic"}},
    "parameters": {"limit": {"name": "limit", "in": "query", "type": "integer", "maximum": 9}},
    "definitions": {
        "Pet": {
            "required": ["name"],
            "properties": {
                "name": {"type": "string"},
                "friend": {"$ref": "#/definitions/Pet", "x-nullable": True},
            },
        }
    },
    "paths": {
        "/pets/{ids}": {
            "parameters": [listing("ids", "path", collectionFormat="pipes")],
            "get": {
                "produces": ["text/csv"],
                "parameters": [
                    {"$ref": "#/parameters/limit"},
                    listing("csv"),
                    *(listing(kind, collectionFormat=kind) for kind in ("ssv", "tsv", "multi")),
                ],
            },
        },
        "/pets": posting({"name": "pet", "in": "body", "schema": {"$ref": "#/definitions/Pet"}}),
        "/form": posting(listing("tags", "formData", required=True)),
        "/photo": posting(
            {"name": "photo", "in": "formData", "type": "file"}, listing("tags", "formData")
        ),
    },
}


async def test_calls_go_as_swagger_says(rig, api):
    api.answers["/spec"] = 200, {}, json.dumps(PETS).encode()
    auth = {"login": {"username": "me", "password": "secret-123"}}
    async with rig.open(shop(f"{api.url}/spec", auth=auth)) as gateway:
        await gateway.wait_started()
        lists = {name: ["a", "b"] for name in ("ids", "csv", "ssv", "tsv", "multi")}
        await gateway.call("shop.get_pets_ids", lists)
        assert api.last[0] == "GET /v2/pets/a%7Cb?csv=a,b&ssv=a%20b&tsv=a%09b&multi=a&multi=b"
        assert api.last[1]["accept"] == "text/csv"
        assert api.last[1]["authorization"] == "Basic bWU6c2VjcmV0LTEyMw=="

        pet = {"name": "a", "friend": {"name": "b", "friend": None}}
        await gateway.call("shop.post_pets", pet)
        assert (json.loads(api.last[2]), api.last[1]["accept"]) == (pet, "application/json")
        await gateway.call("shop.post_form", {"tags": ["a b", "c,d"]})
        assert api.last[2] == b"tags=a+b,c%2Cd"
        await gateway.call("shop.post_photo", {"photo": "data:;base64,AP8=", "tags": ["a", "b"]})
        assert b'filename="photo"' in api.last[2]
        assert b"\r\n\x00\xff\r\n" in api.last[2]
        assert b"\r\na,b\r\n" in api.last[2]

        wrong = {
            "get_pets_ids": lists | {"limit": 10},
            "post_pets": {"friend": {}},
            "post_form": {},
        }
        for tool, arguments in wrong.items():
            with pytest.raises(ValidationError):
                await gateway.call(f"shop.{tool}", arguments)


@pytest.mark.parametrize(
    ("schemes", "server"),
    [(["http"], "http://pets/v2"), (["http", "https"], "//pets/v2"), (None, "//pets/v2")],
)
def test_the_server(schemes, server):
    spec = json.dumps(PETS | {"host": "pets", "schemes": schemes})
    assert Document(spec.encode()).servers == [server]
