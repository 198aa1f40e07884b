"""Getting through to a remote server, and saying why not."""

import pytest
import trio

from hermes_actors import OutcomeUnknown, Overloaded, TooLarge, Unavailable
from tests.chaos.rig import until
from tests.support.peers import serve_on_loopback

pytestmark = pytest.mark.slow

TRANSPORTS = ["http", "sse", "websocket"]


async def whoami(gateway, name="one"):
    return (await gateway.call(f"{name}.whoami")).structured


async def why_down(rig, entry):
    async with rig.open(one=entry) as gateway:
        await gateway.wait_started()
        return gateway.sources()["one"].last_error


@pytest.mark.parametrize(
    ("transport", "era", "options"),
    [
        ("http", "legacy", {}),
        ("http", "legacy", {"json_replies": True}),
        ("http", "legacy", {"stateless": True}),
        ("http", "legacy", {"get_stream": False}),
        ("http", "modern", {}),
        ("http", "modern", {"json_replies": True}),
        ("http", "both", {}),
        ("sse", "legacy", {}),
        ("websocket", "legacy", {}),
        ("websocket", "modern", {}),
    ],
)
async def test_calls_pass_and_one_that_is_too_large_fails_alone(rig, transport, era, options):
    async with (
        rig.server(era=era).listening(transport, **options) as remote,
        rig.open(
            one=remote.entry(headers={"X-Team": "blue"}, max_message_bytes=3 << 20)
        ) as gateway,
    ):
        seen = await whoami(gateway)
        assert seen["era"] == ("legacy" if era == "legacy" else "modern")
        assert seen["headers"]["x-team"] == "blue"
        assert len((await gateway.call("one.big", {"size": 2 << 20})).text) == 2 << 20
        for tool, arguments in [("big", {"size": 4 << 20}), ("echo", {"text": "x" * (4 << 20)})]:
            with pytest.raises(TooLarge) as caught:
                await gateway.call(f"one.{tool}", arguments)
            assert caught.value.may_have_run == (tool == "big")
        assert (await gateway.call("one.echo", {"text": "é\u2028\ud800"})).text == "é\u2028\ud800"
        assert gateway.sources()["one"].restarts == 0


@pytest.mark.parametrize("on_probe", ["error", "ignore", "null_id", "empty"])
async def test_a_legacy_server_may_make_anything_of_the_probe(rig, on_probe):
    async with (
        rig.server(on_probe=on_probe).listening("http") as remote,
        rig.open(one=remote.entry()) as gateway,
    ):
        assert (await whoami(gateway))["era"] == "legacy"


async def test_with_no_transport_named_sse_is_tried_next(rig):
    async with rig.server().listening("sse") as remote:
        async with rig.open(one={"url": remote.url}) as gateway:
            assert (await whoami(gateway))["pid"] == remote.pid
        assert "HTTP 405" in await why_down(rig, {"url": remote.url, "transport": "http"})


async def test_150_slow_calls_run_side_by_side(rig):
    async with rig.server().listening("http") as remote, rig.open(one=remote.entry()):
        calls = [rig.start("one.sleep", seconds=1000) for _ in range(150)]
        await until(lambda: all(call.progress for call in calls))


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_web_page_and_a_missing_login_are_named(rig, transport):
    async with rig.server().listening(transport, web_page=True) as remote:
        assert "serves a web page" in await why_down(rig, remote.entry())
    async with rig.server().listening(transport, require_headers={"X-Key": "k"}) as remote:
        assert "HTTP 401" in await why_down(rig, remote.entry())
        assert await why_down(rig, remote.entry(headers={"X-Key": "k"})) is None
        await remote.kill()
        assert "connection refused" in await why_down(rig, remote.entry())


