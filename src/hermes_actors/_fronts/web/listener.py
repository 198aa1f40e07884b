"""The listening sockets, and the requests on each connection."""

import errno
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Sequence

import trio

from ..._config.models import Tls
from ..._errors import ConfigError
from ..._in_flight import InFlight
from .connection import LINGER_SECONDS, Connection
from .exchange import Exchange
from .requests import HttpRefusal, Requests

logger = logging.getLogger(__name__)

# It answers, or raises `HttpRefusal`.
App = Callable[[Exchange], Awaitable[None]]

_IDLE_SECONDS = 75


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
    def __init__(
        self, app: App, limit: Callable[[], int], tls: ssl.SSLContext | None, long_writes: InFlight
    ) -> None:
        self._long_writes = long_writes
        self._app = app
        self._tls = tls
        self._limit = limit
        self._count = 0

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

    async def _converse(self, stream: trio.SocketStream) -> None:
        connection = Connection(stream, self._tls, self._long_writes)
        requests, has_room = Requests(connection), self._count < self._limit()
        self._count += has_room
        try:
            with stream.socket, connection.scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(requests.read)
                    while await self._answer_next(requests, connection, has_room=has_room):
                        pass
                    nursery.cancel_scope.cancel()
                await connection.linger()
        except Exception:  # A bug that one connection runs into must cost only that connection.
            logger.exception("Dropped a connection")
        finally:
            self._count -= has_room

    async def _answer_next(
        self, requests: Requests, connection: Connection, *, has_room: bool
    ) -> bool:
        connection.allow(_IDLE_SECONDS if has_room else LINGER_SECONDS)
        request = await requests.next()
        connection.allow()
        exchange = Exchange(request, requests, connection)
        if not has_room:
            reason = (
                "The gateway has too many connections (limits.max_connections). Try again later"
            )
            request.flaw = HttpRefusal(503, reason)
        try:
            if request.flaw is not None:
                raise request.flaw
            await self._app(exchange)
        except HttpRefusal as refusal:
            await exchange.refuse(refusal)
        except Exception:
            if exchange.has_begun_answer:
                raise
            logger.exception("Failed to serve %s %r", request.method, request.path)
            await exchange.fail()
        return await exchange.finish()
