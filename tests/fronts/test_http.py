"""HTTP/1.1 and WebSocket themselves, byte by byte, under an app that only echoes."""

import gzip

import h11
import pytest
import trio
import wsproto
from trio.testing import MockClock, wait_all_tasks_blocked
from wsproto import events

from hermes_actors._http.connection import HttpRefusal
from hermes_actors._http.server import HttpServer, bind
from hermes_actors._protocol.outbox import Outbox

LIMIT = 1_000_000
CLOSE = b"connection: close\r\n"


async def app(exchange):
    if exchange.path == "/refuse":
        raise HttpRefusal(401, "no")
    if exchange.path == "/bug":
        raise KeyError("oops")
    if exchange.path == "/flood":
        await exchange.respond(200, bytes(64_000_000))
    elif exchange.path == "/events":
        (outbox := Outbox()).send({"n": 1})
        outbox.close()
        await exchange.stream(outbox)
    elif exchange.path == "/slow":
        await trio.sleep(0.3)
        await exchange.respond(200, b"slow")
    elif exchange.path == "/quiet":
        await exchange.stream(Outbox())
    elif exchange.path == "/never":
        await trio.sleep_forever()
    elif exchange.path == "/accepts":
        await exchange.respond_json(200, exchange.accepts("text/event-stream"))
    elif exchange.is_websocket:
        socket = await exchange.accept_websocket()
        while (frame := await socket.receive_frame(10)) is not None:
            (outbox := Outbox()).send({"was_whole": isinstance(frame, bytes)})
            outbox.close()
            await socket.send_frames(outbox)
    else:
        await exchange.respond(200, exchange.path.encode() + await exchange.read(LIMIT))


@pytest.fixture
async def stream(nursery):
    (listener,) = await bind("127.0.0.1", 0)
    nursery.start_soon(HttpServer(app, lambda: 1).serve, [listener])
    with listener.socket:
        async with await trio.testing.open_stream_to_socket_listener(listener) as stream:
            yield stream
        nursery.cancel_scope.cancel()
        await trio.lowlevel.cancel_shielded_checkpoint()


def request(target="/", body=b"", more=b"", method="POST"):
    start = f"{method} {target} HTTP/1.1\r\nhost: x\r\ncontent-length: {len(body)}\r\n"
    return start.encode() + more + b"\r\n" + body


async def answers(stream, methods="POST"):
    """Each status and body until the server hangs up, as an independent parser reads them."""
    data, found = b"".join([chunk async for chunk in stream]), []
    while data:
        client = h11.Connection(h11.CLIENT)
        client.send(h11.Request(method=methods, target="/", headers=[("host", "x")]))
        client.receive_data(data)
        client.receive_data(b"")
        status, body = client.next_event().status_code, b""
        while isinstance(event := client.next_event(), h11.Data):
            body += event.data
        found.append((status, body if status == 200 else None))
        data = client.trailing_data[0]
    return found


CHUNKED = b"POST /c HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n2\r\nbc\r\n0\r\n"
H2C = b"connection: Upgrade, HTTP2-Settings\r\nupgrade: h2c\r\nhttp2-settings: AAEAAEAA\r\n"


@pytest.mark.parametrize("piece", [1, 7, 10**6])
async def test_requests_in_a_row_however_they_are_cut(stream, piece):
    data = b"".join(
        [
            request("/a%20b?query", b"1"),
            request("/refuse", b"unread" * 20),
            CHUNKED + b"host: trailer\r\n\r\n",
            request("/java", b"2", H2C),
            request("/events"),
            request("http://proxy.example/whole", b"3", CLOSE),
        ]
    )
    for start in range(0, len(data), piece):
        await stream.send_all(data[start : start + piece])
    found = await answers(stream)
    assert b'{"n":1}' in found.pop(4)[1]
    assert found == [
        (200, b"/a b1"),
        (401, None),
        (200, b"/cabc"),
        (200, b"/java2"),
        (200, b"/whole3"),
    ]


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\0" * 100, 400),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 400),
        (request(more=b"transfer-encoding: chunked\r\n"), 400),
        (request(more=b"content-length: 1\r\n"), 400),
        (request(more=b"a b: c\r\n"), 400),
        (CHUNKED[:-3] + b"zz\r\n", 400),
        (request(more=b"a: " + b"x" * 65_400 + b"\r\n" + CLOSE), 200),
        (request(more=b"a: " + b"x" * 65_600 + b"\r\n"), 431),
        (b"GET / HTTP/1.1\r\na: " + b"x" * 300_000, 431),
        (CHUNKED + b"a: b\r\n" * 50_000, 431),
        (request(body=bytes(LIMIT), more=CLOSE), 200),
        (request(body=bytes(LIMIT + 1), more=CLOSE), 413),
        (request("/refuse", b"held back", b"expect: 100-continue\r\n")[:-9], 401),
        (
            request(body=gzip.compress(b"{}", mtime=0), more=b"content-encoding: gzip\r\n" + CLOSE),
            415,
        ),
        (request(body=b"{}", more=b"content-encoding: Identity\r\n" + CLOSE), 200),
        (b"GET /events HTTP/1.0\r\n\r\n", 200),
        (request(more=b"connection: upgrade\r\nupgrade: websocket\r\n", method="GET"), 400),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_request_that_ends_its_connection_is_answered_first(stream, data, status):
    await stream.send_all(data)
    assert [found for found, _ in await answers(stream)] == [status]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (request("/a", b"1"), [(200, b"/a1")]),
        (request("/slow") + request("/b"), [(200, b"slow"), (200, b"/b")]),
        (request("/a") + request("/b", b"cut off")[:-1], [(200, b"/a")]),
        (b"", []),
    ],
    ids=["quick", "slow", "cut off", "none"],
)
async def test_a_half_closed_request_gets_its_answer(stream, data, expected):
    await stream.send_all(data)
    await stream.send_eof()
    assert await answers(stream) == expected


