"""MCP clients that are blocking and bare, to leave the cores to the processes that are measured."""

import json
import selectors
import socket
import statistics
import subprocess
import time

IN_FLIGHT = 32
OFFER = {
    "protocolVersion": "2025-11-25",
    "capabilities": {},
    "clientInfo": {"name": "bench", "version": "1"},
}
_MODERN = "2026-07-28"
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": _MODERN,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Client:
    """`start` sends a request, and `finish` returns some request's response."""

    def __init__(self) -> None:
        self._last_id = 0

    def start(self, method: str, params: dict) -> int:
        self._last_id += 1
        self.send({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params})
        return self._last_id

    def start_call(self, tool: str, **arguments: object) -> int:
        return self.start("tools/call", {"name": tool, "arguments": arguments})

    def start_echo(self, tool: str) -> None:
        """The text names the request, so that `check_echo` sees an answer that went astray."""
        self.start_call(tool, text=f"<{self._last_id + 1}>")

    def response_to(self, request_id: int | None) -> dict:
        """Responses to other requests are dropped."""
        while (response := self.finish()).get("id") != request_id:
            pass
        return response

    def request(self, method: str, params: dict) -> dict:
        return self.response_to(self.start(method, params))

    def list_tools(self) -> list[str]:
        names, params = [], {}
        while True:
            page = self.request("tools/list", params).get("result", {})
            names += [tool["name"] for tool in page.get("tools", [])]
            if not page.get("nextCursor"):
                return names
            params = {"cursor": page["nextCursor"]}

    def drop_idle(self) -> None:
        """After a pause, in which a gateway may have closed idle connections."""

    def send(self, message: dict) -> None:
        raise NotImplementedError

    def finish(self) -> dict:
        raise NotImplementedError


class StdioClient(Client):
    def __init__(self, process: subprocess.Popen) -> None:
        super().__init__()
        self._process = process
        self.request("initialize", OFFER)
        self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})

    def send(self, message: dict) -> None:
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def finish(self) -> dict:
        while line := self._process.stdout.readline():
            if "method" not in (message := json.loads(line)):
                return message
        raise ConnectionError("the gateway hung up")


class HttpClient(Client):
    """A connection for each request in flight, kept alive. Older ones share a session."""

    def __init__(
        self, port: int, path: str = "/mcp", *, is_modern: bool = False, token: str | None = None
    ) -> None:
        super().__init__()
        self._port, self._is_modern = port, is_modern
        self._head = (
            f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\ncontent-type: application/json\r\n"
            "accept: application/json, text/event-stream\r\n"
        )
        self._head += f"authorization: Bearer {token}\r\n" * bool(token)
        self._idle: list[socket.socket] = []
        self._busy = selectors.DefaultSelector()
        self._session = None
        if not is_modern:
            self.request("initialize", OFFER)
            self._head += f"mcp-protocol-version: {OFFER['protocolVersion']}\r\n"
            self._head += f"mcp-session-id: {self._session}\r\n" * bool(self._session)
            self.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
            self.finish()

    def send(self, message: dict) -> None:
        head = self._head
        if self._is_modern:
            message["params"] = message["params"] | {"_meta": _ENVELOPE}
            head += f"mcp-protocol-version: {_MODERN}\r\nmcp-method: {message['method']}\r\n"
            head += f"mcp-name: {name}\r\n" if (name := message["params"].get("name")) else ""
        body = json.dumps(message).encode()
        connection = self._idle.pop() if self._idle else self._connect()
        connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        self._busy.register(connection, selectors.EVENT_READ, (message.get("id"), bytearray()))

    def finish(self) -> dict:
        while True:
            for key, _ in self._busy.select():
                request_id, data = key.data
                if not (chunk := key.fileobj.recv(1 << 16)):
                    raise ConnectionError("the gateway hung up")
                data.extend(chunk)
                if (message := self._parse(data)) is not None:
                    self._busy.unregister(key.fileobj)
                    self._idle.append(key.fileobj)
                    if message.get("id") is None:  # A refusal in HTTP's own terms, or a 202.
                        message |= {"id": request_id, "status": int(data[9:12])}
                    return message

    def open_stream(self) -> socket.socket:
        """The stream for notifications, which a real client holds for as long as its session."""
        connection = self._connect()
        connection.sendall(f"GET{self._head.removeprefix('POST')}\r\n".encode())
        if (head := connection.recv(1 << 16))[9:12] != b"200":
            raise ConnectionError(f"the stream was refused: {head!r}")
        return connection

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def close(self) -> None:
        self.drop_idle()
        self._busy.close()

    def _connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self._port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def _parse(self, data: bytearray) -> dict | None:
        """A general parser would cost as much as the gateways that are measured."""
        if (end := data.find(b"\r\n\r\n")) < 0:
            return None
        lines = data[:end].decode().split("\r\n")[1:]
        headers = {name.lower(): it.strip() for name, it in (line.split(":", 1) for line in lines)}
        if "transfer-encoding" in headers:
            if not data.endswith(b"\r\n0\r\n\r\n"):
                return None
            body = _unchunked(data, end + 4)
        elif len(data) - end - 4 < int(headers.get("content-length", 0)):
            return None
        else:
            body = data[end + 4 :]
        self._session = self._session or headers.get("mcp-session-id")
        if "event-stream" in headers.get("content-type", ""):
            body = body[body.rfind(b"\ndata:") + 1 :].removeprefix(b"data:")
        return json.loads(body) if body[:2].strip()[:1] == b"{" else {}


def _unchunked(data: bytearray, at: int) -> bytes:
    pieces = []
    while size := int(data[at : (start := data.index(b"\r\n", at) + 2) - 2], 16):
        pieces.append(data[start : start + size])
        at = start + size + 2
    return b"".join(pieces)


def text_of(response: dict) -> str | None:
    """The text of a call that succeeded."""
    result = response.get("result", {})
    is_success = result.get("content") and not result.get("isError")
    return result["content"][0]["text"] if is_success else None


def check_echo(response: dict) -> None:
    if f"<{response.get('id')}>" not in (text_of(response) or ""):
        raise SystemExit(f"A call failed: {str(response)[:500]}")


def latency(client: Client, tool: str, seconds: float) -> tuple[float, float]:
    """The p50 and p99 of calls made one at a time, in microseconds. There are at least 100."""
    taken, end = [], time.perf_counter() + seconds
    while (began := time.perf_counter()) < end or len(taken) < 100:
        client.start_echo(tool)
        check_echo(client.finish())
        taken.append((time.perf_counter() - began) * 1e6)
    percentiles = statistics.quantiles(taken, n=100)
    return percentiles[49], percentiles[98]


def throughput(client: Client, tool: str, seconds: float) -> tuple[float, int]:
    """Calls a second with `IN_FLIGHT` at a time, and how many were made."""
    began, calls = time.perf_counter(), IN_FLIGHT
    for _ in range(IN_FLIGHT):
        client.start_echo(tool)
    while time.perf_counter() < began + seconds:
        check_echo(client.finish())
        client.start_echo(tool)
        calls += 1
    for _ in range(IN_FLIGHT):
        check_echo(client.finish())
    return calls / (time.perf_counter() - began), calls