@pytest.mark.parametrize("scheme", ["http", "ws"])
async def test_a_server_that_hangs_up_at_once_is_not_waited_for(rig, nursery, scheme):
    async def hang_up(stream):
        await stream.receive_some()

    port = await serve_on_loopback(nursery, hang_up)
    url = f"{scheme}://127.0.0.1:{port}/"
    assert "did not finish" not in await why_down(rig, {"url": url})


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_certificates(rig, authority, transport):
    tls, ours = authority.issue("127.0.0.1"), authority.issue("gateway")
    async with rig.server().listening(transport, tls=tls) as remote:
        assert "set `ssl_verify`" in await why_down(rig, remote.entry())
        assert await why_down(rig, remote.entry(ssl_verify=False)) is None
        assert "CA bundle" in await why_down(rig, remote.entry(ssl_verify=ours[1]))
    async with rig.server().listening(transport, tls=tls, client_ca=authority.file) as remote:
        entry = remote.entry(ssl_verify=authority.file)
        assert await why_down(rig, entry) is not None
        assert await why_down(rig, entry | {"client_cert": ours}) is None
        assert "`client_cert`" in await why_down(rig, entry | {"client_cert": [ours[0], tls[1]]})


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_credentials_do_not_follow_a_redirect_to_another_origin(rig, transport):
    elsewhere = rig.server()
    async with (
        elsewhere.listening(transport) as target,
        rig.server().listening(transport, redirect_to=target.url) as first,
    ):
        entry = first.entry(headers={"Authorization": "Bearer abc", "X-Key": "abc"})
        async with rig.open(one=entry) as gateway:
            assert (await whoami(gateway))["pid"] == target.pid
    assert not any(
        seen.headers.keys() & {"authorization", "x-key"} for seen in elsewhere.received()
    )


async def test_an_sse_server_cannot_send_our_messages_elsewhere(rig):
    elsewhere = rig.server()
    async with (
        elsewhere.listening("sse") as target,
        rig.server().listening("sse", sse_endpoint=target.url) as remote,
    ):
        assert "another origin" in await why_down(rig, remote.entry())
    assert not elsewhere.received()


async def test_a_login_in_the_url_becomes_a_header(rig):
    for transport in TRANSPORTS:
        async with rig.server().listening(transport) as remote:
            url = remote.url.replace("://", "://ada:p%40ss@")
            async with rig.open(one=remote.entry(url=url)) as gateway:
                assert (await whoami(gateway))["headers"]["authorization"] == "Basic YWRhOnBAc3M="


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_proxy_variables_and_their_exclusions(
    rig, authority, nursery, monkeypatch, transport
):
    tunnels = []

    async def copy(source, sink):
        try:
            async for chunk in source:
                await sink.send_all(chunk)
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            pass
        await sink.aclose()

    async def proxy(client):
        tunnels.append((await client.receive_some()).split()[:2])
        async with await trio.open_tcp_stream("127.0.0.1", remote.port) as server:
            await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
            nursery.start_soon(copy, server, client)
            await copy(client, server)

    port = await serve_on_loopback(nursery, proxy)
    monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{port}")
    async with rig.server().listening(transport, tls=authority.issue("127.0.0.1")) as remote:
        entry = remote.entry(ssl_verify=authority.file)
        assert await why_down(rig, entry) is None
        assert tunnels[0] == [b"CONNECT", b"127.0.0.1:%d" % remote.port]
        tunnels.clear()
        monkeypatch.setenv("NO_PROXY", "example.com,127.0.0.1")
        assert await why_down(rig, entry) is None
        assert not tunnels
        monkeypatch.setenv("ALL_PROXY", "socks://127.0.0.1:1")
        monkeypatch.delenv("HTTPS_PROXY")
        assert await why_down(rig, entry) is None
        monkeypatch.delenv("NO_PROXY")
        assert "proxy" in await why_down(rig, entry)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (403, Unavailable),
        (404, Unavailable),
        (413, TooLarge),
        (429, Overloaded),
        (502, OutcomeUnknown),
    ],
)
async def test_an_http_error_says_whether_the_call_may_have_run(rig, status, error):
    server = rig.server()
    async with (
        server.listening("http") as remote,
        rig.open(one=remote.entry(retryable=False)) as gateway,
    ):
        with pytest.raises(error, match=f"HTTP {status}") as caught:
            await gateway.call("one.http_error", {"status": status})
    assert caught.value.may_have_run == (status >= 500)
    assert len(server.received(tool="http_error")) == len(server.received("initialize")) == 1


async def test_marked_arguments_are_repeated_in_headers(rig, caplog):
    def tool(name, mark):
        properties = {"region": {"type": "string", "x-mcp-header": mark}}
        return {"name": name, "inputSchema": {"type": "object", "properties": properties}}

    server = rig.server(era="modern", tools=[tool("né", "Region"), tool("bad", "no good")])
    async with server.listening("http") as remote, rig.open(one=remote.entry()) as gateway:
        await gateway.call("one.né", {"region": "north"})
        assert "mcp__one__bad" not in [tool["name"] for tool in gateway.tools()]
    assert server.received(tool="né")[0].headers["mcp-param-region"] == "north"
    assert "'bad' is left out" in caplog.text
