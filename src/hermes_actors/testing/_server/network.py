"""Listening on the network, with a thread for each connection."""

import os
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import urlsplit

from .exchange import Connection, Exchange
from .http_transports import SseTransport, StreamableTransport
from .process import Listening, Process
from .server import Server
from .websocket import serve_websocket

_WEB_PAGE = "<!DOCTYPE html>\n<html><title>Welcome</title><body>Please sign in.</body></html>\n"


def serve_network(process: Process, options: Listening, port: int, path: str) -> NoReturn:
    """Write one line to stdout, `listening` or why not, and serve until stdin ends."""
    try:
        tls = _tls_context(options)
        listener = socket.create_server(("127.0.0.1", port), backlog=1024, reuse_port=True)
    except OSError as error:
        process.write_stdout(f"{error}\n".encode())
        process.exit()

    def announce() -> None:
        process.write_stdout(b"listening\n")
        process.close_stdout()

    threading.Thread(target=_exit_with_parent, args=[process], daemon=True).start()
    process.start(announce)
    site = _Site(Server(process, on_network=True), options, tls, port, path)
    while True:
        with suppress(ConnectionAbortedError):
            sock, _ = listener.accept()
            threading.Thread(target=site.serve, args=[sock], daemon=True).start()


def _exit_with_parent(process: Process) -> None:
    while os.read(0, 1024):
        pass
    process.exit(0)


def _tls_context(options: Listening) -> ssl.SSLContext | None:
    if options.tls is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*options.tls)
    if options.client_ca is not None:
        context.load_verify_locations(options.client_ca)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class _Site:
    """Turns away the requests that the options say, and hands the others to the transport."""

    def __init__(
        self, server: Server, options: Listening, tls: ssl.SSLContext | None, port: int, path: str
    ) -> None:
        self._process = server.process
        self._options = options
        self._tls = tls
        self._path = path
        # A redirect may lead back to this server.
        self._paths = {path, urlsplit(options.redirect_to or path).path}
        self._handle: Callable[[Exchange], None]
        self._handle_elsewhere: Callable[[Exchange], None] | None = None
        match options.transport:
            case "http":
                self._handle = StreamableTransport(server, options).handle
            case "websocket":
                self._handle = lambda exchange: serve_websocket(server, exchange)
            case "sse":
                sse = SseTransport(server, options, port)
                self._handle, self._handle_elsewhere = sse.open_stream, sse.take_message

    def serve(self, sock: socket.socket) -> None:
        self._process.stall_if_hung()
        try:
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._tls is not None:
                sock = self._tls.wrap_socket(sock, server_side=True)
        except OSError:
            sock.close()
            return
        exchange = None
        with closing(Connection(sock)) as connection, suppress(EOFError):
            while True:
                try:
                    exchange = Exchange(connection)
                except ValueError:
                    connection.write(b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\n")
                    break
                self._admit(exchange)
        if exchange is not None and not exchange.ended:
            exchange.on_abandoned()

    def _admit(self, exchange: Exchange) -> None:
        options, headers = self._options, exchange.headers
        self._process.stall_if_hung()
        self._process.record(
            "message", message=exchange.message, http_method=exchange.method, headers=headers
        )
        required = options.require_headers.items()
        if options.redirect_to is not None and exchange.path == self._path:
            exchange.refuse(HTTPStatus.TEMPORARY_REDIRECT, {"Location": options.redirect_to})
        elif any(headers.get(name.lower()) != value for name, value in required):
            exchange.refuse(HTTPStatus.UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})
        elif options.web_page:
            exchange.respond(HTTPStatus.OK, _WEB_PAGE, "text/html; charset=utf-8")
        elif exchange.path in self._paths:
            self._handle(exchange)
        elif self._handle_elsewhere is not None:
            self._handle_elsewhere(exchange)
        else:
            exchange.refuse(HTTPStatus.NOT_FOUND)
