"""Responses, redirects and OpenAPI specs."""

import json
import os
import sys

import pytest
import trio

from hermes_actors import TooLarge, Unavailable
from hermes_actors._sources.api import spec_files
from hermes_actors._sources.api.openapi.document import Document
from hermes_actors._sources.api.openapi.operations import map_operations
from hermes_actors._sources.api.openapi.parsing import Unmappable
from tests.limits.test_times import jump, standing_still
from tests.limits.test_waits import still_until
from tests.sources.test_openapi import shop
from tests.sources.test_openapi_files import save

pytestmark = pytest.mark.slow

MB = 2**20


def model(name):
    return {"$ref": f"#/components/schemas/{name}"}


def taking(schema, kind="application/json"):
    return {"post": {"requestBody": {"content": {kind: {"schema": schema}}}}}


def spec_of(paths, schemas=None):
    document = {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}
    return json.dumps(document).encode()


def mapped(spec):
    return list(map_operations(Document(spec), None, [], []))


async def test_responses_and_redirects(rig, api):
    tools = [{"name": "get", "type": "remote", "endpoint": f"{api.url}/{{path}}"}]
    api.answers = {f"/hop{n + 1}": (302, {"location": f"/hop{n}"}, b"") for n in range(6)}
    api.answers |= {"/fits": (200, {}, b"x" * 8 * MB), "/over": (200, {}, b"x" * (8 * MB + 1))}
    api.answers |= {f"/error{n}": (400, {}, b"x " * 999 + b"y" * (n - 1998)) for n in (2000, 2001)}
    async with rig.open({"tools": tools}) as gateway:

        def get(path):
            return gateway.call("get", {"path": path})

        assert len((await get("fits")).text) == 8 * MB
        with pytest.raises(TooLarge, match="over 8,388,608 bytes"):
            await get("over")
        assert (await get("hop5")).structured == {"ok": True}
        assert "pointing to /hop0" in (await get("hop6")).text
        assert (await get("error2000")).text.endswith("x yy")
        assert "yyy" not in (await get("error2001")).text


@pytest.mark.parametrize(("count", "state"), [(5, "running"), (6, None)])
async def test_a_remote_server_may_redirect_5_times(rig, api, count, state):
    async with rig.server().listening("http", json_replies=True) as remote:
        targets = [remote.url, *(f"/hop{n}" for n in range(1, count))]
        api.answers = {f"/hop{n + 1}": (307, {"location": to}, b"") for n, to in enumerate(targets)}
        async with rig.open(one={"url": f"{api.url}/hop{count}", "transport": "http"}) as gateway:
            await gateway.wait_started()
            if state:
                assert (await gateway.call("one.echo", {"text": "a"})).text == "a"
            else:
                assert "redirects more than 5 times" in gateway.sources()["one"].last_error


async def test_a_spec_has_64_mb(rig, api):
    spec = spec_of({"/a": {"get": {}}})
    for name, size in [("fits", 64 * MB), ("over", 64 * MB + 1)]:
        (rig.folder / name).write_bytes(spec.ljust(size))
    tools = [shop(name, base_url=api.url, name=name)["tools"][0] for name in ("fits", "over")]
    async with rig.open({"tools": tools}) as gateway:
        await gateway.wait_started()
        assert (await gateway.call("fits.get_a")).structured == {"ok": True}
        with pytest.raises(Unavailable, match="over the limit of 64 MB"):
            await gateway.call("over.get_a")
    for name in ("fits", "over"):
        (rig.folder / name).unlink()


async def test_the_tools_of_a_spec_have_64_mb(rig, api):
    large = {"properties": {"a": {"const": "x" * MB}}}
    paths = {f"/p{n}": taking(model("Large")) for n in range(64)}
    (rig.folder / "spec").write_bytes(spec_of(paths, {"Large": large}))
    async with rig.open(shop("spec", base_url=api.url)) as gateway:
        await gateway.wait_started()
        with pytest.raises(Unavailable, match="over 64 MB of tools; choose some with `include`"):
            await gateway.call("shop.post_p0")


def test_a_spec_has_20000_operations():
    spec = spec_of({f"/p{n}": {"get": {}} for n in range(20_001)})
    *_, last, over = map_operations(Document(spec), ["get_p19999", "get_p20000"], [], [])
    assert last["tool"]["name"] == "get_p19999"
    assert over == {"skipped": "GET /p20000: only the first 20,000 operations are read"}


@pytest.mark.parametrize(("size", "last"), [(15_999, {"type": "string"}), (16_000, {})])
def test_definitions_past_16_kb_admit_anything(size, last):
    first = {"description": "", "items": {"$ref": "#/$defs/Last"}}
    padding = "x" * (size - len(json.dumps(first)))
    schemas = {
        "First": {"description": padding, "items": model("Last")},
        "Last": {"type": "string"},
    }
    [item] = mapped(spec_of({"/a": taking({"items": model("First"), "type": "array"})}, schemas))
    assert item["tool"]["inputSchema"]["$defs"]["Last"] == last


