"""`type: remote`."""

import json

import pytest

from hermes_actors import OutcomeUnknown, TooLarge, Unavailable, ValidationError, load_config
from tests.chaos.rig import until
from tests.support.peers import free_port

KEY = "k3y-with/odd+characters"
FAST = {"retry": {"backoff_ms": 0}}


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("API_KEY", KEY)


def remote(name, endpoint, **keys):
    return {"name": name, "type": "remote", "endpoint": endpoint, **keys}


async def test_arguments_go_to_the_path_the_query_or_the_body(rig, api):
    tools = [
        remote("get", api.url + "/a/{id}?v=2", auth={"type": "bearer", "env": "API_KEY"}),
        remote("put", api.url + "/a/{id}", method="put", query=["dry"]),
        remote("header", api.url, auth={"type": "api-key", "header": "X-Key", "env": "API_KEY"}),
        remote("basic", api.url, auth={"type": "basic", "username": "a", "password": "bcdefg"}),
    ]
    async with rig.open({"tools": tools}) as gateway:
        result = await gateway.call("get", {"id": "x y/?#", "n": [1, 2], "on": True, "no": None})
        assert result.structured == {"ok": True}
        assert api.last[0] == "GET /a/x%20y%2F%3F%23?v=2&n=1&n=2&on=true"
        assert api.last[1]["authorization"] == f"Bearer {KEY}"
        await gateway.call("put", {"id": 1, "dry": "a&b=c", "Host": "x", "deep": {"a": None}})
        assert api.last[0] == "PUT /a/1?dry=a%26b%3Dc"
        assert json.loads(api.last[2]) == {"Host": "x", "deep": {"a": None}}
        await gateway.call("header")
        assert api.last[1]["x-key"] == KEY
        await gateway.call("basic")
        assert api.last[1]["authorization"] == "Basic YTpiY2RlZmc="


async def test_arguments_cannot_climb_the_path_or_replace_the_key(rig, api):
    auth = {"type": "api-key", "query": "key", "env": "API_KEY"}
    async with rig.open({"tools": [remote("get", api.url + "/a/{id}/b", auth=auth)]}) as gateway:
        for bad in ("..", ".", "", "../x", "x/../..", "%2e%2e", "..\\x", "..;", None, "\ud800"):
            with pytest.raises(ValidationError):
                await gateway.call("get", {"id": bad})
        with pytest.raises(ValidationError, match="set by the configuration"):
            await gateway.call("get", {"id": 1, "KEY": "mine"})
        assert api.requests == []
        await gateway.call("get", {"id": "@host\r\nX: 1..2"})
        assert api.last[0].startswith("GET /a/%40host%0D%0AX%3A%201..2/b?key=k3y-with%2Fodd%2B")


async def test_responses(rig, api):
    api.answers = {
        "/list": (200, {"content-type": "application/json"}, b"[1]"),
        "/text": (200, {"content-type": "text/plain; charset=latin-1"}, b"caf\xe9"),
        "/image": (200, {"content-type": "image/png", "set-cookie": "who=ann"}, b"\x89PNG"),
        "/empty": (204, {}, b""),
        "/denied": (401, {}, f"bad key {KEY} {'x' * 100_000}".encode()),
        "/large": (200, {}, b"x" * 1001),
        "/moved": (302, {"location": "/text"}, b""),
        "/away": (302, {"location": api.url.replace("127.0.0.1", "localhost")}, b""),
    }
    keys = {"auth": {"header": "X-Key", "env": "API_KEY"}, "max_response_bytes": 1000}
    tools = [remote(m, api.url + "/{path}", method=m, **keys) for m in ("get", "post")]
    async with rig.open({"tools": tools}) as gateway:
        with pytest.raises(TooLarge):
            await gateway.call("get", {"path": "large"})
        paths = [path[1:] for path in api.answers if path != "/large"]
        got = {path: await gateway.call("get", {"path": path}) for path in paths}
        assert api.last[0] == "GET /away"
        assert "cookie" not in api.last[1]
        assert (await gateway.call("post", {"path": "moved"})).is_error
        assert api.last[0] == "POST /moved"
    assert (got["list"].text, got["text"].text, got["moved"].text) == ("[1]", "café", "café")
    assert got["image"]["content"] == [
        {"type": "image", "data": "iVBORw==", "mimeType": "image/png"}
    ]
    assert got["empty"].text == "HTTP 204 No Content"
    assert got["denied"].text.startswith("HTTP 401 Unauthorized: bad key [REDACTED] xxx")
    assert (got["denied"].is_error, got["away"].is_error) == (True, True)
    assert len(got["denied"].text) < 2100


async def test_only_what_is_safe_is_sent_again(rig, api):
    api.answers = {"/": "drop", "/slow": "hang"}
    tools = [
        remote("get", api.url, **FAST),
        remote("put", api.url, method="PUT", **FAST),
        remote("safe", api.url, method="POST", idempotent=True, **FAST),
        remote("closed", f"http://127.0.0.1:{free_port()}", method="POST", **FAST),
        remote("slow", f"{api.url}/slow", method="POST"),
    ]
    async with rig.open({"tools": tools}) as gateway:
        for name, count in [("get", 3), ("put", 1), ("safe", 3)]:
            api.requests.clear()
            with pytest.raises(OutcomeUnknown):
                await gateway.call(name)
            assert len(api.requests) == count
        with pytest.raises(Unavailable, match="connection refused") as failed:
            await gateway.call("closed")
        assert not failed.value.may_have_run

        waiting = rig.start("slow")
        await until(lambda: api.last[0] == "POST /slow")
        gateway._core.sources.restart("slow")
        assert isinstance(await waiting.ended(), OutcomeUnknown)


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"endpoint": "https://{host}/x"}, "placeholder in its host"),
        ({"params_schema": {"city": {"type": "text"}}}, "params_schema: is not a valid schema"),
        ({"auth": {"type": "api-key", "env": "API_KEY"}}, "a `header` or a `query`"),
        ({"auth": {"type": "bearer", "env": "UNSET_KEY"}}, "UNSET_KEY"),
        ({"auth": {"type": "basic", "env": "API_KEY"}}, "`username` is missing"),
        ({"method": "GET /"}, "not an HTTP method"),
        ({"aproval": "required"}, "did you mean `approval`"),
        ({"type": "remot"}, "did you mean `remote`"),
    ],
)
def test_mistakes_refuse_the_entry(keys, why):
    entry = remote("x", "https://example.com") | keys
    assert why in load_config({"gateway": {"tools": [entry]}}).refused["x"]


@pytest.mark.parametrize(
    "text",
    [
        "gateway: {tools: {x: {type: remote, endpoint: 'https://a.test', params_schema: "
        "{n: {enum: [1.5, '2', no, true, null], minimum: -1}}}}}",
        '{"gateway": {"tools": {"x": {"type": "remote", "endpoint": "https://a.test", '
        '"params_schema": {"n": {"enum": [1.5, "2", "no", true, null], "minimum": -1}}}}}}',
        '[gateway.tools.x]\ntype = "remote"\nendpoint = "https://a.test"\n'
        'params_schema.n = {enum = [1.5, "2", "no", true], minimum = -1}\n',
    ],
)
def test_a_schema_keeps_its_types_in_every_format(tmp_path, text):
    (tmp_path / "config").write_text(text)
    schema = load_config(tmp_path / "config").entries[0].params_schema["properties"]["n"]
    assert (schema["enum"][:4], schema["minimum"]) == ([1.5, "2", "no", True], -1)
