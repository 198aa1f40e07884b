"""A call that comes just after the handshake."""

import json
from contextlib import suppress

import pytest
import trio

from hermes_actors import load_config, open_gateway
from hermes_actors._sources.mcp.transports import streamable
from tests.support.peers import serve_on_loopback

RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}},
    "tools/list": {"tools": [{"name": "ask", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": []},
}


@pytest.mark.parametrize("ever_opens", [True, False])
async def test_it_waits_a_while_for_the_get_stream(nursery, monkeypatch, ever_opens):
    async def serve(stream):
        data = b""
        with suppress(trio.BrokenResourceError):
            async for chunk in stream:
                data += chunk
                if data.startswith(b"GET") and ever_opens:
                    await trio.sleep(0.5)  # A slow server.
                    seen.append("GET")
                    await stream.send_all(
                        b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
                    )
                with suppress(ValueError):
                    request = json.loads(data.partition(b"\r\n\r\n")[2])
                    seen.append(method := request["method"])
                    answer = {
                        "jsonrpc": "2.0",
                        "id": request.get("id"),
                        "result": RESULTS.get(method),
                    }
                    head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n"
                    await stream.send_all((head + json.dumps(answer)).encode())
                    return

    if ever_opens:
        monkeypatch.setattr(streamable, "_FIRST_STREAM_SECONDS", 100)
    seen, port = [], await serve_on_loopback(nursery, serve)
    entry = {"url": f"http://127.0.0.1:{port}/mcp", "protocol": "legacy"}
    async with open_gateway(load_config({"mcp_servers": {"one": entry}})) as gateway:
        await gateway.call("one.ask")
    assert (seen[-1], "GET" in seen) == ("tools/call", ever_opens)