async def test_which_definitions_are_kept_is_the_same_in_every_run():
    large = {name: {"description": "x" * 16_000} for name in ("items", "not", "if", "contains")}
    spec = spec_of({"/a": taking({name: model(name) for name in large})}, large)
    orders = b'{"include": null, "exclude": [], "taken": []}\n%d\n%s' % (len(spec), spec)
    outputs = set()
    for seed in "123":
        command = [sys.executable, "-m", "hermes_actors._sources.api.openapi"]
        env = os.environ | {"PYTHONHASHSEED": seed}
        done = await trio.run_process(command, stdin=orders, capture_stdout=True, env=env)
        outputs.add(done.stdout)
    assert [output.count(b"x" * 16_000) for output in outputs] == [1]


@pytest.mark.parametrize(
    ("schema", "why"),
    [
        (model("D0"), "over 50,000 parts"),
        ({"default": json.loads("[" * 300 + "]" * 300)}, "nested more than 190 deep"),
    ],
    ids=["doubling", "deep"],
)
def test_an_operation_that_would_cost_too_much_costs_only_itself(schema, why):
    schemas = {f"D{n}": {"allOf": [model(f"D{n + 1}")] * 2} for n in range(35)} | {"D35": {}}
    bad, good = mapped(spec_of({"/a": taking(schema), "/b": taking({}, "*/*")}, schemas))
    assert why in bad["skipped"]
    assert good["way"]["body"]["media_type"] == "application/json"


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases expand to"),
        ("b: &b [*b]", "alias that holds itself"),
        ("b: " + "[" * 100_000, "nest"),
    ],
    ids=["doubling", "loop", "deep"],
)
def test_yaml_that_has_no_end_is_refused(text, why):
    with pytest.raises(Unmappable, match=why):
        Document(f"openapi: 3.1.0\na0: &a0 x\n{text}".encode())


async def test_tools_share_the_models_that_they_link_to(rig, api):
    paths = {f"/p{n}": taking({"properties": {"a": model("Shared")}}) for n in range(2)}
    (rig.folder / "spec").write_bytes(spec_of(paths, {"Shared": {"type": "string"}}))
    async with rig.open(shop("spec", base_url=api.url)) as gateway:
        await gateway.wait_started()
        tools = gateway._core.catalog.tools()
        first, second = (tool.definition["inputSchema"]["$defs"]["Shared"] for tool in tools)
        assert first == {"type": "string"}
        assert first is second


@pytest.mark.parametrize("over", [0, 1])
@pytest.mark.parametrize("limit", ["_MAX_FILES", "MAX_SPEC_BYTES"])
async def test_a_specs_files_may_fill_their_limits(rig, api, monkeypatch, limit, over):
    files = {
        "api.json": {"openapi": "3.1.0", "paths": {"/a": {"$ref": "a.json"}}},
        "a.json": {"get": {"$ref": "b.json"}},
        "b.json": {"operationId": "get"},
    }
    needed = len(files) if limit == "_MAX_FILES" else sum(map(len, map(json.dumps, files.values())))
    monkeypatch.setattr(spec_files, limit, needed - over)
    async with rig.open(shop(save(rig.folder, files), base_url=api.url)) as gateway:
        await gateway.wait_started()
        if over:
            with pytest.raises(Unavailable, match=r"more than 2 files|over the limit"):
                await gateway.call("shop.get")
        else:
            assert (await gateway.call("shop.get")).structured == {"ok": True}


async def test_a_missing_spec_is_tried_for_10_minutes(rig, api):
    async def state_after(tries):
        await still_until(lambda: len(api.requests) > tries)
        await still_until(lambda: gateway.sources()["shop"].state != "starting")
        return gateway.sources()["shop"].state

    api.answers["/"] = 404, {}, b""
    for seconds, state in [(599.9, "restarting"), (600.1, "refused")]:
        api.requests.clear()
        with standing_still(rig):
            async with rig.open(shop(api.url)) as gateway:
                await state_after(1)  # The first restart is immediate.
                await jump(rig, seconds)
                assert await state_after(2) == state


async def test_an_arguments_name_has_64_characters(rig, api):
    schema = {"x" * 64: {}, "y" * 65: {}}
    tool = {"name": "get", "type": "remote", "endpoint": api.url, "params_schema": schema}
    async with rig.open({"tools": [tool | {"method": "GET"}]}) as gateway:
        kept, cut = gateway.tools()[0]["inputSchema"]["properties"]
        assert (kept, len(cut)) == ("x" * 64, 64)
        await gateway.call("get", {kept: 1, cut: 2})
        assert api.last[0] == f"GET /?{'x' * 64}=1&{'y' * 65}=2"
