"""The listening sockets, and hypercorn on each connection.

We accept connections ourselves and hand each to hypercorn's Trio protocol driver. Its own accept
loop dies with the first connection that raises, and cannot end one whose client has stopped
reading.
"""

import errno
import logging
import math
import socket
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import LifespanState

from ..._config.models import Settings, Tls
from ..._errors import ConfigError

logger = logging.getLogger(__name__)

# How long a client may take no bytes, or send none of a request that it has begun.
STALL_SECONDS = 30

_IDLE_SECONDS = 75
_PING_SECONDS = 30
_CHUNK_BYTES = 256 * 1024
_BUSY = b"The gateway has too many connections (limits.max_connections). Try again later.\n"


async def bind(host: str, port: int) -> list[trio.SocketListener]:
    try:
        if port == 0:  # Each of a name's addresses would get a port of its own.
            host = str((await trio.socket.getaddrinfo(host, 0, socket.AF_UNSPEC))[0][4][0])
        return await trio.open_tcp_listeners(port, host=host)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise ConfigError(
                f"cannot listen on {host}:{port}: the port is already in use. Stop what uses it, "
                "or choose another with --listen HOST:PORT or gateway.port"
            ) from None
        why = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot listen on {host}:{port}: {why}") from None


def server_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["http/1.1"])
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise ConfigError(
            f"gateway.tls: {tls.cert} and its key cannot be loaded. They must be a matching pair "
            f"in PEM, with no passphrase ({error})"
        ) from None
    return context


class Acceptor:
    def __init__(self, app: Any, settings: Settings, tls: ssl.SSLContext | None) -> None:
        self._app = ASGIWrapper(app)
        self._tls = tls
        self._room = settings.limits.max_connections
        self._worker = WorkerContext(None)
        self._config = config = Config()
        config.errorlog = logger
        config.include_server_header = False
        config.keep_alive_timeout = _IDLE_SECONDS
        config.keep_alive_max_requests = math.inf  # type: ignore[assignment]
        config.websocket_ping_interval = _PING_SECONDS
        # Going over this ends the connection, so leave room to refuse one message alone.
        config.websocket_max_message_size = 2 * settings.max_message_bytes

    async def serve(self, listeners: Sequence[trio.SocketListener]) -> None:
        """The listeners stay open, so that no connection is refused while we restart."""
        async with trio.open_nursery() as nursery:
            for listener in listeners:
                nursery.start_soon(self._accept, listener, nursery)

    async def _accept(self, listener: trio.SocketListener, nursery: trio.Nursery) -> None:
        while True:
            try:
                nursery.start_soon(self._converse, await listener.accept())
            except OSError as error:
                logger.warning("Cannot accept a connection: %s", error.strerror)
                await trio.sleep(1)

    async def _converse(self, raw: trio.SocketStream) -> None:
        stream: trio.abc.Stream = raw
        if self._tls is not None:
            stream = trio.SSLStream(raw, self._tls, server_side=True, https_compatible=True)
        self._room -= 1
        try:
            async with trio.open_nursery() as nursery:
                connection = _Connection(stream, raw.socket, nursery.cancel_scope)
                nursery.start_soon(self._drive if self._room >= 0 else _turn_away, connection)
                try:
                    await trio.sleep_forever()
                finally:
                    raw.socket.close()  # The only way to end a write that hypercorn has shielded.
        except Exception:
            logger.debug("Dropped a connection", exc_info=True)
        finally:
            self._room += 1

    async def _drive(self, connection: "_Connection") -> None:
        stream: Any = connection
        await TCPServer(self._app, self._config, self._worker, LifespanState({}), stream).run()
        await connection.aclose()


async def _turn_away(connection: "_Connection") -> None:
    head = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: %d\r\n\r\n"
    with trio.move_on_after(1), suppress(trio.BrokenResourceError, trio.ClosedResourceError):
        await connection.receive_some()
        await connection.send_all(head % len(_BUSY) + _BUSY)
    await connection.aclose()


class _Connection:
    """A stream that cancels all the work for its client when that is gone, or stops reading."""

    def __init__(
        self, stream: trio.abc.Stream, sock: trio.socket.SocketType, scope: trio.CancelScope
    ) -> None:
        self.socket = sock
        self._stream = stream
        self._scope = scope

    async def receive_some(self, max_bytes: int | None = None) -> bytes | bytearray:
        try:
            data = await self._stream.receive_some(max_bytes)
        except trio.BrokenResourceError:
            data = b""
        if not data:
            self._scope.cancel()
        return data

    async def send_all(self, data: bytes) -> None:
        view = memoryview(data)
        try:
            for start in range(0, len(view), _CHUNK_BYTES):
                with trio.fail_after(STALL_SECONDS):
                    await self._stream.send_all(view[start : start + _CHUNK_BYTES])
        except (trio.TooSlowError, trio.BrokenResourceError, trio.ClosedResourceError):
            self._scope.cancel()

    async def aclose(self) -> None:
        self._scope.cancel()
