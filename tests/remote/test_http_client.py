"""What the one HTTP client does differently for each of its users, and a WebSocket's handshake."""

import pytest

from tests.remote.test_connecting import whoami, why_down
from tests.sources.api_server import ApiServer
from tests.support.peers import serve_on_loopback


async def test_configured_headers_replace_the_usual_ones(rig):
    headers = {"Host": "localhost", "User-Agent": "mine"}
    async with (
        rig.server().listening("http") as remote,
        rig.open(one=remote.entry(headers=headers)) as gateway,
    ):
        seen = (await whoami(gateway))["headers"]
    assert (seen["host"], seen["user-agent"]) == ("localhost", "mine")


async def test_a_redirect_keeps_an_apis_configured_cookie_and_no_other(rig, nursery):
    api = await ApiServer().start(nursery)
    api.answers["/old"] = 307, {"location": "/new", "set-cookie": "theirs=1"}, b""
    tool = {"name": "moved", "type": "remote", "method": "POST", "endpoint": f"{api.url}/old"}
    async with rig.open({"tools": [tool | {"headers": {"Cookie": "ours=1"}}]}) as gateway:
        await gateway.call("moved", {"a": 1})
    assert [(line, fields.get("cookie")) for line, fields, _ in api.requests] == [
        ("POST /old", "ours=1"),
        ("POST /new", "ours=1"),
    ]


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (b"SSH-2.0-OpenSSH\r\n\r\n", "bad WebSocket handshake"),
        (b"HTTP/1.1 101 OK\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n", "accept token"),
        (b"HTTP/1.1 403 No\r\ncontent-length: 99\r\n\r\ncut off", "HTTP 403"),
    ],
)
async def test_a_wrong_answer_to_a_websocket_handshake_is_named(rig, nursery, reply, said):
    async def answer(stream):
        await stream.receive_some()
        await stream.send_all(reply)

    port = await serve_on_loopback(nursery, answer)
    assert said in await why_down(rig, {"url": f"ws://127.0.0.1:{port}/"})
