"""The test client on Streamable HTTP and on a WebSocket."""

import json
from contextlib import asynccontextmanager, suppress
from types import SimpleNamespace

import httpx2
import trio
import trio_websocket

from .client import MODERN, Client

JSON = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


def bearer(token):
    return {"authorization": f"Bearer {token}"} if token else {}


def open_http(**options):
    options = {"verify": False, "timeout": None, "limits": httpx2.Limits(), **options}
    return httpx2.AsyncClient(**options)


class HttpClient(Client):
    def __init__(self, http, url, nursery, token, **options):
        super().__init__(self._send, nursery, **options)
        self.http, self.url = http, url
        self.headers = JSON | bearer(token)
        # The content type of the response to each request, and the scope that reads it.
        self.media_types = {}
        self.posts = {}

    async def open_stream(self, *, task_status):
        async with self.http.stream("GET", self.url, headers=self.headers) as response:
            assert response.status_code == 200
            task_status.started()
            await self._read(response)

    async def cancel(self, request_id):
        if self.era == "modern":
            self.posts[request_id].cancel()
        else:
            await super().cancel(request_id)

    async def _send(self, message):
        if "method" in message and "id" in message:
            self.posts[message["id"]] = trio.CancelScope()
            self._nursery.start_soon(self._post, message, self.posts[message["id"]])
        else:
            await self._post(message, trio.CancelScope())

    async def _post(self, message, scope):
        headers, params = dict(self.headers), message.get("params", {})
        if self.era == "modern":
            headers |= {"mcp-protocol-version": MODERN, "mcp-method": message["method"]}
            if name := params.get("name", params.get("uri")):
                headers["mcp-name"] = name
        with scope:
            async with self.http.stream(
                "POST", self.url, headers=headers, json=message
            ) as response:
                if session_id := response.headers.get("mcp-session-id"):
                    self.headers["mcp-session-id"] = session_id
                self.media_types[message.get("id")] = response.headers.get("content-type")
                await self._read(response, message.get("id"))

    async def _read(self, response, request_id=None):
        if response.headers.get("content-type") == "text/event-stream":
            async for line in response.aiter_lines():
                if line.startswith("data:"):
                    self.receive(json.loads(line[5:]))
        elif body := await response.aread():
            self.receive(json.loads(body) | {"id": request_id})


@asynccontextmanager
async def http_client(gateway, *, token=None, **options):
    async with open_http() as http, trio.open_nursery() as nursery:
        client = HttpClient(http, gateway.url, nursery, token, **options)
        client.greeting = await client.shake_hands()
        if client.era == "legacy":
            await nursery.start(client.open_stream)
        yield client
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def ws_client(gateway, *, token=None, tls=None, **options):
    async def read():
        with suppress(trio_websocket.ConnectionClosed):
            while True:
                client.receive(json.loads(await socket.get_message()))
        client.end("the gateway closed the WebSocket")

    async def send(message):
        await socket.send_message(message if isinstance(message, bytes) else json.dumps(message))

    async def run_reader(reader):
        await reader()
        if socket is None:  # The library would wait for ever.
            raise EOFError("the gateway hung up during the handshake")

    socket, stream = None, await trio.open_tcp_stream("127.0.0.1", gateway.port)
    if tls is not None:
        stream = trio.SSLStream(stream, tls, server_hostname="127.0.0.1", https_compatible=True)
    headers = [(name.encode(), value.encode()) for name, value in bearer(token).items()]
    async with stream, trio.open_nursery() as nursery:
        starter = SimpleNamespace(start_soon=lambda reader: nursery.start_soon(run_reader, reader))
        socket = await trio_websocket.wrap_client_stream(
            starter, stream, "localhost", "/ws", subprotocols=["mcp"], extra_headers=headers
        )
        assert socket.subprotocol == "mcp"
        client = Client(send, nursery, **options)
        nursery.start_soon(read)
        client.greeting = await client.shake_hands()
        yield client
        nursery.cancel_scope.cancel()


FRONTS = {"http": http_client, "websocket": ws_client}