async def test_a_half_closed_client_can_read_a_long_answer_slowly(stream):
    await stream.send_all(request("/flood"))
    await stream.send_eof()
    await trio.sleep(0.2)
    assert sum([len(chunk) async for chunk in stream]) > 64_000_000


@pytest.mark.parametrize("target", ["/never", "/quiet"])
async def test_the_work_for_a_client_that_hangs_up_is_cancelled(stream, target):
    address = stream.socket.getpeername()
    await stream.send_all(request(target))
    if target == "/quiet":
        await stream.receive_some()
    await stream.aclose()
    found = []
    while found != [(200, b"/")]:  # The server has room for one connection.
        async with await trio.open_tcp_stream(*address) as other:
            await other.send_all(request(more=CLOSE))
            found = await answers(other)
        await trio.sleep(0.02)


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        (b"application/json, Text/Event-Stream; q=0.5", b"true"),
        (b"text/*", b"true"),
        (b"*/*", b"true"),
        (b"application/json", b"false"),
        (b"*/*, text/event-stream;q=0.0", b"false"),
    ],
)
async def test_what_a_client_accepts(stream, accept, expected):
    await stream.send_all(request("/accepts", more=b"accept: %s\r\n" % accept + CLOSE))
    assert await answers(stream) == [(200, expected)]


async def test_a_bug_is_answered_and_logged(stream, caplog):
    await stream.send_all(request("/bug") + request())
    assert await answers(stream) == [(500, None)]
    assert "oops" in caplog.text


async def test_a_body_is_asked_for_and_a_head_request_gets_none(stream):
    await stream.send_all(request("/", b"late", b"expect: 100-continue\r\n")[:-4])
    assert await stream.receive_some() == b"HTTP/1.1 100 Continue\r\n\r\n"
    await stream.send_all(b"late")
    assert (await stream.receive_some()).endswith(b"/late")
    await stream.send_all(request("/path", more=CLOSE, method="HEAD"))
    assert await answers(stream, "HEAD") == [(200, b"")]


@pytest.fixture
def clock():
    return MockClock()


@pytest.mark.parametrize(
    ("data", "seconds", "said"),
    [(b"", 75, b""), (b"GET / HT", 75, b""), (request(body=b"ab")[:-1], 30, b"HTTP/1.1 408")],
)
async def test_a_silent_client_is_dropped(clock, stream, data, seconds, said):
    await stream.send_all(data)
    await wait_all_tasks_blocked(0.05)
    clock.jump(seconds - 1)
    await wait_all_tasks_blocked(0.05)
    assert not stream.socket.is_readable()
    clock.jump(1)
    assert (await stream.receive_some())[:12] == said


async def test_a_client_that_stops_reading_is_dropped(clock, stream):
    await stream.send_all(request("/flood"))
    await stream.receive_some(1)
    await wait_all_tasks_blocked(0.05)
    clock.jump(30)
    await wait_all_tasks_blocked()
    assert sum([len(chunk) async for chunk in stream]) < 64_000_000


async def test_a_websocket_in_pieces_with_a_ping_and_past_its_limit(stream):
    async def say(*frames):
        await stream.send_all(b"".join(map(client.send, frames)))
        while not (heard := list(client.events())):
            client.receive_data(await stream.receive_some())
        return heard[0]

    client = wsproto.WSConnection(wsproto.ConnectionType.CLIENT)
    assert (await say(events.Request("x", "/", subprotocols=["a", "mcp"]))).subprotocol == "mcp"
    begun = events.TextMessage("12345", message_finished=False)
    assert await say(begun, events.Ping(b"p")) == events.Pong(b"p")
    assert (await say(events.TextMessage("67890"))).data == '{"was_whole":true}'
    assert (await say(events.BytesMessage(bytes(20)))).data == '{"was_whole":false}'
    assert (await say(events.BytesMessage(bytes(21)))).code == 1009
