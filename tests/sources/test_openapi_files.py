"""Specs in several files, and specs that do not load."""

import json

import pytest

from hermes_actors import ValidationError, load_config
from hermes_actors._sources.api import spec_files
from tests.chaos.rig import until
from tests.sources.api_server import ApiServer
from tests.sources.test_openapi import shop
from tests.support.gateway import open_stdio_gateway, write_config


def ref(target):
    return {"$ref": target}


def spec_of(paths, **keys):
    return {"openapi": "3.0.3", "paths": paths, **keys}


def described_by(*targets):
    """Each operation takes its description, and a parameter, from one target."""
    operations = ({"description": ref(it), "parameters": [ref(it)]} for it in targets)
    return spec_of({"/ok": {"get": {}}} | {f"/{n}": {"get": it} for n, it in enumerate(operations)})


FILES = {
    "api.json": spec_of(ref("paths/index.json"), components={"schemas": ref("models/all.json")}),
    "paths/index.json": {"/pets": {"post": ref("add a pet.json"), "get": ref("list.json#/get")}},
    "paths/add a pet.json": {
        "operationId": "add",
        "description": ref("../words.json#/add"),
        "requestBody": {
            "content": {"application/json": {"schema": ref("../api.json#/components/schemas/Pet")}}
        },
        "responses": {"200": ref("gone.json"), "404": ref("unread.json")},
    },
    "paths/list.json": {
        "get": {"operationId": "list", "parameters": ref("#/shared")},
        "shared": [{"name": "page", "in": "query", "schema": {"type": "integer"}}],
    },
    "models/all.json": {"Pet": ref("pet.json")},
    "models/pet.json": {"properties": {"age": {"type": "integer"}, "friend": ref("#")}},
    "words.json": {"add": "Add a pet."},
}


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder / next(iter(files))


def serve(api, files):
    for name, content in files.items():
        api.answers[f"/{name}".replace(" ", "%20")] = 200, {}, json.dumps(content).encode()
    return f"{api.url}/{next(iter(files))}"


def names(gateway):
    return [tool["name"].removeprefix("shop__") for tool in gateway.tools()]


@pytest.mark.parametrize("place", ["folder", "web"])
async def test_a_spec_in_several_files(rig, api, place):
    spec = save(rig.folder / "my spec", FILES) if place == "folder" else serve(api, FILES)
    async with rig.open(shop(spec, base_url=api.url, headers={"X-Key": "abc"})) as gateway:
        await gateway.wait_started()
        assert [tool["description"] for tool in gateway.tools()] == ["GET /pets", "Add a pet."]
        await gateway.call("shop.list", {"page": 2})
        assert api.last[0] == "GET /pets?page=2"
        await gateway.call("shop.add", pet := {"friend": {"friend": {"age": 1}}})
        assert json.loads(api.last[2]) == pet
        with pytest.raises(ValidationError, match=r"friend\.friend\.age"):
            await gateway.call("shop.add", {"friend": {"friend": {"age": "old"}}})
    assert all(headers["x-key"] == "abc" for _, headers, _ in api.requests)
    lines = [line for line, _, _ in api.requests]
    assert len(set(lines)) == len(lines)
    assert "GET /paths/unread.json" not in lines


async def test_a_reference_stays_in_the_folder_and_out_of_our_files(rig, api, home):
    folder, private = rig.folder, {"name": "private", "in": "query"}
    outside = save(home.parent, {"outside.json": private})
    save(folder, {".hidden/a.json": private, "notes.txt": private})
    (folder / "link.json").symlink_to(outside)
    climb = "../" * len(folder.parts) + str(outside)[1:]
    barred = [climb, climb.replace("..", "%2E%2E"), str(outside), outside.as_uri(), "link.json"]
    barred += [serve(api, {"web.json": private}), ".hidden/a.json", "notes.txt"]
    spec = save(folder, {"api.json": described_by(*barred, "gateway.json#/gateway/tools/0")})
    async with rig.open(shop(spec, base_url=api.url)) as gateway:
        await gateway.wait_started()
        assert names(gateway) == ["get_ok"]
    reasons = ["outside the spec's folder", "is hidden, or", "among the gateway's own files"]
    assert [rig.log("shop").count(reason) for reason in reasons] == [6, 2, 1]
    assert not api.requests


