"""The injector on Streamable HTTP: a reverse proxy with a thread for each connection."""

import http.client
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from .plan import NOISE, Hit, Plan, Server, is_answer, parse

_START_SECONDS = 60
# These belong to one hop.
_OWN_HEADERS = frozenset(
    {"host", "connection", "keep-alive", "transfer-encoding", "content-length", "accept-encoding"}
)


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, plan: Plan, url: str, command: Sequence[str]) -> None:
        super().__init__(("127.0.0.1", 0), _Exchange)
        self.plan, self.theirs, self._command = plan, urlsplit(url), command
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.server: Server | None = None
        # The clients' connections, which a kill breaks.
        self.open: set[socket.socket] = set()
        # It is held while the server starts.
        self.starting = threading.Lock()
        self._frozen_until = 0.0

    def connect(self) -> http.client.HTTPConnection:
        kind = (
            http.client.HTTPSConnection
            if self.theirs.scheme == "https"
            else http.client.HTTPConnection
        )
        (connection := kind(self.theirs.netloc)).connect()
        return connection

    def start(self) -> None:
        """Raises `OSError` if the server does not come to listen."""
        if not self._command:
            return
        self.server = Server(self.plan, self._command, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        deadline = time.monotonic() + _START_SECONDS
        while self.server.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), closing(self.connect()):
                return
            time.sleep(0.02)
        raise OSError("its command has ended, or is not listening there")

    def kill(self) -> None:
        with self.starting:
            if self.server is not None:
                self.server.kill()
            for connection in list(self.open):
                _break_off(connection)
            self.start()

    def freeze(self, seconds: float) -> None:
        if self.server is None:
            self._frozen_until = time.monotonic() + seconds
        else:
            self.server.freeze(seconds)

    def wait_thawed(self) -> None:
        while (left := self._frozen_until - time.monotonic()) > 0:
            time.sleep(min(left, 60))

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError | http.client.HTTPException):
            super().handle_error(request, client_address)


class _Exchange(BaseHTTPRequestHandler):
    """One request. A failure at either end breaks the other end off."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Proxy

    def relay(self) -> None:
        proxy, self.close_connection = self.server, True
        body = b"".join(self._pieces_of_body())
        message = parse(body) if body else None
        if (hit := proxy.plan.hit_for(message, now := time.time())) and hit.kind == "freeze":
            proxy.freeze(hit.seconds)
        with proxy.starting:
            proxy.open.add(self.connection)
        try:
            if hit and hit.kind == "kill_before":
                return proxy.kill()
            proxy.wait_thawed()
            with closing(proxy.connect()) as upstream:
                headers = {
                    k.lower(): v for k, v in self.headers.items() if k.lower() not in _OWN_HEADERS
                }
                proxy.plan.note(
                    "message", message=message, http_method=self.command, headers=headers
                )
                upstream.request(self.command, self.path, body or None, headers)
                threading.Thread(
                    target=self._pass_on_hang_up, args=[upstream.sock], daemon=True
                ).start()
                response = upstream.getresponse()
                # After a redirect, a 401 or a lost session, the client sends the call again.
                if 300 <= response.status < 500 and not (hit and hit.kind == "freeze"):
                    proxy.plan.take_back(message, now)
                    hit = None
                self._answer(response, hit)
        finally:
            proxy.open.discard(self.connection)

    do_GET = do_POST = do_DELETE = do_OPTIONS = relay

    def log_message(self, format: str, *arguments: Any) -> None:
        pass

    def _pieces_of_body(self) -> Iterator[bytes]:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            yield self.rfile.read(int(self.headers.get("content-length", 0)))
            return
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            yield self.rfile.read(size + 2)[:-2]
        self.rfile.readline()

    def _pass_on_hang_up(self, upstream: socket.socket) -> None:
        """In protocol 2026-07-28, hanging up is the way to cancel."""
        with suppress(OSError):
            self.connection.recv(1)
        with suppress(OSError):
            upstream.shutdown(socket.SHUT_RDWR)

    def _answer(self, response: http.client.HTTPResponse, hit: Hit | None) -> None:
        is_stream = "text/event-stream" in response.getheader("content-type", "")
        self._head: http.client.HTTPResponse | None = response
        if is_stream:
            self._send(b"")
        for piece in _events_of(response) if is_stream else [response.read()]:
            lines = (it[5:] for it in piece.splitlines() if it.startswith(b"data:"))
            match hit if hit and (not is_stream or is_answer(parse(b"".join(lines)))) else None:
                case Hit("kill_after"):
                    return self.server.kill()
                case Hit("cut"):
                    return self._send(piece[: len(piece) // 2])
                case Hit("drop"):
                    with suppress(OSError):
                        self.connection.recv(1)  # It stays open until its client gives up.
                    return None
                case Hit("delay", seconds):
                    time.sleep(seconds)
                case Hit("noise"):
                    piece = (b"data: %b\n\n" if is_stream else b"%b\n") % NOISE + piece
            self._send(piece)
        if response.status not in (204, 304):
            self.wfile.write(b"0\r\n\r\n")
        return None

    def _send(self, piece: bytes) -> None:
        """The head goes with the first piece, so that an answer which is lost has none."""
        self.server.wait_thawed()
        if (response := self._head) is not None:
            self._head, theirs = None, self.server.theirs
            self.send_response_only(response.status, response.reason)
            for name, value in response.getheaders():
                if name.lower() == "location":
                    value = value.replace(f"{theirs.scheme}://{theirs.netloc}", self.server.origin)
                if name.lower() not in _OWN_HEADERS:
                    self.send_header(name, value)
            if response.status not in (204, 304):
                self.send_header("transfer-encoding", "chunked")
            self.send_header("connection", "close")
            self.end_headers()
        if piece:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))


def _events_of(response: http.client.HTTPResponse) -> Iterator[bytes]:
    event = b""
    for line in response:
        event += line
        if not line.strip():
            yield event
            event = b""
    yield event


def _break_off(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def main(orders: dict[str, Any], command: Sequence[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Whoever has started us ends us, by our stdin.
    proxy = _Proxy(Plan(orders), orders["url"], command)
    try:
        proxy.start()
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        print(proxy.theirs._replace(scheme="http", netloc=proxy.origin[7:]).geturl(), flush=True)
        sys.stdin.read()
    except OSError as error:
        print(error, flush=True)
    finally:
        proxy.starting.acquire()
        if proxy.server is not None:
            proxy.server.kill()