async def test_a_reference_stays_in_the_origin_and_credentials_in_theirs(rig, api, nursery):
    other, parameter = await ApiServer().start(nursery), {"name": "a", "in": "query"}
    elsewhere = serve(other, {"a.json": parameter})
    api.answers["/moved.json"] = 302, {"location": elsewhere}, b""
    on_disk = save(rig.folder, {"a.json": parameter}).as_uri()
    spec = described_by("../a.json", elsewhere, "/moved.json", on_disk)
    serve(api, {"v1/api.json": spec, "a.json": parameter})
    api.answers["/latest/spec/here"] = 302, {"location": "/v1/api.json"}, b""
    settings = shop(f"{api.url}/latest/spec/here", base_url=other.url, headers={"X-Key": "abc"})
    async with rig.open(settings) as gateway:
        await gateway.wait_started()
        assert names(gateway) == ["get_ok", "get_0"]
    assert not other.requests
    assert not any("x-key" in headers for _, headers, _ in api.requests)


async def test_no_tool_is_listed_hollow(rig, api):
    hollow = {
        "/missing": {"get": ref("missing.json")},
        "/text": {"get": ref("part.json#/text")},
        "/other": {"get": ref("part.json")},
        "/item": ref("part.json#/text"),
        "/list": {"get": {"parameters": ref("part.json")}},
        "/body": {"post": {"requestBody": {"schema": {}}}},
        "/model": {"post": {"requestBody": {"content": {"*/*": {"schema": ref("broken.json")}}}}},
    }
    files = {"api.json": spec_of(hollow | {"/ok": {"get": {}}}), "part.json": {"text": "a"}}
    (rig.folder / "broken.json").write_text("[")
    async with rig.open(shop(save(rig.folder, files), base_url=api.url)) as gateway:
        await gateway.wait_started()
        assert names(gateway) == ["get_ok"]
    assert all(f"{path}: " in rig.log("shop") for path in hollow)


@pytest.mark.parametrize(
    ("limit", "value", "why"),
    [("_MAX_FILES", 5, "is in more than 5 files"), ("MAX_SPEC_BYTES", 600, "is over the limit")],
)
async def test_the_limits_are_on_all_the_files_together(rig, api, monkeypatch, limit, value, why):
    monkeypatch.setattr(spec_files, limit, value)
    async with rig.open(shop(save(rig.folder, FILES), base_url=api.url)) as gateway:
        await gateway.wait_started()
        assert why in gateway.sources()["shop"].last_error


@pytest.mark.slow
async def test_an_edited_part_is_watched(tmp_path, api):
    config = write_config(tmp_path, **shop(save(tmp_path / "spec", FILES), base_url=api.url))
    async with open_stdio_gateway(config, "--watch") as (gateway, client):
        await client.call("shop.list")
        save(tmp_path / "spec", {"words.json": {"add": "Adopt a pet."}})
        await gateway.wait_stderr("reloaded: updated shop.*its files")
        assert (await client.request("tools/list"))["tools"][1]["description"] == "Adopt a pet."


@pytest.mark.parametrize("way", ["reload", "restart"])
async def test_a_spec_that_can_never_load_waits_to_be_asked(rig, api, way):
    api.answers["/api.json"] = 200, {}, b"<html>"
    async with rig.open(shop(f"{api.url}/api.json")) as gateway:
        await gateway.wait_started()
        assert gateway.sources()["shop"].state == "refused"
        await rig.let_pass(5)
        assert len(api.requests) == 1

        serve(api, FILES)
        if way == "reload":
            await gateway.reload(load_config(rig.folder / "gateway.json"))
        else:
            gateway._core.sources.restart("shop")
        await gateway.call("shop.list")
        assert (api.last[0], gateway.sources()["shop"].last_error) == ("GET /pets", None)


@pytest.mark.parametrize(("status", "gives_up"), [(404, True), (503, False)])
async def test_a_404_is_tried_for_ten_minutes_and_an_outage_for_ever(rig, api, status, gives_up):
    def resting():
        now = gateway.sources()["shop"].state
        return now in ("restarting", "parked", "refused") and now

    api.answers["/api.json"] = status, {}, b""
    async with rig.open(shop(f"{api.url}/api.json")) as gateway:
        for seconds in (300, 301):
            assert await until(resting) != "refused"
            tries = len(api.requests)
            rig.clock.jump(seconds)
            await until(lambda: len(api.requests) > tries)  # noqa: B023
        assert (await until(resting) == "refused") == gives_up


async def test_a_part_that_is_away_holds_back_the_whole(rig, api):
    spec = serve(api, FILES)
    api.answers["/paths/list.json"] = 503, {}, b""
    async with rig.open(shop(spec)) as gateway:
        await gateway.wait_started()
        assert names(gateway) == []
        assert "/paths/list.json, that cannot be fetched" in gateway.sources()["shop"].last_error
        serve(api, FILES)
        assert await until(lambda: names(gateway)) == ["list", "add"]
